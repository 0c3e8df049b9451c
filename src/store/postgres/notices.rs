//! Notices through `LISTEN`, where the way to the server carries them.

use std::time::Duration;

use tokio::{sync::mpsc, time::timeout};

use super::{
    connection::{Connection, Notifications},
    errors::Fault,
};
use crate::store::{contract::Notice, host::random_id, wire};

const ECHO_TIME: Duration = Duration::from_millis(200);

/// Whether an idle `listener` hears what `speaker` says. Behind a pooler that lends a session for
/// one transaction it does not, although its `LISTEN` succeeds.
///
/// Such a pooler leaves the `LISTEN` in a session that others get, so the channel is used only once.
pub async fn are_carried(
    speaker: &Connection,
    listener: &Connection,
    notifications: &mut Notifications,
) -> Result<bool, Fault> {
    let channel = format!("latchd_trial_{}", random_id());
    match listener.run(&format!("LISTEN {channel}")).await {
        Err(refusal) if refusal.code().is_some() => return Ok(false),
        outcome => outcome?,
    }
    speaker.run(&format!("NOTIFY {channel}")).await?;
    if let Ok(heard) = timeout(ECHO_TIME, notifications.recv()).await {
        return Ok(heard.is_some());
    }
    // However slow the way is, a notification that is coming arrives before this reply.
    listener.run("SELECT").await?;
    Ok(notifications.try_recv().is_ok())
}

/// Joins the parts of each notice. They come together and in order, since one transaction sent them.
pub async fn forward(mut notifications: Notifications, notices: mpsc::UnboundedSender<Notice>) {
    let mut text = String::new();
    while let Some(notification) = notifications.recv().await {
        let mut words = notification.payload().split(' ');
        let parts_left = words.next();
        text.extend(words.next_back());
        if parts_left == Some("0")
            && let Ok(bytes) = hex::decode(std::mem::take(&mut text))
            && let Some(notice) = wire::notice(&bytes)
        {
            notices.send(notice).ok();
        }
    }
}

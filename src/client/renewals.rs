//! Renews a guard's lease, and reports how it stands.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};

use super::{
    calls,
    clock::Moment,
    error::Error,
    held::Held,
    loss::{Ending, Loss},
    transport::{Patience, Transport},
};
use crate::api::Code;

/// A force shows only in a renewal, so even a long lease is renewed this often.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The most notice that a holder gets before an unrenewed term ends.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);

/// What the last answer said of a lease.
pub enum Standing {
    /// It is held until then. If no renewal follows, the loss is this one.
    Until(Moment, Loss),
    Ended(Option<Box<Ending>>),
}

pub async fn keep_renewing(
    transport: Arc<Transport>,
    mut held: Held,
    ttl: Duration,
    report: watch::Sender<Standing>,
) {
    if held.term.degraded {
        return;
    }
    loop {
        sleep(transport.until_next_beat(LONGEST_PAUSE.min(ttl / 5))).await;
        let give_up = held.deadline - notice(ttl);
        let left = give_up.remaining();
        let patience = Patience {
            // Short enough that a silent node leaves time to try the next.
            each: Patience::default().each.min(left / 3),
            overall: left,
        };
        // Boxed, as most locks are released before their first renewal.
        let renewal = Box::pin(renew(&transport, &held, ttl, patience));
        let outcome = tokio::select! {
            biased;
            () = give_up.passed() => return,
            outcome = renewal => outcome,
        };
        match outcome {
            // By now the holder may have been told of a loss, which a late renewal must not undo.
            _ if give_up.has_passed() => return,
            Ok(renewed) => {
                held.deadline = held.deadline.max(renewed.deadline);
                report
                    .send(Standing::Until(held.deadline, next_loss(&renewed, ttl)))
                    .ok();
            }
            Err(error) if error.code() == Some(Code::NotHeld) => {
                report
                    .send(Standing::Ended(Ending::of(&error).map(Box::new)))
                    .ok();
                return;
            }
            // Perhaps only this node says no, as when its auth file is behind the others.
            Err(_) => transport.skip_node(),
        }
    }
}

pub async fn renew(
    transport: &Transport,
    held: &Held,
    ttl: Duration,
    patience: Patience,
) -> Result<Held, Error> {
    calls::renew(transport, &held.keys, &held.term.lease, Some(ttl), patience).await
}

/// How long before the end of an unrenewed term its holder is told.
pub fn notice(ttl: Duration) -> Duration {
    LONGEST_NOTICE.min(ttl / 4)
}

/// Only `max_hold` makes a renewal leave much less than it asks for.
fn next_loss(renewed: &Held, ttl: Duration) -> Loss {
    if Duration::from_millis(renewed.term.ttl_ms) < ttl * 3 / 4 {
        Loss::MaxHold
    } else {
        Loss::Unrenewed
    }
}

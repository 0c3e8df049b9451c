//! How a session stands, in terms for callers and operators.

use super::session::Session;
use crate::service::health::{Missing, Obstacle, Status};

pub fn status(session: &Session) -> Status {
    let obstacle = match session.link().failure() {
        Some(cause) => Some(Obstacle::StoreDown(cause.clone())),
        None if session.is_open() => session.full().map(Obstacle::StoreFull),
        None => Some(missing(session).map_or(Obstacle::Recovering, Obstacle::Waiting)),
    };
    let header = session.has_joined().then(|| session.header());
    Status {
        store_id: header.map(|header| header.store_id),
        secret: header.map(|header| header.secret),
        obstacle,
        without_notices: session.must_poll(),
    }
}

/// Why a request has gone unanswered, although the store is not down.
pub fn cause_of_delay(session: &Session) -> String {
    match missing(session) {
        Some(missing) => missing.to_string(),
        None if session.is_open() => "the store is too busy".into(),
        None => "the store is recovering its leases".into(),
    }
}

/// The nodes that the roll call is waiting out, if any.
fn missing(session: &Session) -> Option<Missing> {
    let missing: Vec<_> = session.roll_call()?.missing(session.now()).collect();
    let end = missing.iter().map(|(_, end)| *end).max()?;
    Some(Missing {
        nodes: missing.iter().map(|(name, _)| name.to_string()).collect(),
        seconds: end.since(session.now()).as_secs() + 1,
    })
}

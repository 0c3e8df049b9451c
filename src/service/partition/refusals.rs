//! Takes requests out between batches: those that cannot be served, and those that nobody awaits.

use super::{life::Life, parts::Parts, report};
use crate::{
    lock::{Key, NodeTime, Ticket},
    service::{
        answer::Refusal,
        limits::Limit,
        request::{Request, RequestId},
    },
    timing::PATIENCE,
};

/// How many requests can pile up undecided, as they do during a recovery.
const MOST_UNDECIDED: usize = 50_000;

/// Puts a new request in the inbox, unless it has no hope.
pub fn receive(parts: &mut Parts, mut request: Box<Request>, life: Life) {
    let refusal = match parts.session.outage() {
        _ if life.turns_away(&request) => Refusal::ShuttingDown(None),
        _ if request.is_acquire() && parts.inbox.len() >= MOST_UNDECIDED => {
            Refusal::LimitReached(Limit::Backlog)
        }
        Some(cause) => Refusal::unreachable(cause),
        None => return parts.inbox.push(request),
    };
    refuse_undecided(parts, &mut request, &refusal);
}

/// A request that is in a commit can also have a kept place.
pub fn hang_up(parts: &mut Parts, id: RequestId) {
    remove_waiter(parts, id);
    parts.inbox.remove(id);
    if let Some(request) = parts.flights.requests().find(|request| request.id == id) {
        request.awaited = false;
    }
}

/// In an outage that is everyone. Otherwise it is those who have been kept far past their `wait`.
pub fn refuse_overdue(parts: &mut Parts) {
    let now = parts.session.now();
    let (latest, refusal) = match parts.session.outage() {
        Some(cause) => (NodeTime::NEVER, Refusal::unreachable(cause)),
        None if now < NodeTime::ZERO + PATIENCE => return,
        None => (
            now - PATIENCE,
            Refusal::busy(&report::cause_of_delay(parts.session)),
        ),
    };
    refuse_where(parts, latest, |_| true, &refusal);
    let in_flight = parts.flights.requests();
    for request in in_flight.filter(|request| request.deadline() <= latest) {
        parts.outbox.refuse(request, &refusal);
    }
}

/// Turns away those that a node takes no more at this point of its `life`.
pub fn send_away(parts: &mut Parts, life: Life) {
    let matches = |request: &Request| life.turns_away(request);
    refuse_where(
        parts,
        NodeTime::NEVER,
        matches,
        &Refusal::ShuttingDown(None),
    );
}

/// Turns away all who want a key whose record is unreadable. It never counts as free.
pub fn give_up_on(parts: &mut Parts, key: &Key) {
    let cause = format!(
        "the record of {key:?} is unreadable; once nobody holds the key, delete it from the store"
    );
    let matches = |request: &Request| request.keys.contains(key);
    refuse_where(parts, NodeTime::NEVER, matches, &Refusal::busy(&cause));
    parts.recovery.give_up(key);
    parts.cache.forget(key);
}

/// Refuses the requests that match, have a deadline up to `latest`, and are not in a commit.
fn refuse_where(
    parts: &mut Parts,
    latest: NodeTime,
    matches: impl Fn(&Request) -> bool,
    refusal: &Refusal,
) {
    let is_match = |id: &RequestId| parts.waiters.get(*id).is_some_and(&matches);
    let waiters: Vec<_> = parts.waiters.due_by(latest).filter(is_match).collect();
    for id in waiters {
        let mut waiter = remove_waiter(parts, id).expect("it was there a moment ago");
        parts.outbox.refuse(&mut waiter, refusal);
    }
    let is_due = |request: &Request| request.deadline() <= latest && matches(request);
    for mut request in parts.inbox.remove_where(is_due).into_values() {
        refuse_undecided(parts, &mut request, refusal);
    }
}

/// An acquire is told the place that it would have had.
fn refuse_undecided(parts: &mut Parts, request: &mut Request, refusal: &Refusal) {
    if let Some((acquire, _)) = request.as_acquire() {
        let arrival = match parts.session.has_joined() {
            true => Ticket::at(parts.session.clock().store_time(request.arrived)),
            false => Ticket::LAST,
        };
        request.ticket = request.ticket.or(acquire.ticket).or(Some(arrival));
    }
    parts.outbox.refuse(request, refusal);
}

/// Takes a waiter out, and lets those behind it move up.
fn remove_waiter(parts: &mut Parts, id: RequestId) -> Option<Box<Request>> {
    let waiter = parts.waiters.remove(id)?;
    for key in &waiter.keys {
        if waiter.lane.is_large() && parts.waiters.line(key).is_none() {
            parts.cache.review(key.clone(), None);
        } else {
            parts.cache.mark_due(key);
        }
    }
    Some(waiter)
}

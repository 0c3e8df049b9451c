//! What a partition asks the world to do.

use std::{collections::VecDeque, time::Duration};

use crate::{
    lock::{Event, EventKind, Key, Stamp, StoreTime},
    service::{
        answer::{Answer, Refusal},
        health::Status,
        request::{Request, RequestId},
    },
    store::{Commit, Entry},
};

/// Matches a receipt to its commit.
pub type FlightId = u64;

/// Several pass for each request, so the large ones are boxed.
pub enum Output {
    /// Send this to the store, and bring back the result.
    Commit(FlightId, Box<Commit>),
    /// Fetch up to this many records from this cursor on, and bring back the result.
    Scan(String, usize),
    /// Put this in the state folder before going on.
    Save(Vec<Entry>),
    Answer(RequestId, Box<Answer>),
    /// For the streams: a lease began or ended, on any node, in the commit with this stamp and wall time.
    Event(Key, Event, Stamp, StoreTime),
    /// For the streams: events may have been missed.
    Lagged,
    /// The partition's status has changed.
    Status(Status),
    /// The node has left the roll, or has handed over all that it can.
    Left,
    Measured(Measurement),
}

/// For the metrics and the log.
pub enum Measurement {
    /// This node began a lease, or ended one of this age.
    Lease(EventKind, Duration),
    /// The oldest lease that this node answers for has this age.
    LongestHold(Duration),
    /// The store took this long for a batch.
    Commit(Duration),
    /// The store may have lost leases, and this many keys are to be written back.
    Loss { write_backs: usize },
}

/// Outputs that have not been polled yet.
#[derive(Default)]
pub struct Outbox(VecDeque<Output>);

impl Outbox {
    pub fn push(&mut self, output: Output) {
        self.0.push_back(output);
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.0.pop_front()
    }

    /// Answers `request`, unless nobody awaits that any more.
    pub fn answer(&mut self, request: &mut Request, answer: Answer) {
        if std::mem::take(&mut request.awaited) {
            self.push(Output::Answer(request.id, Box::new(answer)));
        }
    }

    /// Refuses `request`, and tells it its place if it has one.
    pub fn refuse(&mut self, request: &mut Request, refusal: &Refusal) {
        self.answer(request, Err(refusal.clone().with_ticket(request.ticket)));
    }

    /// Passes on the events of a commit, with their real fences.
    pub fn publish(&mut self, key: &Key, events: &[Event], stamp: Stamp, at: StoreTime) {
        for event in events {
            let event = Event {
                fence: event.fence.settled(stamp),
                ..event.clone()
            };
            self.push(Output::Event(key.clone(), event, stamp, at));
        }
    }
}

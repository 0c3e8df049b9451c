//! This node's waiters, in one order on all keys. That order is why sets cannot deadlock.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::request::{Request, RequestId, Step, Ticket};
use crate::lock::{Key, Lease, LineSummary, Micros};

type Place = (Ticket, RequestId);

#[derive(Default)]
pub struct Queue {
    waiters: HashMap<RequestId, Box<Request>>,
    lines: HashMap<Key, Line>,
    deadlines: BTreeSet<(Micros, RequestId)>,
    /// The sum of the lengths of all lines.
    places: usize,
}

/// The waiters for one key. Never empty.
#[derive(Default)]
pub struct Line {
    order: BTreeSet<Place>,
    /// Those that a reader on another node must not pass.
    barriers: BTreeSet<Place>,
    /// Those whose lease may be granted through another request.
    named: BTreeSet<(Lease, RequestId)>,
}

impl Queue {
    pub fn insert(&mut self, request: Box<Request>) {
        let (acquire, step) = request.acquire().expect("only acquires wait");
        let place = (request.place.expect("a waiter has a place"), request.id);
        let barrier =
            !acquire.claim.is_plain_reader() || request.keys.len() > 1 || step != Step::Whole;
        for key in &request.keys {
            let line = self.lines.entry(key.clone()).or_default();
            line.order.insert(place);
            line.barriers.extend(barrier.then_some(place));
            line.named.extend(
                acquire
                    .named
                    .then(|| (acquire.claim.lease.clone(), request.id)),
            );
        }
        self.places += request.keys.len();
        self.deadlines.insert((request.deadline(), request.id));
        self.waiters.insert(request.id, request);
    }

    pub fn remove(&mut self, id: RequestId) -> Option<Box<Request>> {
        let request = self.waiters.remove(&id)?;
        let (place, named) = (
            (request.place?, id),
            (request.acquire()?.0.claim.lease.clone(), id),
        );
        for key in &request.keys {
            let line = self
                .lines
                .get_mut(key)
                .expect("a waiter is in the line of each of its keys");
            line.order.remove(&place);
            line.barriers.remove(&place);
            line.named.remove(&named);
            if line.order.is_empty() {
                self.lines.remove(key);
            }
        }
        self.places -= request.keys.len();
        self.deadlines.remove(&(request.deadline(), id));
        Some(request)
    }

    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.waiters.get(&id).map(|request| &**request)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.waiters.get_mut(&id).map(|request| &mut **request)
    }

    pub fn line(&self, key: &Key) -> Option<&Line> {
        self.lines.get(key)
    }

    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    pub fn places(&self) -> usize {
        self.places
    }

    /// The waiters whose deadline is `time` or earlier, the earliest first.
    pub fn due_by(&self, time: Micros) -> impl Iterator<Item = RequestId> {
        self.deadlines
            .range(..=(time, RequestId::MAX))
            .map(|(_, id)| *id)
    }

    pub fn next_deadline_after(&self, time: Micros) -> Option<Micros> {
        self.deadlines
            .range((time + 1, 0)..)
            .next()
            .map(|(deadline, _)| *deadline)
    }
}

impl Line {
    pub fn ids(&self) -> impl Iterator<Item = RequestId> {
        self.order.iter().map(|(_, id)| *id)
    }

    pub fn head(&self) -> RequestId {
        self.ids().next().expect("a line is never empty")
    }

    pub fn has_named(&self) -> bool {
        !self.named.is_empty()
    }

    pub fn naming(&self, lease: &Lease) -> impl Iterator<Item = RequestId> {
        self.named
            .range((lease.clone(), 0)..=(lease.clone(), RequestId::MAX))
            .map(|(_, id)| *id)
    }

    pub fn summary(&self) -> LineSummary {
        let arrival = |place: Option<&Place>| place.map(|(arrival, _)| *arrival);
        LineSummary {
            first: arrival(self.order.first()).unwrap_or_default(),
            first_barrier: arrival(self.barriers.first()),
            last: arrival(self.order.last()).unwrap_or_default(),
            count: self.order.len() as u32,
        }
    }
}

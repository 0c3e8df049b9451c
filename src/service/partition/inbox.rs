//! The requests that have not been decided, by their lane and their order of arrival.

use std::collections::BTreeMap;

use crate::service::{
    lane::Lane,
    request::{Request, RequestId},
};

type Requests = BTreeMap<RequestId, Box<Request>>;

#[derive(Default)]
pub struct Inbox {
    ready: [Requests; Lane::COUNT],
    /// One of their keys is in a commit, or reserved for another node.
    blocked: Requests,
    /// They wait for the end of a recovery.
    parked: Requests,
}

impl Inbox {
    pub fn push(&mut self, request: Box<Request>) {
        self.ready[request.lane as usize].insert(request.id, request);
    }

    pub fn block(&mut self, request: Box<Request>) {
        self.blocked.insert(request.id, request);
    }

    pub fn park(&mut self, request: Box<Request>) {
        self.parked.insert(request.id, request);
    }

    pub fn unblock_all(&mut self) {
        while let Some((_, request)) = self.blocked.pop_first() {
            self.push(request);
        }
    }

    pub fn unpark_all(&mut self) {
        while let Some((_, request)) = self.parked.pop_first() {
            self.push(request);
        }
    }

    pub fn unpark_where(&mut self, matches: impl Fn(&Request) -> bool) {
        for (id, request) in self.parked.extract_if(.., |_, request| matches(request)) {
            self.ready[request.lane as usize].insert(id, request);
        }
    }

    /// The earliest request in `lane` that can be decided now.
    pub fn pop(&mut self, lane: Lane) -> Option<Box<Request>> {
        self.ready[lane as usize]
            .pop_first()
            .map(|(_, request)| request)
    }

    /// Those that can be decided now, lane by lane.
    pub fn ready(&self) -> impl Iterator<Item = &Request> {
        self.ready
            .iter()
            .filter(|lane| !lane.is_empty())
            .flat_map(Requests::values)
            .map(|request| &**request)
    }

    /// How many keys the requests have that can be decided now, or about `enough` if that is less.
    pub fn keys_ready(&self, enough: usize) -> usize {
        let (mut keys, mut requests) = (0, self.ready());
        while keys < enough
            && let Some(request) = requests.next()
        {
            keys += request.keys.len();
        }
        keys
    }

    pub fn has_ready(&self, lane: Lane) -> bool {
        !self.ready[lane as usize].is_empty()
    }

    /// Whether `request` has passed one in a later lane.
    pub fn is_passed_by(&self, request: &Request) -> bool {
        let mut later = self.ready[request.lane as usize + 1..].iter();
        later.any(|lane| lane.range(..request.id).next().is_some())
    }

    pub fn len(&self) -> usize {
        self.ready.iter().map(Requests::len).sum::<usize>() + self.blocked.len() + self.parked.len()
    }

    pub fn remove(&mut self, id: RequestId) {
        for requests in self.all() {
            requests.remove(&id);
        }
    }

    /// Takes out every request that `matches`.
    pub fn remove_where(&mut self, matches: impl Fn(&Request) -> bool) -> Requests {
        let mut removed = Requests::new();
        for requests in self.all() {
            removed.extend(requests.extract_if(.., |_, request| matches(request)));
        }
        removed
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Requests> {
        [&mut self.parked, &mut self.blocked]
            .into_iter()
            .chain(&mut self.ready)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn a_request_that_was_set_aside_goes_before_later_ones() {
        let mut inbox = Inbox::default();
        inbox.push(acquire(3, &["k"], ms(0)));
        inbox.block(acquire(2, &["k"], ms(0)));
        inbox.park(acquire(1, &["k"], ms(0)));
        assert_eq!((inbox.len(), inbox.ready().count()), (3, 1));
        inbox.unblock_all();
        inbox.unpark_all();
        let order: Vec<_> = std::iter::from_fn(|| inbox.pop(Lane::Plain))
            .map(|request| request.id)
            .collect();
        assert_eq!(order, [1, 2, 3]);
    }
}

//! The requests that have not been decided, in their order of arrival.

use std::collections::BTreeMap;

use crate::service::request::{Request, RequestId};

type Requests = BTreeMap<RequestId, Box<Request>>;

#[derive(Default)]
pub struct Inbox {
    ready: Requests,
    /// One of their keys is in a commit, or reserved for another node.
    blocked: Requests,
    /// They wait for the end of a recovery.
    parked: Requests,
}

impl Inbox {
    pub fn push(&mut self, request: Box<Request>) {
        self.ready.insert(request.id, request);
    }

    pub fn block(&mut self, request: Box<Request>) {
        self.blocked.insert(request.id, request);
    }

    pub fn park(&mut self, request: Box<Request>) {
        self.parked.insert(request.id, request);
    }

    pub fn unblock_all(&mut self) {
        self.ready.extend(std::mem::take(&mut self.blocked));
    }

    pub fn unpark_all(&mut self) {
        self.ready.extend(std::mem::take(&mut self.parked));
    }

    pub fn unpark_where(&mut self, matches: impl Fn(&Request) -> bool) {
        self.ready
            .extend(self.parked.extract_if(.., |_, request| matches(request)));
    }

    /// The earliest request that can be decided now.
    pub fn pop(&mut self) -> Option<Box<Request>> {
        self.ready.pop_first().map(|(_, request)| request)
    }

    /// Those that can be decided now, the earliest first.
    pub fn ready(&self) -> impl ExactSizeIterator<Item = &Request> {
        self.ready.values().map(|request| &**request)
    }

    pub fn len(&self) -> usize {
        self.ready.len() + self.blocked.len() + self.parked.len()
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
        [&mut self.parked, &mut self.blocked, &mut self.ready].into_iter()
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
        assert_eq!((inbox.len(), inbox.ready().len()), (3, 1));
        inbox.unblock_all();
        inbox.unpark_all();
        let order: Vec<_> = std::iter::from_fn(|| inbox.pop())
            .map(|request| request.id)
            .collect();
        assert_eq!(order, [1, 2, 3]);
    }
}

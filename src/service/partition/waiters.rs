//! The acquires that stand in line on this node, and when each gives up.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{
    lock::{self, Draft, Key, Line, NodeTime, Queue, Ticket, Verdict, WAITERS_SHOWN},
    service::{
        request::{Request, RequestId, Stage},
        tally::Tally,
    },
};

#[derive(Default)]
pub struct Waiters {
    waiters: HashMap<RequestId, Waiter>,
    queue: Queue,
    deadlines: BTreeSet<(NodeTime, RequestId)>,
    /// Those whose turn had come, by the key that was not to be had for that batch.
    put_off: HashMap<Key, Vec<RequestId>>,
    count: Tally,
    /// One for each key of each waiter.
    places: Tally,
}

struct Waiter {
    request: Box<Request>,
    /// The key that last kept it waiting. Only a change there is worth another look at all its keys.
    stopped_at: Option<Key>,
}

impl Waiters {
    pub fn insert(&mut self, request: Box<Request>) {
        let (acquire, stage, place) = request.in_line();
        let in_set = request.keys.len() > 1 || stage != Stage::Whole;
        self.queue
            .join(place, &request.keys, &acquire.claim, in_set, acquire.named);
        self.count.add(acquire.claim.account, 1);
        self.places.add(acquire.claim.account, request.keys.len());
        self.deadlines.insert((request.deadline(), request.id));
        self.waiters.insert(
            request.id,
            Waiter {
                request,
                stopped_at: None,
            },
        );
    }

    /// Takes a waiter out of its lines. The caller must see to it that those behind get a look.
    pub fn remove(&mut self, id: RequestId) -> Option<Box<Request>> {
        let request = self.waiters.remove(&id)?.request;
        let (acquire, _, place) = request.in_line();
        self.queue.leave(place, &request.keys, &acquire.claim);
        self.count.remove(acquire.claim.account, 1);
        self.places
            .remove(acquire.claim.account, request.keys.len());
        self.deadlines.remove(&(request.deadline(), id));
        debug_assert_eq!(self.deadlines.len(), self.waiters.len());
        if self.waiters.is_empty() {
            self.put_off.clear();
        }
        Some(request)
    }

    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.waiters.get(&id).map(|waiter| &*waiter.request)
    }

    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.waiters.get_mut(&id).map(|waiter| &mut *waiter.request)
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    pub fn line(&self, key: &Key) -> Option<&Line> {
        self.queue.line(key)
    }

    /// The head of the line for a draft's key, unless that key keeps it waiting, or another is known to.
    pub fn movable_head(&self, draft: &Draft, max_holders: u32) -> Option<RequestId> {
        let line = self.line(draft.key())?;
        let head = &self.waiters[&line.head().waiter];
        // One that has had its answer only keeps its place.
        if !head.request.awaited
            || head
                .stopped_at
                .as_ref()
                .is_some_and(|stop| stop != draft.key())
        {
            return None;
        }
        let (acquire, _, place) = head.request.in_line();
        (draft.judge(&acquire.claim, place, Some(line), max_holders) != Verdict::Taken)
            .then_some(place.waiter)
    }

    /// The waiters that a draft has news for, wherever they stand: their lease holds its key, or they are to give up.
    pub fn news_in<'a>(&'a self, draft: &'a Draft) -> impl Iterator<Item = RequestId> + 'a {
        let record = draft.record();
        self.line(draft.key()).into_iter().flat_map(|line| {
            let holders = record.holders.iter().take_while(|_| line.has_named());
            let granted = holders.filter(|holder| holder.is_granted());
            let repeats = granted.flat_map(|holder| line.naming(&holder.lease, Ticket::LAST));
            repeats.chain(record.board.dismissed(line))
        })
    }

    /// The same, and those that were put off until this key is in a batch.
    pub fn take_news(&mut self, draft: &Draft) -> Vec<RequestId> {
        let mut ids = self.put_off.remove(draft.key()).unwrap_or_default();
        ids.extend(self.news_in(draft));
        ids
    }

    pub fn put_off(&mut self, id: RequestId, busy: &Key) {
        self.stop_at(id, busy);
        self.put_off.entry(busy.clone()).or_default().push(id);
    }

    /// What to show of the first waiters for `key`.
    pub fn first_for(&self, key: &Key) -> Vec<lock::Waiter> {
        let show = |id| {
            let (acquire, _, place) = self.waiters[&id].request.in_line();
            lock::Waiter {
                priority: acquire.claim.priority,
                ticket: place.rank.ticket,
                owner: acquire.claim.owner.clone(),
                mode: acquire.claim.mode,
            }
        };
        self.line(key)
            .into_iter()
            .flat_map(Line::waiters)
            .take(WAITERS_SHOWN)
            .map(show)
            .collect()
    }

    /// No one key stops a waiter that picks.
    pub fn stop_at(&mut self, id: RequestId, key: &Key) {
        if let Some(waiter) = self
            .waiters
            .get_mut(&id)
            .filter(|waiter| !waiter.request.picks())
        {
            waiter.stopped_at = Some(key.clone());
        }
    }

    pub fn count(&self) -> &Tally {
        &self.count
    }

    pub fn places(&self) -> &Tally {
        &self.places
    }

    /// Gives back the room that a burst needed.
    pub fn shrink(&mut self) {
        self.queue.shrink();
        if self.waiters.capacity() > 4096 + 8 * self.waiters.len() {
            self.waiters.shrink_to_fit();
            self.put_off.shrink_to_fit();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The waiters whose deadline is `time` or earlier, the earliest first.
    pub fn due_by(&self, time: NodeTime) -> impl Iterator<Item = RequestId> {
        self.deadlines
            .range(..=(time, RequestId::MAX))
            .map(|(_, id)| *id)
    }

    pub fn next_deadline_after(&self, time: NodeTime) -> Option<NodeTime> {
        let mut later = self.deadlines.range((time, RequestId::MAX)..);
        later.next().map(|(deadline, _)| *deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn a_set_is_looked_at_again_only_for_the_key_that_stopped_it() {
        let mut waiters = Waiters::default();
        waiters.insert(acquire(1, &["a", "b"], ms(5)));
        waiters.insert(acquire(2, &["a"], ms(5)));
        waiters.stop_at(1, &key("b"));
        let free = |name| Draft::new(key(name), Default::default(), NODE, START);
        assert_eq!(waiters.movable_head(&free("a"), 9), None);
        assert_eq!(waiters.movable_head(&free("b"), 9), Some(1));
        waiters.remove(1);
        assert_eq!(waiters.movable_head(&free("a"), 9), Some(2));
        assert_eq!(waiters.places().all(), 1);
    }

    #[test]
    fn deadlines_come_in_order() {
        let mut waiters = Waiters::default();
        waiters.insert(acquire(1, &["k"], ms(9)));
        waiters.insert(acquire(2, &["k"], ms(4)));
        assert_eq!(waiters.due_by(at(4)).collect::<Vec<_>>(), [2]);
        assert_eq!(waiters.next_deadline_after(at(4)), Some(at(9)));
    }
}

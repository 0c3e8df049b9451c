//! Grants that their callers never got, and that nobody else can release.
//!
//! That is so only if the server chose the lease. A caller that named it may have collected it
//! through another node, so such a lease runs its term.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    lock::{Keys, Lease, NodeTime},
    service::{
        answer::{Answer, Refusal},
        request::{Operation, Request, RequestId},
    },
};

const TRIES: u8 = 60;
const PAUSE: Duration = Duration::from_secs(1);
/// The ids of these releases start far above those of callers' requests.
const FIRST_ID: RequestId = 1 << 63;

#[derive(Default)]
pub struct Orphans {
    waiting: BTreeMap<(NodeTime, RequestId), Orphan>,
    releasing: BTreeMap<RequestId, Orphan>,
    count: u64,
}

struct Orphan {
    keys: Keys,
    lease: Lease,
    tries_left: u8,
}

impl Orphans {
    /// Releases `lease` from `time` on.
    pub fn add(&mut self, keys: Keys, lease: Lease, time: NodeTime) {
        self.count += 1;
        self.waiting.insert(
            (time, FIRST_ID + self.count),
            Orphan {
                keys,
                lease,
                tries_left: TRIES,
            },
        );
    }

    /// Releases what an acquire may have been granted, unless its caller named the lease.
    pub fn add_unless_named(&mut self, request: &Request, time: NodeTime) {
        if let Some((acquire, _)) = request.as_acquire().filter(|(acquire, _)| !acquire.named) {
            self.add(request.keys.clone(), acquire.claim.lease.clone(), time);
        }
    }

    /// The next release whose time has come.
    pub fn next_release(&mut self, now: NodeTime) -> Option<Box<Request>> {
        let first = self
            .waiting
            .first_entry()
            .filter(|first| first.key().0 <= now)?;
        let ((_, id), orphan) = first.remove_entry();
        let release = Operation::Release {
            lease: orphan.lease.clone(),
            lift: true,
        };
        let request = Request::new(id, orphan.keys.clone(), release, now);
        self.releasing.insert(id, orphan);
        Some(request)
    }

    /// Takes the answer if it is to one of these releases, and says whether it was.
    pub fn take_answer(&mut self, id: RequestId, answer: &Answer, now: NodeTime) -> bool {
        let Some(mut orphan) = self.releasing.remove(&id) else {
            return false;
        };
        orphan.tries_left -= 1;
        if matches!(answer, Err(Refusal::Unavailable(..))) && orphan.tries_left > 0 {
            self.waiting.insert((now + PAUSE, id), orphan);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::service::answer::Success;

    #[test]
    fn a_release_is_repeated_until_its_outcome_is_known() {
        let mut orphans = Orphans::default();
        orphans.add([key("k")].into(), claim(1).lease, at(5));
        assert!(orphans.next_release(at(4)).is_none());
        let id = orphans.next_release(at(5)).unwrap().id;
        assert!(orphans.take_answer(id, &Err(Refusal::unreachable("down")), at(5)));
        assert_eq!(orphans.next_release(at(5) + PAUSE).unwrap().id, id);
        assert!(orphans.take_answer(id, &Ok(Success::Done), at(2000)));
        assert!(orphans.next_release(NodeTime::NEVER).is_none());
    }
}

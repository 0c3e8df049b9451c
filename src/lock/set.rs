//! The rules for the keys of one request: all of them, or none.

use smallvec::SmallVec;

use super::{
    board::Withdrawal,
    claim::Claim,
    draft::Draft,
    effects::Force,
    holder::Holder,
    names::{Key, Lease, NodeId},
    queue::{Place, Queue, Ticket},
    time::Ttl,
    verdict::Verdict,
};

/// The holder on each key of a set.
pub type Holders = SmallVec<[(Key, Holder); 1]>;

/// Where the keys of one request are among the drafts.
pub type Positions = SmallVec<[usize; 2]>;

/// What the rules make of a claim on a set.
#[derive(Debug)]
pub struct Finding {
    /// The verdict.
    pub verdict: Verdict,
    /// The key to name for it.
    pub named: usize,
    /// The keys that it is about: all, or those that were picked.
    pub chosen: Positions,
    /// The keys that a pick has passed over, although it could have had them.
    pub spare: Positions,
}

/// The lease, or the fence, does not hold this key.
#[derive(Debug, PartialEq, Eq)]
pub struct NotHeld(pub Key);

/// The drafts of one request's keys. A single key is a set of one.
pub struct Set<'a> {
    drafts: &'a mut [Draft],
    members: &'a [usize],
}

impl<'a> Set<'a> {
    /// The set of those `drafts` whose positions are in `members`.
    pub fn new(drafts: &'a mut [Draft], members: &'a [usize]) -> Self {
        assert!(!members.is_empty(), "a set has a key");
        Self { drafts, members }
    }

    /// The ticket of a new arrival: behind everyone on every key, or the earlier one that it `brought`.
    pub fn ticket(&self, queue: &Queue, brought: Option<Ticket>) -> Ticket {
        let behind = self
            .drafts()
            .map(|draft| draft.next_ticket(queue.line(draft.key())));
        let last = behind.max().unwrap_or_default();
        brought.map_or(last, |brought| brought.min(last))
    }

    /// The verdict on each key, for a claim that stands at `place`.
    pub fn survey(
        &self,
        claim: &Claim,
        place: Place,
        queue: &Queue,
        max_holders: u32,
    ) -> impl Iterator<Item = Verdict> {
        self.drafts()
            .map(move |draft| draft.judge(claim, place, queue.line(draft.key()), max_holders))
    }

    /// Judges a claim that stands at `place`. Only a set that is taken `in_steps` may build on a tentative hold.
    pub fn judge(
        &self,
        claim: &Claim,
        place: Place,
        queue: &Queue,
        max_holders: u32,
        in_steps: bool,
    ) -> Finding {
        let verdicts = self
            .survey(claim, place, queue, max_holders)
            .map(|verdict| match verdict {
                Verdict::Tentative if !in_steps => Verdict::Mismatch,
                verdict => verdict,
            });
        let mut parts: SmallVec<_> = self.members.iter().copied().zip(verdicts).collect();
        let passed_over = Verdict::choose(&mut parts, claim.pick).into_iter();
        let spare = passed_over
            .filter_map(|(member, verdict)| verdict.is_clear().then_some(member))
            .collect();
        let chosen = parts.iter().map(|(member, _)| *member).collect();
        let (named, verdict) = Verdict::of_set(parts);
        Finding {
            verdict,
            named,
            chosen,
            spare,
        }
    }

    /// Applies a rule of the queue to every key.
    pub fn for_each(&mut self, rule: impl Fn(&mut Draft)) {
        for &member in self.members {
            rule(&mut self.drafts[member]);
        }
    }

    /// Takes the waiter with `lease` out of the queue. It is in line for all of its keys, so one will do.
    pub fn withdraw(&mut self, lease: &Lease, queue: &Queue) -> Withdrawal {
        let likelihood = |member: &&usize| {
            let draft = &self.drafts[**member];
            let line = queue.line(draft.key());
            let is_here =
                line.is_some_and(|line| line.naming(lease, Ticket::LAST).next().is_some());
            (
                is_here,
                draft.record().board.is_searching_for(lease),
                draft.has_waiters_elsewhere(),
            )
        };
        let member = *self
            .members
            .iter()
            .max_by_key(likelihood)
            .expect("a set has a key");
        let draft = &mut self.drafts[member];
        draft.withdraw(lease, queue.line(draft.key()))
    }

    /// Grants a claim that was judged [`Verdict::Free`].
    pub fn grant(&mut self, claim: &Claim) -> Holders {
        self.change_all(|draft| Some(draft.grant(claim)))
    }

    /// Holds the keys tentatively, for a claim that was judged free or tentative.
    pub fn hold_tentatively(&mut self, claim: &Claim) {
        self.for_each(|draft| draft.hold_tentatively(claim));
    }

    /// Grants what the claim's lease holds already, tentatively or not.
    pub fn confirm(&mut self, claim: &Claim) -> Result<Holders, NotHeld> {
        self.require(|draft| draft.live(&claim.lease).is_some())?;
        Ok(self.change_all(|draft| draft.confirm(claim)))
    }

    /// Gives up the tentative holds of `lease`.
    pub fn undo(&mut self, lease: &Lease) {
        self.for_each(|draft| draft.undo(lease));
    }

    /// Whether `lease` can be renewed on every key.
    pub fn check_renewal(&self, lease: &Lease) -> Result<(), NotHeld> {
        self.require(|draft| draft.renewable(lease).is_some())
    }

    /// Whether `lease` can be renewed on every key, and was last written there by a node that `is_trusted`.
    pub fn is_known(&self, lease: &Lease, is_trusted: impl Fn(NodeId) -> bool) -> bool {
        let is_known = |holder: &Holder| is_trusted(holder.writer);
        self.drafts()
            .all(|draft| draft.renewable(lease).is_some_and(is_known))
    }

    /// Renews `lease` on every key, or on none.
    pub fn renew(&mut self, lease: &Lease, ttl: Option<Ttl>) -> Result<Holders, NotHeld> {
        self.check_renewal(lease)?;
        Ok(self.change_all(|draft| draft.renew(lease, ttl)))
    }

    /// Frees the keys that `lease` holds, and fails if that is not all. `lift` ends `min_hold` too.
    pub fn release(&mut self, lease: &Lease, lift: bool) -> Result<(), NotHeld> {
        let mut result = Ok(());
        for &member in self.members {
            let draft = &mut self.drafts[member];
            if !draft.release(lease, lift) && result.is_ok() {
                result = Err(NotHeld(draft.key().clone()));
            }
        }
        result
    }

    /// Ends the holder with the fence, which must be there, or else every holder.
    pub fn force(&mut self, force: &Force) -> Result<(), NotHeld> {
        let ended: usize = self
            .members
            .iter()
            .map(|&member| self.drafts[member].force(force))
            .sum();
        if ended == 0 && force.fence.is_some() {
            return Err(NotHeld(self.drafts[self.members[0]].key().clone()));
        }
        Ok(())
    }

    fn drafts(&self) -> impl Iterator<Item = &Draft> {
        self.members.iter().map(|&member| &self.drafts[member])
    }

    fn require(&self, holds: impl Fn(&Draft) -> bool) -> Result<(), NotHeld> {
        match self.drafts().find(|draft| !holds(draft)) {
            Some(draft) => Err(NotHeld(draft.key().clone())),
            None => Ok(()),
        }
    }

    /// Applies a `rule` that is known to succeed on every key.
    fn change_all(&mut self, rule: impl Fn(&mut Draft) -> Option<&Holder>) -> Holders {
        let change = |&member: &usize| {
            let draft = &mut self.drafts[member];
            let holder = rule(draft).expect("every key was checked first").clone();
            (draft.key().clone(), holder)
        };
        self.members.iter().map(change).collect()
    }
}

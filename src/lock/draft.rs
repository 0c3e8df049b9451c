//! Granting, renewing and ending leases.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    Claim, DELEGATE_LIFE, Fence, Holder, Lease, Micros, Mode, NodeId, Owner, Record, SECOND, Stamp,
    Ttl, merge::GRAVE_LIFE,
};

/// How far a node's idea of the store's clock can trail it: more than the longest round trip.
const CLOCK_LAG: Micros = 2 * SECOND;

/// A tentative hold outlasts the parts of its set that were confirmed, so that a repeat can finish
/// the set. But nobody may come to repeat it, so it outlasts no more than a failover.
const LONGEST_RESERVATION: Micros = 30 * SECOND;

/// One node's working copy of a record, at one moment.
#[derive(Debug, Clone)]
pub struct Draft {
    /// The record so far.
    pub record: Record,
    /// Whether it needs writing.
    pub changed: bool,
    /// How many fences the commit must reserve.
    pub grants: u32,
    /// The earliest end among the terms that were relied on. The commit must run before it.
    pub not_after: Micros,
    /// What watchers should hear.
    pub events: SmallVec<[Event; 1]>,
    /// The holders that left before their time.
    pub removals: SmallVec<[Removal; 1]>,
    pub(super) node: NodeId,
    /// A time that the store's clock has reached.
    pub(super) now: Micros,
}

/// What the rules make of a claim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It can be granted.
    Free,
    /// Its lease already holds the key.
    Repeat,
    /// Its lease holds the key tentatively, for a set that was never acknowledged.
    Tentative,
    /// Its lease holds the key in the other mode.
    Mismatch,
    /// A holder or an earlier waiter is in the way.
    Taken,
    /// Only the server's limit on holders is in the way.
    Crowded,
}

/// How a key changed hands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum EventKind {
    Acquired,
    Released,
    Expired,
    Forced,
}

impl EventKind {
    /// The name that event streams use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Acquired => "acquired",
            Self::Released => "released",
            Self::Expired => "expired",
            Self::Forced => "forced",
        }
    }
}

/// The start or the end of a lease.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// To which grant.
    pub fence: Fence,
    /// Whose it was.
    pub owner: Option<Owner>,
    /// How long it had been held.
    pub age: Micros,
}

/// A holder that an older copy of the record would still show as holding.
#[derive(Debug, Clone, Copy)]
pub struct Removal {
    /// Its fence.
    pub fence: Fence,
    /// Its last committed version.
    pub version: Option<Stamp>,
    /// When every older copy has run out.
    pub until: Micros,
}

impl Draft {
    /// Opens `record` for `node`, when the store's clock shows at least `now`.
    pub fn new(record: Record, node: NodeId, now: Micros) -> Self {
        let (events, removals) = Default::default();
        Self {
            record,
            changed: false,
            grants: 0,
            not_after: Micros::MAX,
            events,
            removals,
            node,
            now,
        }
    }

    /// Ends the leases whose term is over, and drops whatever else has run out.
    pub fn drop_stale(&mut self) {
        let now = self.now;
        for index in (0..self.record.holders.len()).rev() {
            let holder = &mut self.record.holders[index];
            // Written before the clock stepped back, by a node that is no longer here to say so.
            if holder.renewed_at > now + 2 * CLOCK_LAG {
                holder.shift(
                    (now + CLOCK_LAG)
                        .checked_signed_diff(holder.renewed_at)
                        .unwrap_or(i64::MIN),
                );
                self.changed = true;
            }
            if holder.next_change() <= now {
                self.end(index, EventKind::Expired, false);
            }
        }
        let Record { queue, graves, .. } = &mut self.record;
        let before = queue.len() + graves.len();
        // An end that is further off than a whole life was set before the clock stepped back.
        let is_current =
            |end: Micros, life: Micros| (now + 1..now + life + CLOCK_LAG).contains(&end);
        queue.retain(|delegate| is_current(delegate.deadline, DELEGATE_LIFE));
        graves.retain(|grave| is_current(grave.until, GRAVE_LIFE));
        self.changed |= queue.len() + graves.len() != before;
    }

    /// Judges a claim that came at `arrival` and has no earlier waiter on this node.
    pub fn judge(&self, claim: &Claim, arrival: Micros, max_holders: u32) -> Verdict {
        if let Some(own) = self.live(&claim.lease) {
            return match own {
                own if own.mode != claim.mode => Verdict::Mismatch,
                own if own.tentative => Verdict::Tentative,
                _ => Verdict::Repeat,
            };
        }
        let holders = &self.record.holders;
        let tolerated = |mode, limit: Option<u32>| match mode {
            Mode::Exclusive => 1,
            Mode::Shared => limit.unwrap_or(u32::MAX),
        };
        let limits = holders
            .iter()
            .map(|holder| tolerated(holder.mode, holder.limit));
        let limit = limits.fold(tolerated(claim.mode, claim.limit), u32::min);
        let room = (limit.min(max_holders) as usize).saturating_sub(holders.len());
        if room == 0 && holders.len() < limit as usize {
            Verdict::Crowded
        } else if room == 0 || self.must_yield(claim, arrival, room) {
            Verdict::Taken
        } else {
            Verdict::Free
        }
    }

    /// The holder with `lease`, while that lease is within its term.
    pub fn live(&self, lease: &Lease) -> Option<&Holder> {
        self.position(lease)
            .map(|index| &self.record.holders[index])
    }

    /// Grants a claim that was judged [`Verdict::Free`].
    pub fn grant(&mut self, claim: &Claim) -> &Holder {
        let index = self.add_holder(claim);
        self.start(index, claim)
    }

    /// Holds the key tentatively for a claim judged free or tentative, unknown to watchers.
    pub fn reserve(&mut self, claim: &Claim) {
        let index = self
            .position(&claim.lease)
            .unwrap_or_else(|| self.add_holder(claim));
        let end = self.now + claim.ttl.micros().min(LONGEST_RESERVATION) + CLOCK_LAG;
        self.rewrite(index).expires_at = end;
    }

    fn add_holder(&mut self, claim: &Claim) -> usize {
        self.record.holders.push(Holder {
            lease: claim.lease.clone(),
            owner: claim.owner.clone(),
            mode: claim.mode,
            limit: claim.limit,
            fence: Fence::offset(self.grants),
            ttl: claim.ttl,
            acquired_at: self.now,
            renewed_at: self.now,
            expires_at: Micros::MAX,
            held_until: self.now,
            ended: false,
            tentative: true,
            writer: self.node,
            version: None,
            new_term: None,
            newly_granted: false,
        });
        self.grants += 1;
        self.changed = true;
        self.record.holders.len() - 1
    }

    /// Answers a repeated acquire: a tentative hold becomes the grant, and a grant stays as it is.
    ///
    /// Either way the record is written, since the node that answers must be able to write the
    /// lease back, and the first write may have reached no replica.
    pub fn confirm(&mut self, claim: &Claim) -> Option<&Holder> {
        let index = self.position(&claim.lease)?;
        if self.rewrite(index).tentative {
            return Some(self.start(index, claim));
        }
        Some(&self.record.holders[index])
    }

    /// Whether `lease` can be renewed.
    pub fn holds(&self, lease: &Lease) -> bool {
        self.live(lease).is_some_and(|holder| !holder.tentative)
    }

    /// Leaves `lease` at least `ttl`, or else its last one.
    pub fn renew(&mut self, lease: &Lease, ttl: Option<Ttl>) -> Option<&Holder> {
        let index = self
            .position(lease)
            .filter(|index| !self.record.holders[*index].tentative)?;
        let now = self.now;
        let holder = self.rewrite(index);
        holder.start_term(ttl.unwrap_or(holder.ttl), now);
        Some(holder)
    }

    /// Ends `lease` if it is within its term. `lift` ends its `min_hold` too, even after the term.
    pub fn release(&mut self, lease: &Lease, lift: bool) -> bool {
        let remainder = || {
            self.record
                .holders
                .iter()
                .position(|holder| lift && holder.lease == *lease)
        };
        let Some(index) = self.position(lease).or_else(remainder) else {
            return false;
        };
        self.rely_on(index);
        self.end(index, EventKind::Released, lift);
        true
    }

    /// Gives up a tentative hold. A grant is left alone: its caller may have it by now.
    pub fn undo(&mut self, lease: &Lease) {
        if self.live(lease).is_some_and(|holder| holder.tentative) {
            self.release(lease, true);
        }
    }

    /// Ends the holder with `fence`, or every holder, `min_hold` and all. Returns how many ended.
    pub fn force(&mut self, fence: Option<Fence>) -> usize {
        let before = self.record.holders.len();
        for index in (0..before).rev() {
            let held = self.record.holders[index].fence;
            if fence.is_none_or(|fence| fence == held && !held.is_offset()) {
                self.end(index, EventKind::Forced, true);
            }
        }
        before - self.record.holders.len()
    }

    fn position(&self, lease: &Lease) -> Option<usize> {
        let live = |holder: &Holder| !holder.ended && holder.expires_at > self.now;
        self.record
            .holders
            .iter()
            .position(|holder| holder.lease == *lease && live(holder))
    }

    /// Turns a tentative hold into a grant with the claim's own term.
    fn start(&mut self, index: usize, claim: &Claim) -> &Holder {
        let holder = &mut self.record.holders[index];
        holder.tentative = false;
        holder.newly_granted = true;
        holder.expires_at = self.now;
        holder.acquired_at = self.now;
        holder.held_until = self.now + claim.min_hold;
        holder.start_term(claim.ttl, self.now);
        let (fence, owner) = (holder.fence, holder.owner.clone());
        self.events.push(Event {
            kind: EventKind::Acquired,
            fence,
            owner,
            age: 0,
        });
        holder
    }

    fn rely_on(&mut self, index: usize) {
        self.not_after = self.not_after.min(self.record.holders[index].next_change());
    }

    fn rewrite(&mut self, index: usize) -> &mut Holder {
        self.rely_on(index);
        self.changed = true;
        let holder = &mut self.record.holders[index];
        holder.writer = self.node;
        holder.version = None;
        holder
    }

    fn end(&mut self, index: usize, kind: EventKind, lift: bool) {
        self.changed = true;
        let holder = &mut self.record.holders[index];
        if !holder.tentative && (!holder.ended || kind == EventKind::Forced) {
            let age = self.now.saturating_sub(holder.acquired_at);
            self.events.push(Event {
                kind,
                fence: holder.fence,
                owner: holder.owner.clone(),
                age,
            });
        }
        // Without a `min_hold` the two are equal, and may still be ahead of this node's time.
        if !lift && holder.held_until > self.now.max(holder.acquired_at) {
            holder.ended = true;
            holder.writer = self.node;
            holder.version = None;
            return;
        }
        let Holder {
            fence,
            version,
            expires_at,
            held_until,
            ..
        } = self.record.holders.remove(index);
        let until = expires_at.max(held_until);
        if until > self.now && !fence.is_offset() {
            self.removals.push(Removal {
                fence,
                version,
                until,
            });
        }
    }
}

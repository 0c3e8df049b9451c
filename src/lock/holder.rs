//! What a record keeps of a lease.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    claim::{Claim, Mode},
    names::{Account, Lease, NodeId, Owner},
    time::{Fence, Stamp, StoreTime, Ttl},
};
use crate::timing::{CLOCK_LAG, SHORT_TERM};

/// One lease on one key. Its moments are on the store's clock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The holder's secret.
    pub lease: Lease,
    /// Who holds it.
    pub owner: Option<Owner>,
    /// Alone, or beside other shared holders.
    pub mode: Mode,
    /// The most holders that this one tolerates.
    pub limit: Option<u32>,
    /// The grant's fence.
    pub fence: Fence,
    /// The last term asked for, which a renewal repeats by default.
    pub ttl: Ttl,
    /// When it was granted.
    pub acquired_at: StoreTime,
    /// When it was last renewed, or granted.
    pub renewed_at: StoreTime,
    /// When its term ends.
    pub expires_at: StoreTime,
    /// When its `min_hold` ends.
    pub held_until: StoreTime,
    /// The lease is over, and only `min_hold` keeps the key taken.
    pub ended: bool,
    /// Part of a set whose other partitions have not answered. No caller knows of it yet.
    pub tentative: bool,
    /// The node that answers for this lease: it clears it at expiry, and writes it back if lost.
    pub writer: NodeId,
    /// The stamp of the last change, or `None` until that change is committed.
    pub version: Option<Stamp>,
    /// The term that starts when the change is committed.
    pub(super) new_term: Option<Ttl>,
    /// The change is the grant itself, so `min_hold` starts at the commit too.
    pub(super) newly_granted: bool,
    /// What few holders have.
    #[serde(skip)]
    pub extras: Extras,
}

/// The parts of a holder that are stored only if they are not the default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extras {
    /// How many holders it counts as towards a `limit`.
    pub weight: u32,
    /// How long after the grant its term ends at the latest.
    pub max_hold: Option<Ttl>,
    /// Whose quota it counts against.
    pub account: Option<Account>,
    /// The node that granted it, once another has renewed it. It goes on counting there, or a token
    /// could free its quota by renewing elsewhere. Otherwise it is zero, which no node is.
    pub granted_by: NodeId,
}

impl Default for Extras {
    fn default() -> Self {
        Self {
            weight: 1,
            max_hold: None,
            account: None,
            granted_by: NodeId(0),
        }
    }
}

impl Holder {
    /// A tentative hold for `claim`, with no end yet.
    pub(super) fn tentative(claim: &Claim, fence: Fence, writer: NodeId, now: StoreTime) -> Self {
        Self {
            lease: claim.lease.clone(),
            owner: claim.owner.clone(),
            mode: claim.mode,
            limit: claim.limit,
            fence,
            ttl: claim.ttl,
            acquired_at: now,
            renewed_at: now,
            expires_at: StoreTime::NEVER,
            held_until: now,
            ended: false,
            tentative: true,
            writer,
            version: None,
            new_term: None,
            newly_granted: false,
            extras: Extras {
                weight: claim.weight,
                max_hold: claim.max_hold,
                account: claim.account,
                granted_by: NodeId(0),
            },
        }
    }

    /// Fills in what only the commit could tell: its stamp, and the store's time.
    pub fn settle(&mut self, stamp: Stamp, at: StoreTime) {
        self.version.get_or_insert(stamp);
        self.fence = self.fence.settled(stamp);
        if std::mem::take(&mut self.newly_granted) {
            self.held_until = self.held_until + at.since(self.acquired_at);
            self.acquired_at = at;
        }
        if let Some(term) = self.new_term.take() {
            self.renewed_at = at;
            self.extend_to(at + term.duration());
        }
    }

    /// Whether its caller has been given the lease, and has not ended it.
    pub fn is_granted(&self) -> bool {
        !self.tentative && !self.ended
    }

    /// Whether it lasts too long to be waited out, so that other nodes keep a copy.
    pub fn is_long(&self) -> bool {
        // Until the commit, `renewed_at` is that of the term before.
        let term = self
            .new_term
            .map_or(self.expires_at.since(self.renewed_at), Ttl::duration);
        let min_hold = self.held_until.since(self.acquired_at);
        !self.tentative && (min_hold > SHORT_TERM || (!self.ended && term > SHORT_TERM))
    }

    /// When its `max_hold` ends it.
    pub fn latest_end(&self) -> StoreTime {
        let max_hold = self.extras.max_hold;
        max_hold.map_or(StoreTime::NEVER, |hold| self.acquired_at + hold.duration())
    }

    /// When this holder stops keeping others out, if nothing renews it.
    pub fn frees_at(&self) -> StoreTime {
        self.next_change().max(self.held_until)
    }

    /// When the stale check next has something to do here.
    pub fn next_change(&self) -> StoreTime {
        if self.ended {
            self.held_until
        } else {
            self.expires_at
        }
    }

    /// Whether it is so far ahead of `now` that the clock must have gone back since it was written.
    pub(super) fn is_ahead_of(&self, now: StoreTime) -> bool {
        self.renewed_at > now + 2 * CLOCK_LAG
    }

    /// Moves every moment back by `span`.
    pub(super) fn shift_back(&mut self, span: Duration) {
        let micros = -(span.as_micros() as i64);
        self.acquired_at = self.acquired_at.shifted(micros);
        self.renewed_at = self.renewed_at.shifted(micros);
        self.expires_at = self.expires_at.shifted(micros);
        self.held_until = self.held_until.shifted(micros);
    }

    /// Damaged bytes can decode to numbers that no sum or reply could carry.
    pub(super) fn is_in_range(&self) -> bool {
        let moments = [
            self.acquired_at,
            self.renewed_at,
            self.expires_at,
            self.held_until,
        ];
        moments
            .iter()
            .all(|moment| moment.as_micros() <= Fence::MAX)
            && self.fence.get() <= Fence::MAX
            && self.extras.weight > 0
            && self.ttl.max(self.new_term.unwrap_or(self.ttl)) <= Ttl::MAX
    }

    /// Turns a tentative hold into a grant with the claim's own term.
    pub(super) fn grant(&mut self, claim: &Claim, now: StoreTime) {
        self.tentative = false;
        self.newly_granted = true;
        self.acquired_at = now;
        self.expires_at = now;
        self.held_until = now + claim.min_hold;
        self.start_term(claim.ttl, now);
    }

    /// Leaves at least `ttl` from the commit on. Terms never add up and never shorten.
    pub(super) fn start_term(&mut self, ttl: Ttl, now: StoreTime) {
        self.ttl = ttl;
        self.extend_to(now + ttl.duration());
        self.new_term = self.new_term.max(Some(ttl));
    }

    /// Notes that `node` is changing this holder, and answers for it from now on.
    pub(super) fn sign(&mut self, node: NodeId) {
        self.writer = node;
        self.version = None;
    }

    /// Like [`Self::sign`], for a request. The node that granted it may still be there.
    pub(super) fn take_over(&mut self, node: NodeId) {
        if self.writer != node && self.extras.account.is_some() && !self.has_moved() {
            self.extras.granted_by = self.writer;
        }
        self.sign(node);
    }

    /// Whether it counts against a quota on a node that has not always answered for it.
    pub fn has_moved(&self) -> bool {
        self.extras.granted_by != NodeId(0)
    }

    fn extend_to(&mut self, end: StoreTime) {
        self.expires_at = self.expires_at.max(end.min(self.latest_end()));
    }
}

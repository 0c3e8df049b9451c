//! What an acquire asks for, and what a record keeps of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Fence, Lease, Micros, NodeId, Owner, Stamp, Ttl};

/// Whether a lease tolerates others on its key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The only holder.
    #[default]
    Exclusive,
    /// One of any number of shared holders.
    Shared,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Exclusive => "exclusive",
            Self::Shared => "shared",
        })
    }
}

/// What an acquire asks for.
#[derive(Debug, Clone)]
pub struct Claim {
    /// The lease to grant.
    pub lease: Lease,
    /// Who asks.
    pub owner: Option<Owner>,
    /// Alone, or beside other shared holders.
    pub mode: Mode,
    /// The most holders that a shared claim tolerates, itself included.
    pub limit: Option<u32>,
    /// The term.
    pub ttl: Ttl,
    /// How long the key stays taken even if the lease ends sooner.
    pub min_hold: Micros,
}

impl Claim {
    /// Whether granting this claim can never keep another such claim out.
    pub fn is_plain_reader(&self) -> bool {
        self.mode == Mode::Shared && self.limit.is_none()
    }
}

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
    pub acquired_at: Micros,
    /// When it was last renewed, or granted.
    pub renewed_at: Micros,
    /// When its term ends.
    pub expires_at: Micros,
    /// When its `min_hold` ends.
    pub held_until: Micros,
    /// The lease is over, and only `min_hold` keeps the key taken.
    pub ended: bool,
    /// Part of a set whose other partitions have not answered. No caller knows of it yet.
    pub tentative: bool,
    /// The node that answers for this lease: it clears it at expiry, and writes it back if lost.
    pub writer: NodeId,
    /// The stamp of the last change, or `None` until that change is committed.
    pub version: Option<Stamp>,
    /// The term that starts when the change is committed.
    pub(super) new_term: Option<Micros>,
    /// The change is the grant itself, so `min_hold` starts at the commit too.
    pub(super) newly_granted: bool,
}

impl Holder {
    /// Fills in what only the commit could tell: its stamp, and the store's time.
    pub fn settle(&mut self, stamp: Stamp, at: Micros) {
        self.version.get_or_insert(stamp);
        self.fence = self.fence.settled(stamp);
        if std::mem::take(&mut self.newly_granted) {
            self.held_until = self
                .held_until
                .saturating_add(at.saturating_sub(self.acquired_at));
            self.acquired_at = at;
        }
        if let Some(term) = self.new_term.take() {
            self.renewed_at = at;
            self.expires_at = self.expires_at.max(at.saturating_add(term));
        }
    }

    /// When this holder stops keeping others out, if nothing renews it.
    pub fn frees_at(&self) -> Micros {
        if self.ended {
            self.held_until
        } else {
            self.expires_at.max(self.held_until)
        }
    }

    /// When the stale check next has something to do here.
    pub fn next_change(&self) -> Micros {
        if self.ended {
            self.held_until
        } else {
            self.expires_at
        }
    }

    /// Moves every moment, so that the time left stays the same on a clock that has stepped.
    pub fn shift(&mut self, by: i64) {
        let Self {
            acquired_at,
            renewed_at,
            expires_at,
            held_until,
            ..
        } = self;
        for moment in [acquired_at, renewed_at, expires_at, held_until] {
            *moment = moment.saturating_add_signed(by);
        }
    }

    /// Damaged bytes can decode to numbers that no sum or reply could carry.
    pub(super) fn is_in_range(&self) -> bool {
        let numbers = [
            self.acquired_at,
            self.renewed_at,
            self.expires_at,
            self.held_until,
            self.fence.get(),
        ];
        numbers.iter().all(|number| *number <= Fence::MAX) && self.ttl.micros() <= Ttl::MAX.micros()
    }

    /// Leaves at least `ttl` from the commit on. Terms never add up and never shorten.
    pub(super) fn start_term(&mut self, ttl: Ttl, now: Micros) {
        self.ttl = ttl;
        self.expires_at = self.expires_at.max(now + ttl.micros());
        self.new_term = self.new_term.max(Some(ttl.micros()));
    }
}

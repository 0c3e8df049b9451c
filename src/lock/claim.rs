//! What an acquire asks for.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    names::{Account, Lease, Owner},
    time::Ttl,
};

/// From `-MAX_PRIORITY` to `MAX_PRIORITY`.
pub type Priority = i16;

/// The highest priority.
pub const MAX_PRIORITY: Priority = 1000;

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

impl Mode {
    /// The most holders that one in this mode tolerates, itself included.
    pub(super) fn tolerance(self, limit: Option<u32>) -> usize {
        match self {
            Self::Exclusive => 1,
            Self::Shared => limit.map_or(usize::MAX, |limit| limit as usize),
        }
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
    pub min_hold: Duration,
    /// How many holders it counts as towards a `limit`.
    pub weight: u32,
    /// How long after the grant every term ends, however it is renewed.
    pub max_hold: Option<Ttl>,
    /// How many of the request's keys to take, if not all.
    pub pick: Option<usize>,
    /// A waiter with a higher one is served first.
    pub priority: Priority,
    /// It takes the place of the earlier waiters that have this too, and gives way to a later one.
    pub supersede: bool,
    /// Whose quota it counts against.
    pub account: Option<Account>,
}

impl Claim {
    /// An exclusive claim with the default term, and nothing more.
    pub fn new(lease: Lease) -> Self {
        Self {
            lease,
            owner: None,
            mode: Mode::Exclusive,
            limit: None,
            ttl: Ttl::DEFAULT,
            min_hold: Duration::ZERO,
            weight: 1,
            max_hold: None,
            pick: None,
            priority: 0,
            supersede: false,
            account: None,
        }
    }

    /// Whether granting this claim can never keep another such claim out.
    pub fn is_plain_reader(&self) -> bool {
        self.mode == Mode::Shared && self.limit.is_none()
    }
}

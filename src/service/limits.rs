//! How much a node takes on, and how much it has.

use std::ops::Add;

/// Limits on the load. Past one, new acquires are refused; renewals and releases never are.
#[derive(Debug, Clone, clap::Args)]
#[group(id = "service-limits")]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The most keys in one request
    #[arg(long, env = "LATCHD_MAX_KEYS", default_value_t = Self::default().max_keys, value_name = "N")]
    pub max_keys: usize,
    /// The most holders of one key
    #[arg(long, env = "LATCHD_MAX_HOLDERS", default_value_t = Self::default().max_holders, value_name = "N")]
    pub max_holders: u32,
    /// The most waiters on this node
    #[arg(long, env = "LATCHD_MAX_WAITERS", default_value_t = Self::default().max_waiters, value_name = "N")]
    pub max_waiters: usize,
    /// The most live leases on this node, counting each key of a set
    #[arg(long, env = "LATCHD_MAX_LEASES", default_value_t = Self::default().max_leases, value_name = "N")]
    pub max_leases: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_keys: 1000,
            max_holders: 1000,
            max_waiters: 100_000,
            max_leases: 5_000_000,
        }
    }
}

/// A limit on the load.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Limit {
    Holders,
    Waiters,
    Leases,
    Backlog,
}

/// What counts against the limits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Load {
    pub leases: usize,
    pub waiters: usize,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            leases: self.leases + other.leases,
            waiters: self.waiters + other.waiters,
        }
    }
}

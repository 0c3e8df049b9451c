//! Why a lock is lost.

use std::fmt;

use serde::Serialize;

use super::error::Error;
use crate::{api::Timestamp, lock::End};

/// Why a guard can no longer be relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// The service says that the lease has ended. Someone else may hold the lock already.
    #[error("the lease was forced or has expired")]
    Ended,
    /// No renewal got through, and the term is nearly over: stop by the guard's deadline.
    #[error("no renewal got through in time")]
    Unrenewed,
    /// The lease is nearly at its `max_hold`: stop by the guard's deadline.
    #[error("the lease is reaching its maximum hold")]
    MaxHold,
}

/// How a lease ended, as the service's history has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Ending {
    /// Released, expired or forced.
    pub end: End,
    /// When.
    pub ended_at: Option<Timestamp>,
    /// The name of the token that forced it.
    pub by: Option<String>,
    /// Why it was forced, or that it reached its `max_hold`.
    pub reason: Option<String>,
}

impl Ending {
    /// What a `not_held` says, if the history had the lease.
    pub fn of(error: &Error) -> Option<Self> {
        let Error::Refused(problem) = error else {
            return None;
        };
        Some(Self {
            end: problem.end?,
            ended_at: problem.ended_at,
            by: problem.by.clone(),
            reason: problem.reason.clone(),
        })
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.end {
            End::Expired => f.write_str("the lease has expired")?,
            end => write!(f, "the lease was {end}")?,
        }
        if let Some(by) = &self.by {
            write!(f, " by {by:?}")?;
        }
        match &self.reason {
            Some(reason) => write!(f, " ({reason:?})"),
            None => Ok(()),
        }
    }
}

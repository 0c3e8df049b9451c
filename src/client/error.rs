//! The client's one error type.

use crate::{
    api::{Code, Problem},
    lock::{Invalid, Key},
};

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument is wrong. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The service said no.
    #[error("{}", .0.detail)]
    Refused(Box<Problem>),
    /// No node gave a definite answer in time, so the outcome is unknown.
    #[error("{}: {cause}", summary(*code))]
    Unavailable {
        /// What came of each node's last try.
        cause: String,
        /// The name of a 429 or a 503, if some node sent one.
        code: Option<Code>,
    },
    /// The reply is about other keys than the request was, so something on the way has changed them.
    #[error(
        "the service answered for {answered:?}, not {sent:?}; a proxy must pass URLs on as they are"
    )]
    Rewritten {
        /// The keys of the request.
        sent: Vec<Key>,
        /// The keys of the reply.
        answered: Vec<Key>,
    },
}

impl Error {
    /// The service's name for the error, if it gave one.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            Self::Unavailable { code, .. } => *code,
            Self::Invalid(_) | Self::Rewritten { .. } => None,
        }
    }
}

fn summary(code: Option<Code>) -> &'static str {
    match code {
        Some(_) => "no node could serve the request",
        None => "no node answered",
    }
}

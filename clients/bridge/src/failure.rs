//! An error, as the host raises it.

use latchd::{
    api::{Code, Holder, Problem},
    client::{Ending, Error, Loss},
    lock::{Invalid, Key},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Failure {
    kind: Kind,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Key>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holders: Vec<Holder>,
    #[serde(flatten)]
    ending: Option<Box<Ending>>,
}

/// Which of the host's classes it becomes.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Busy,
    Lost,
    Unavailable,
    Refused,
    Invalid,
}

impl Failure {
    pub fn lost(key: &Key, loss: Loss, ending: Option<Ending>) -> Self {
        let why = ending.as_ref().map_or(loss.to_string(), Ending::to_string);
        Self {
            key: Some(key.clone()),
            ending: ending.map(Box::new),
            ..Self::new(Kind::Lost, format!("the lock on {key:?} is lost: {why}"))
        }
    }

    fn new(kind: Kind, message: String) -> Self {
        Self {
            kind,
            message,
            code: None,
            key: None,
            holders: Vec::new(),
            ending: None,
        }
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(message): Invalid) -> Self {
        Self::new(Kind::Invalid, message)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(invalid) => invalid.into(),
            Error::Refused(problem) => (*problem).into(),
            Error::Unavailable { .. } | Error::Rewritten { .. } => Self {
                code: error.code(),
                ..Self::new(Kind::Unavailable, error.to_string())
            },
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let holders = problem.holders.unwrap_or_default();
        let (kind, message) = match (problem.code, &problem.key) {
            (Code::Locked, Some(key)) => (Kind::Busy, format!("{key:?} is {}", who(&holders))),
            (Code::Superseded, _) => (Kind::Busy, problem.detail),
            (Code::Withdrawn, Some(key)) => (
                Kind::Busy,
                format!("the wait for {key:?} was withdrawn, by a release of its lease"),
            ),
            (Code::InvalidRequest, _) => (Kind::Invalid, problem.detail),
            _ => (Kind::Refused, problem.detail),
        };
        Self {
            kind,
            message,
            code: Some(problem.code),
            key: problem.key,
            holders,
            ending: None,
        }
    }
}

fn who(holders: &[Holder]) -> String {
    let [first, rest @ ..] = holders else {
        return "promised to earlier waiters".into();
    };
    let name = first.owner.as_ref();
    let name = name.map_or("an unnamed owner".into(), |owner| format!("{owner:?}"));
    let others = if rest.is_empty() { "" } else { " and others" };
    format!("held by {name}{others}")
}

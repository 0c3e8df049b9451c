//! Turns every refusal into a `problem+json` reply that names the cause and the fix.

use axum::{
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};

use super::view;
use crate::{
    api::{Code, PastLease, Problem},
    lock::{End, Ending, Invalid, Key},
    service::{Limit, Refusal, Resource},
};

/// The longest pause to suggest: a holder may well release before its term ends.
const MAX_RETRY_AFTER_SECONDS: u64 = 10;

/// A request that is answered with an error.
#[derive(Debug)]
pub struct Failure(pub Box<Problem>);

impl Failure {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self(Box::new(Problem::new(code, detail)))
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, detail)
    }

    fn about(mut self, key: Key) -> Self {
        self.0.key = Some(key);
        self
    }

    /// The 410 for a lease that the history knows.
    fn ended(ending: &Ending) -> Self {
        let PastLease {
            key,
            end,
            ended_at,
            by,
            reason,
            ..
        } = view::past_lease(ending);
        let how = match (end, &by) {
            (End::Expired, _) => "expired".into(),
            (_, Some(by)) => format!("was {end} by {by:?}"),
            (_, None) => format!("was {end}"),
        };
        let why = reason
            .as_ref()
            .map_or(String::new(), |reason| format!(" ({reason:?})"));
        let detail = format!(
            "that lease or fence does not hold {key:?}: it {how} at {ended_at}{why}; see who holds the key now"
        );
        let Self(problem) = Self::new(Code::NotHeld, detail).about(key);
        Self(Box::new(Problem {
            end: Some(end),
            ended_at: Some(ended_at),
            by,
            reason,
            ..*problem
        }))
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(detail): Invalid) -> Self {
        Self::invalid(detail)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Locked(state, _) => {
                let why = if state.holders.is_empty() {
                    "has others queued for it"
                } else {
                    "is taken"
                };
                let detail = format!(
                    "{:?} {why}; try again later, or queue with `wait` and any `ticket` from this reply",
                    state.key
                );
                let mut failure = Self::new(Code::Locked, detail);
                failure.0.holders = Some(view::holders(&state));
                failure.about(state.key)
            }
            Refusal::LeaseMismatch(key) => {
                let detail = format!(
                    "that lease already holds {key:?}, in another mode or with other keys; release it, or use a new lease"
                );
                Self::new(Code::LeaseMismatch, detail).about(key)
            }
            Refusal::Superseded(key) => {
                let detail = format!(
                    "a later request with `supersede` has queued for {key:?}, and takes this one's place"
                );
                Self::new(Code::Superseded, detail).about(key)
            }
            Refusal::Withdrawn(key) => {
                let detail = format!(
                    "that lease was released while it waited for {key:?}; to queue again, leave out `ticket`"
                );
                Self::new(Code::Withdrawn, detail).about(key)
            }
            Refusal::NotHeld(_, Some(ending)) => Self::ended(&ending),
            Refusal::NotHeld(key, None) => {
                let detail = format!(
                    "that lease or fence does not hold {key:?}: it expired, was released or never was; see who holds the key now"
                );
                Self::new(Code::NotHeld, detail).about(key)
            }
            Refusal::LimitReached(limit) => Self::new(Code::LimitReached, explain(limit)),
            Refusal::Unavailable(outage, _) => {
                let detail = format!(
                    "{}; the outcome is unknown, so repeat the request",
                    outage.cause
                );
                Self::new(Code::StoreUnavailable, detail)
            }
            Refusal::ShuttingDown(_) => Self::new(
                Code::ShuttingDown,
                "this node is stopping; repeat the request on another",
            ),
            Refusal::BadCursor => {
                Self::invalid("`cursor` is not from a page of this list; start again without it")
            }
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let problem = self.0;
        let mut response = view::json(problem.code.status(), &problem);
        let headers = response.headers_mut();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        match problem.code {
            Code::Unauthorized => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            Code::Locked | Code::LimitReached | Code::StoreUnavailable | Code::ShuttingDown => {
                headers.insert(header::RETRY_AFTER, retry_after_seconds(&problem).into());
            }
            _ => {}
        }
        // For the metrics and the log.
        response.extensions_mut().insert(problem.code);
        response
    }
}

fn explain(limit: Limit) -> String {
    let advice = |resource| match resource {
        Resource::Leases => "each key counts until it is free, which `min_hold` can put off",
        Resource::Waiters | Resource::Streams => "try again later",
    };
    match limit {
        Limit::Holders => {
            "the key has as many holders as `--max-holders` allows; try again later".into()
        }
        Limit::Backlog => "this node is too far behind with its requests; try again later".into(),
        Limit::Node(what) => format!(
            "this node would have more {what} than `--max-{what}` allows; {}",
            advice(what)
        ),
        Limit::Quota(what) => format!(
            "this token would have more {what} than its `max_{what}` allows; {}",
            advice(what)
        ),
        Limit::Reserve(what) => format!(
            "the last tenth of `--max-{what}` is kept for tokens with fewer {what} than this one has; {}",
            advice(what)
        ),
    }
}

/// Until the first holder's term ends.
fn retry_after_seconds(problem: &Problem) -> u64 {
    let holders = problem.holders.iter().flatten();
    let soonest_ms = holders.map(|holder| holder.ttl_ms).min().unwrap_or(0);
    soonest_ms.div_ceil(1000).clamp(1, MAX_RETRY_AFTER_SECONDS)
}

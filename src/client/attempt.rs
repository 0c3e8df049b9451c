//! One try at one node, and whether it settled anything.

use bytes::Bytes;
use reqwest::{RequestBuilder, Response, StatusCode, header::CONTENT_TYPE};

use super::{node::cause, reply::not_from_latchd};
use crate::api::{Code, Problem};

/// A definite answer, or why there is none.
pub type Attempt<Body = Bytes> = Result<(StatusCode, Body), Failure>;

/// A try that brought no definite answer.
#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    pub code: Option<Code>,
    pub maybe_carried_out: bool,
}

/// Sends `request`, and reads all of its reply.
pub async fn send(request: RequestBuilder) -> Attempt {
    read(request.send().await?).await
}

pub async fn read(response: Response) -> Attempt {
    let (status, response) = open(response).await?;
    Ok((status, response.bytes().await?))
}

/// Leaves the body of a definite answer unread.
pub async fn open(response: Response) -> Attempt<Response> {
    let status = response.status();
    let content_type = response.headers().get(CONTENT_TYPE);
    let is_problem = content_type.is_some_and(|kind| kind == "application/problem+json");
    if status.is_success() || is_problem && is_definite(status) {
        return Ok((status, response));
    }
    let body = response.bytes().await.unwrap_or_default();
    Err(Failure::from_reply(status, &body))
}

/// Whether another node, or another try, would say the same.
pub fn is_definite(status: StatusCode) -> bool {
    status.is_success() || status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
}

impl Failure {
    pub fn unknown_outcome(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            code: None,
            maybe_carried_out: true,
        }
    }

    pub fn from_reply(status: StatusCode, body: &[u8]) -> Self {
        match serde_json::from_slice::<Problem>(body) {
            Ok(problem) => Self {
                cause: problem.detail,
                code: Some(problem.code),
                maybe_carried_out: problem.code != Code::LimitReached,
            },
            Err(_) => Self::unknown_outcome(not_from_latchd(status)),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        Self {
            cause: cause(&error),
            code: None,
            maybe_carried_out: !error.is_connect(),
        }
    }
}

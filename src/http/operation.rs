//! Sorts requests by what they are for.

use axum::http::{Method, Request};

/// What a request is for, as metrics and logs name it.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum Operation {
    Acquire,
    Renew,
    Release,
    Batch,
    Inspect,
    List,
    Events,
    History,
    Other,
}

impl Operation {
    /// The middleware needs this before the router has run, so it goes by the path.
    pub fn of<B>(request: &Request<B>, base_path: &str) -> Self {
        let path = request.uri().path();
        // As in `Token::covers`, comparing an empty `String` would be slow.
        let path = match base_path {
            "" => path,
            _ => path.strip_prefix(base_path).unwrap_or_default(),
        };
        let locks = path == "/locks" || path.starts_with("/locks/");
        match *request.method() {
            Method::POST if locks => Self::Acquire,
            Method::PATCH if locks => Self::Renew,
            Method::DELETE if locks => Self::Release,
            Method::POST if path == "/batch" => Self::Batch,
            Method::GET if path == "/locks" => Self::List,
            Method::GET if locks => Self::Inspect,
            Method::GET if path == "/events" => Self::Events,
            Method::GET if path == "/history" => Self::History,
            _ => Self::Other,
        }
    }
}

//! Who sent the request.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};

use crate::http::{app::App, failure::Failure, tokens::Token};

/// The request's token. It goes before the parameters, so that no body is read for a stranger.
pub struct Caller(pub Arc<Token>);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        app.access.authenticate(&parts.headers).map(Self)
    }
}

//! Tells a token what it is.

use axum::{http::StatusCode, response::Response};

use super::errors::Unauthorized;
use crate::{
    api::Identity,
    http::{extractors::Caller, view},
};

/// What may this token do?
#[utoipa::path(
    get, path = "/whoami", tag = "operations",
    responses((status = 200, description = "Its name and its rights", body = Identity), Unauthorized),
)]
pub async fn identify_token(Caller(token): Caller) -> Response {
    let identity = Identity {
        name: token.name.clone(),
        role: token.role.to_string(),
        prefixes: token.prefixes.clone(),
    };
    view::json(StatusCode::OK, &identity)
}

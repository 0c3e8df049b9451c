//! Swagger UI, from files inside the binary.

use std::sync::Arc;

use axum::{
    Router,
    http::{Uri, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use utoipa_swagger_ui::Config;

use super::{App, openapi, problem::Failure};
use crate::api::Code;

pub fn routes() -> Router<Arc<App>> {
    let document = bytes::Bytes::from(openapi::document());
    Router::new()
        .route(
            "/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], document)),
        )
        .route("/docs", get(file))
        .route("/docs/", get(file))
        .route("/docs/{name}", get(file))
}

async fn file(uri: Uri) -> Result<Response, Failure> {
    // The validator is a service on the internet.
    let config = Arc::new(Config::from("/openapi.json").validator_url("none"));
    let name = uri.path().strip_prefix("/docs/");
    let file = utoipa_swagger_ui::serve(name.unwrap_or_default(), config)
        .ok()
        .flatten();
    let file =
        file.ok_or_else(|| Failure::new(Code::NotFound, "no such file; Swagger UI is at `/docs`"))?;
    Ok(match name {
        Some(_) => (
            [(header::CONTENT_TYPE, file.content_type)],
            file.bytes.into_owned(),
        )
            .into_response(),
        // The page's links are relative to `/docs/`.
        None => Html(
            String::from_utf8_lossy(&file.bytes).replace("<head>", r#"<head><base href="docs/">"#),
        )
        .into_response(),
    })
}

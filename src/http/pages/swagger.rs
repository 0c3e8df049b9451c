//! Swagger UI, from files inside the binary.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{Uri, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};
use utoipa_swagger_ui::Config;

use crate::{
    api::Code,
    http::{app::App, failure::Failure},
};

/// `document` is the OpenAPI document.
pub fn swagger(document: String) -> Router<Arc<App>> {
    let document = bytes::Bytes::from(document);
    Router::new()
        .route(
            "/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], document)),
        )
        .route("/docs", get(file))
        .route("/docs/", get(file))
        .route("/docs/{name}", get(file))
}

async fn file(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Failure> {
    let base = &*app.base_path;
    // The validator is a service on the internet.
    let config = Arc::new(Config::from(format!("{base}/openapi.json")).validator_url("none"));
    let name = uri.path().strip_prefix("/docs/");
    let Ok(Some(file)) = utoipa_swagger_ui::serve(name.unwrap_or_default(), config) else {
        let detail = format!("no such file; Swagger UI is at `{base}/docs`");
        return Err(Failure::new(Code::NotFound, detail));
    };
    if name.is_some() {
        let content_type = [(header::CONTENT_TYPE, file.content_type)];
        return Ok((content_type, file.bytes.into_owned()).into_response());
    }
    // The page's links are relative to `/docs/`.
    let page = String::from_utf8_lossy(&file.bytes);
    Ok(Html(page.replace("<head>", r#"<head><base href="docs/">"#)).into_response())
}

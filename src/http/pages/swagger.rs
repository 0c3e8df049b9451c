//! Swagger UI: our own page, and the library's files from inside the binary.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{Uri, header},
    response::{Html, IntoResponse, Response},
    routing::get,
};

use crate::{
    api::Code,
    http::{app::App, failure::Failure},
};

const PAGE: &str = include_str!("swagger/index.html");

/// As the dashboard's, but the library has inline styles and images.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    base-uri 'self'; frame-ancestors 'none'";

/// `document` is the OpenAPI document.
pub fn swagger(document: String) -> Router<Arc<App>> {
    let document = bytes::Bytes::from(document);
    let page = |html: String| get(([(header::CONTENT_SECURITY_POLICY, POLICY)], Html(html)));
    // The page's links are relative to `/docs/`.
    let one_level_up = PAGE.replace("<head>", r#"<head><base href="docs/">"#);
    Router::new()
        .route(
            "/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], document)),
        )
        .route("/docs", page(one_level_up))
        .route("/docs/", page(PAGE.into()))
        .route("/docs/index.html", page(PAGE.into()))
        .route("/docs/{name}", get(library_file))
}

async fn library_file(State(app): State<Arc<App>>, uri: Uri) -> Result<Response, Failure> {
    let name = uri.path().strip_prefix("/docs/").unwrap_or_default();
    let Ok(Some(file)) = utoipa_swagger_ui::serve(name, Arc::default()) else {
        let detail = format!("no such file; Swagger UI is at `{}/docs`", &*app.base_path);
        return Err(Failure::new(Code::NotFound, detail));
    };
    let content_type = [(header::CONTENT_TYPE, file.content_type)];
    Ok((content_type, file.bytes.into_owned()).into_response())
}

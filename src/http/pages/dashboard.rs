//! The dashboard's three files. It gets everything else from the public API.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderValue, header},
    routing::{MethodRouter, get},
};
use tower_http::set_header::SetResponseHeaderLayer;

use crate::http::app::App;

/// Nothing from outside, no inline script, and no framing, which could trick a user into a force.
const POLICY: &str = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn dashboard() -> Router<Arc<App>> {
    Router::new()
        .route(
            "/",
            file(
                "text/html; charset=utf-8",
                include_str!("dashboard/index.html"),
            ),
        )
        .route(
            "/dashboard.css",
            file("text/css", include_str!("dashboard/dashboard.css")),
        )
        .route(
            "/dashboard.js",
            file("text/javascript", include_str!("dashboard/dashboard.js")),
        )
        .layer(SetResponseHeaderLayer::overriding(
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static(POLICY),
        ))
}

fn file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<App>> {
    get((
        [
            (header::CONTENT_TYPE, content_type),
            (header::CACHE_CONTROL, "no-cache"),
        ],
        text,
    ))
}

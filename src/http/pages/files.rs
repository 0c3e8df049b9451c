//! The dashboard, and the scripts and styles of both pages, from inside the binary.

use std::sync::Arc;

use axum::{
    Router,
    http::header,
    routing::{MethodRouter, get},
};

use crate::http::app::App;

/// Nothing from outside, no inline script, and no framing, which could trick a user into a force.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Serves each file of this folder at `/assets/`, and then its path here.
macro_rules! assets {
    ($($content_type:literal: [$($path:literal),+ $(,)?],)+) => {
        Router::new()$($(
            .route(concat!("/assets/", $path), file($content_type, include_str!($path)))
        )+)+
    };
}

pub fn files() -> Router<Arc<App>> {
    let assets = assets! {
        "image/svg+xml": ["common/icon.svg"],
        "text/css": [
            "common/theme.css",
            "dashboard/layout.css",
            "dashboard/tables.css",
            "swagger/swagger.css",
        ],
        "text/javascript": [
            "common/secret.js",
            "dashboard/api.js",
            "dashboard/dom.js",
            "dashboard/events.js",
            "dashboard/figures.js",
            "dashboard/force.js",
            "dashboard/format.js",
            "dashboard/history.js",
            "dashboard/holder.js",
            "dashboard/key.js",
            "dashboard/list.js",
            "dashboard/main.js",
            "dashboard/poll.js",
            "dashboard/route.js",
            "dashboard/search.js",
            "dashboard/session.js",
            "dashboard/status.js",
            "dashboard/text.js",
            "swagger/main.js",
            "swagger/plugins.js",
        ],
    };
    let dashboard = include_str!("dashboard/index.html");
    assets.route("/", file("text/html; charset=utf-8", dashboard))
}

fn file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<App>> {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
    ];
    get((headers, text))
}

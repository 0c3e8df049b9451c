//! The one router that every request goes through.

use std::sync::Arc;

use axum::{Router, routing::any};

use super::{app::App, failure::Failure, pages, routes};
use crate::api::Code;

pub fn router(app: Arc<App>) -> Router {
    routes::api()
        .merge(pages::swagger(routes::document()))
        .merge(pages::dashboard())
        .route("/locks/", any(no_key))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .with_state(app)
}

async fn no_key() -> Failure {
    Failure::invalid("the key is empty; put one after `/locks/`")
}

async fn no_route() -> Failure {
    let detail = "no such route; locks are at `/locks/{key}`, and `/docs` has the rest";
    Failure::new(Code::NotFound, detail)
}

async fn no_method() -> Failure {
    let detail = "this route does not take that method; see `Allow`";
    Failure::new(Code::MethodNotAllowed, detail)
}

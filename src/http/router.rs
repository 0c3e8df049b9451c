//! The one router that every request goes through.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    response::Redirect,
    routing::{any, get},
};

use super::{app::App, failure::Failure, pages, routes};
use crate::api::Code;

pub fn router(app: Arc<App>) -> Router {
    let base_path = &*app.base_path;
    let mut router = routes::api()
        .merge(pages::swagger(routes::document_under(base_path)))
        .merge(pages::files())
        .route("/locks/", any(no_key));
    if !base_path.is_empty() {
        // The dashboard's links are relative, so its own URL must end with a slash.
        let dashboard = format!("{base_path}/");
        router = Router::new()
            .nest(&dashboard, router)
            .route(base_path, get(Redirect::temporary(&dashboard)));
    }
    router
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .with_state(app)
}

async fn no_key() -> Failure {
    Failure::invalid("the key is empty; put one after `/locks/`")
}

async fn no_route(State(app): State<Arc<App>>) -> Failure {
    let base = &*app.base_path;
    let detail = format!(
        "no such route; locks are at `{base}/locks/{{key}}`, and `{base}/docs` has the rest"
    );
    Failure::new(Code::NotFound, detail)
}

async fn no_method() -> Failure {
    let detail = "this route does not take that method; see `Allow`";
    Failure::new(Code::MethodNotAllowed, detail)
}

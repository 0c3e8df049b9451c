//! Turns away the requests that no handler should see.

use std::sync::Arc;

use axum::{
    body::Body,
    http::Request,
    response::{IntoResponse, Response},
};
use tower_http::validate_request::ValidateRequest;

use crate::{
    api::Code,
    http::{app::App, failure::Failure, operation::Operation},
};

#[derive(Clone)]
pub struct Gate {
    app: Arc<App>,
    /// The last connections are kept for holders, so they carry nothing that could stay for long.
    crowded: bool,
}

impl Gate {
    pub fn new(app: Arc<App>, crowded: bool) -> Self {
        Self { app, crowded }
    }

    fn admit<B>(&self, request: &Request<B>) -> Result<(), Failure> {
        // tower-http's CSRF layer lets every `GET` through, and does not stop DNS rebinding.
        self.app.access.refuse_foreign_pages(request)?;
        if self.crowded && self.could_stay(request) {
            let detail = "this node has as many connections as `--max-connections` or `ulimit -n` \
                allows; try again later";
            return Err(Failure::new(Code::LimitReached, detail));
        }
        Ok(())
    }

    fn could_stay<B>(&self, request: &Request<B>) -> bool {
        let operation = Operation::of(request, &self.app.base_path);
        matches!(operation, Operation::Acquire | Operation::Events)
    }
}

impl<B> ValidateRequest<B> for Gate {
    type ResponseBody = Body;

    fn validate(&mut self, request: &mut Request<B>) -> Result<(), Response> {
        self.admit(request).map_err(Failure::into_response)
    }
}

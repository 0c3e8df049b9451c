//! The parameters in the query and the body.

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Request},
    http::Method,
};
use indexmap::IndexSet;
use serde::de::DeserializeOwned;

use super::body;
use crate::{
    api::{Code, WithKeys},
    http::{app::App, failure::Failure, raw_params::RawParams},
    lock::Key,
};

/// A route's parameters, from the query, the body or both.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Params<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let body = body::read(body, is_upkeep(&parts.method), app).await?;
        let raw = RawParams::gather(parts.uri.query().unwrap_or_default(), &body)?;
        Ok(Self(raw.parse()?))
    }
}

/// The same, for a route that also takes `keys`.
impl<T: DeserializeOwned> FromRequest<Arc<App>> for WithKeys<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let (parts, body) = request.into_parts();
        let body = body::read(body, is_upkeep(&parts.method), app).await?;
        let mut raw = RawParams::gather(parts.uri.query().unwrap_or_default(), &body)?;
        let keys = distinct(raw.take_keys()?, app.service.limits().max_keys)?;
        let params = raw.parse()?;
        Ok(Self { keys, params })
    }
}

fn is_upkeep(method: &Method) -> bool {
    matches!(*method, Method::PATCH | Method::DELETE)
}

/// Merges duplicates, and keeps the order.
pub fn distinct(keys: Vec<Key>, max_keys: usize) -> Result<Vec<Key>, Failure> {
    let keys: IndexSet<Key, foldhash::fast::RandomState> = keys.into_iter().collect();
    let count = keys.len();
    if count > max_keys {
        let detail =
            format!("`keys` has {count} keys, and `--max-keys` allows {max_keys}; split the set");
        return Err(Failure::new(Code::TooLarge, detail));
    }
    Ok(keys.into_iter().collect())
}

//! The key in `/locks/{key}`.

use axum::{extract::FromRequestParts, http::request::Parts};
use percent_encoding::percent_decode_str;
use utoipa::IntoParams;

use crate::{http::failure::Failure, lock::Key};

// axum's `Path` would answer a bad key in plain text, with no `code`.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
pub struct KeyPath {
    /// The lock's name: 1 to 512 bytes of UTF-8, slashes included, with no control characters.
    #[param(value_type = String, example = "orders/42", min_length = 1, max_length = 512)]
    pub key: Key,
}

impl<S: Sync> FromRequestParts<S> for KeyPath {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let encoded = parts.uri.path().strip_prefix("/locks/").unwrap_or_default();
        let decoded = percent_decode_str(encoded)
            .decode_utf8()
            .map_err(|_| Failure::invalid("the key is not UTF-8 once percent-decoded"))?;
        let key = decoded.parse()?;
        Ok(Self { key })
    }
}

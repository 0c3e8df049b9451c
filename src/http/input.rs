//! What a handler starts from: a known caller, and a request whose body has been read within limits.

use std::sync::Arc;

use axum::{
    body::{Body, Bytes, HttpBody},
    extract::{FromRequest, Request},
    http::{HeaderValue, Uri, request::Parts},
};
use foldhash::{HashSet, HashSetExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;

use super::{
    App,
    front::REQUEST_ID,
    params::Params,
    problem::Failure,
    tokens::{Role, Token},
};
use crate::{
    api::Code,
    lock::{Invalid, Key},
    service::Keys,
};

/// A body up to this size costs no more than its connection does, so it needs no permit.
const SMALL_BODY_BYTES: u64 = 16 << 10;

pub struct Input {
    pub app: Arc<App>,
    pub caller: Arc<Token>,
    pub request_id: Option<HeaderValue>,
    uri: Uri,
    body: Bytes,
}

impl FromRequest<Arc<App>> for Input {
    type Rejection = Failure;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        Self::read(request, app).await
    }
}

impl From<Invalid> for Failure {
    fn from(Invalid(detail): Invalid) -> Self {
        Self::invalid(detail)
    }
}

impl Input {
    /// No body is read for a caller that is not known.
    pub async fn read(request: Request, app: &Arc<App>) -> Result<Self, Failure> {
        let (Parts { uri, headers, .. }, body) = request.into_parts();
        let (caller, request_id) = (
            app.access.authenticate(&headers)?,
            headers.get(REQUEST_ID).cloned(),
        );
        let body = if body.is_end_stream() {
            Bytes::new()
        } else {
            Box::pin(read_body(body, app)).await?
        };
        Ok(Self {
            app: app.clone(),
            caller,
            request_id,
            uri,
            body,
        })
    }

    /// Lets go of the request's bytes, so that its connection can use the buffer again while it waits.
    pub fn into_app(self) -> Arc<App> {
        self.app
    }

    pub fn params<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        Ok(self.gather()?.parse()?)
    }

    /// The key in the path, which the caller must have `role` on.
    pub fn key(&self, role: Role) -> Result<Key, Failure> {
        let encoded = self.uri.path().strip_prefix("/locks/").unwrap_or_default();
        let decoded = percent_decode_str(encoded).decode_utf8();
        let key = decoded
            .map_err(|_| Failure::invalid("the key is not UTF-8 once percent-decoded"))?
            .parse()?;
        self.caller.allow(role, std::slice::from_ref(&key))?;
        Ok(key)
    }

    /// The parameter `keys`, all of which the caller must have `role` on, and the other parameters.
    pub fn keys_and_params<T: DeserializeOwned>(&self, role: Role) -> Result<(Keys, T), Failure> {
        let mut params = self.gather()?;
        let given = params.take_keys()?;
        let mut seen = HashSet::with_capacity(given.len());
        let keys: Keys = given
            .iter()
            .filter(|key| seen.insert(*key))
            .cloned()
            .collect();
        let most = self.app.service.limits().max_keys;
        if keys.len() > most {
            let detail = format!(
                "`keys` has {} keys, and `--max-keys` allows {most}; split the set",
                keys.len()
            );
            return Err(Failure::new(Code::TooLarge, detail));
        }
        self.caller.allow(role, &keys)?;
        Ok((keys, params.parse()?))
    }

    fn gather(&self) -> Result<Params<'_>, Invalid> {
        Params::gather(self.uri.query().unwrap_or_default(), &self.body)
    }
}

async fn read_body(body: Body, app: &App) -> Result<Bytes, Failure> {
    let most = app.limits.max_body;
    let too_large = || {
        Failure::new(
            Code::TooLarge,
            format!("the body is over the {most} bytes that `--max-body` allows"),
        )
    };
    if body.size_hint().lower() > most.into() {
        return Err(too_large());
    }
    let busy = |_| {
        Failure::new(
            Code::LimitReached,
            "too many bodies are arriving at once; try again later",
        )
    };
    let _permit = app.bodies.try_acquire().map_err(busy)?;
    let reading = async {
        let (mut body, mut bytes, mut permits) =
            (Limited::new(body, most as usize), Vec::new(), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| match error.is::<LengthLimitError>() {
                true => too_large(),
                false => Failure::invalid(format!("the body broke off: {error}")),
            })?;
            let Some(data) = frame.data_ref() else {
                continue;
            };
            if (bytes.len() + data.len()) as u64 > SMALL_BODY_BYTES {
                permits.push(
                    app.body_bytes
                        .try_acquire_many(data.len() as u32)
                        .map_err(busy)?,
                );
            }
            bytes.extend_from_slice(data);
        }
        Ok(bytes.into())
    };
    let late =
        |_| Failure::invalid("the body did not arrive within `--body-timeout`; send it sooner");
    tokio::time::timeout(app.limits.body_timeout, reading)
        .await
        .map_err(late)?
}

//! Who may talk to this server.

use std::{
    net::IpAddr,
    sync::{Arc, RwLock},
};

use axum::http::{HeaderMap, Request, header};

use super::{
    failure::Failure,
    tokens::{Token, Tokens},
};
use crate::api::Code;

/// The server's access policy.
pub struct Access {
    tokens: RwLock<Tokens>,
    /// Everyone's identity, on a server without tokens.
    anonymous: Option<Arc<Token>>,
    any_host: bool,
}

impl Access {
    /// With no `tokens`, it serves this machine only, or with `no_auth` anyone who can connect.
    pub fn new(tokens: Tokens, no_auth: bool) -> Self {
        let anonymous = tokens
            .is_empty()
            .then(|| Arc::new(Token::admin("anonymous", "")));
        Self {
            tokens: RwLock::new(tokens),
            anonymous,
            any_host: no_auth,
        }
    }

    /// Accepts `tokens` from now on, and no others.
    pub fn reload(&self, tokens: Tokens) {
        self.tokens
            .write()
            .expect("nothing panics while it holds the tokens")
            .replace(tokens);
    }

    pub(super) fn authenticate(&self, headers: &HeaderMap) -> Result<Arc<Token>, Failure> {
        if let Some(anonymous) = &self.anonymous {
            return Ok(anonymous.clone());
        }
        let Some(secret) = bearer_secret(headers) else {
            return Err(Failure::new(
                Code::Unauthorized,
                "this server needs a token; send `Authorization: Bearer TOKEN`",
            ));
        };
        let token = self
            .tokens
            .read()
            .expect("nothing panics while it holds the tokens")
            .find(secret);
        token.ok_or_else(|| {
            Failure::new(
                Code::Unauthorized,
                "this server does not know that token; check it",
            )
        })
    }

    /// Without tokens, any web page that the user visits could take and break locks: directly,
    /// or by pointing its own name at this machine.
    pub(super) fn refuse_foreign_pages<B>(&self, request: &Request<B>) -> Result<(), Failure> {
        if self.anonymous.is_none() {
            return Ok(());
        }
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        let host = request
            .uri()
            .authority()
            .map(|authority| authority.as_str())
            .or_else(|| header(header::HOST));
        if header(header::ORIGIN).is_some_and(|origin| !is_same_site(origin, host)) {
            let detail = "the `Origin` is another site's, and without tokens this server serves no foreign page";
            return Err(Failure::new(Code::Forbidden, detail));
        }
        if !self.any_host && !host.is_none_or(is_loopback) {
            let detail = "the `Host` is not loopback; use `localhost`, or start latchd with a token or `--no-auth`";
            return Err(Failure::new(Code::Forbidden, detail));
        }
        Ok(())
    }
}

fn bearer_secret(headers: &HeaderMap) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"bearer ";
    let credentials = headers.get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, secret) = credentials.split_at_checked(SCHEME.len())?;
    scheme
        .eq_ignore_ascii_case(SCHEME)
        .then(|| secret.trim_ascii())
}

fn is_same_site(origin: &str, host: Option<&str>) -> bool {
    match (origin.split_once("://"), host) {
        (Some((_scheme, site)), Some(host)) => site.eq_ignore_ascii_case(host),
        _ => false,
    }
}

fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => host,
    };
    name.trim_end_matches('.').eq_ignore_ascii_case("localhost")
        || name
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.to_canonical().is_loopback())
}

//! The nodes that a [`Config`] names, and the way to each.

use std::error::Error as _;

use reqwest::{Certificate, Method, RequestBuilder, Url, redirect::Policy};

use super::config::Config;
use crate::lock::Invalid;

pub struct Node {
    /// With no slash at its end.
    pub url: String,
    token: Option<String>,
    http: reqwest::Client,
}

impl Node {
    /// Every node of `config`. There is at least one.
    pub fn all(config: &Config) -> Result<Vec<Self>, Invalid> {
        let urls = parse_urls(&config.urls)?;
        let token = parse_token(config.token.as_deref().unwrap_or_default())?;
        let http = connection_pool(&urls, config.ca_pem.as_deref())
            .map_err(|error| Invalid(format!("cannot set up TLS: {}", cause(&error))))?;
        let node = |url: &Url| Self {
            url: url.as_str().trim_end_matches('/').into(),
            token: token.clone(),
            http: http.clone(),
        };
        Ok(urls.iter().map(node).collect())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.http.request(method, format!("{}{path}", self.url));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }
}

fn connection_pool(urls: &[Url], ca_pem: Option<&[u8]>) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().redirect(Policy::none());
    if let Some(pem) = ca_pem {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem)?);
    } else if urls.iter().all(|url| url.scheme() == "http") {
        // Loading the system's certificates would take longer than taking the lock.
        builder = builder.tls_certs_only([]);
    }
    if urls.iter().all(is_loopback) {
        builder = builder.no_proxy();
    }
    builder.build()
}

fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

fn parse_urls(list: &str) -> Result<Vec<Url>, Invalid> {
    let texts = list.split(',').map(str::trim).filter(|url| !url.is_empty());
    let urls: Vec<Url> = texts.map(parse_url).collect::<Result<_, _>>()?;
    if urls.is_empty() {
        return Err(Invalid(
            "no URL is given; name a node, such as http://localhost:7340".into(),
        ));
    }
    Ok(urls)
}

fn parse_url(text: &str) -> Result<Url, Invalid> {
    let parsed = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("http://{text}"))
    };
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().is_none()
            && url.fragment().is_none()
    };
    parsed.ok().filter(is_plain).ok_or_else(|| {
        Invalid(
            "a node's URL looks like http://localhost:7340, with no user, password or query".into(),
        )
    })
}

fn parse_token(text: &str) -> Result<Option<String>, Invalid> {
    match text.trim() {
        "" => Ok(None),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.into())),
        _ => Err(Invalid("a token is ASCII, with no spaces".into())),
    }
}

/// The innermost cause. The outer ones repeat the URL, which can hold a lease.
pub fn cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or("the request failed".into(), ToString::to_string)
}

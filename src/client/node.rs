//! The nodes that a [`Config`] names, and the way to each.

use std::{
    collections::{HashMap, hash_map::Entry},
    error::Error as _,
    fmt,
    net::IpAddr,
};

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Method, RequestBuilder, Url, redirect::Policy};
use url::Host;

use super::config::Config;
use crate::lock::Invalid;

pub struct Node {
    url: Url,
    /// The proxy that the environment names for it, without its password.
    proxy: Option<String>,
    token: Option<String>,
    http: reqwest::Client,
}

impl Node {
    /// Every node of `config`. There is at least one.
    pub fn all(config: &Config) -> Result<Vec<Self>, Invalid> {
        let urls = parse_urls(&config.urls)?;
        let token = parse_token(config.token.as_deref().unwrap_or_default())?;
        let mut pools = HashMap::new();
        let node = |url: &Url| {
            let proxy = proxy_for(url);
            let way = Way::new(url, proxy.as_deref());
            let pool = match pools.entry(way) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(way.new_pool(config.ca_pem.as_deref())?),
            };
            Ok(Self {
                http: pool.clone(),
                url: url.clone(),
                proxy,
                token: token.clone(),
            })
        };
        let nodes: reqwest::Result<_> = urls.iter().map(node).collect();
        nodes.map_err(|error| Invalid(format!("cannot set up TLS: {}", cause(&error))))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        // Parsing a whole URL would be a tenth of the work of a call.
        let mut url = self.url.clone();
        url.set_path(&[self.url.path().trim_end_matches('/'), path].concat());
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let url = self.url.as_str().trim_end_matches('/');
        match &self.proxy {
            Some(proxy) => write!(f, "{url} through the proxy {proxy}"),
            None => f.write_str(url),
        }
    }
}

/// How a node is reached. Nodes that are reached alike share a connection pool.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Way {
    proxied: bool,
    encrypted: bool,
}

impl Way {
    fn new(url: &Url, proxy: Option<&str>) -> Self {
        Self {
            proxied: proxy.is_some(),
            encrypted: url.scheme() == "https"
                || proxy.is_some_and(|proxy| proxy.starts_with("https:")),
        }
    }

    fn new_pool(self, ca_pem: Option<&[u8]>) -> reqwest::Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder().redirect(Policy::none());
        if let Some(pem) = ca_pem {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem)?);
        } else if !self.encrypted {
            // Loading the system's certificates would take longer than taking the lock.
            builder = builder.tls_certs_only([]);
        }
        if !self.proxied {
            builder = builder.no_proxy();
        }
        builder.build()
    }
}

/// Asks the matcher that reqwest itself goes by. A proxy's loopback is not ours, so that is exempt.
fn proxy_for(url: &Url) -> Option<String> {
    if is_loopback(url) {
        return None;
    }
    let proxy = Matcher::from_system().intercept(&url.as_str().parse().ok()?)?;
    Some(proxy.uri().to_string().trim_end_matches('/').into())
}

fn is_loopback(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => {
            return name.trim_end_matches('.').rsplit('.').next() == Some("localhost");
        }
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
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

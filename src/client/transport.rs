//! Retries and failover. Every request that comes through here is safe to repeat.

use std::{
    error::Error as _,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep, timeout};

use super::Error;
use crate::{
    api::{self, Code, Problem, WithKeys},
    lock::{Invalid, Key},
};

/// The pause after every node has failed once.
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// Where the service is, and how to be let in.
#[derive(Clone, Default)]
pub struct Config {
    /// The nodes, separated by commas. Without a scheme, `http://` is meant.
    pub urls: String,
    /// A bearer token.
    pub token: Option<String>,
    /// A certificate authority to trust for `https://`, in place of the system's.
    pub ca_pem: Option<Vec<u8>>,
}

/// How long to keep trying.
#[derive(Clone, Copy)]
pub struct Patience {
    /// For one try.
    pub each: Duration,
    /// After this long no new round starts. Every node gets at least one try.
    pub overall: Duration,
}

impl Default for Patience {
    /// A node answers within 3 s, and the store recovers in as long.
    fn default() -> Self {
        Self {
            each: Duration::from_millis(3500),
            overall: Duration::from_secs(3),
        }
    }
}

pub struct Transport {
    pub config: Config,
    http: reqwest::Client,
    urls: Vec<String>,
    /// The node that answered last.
    current: AtomicUsize,
}

/// A node's definite answer.
pub struct Reply<Body = Bytes> {
    pub status: StatusCode,
    pub body: Body,
    /// When the try that it answers was sent.
    pub sent: Instant,
    /// An earlier try may have been carried out.
    pub repeated: bool,
}

impl Transport {
    pub fn new(config: Config) -> Result<Self, Invalid> {
        let urls = config
            .urls
            .split(',')
            .map(str::trim)
            .filter(|url| !url.is_empty())
            .map(parse_url);
        let urls = urls.collect::<Result<Vec<_>, _>>()?;
        if urls.is_empty() {
            return Err(Invalid(
                "no URL is given; name a node, such as http://localhost:7340".into(),
            ));
        }
        if config
            .token
            .as_ref()
            .is_some_and(|token| !token.trim().bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(Invalid("a token is ASCII, with no spaces".into()));
        }
        let unusable = |error| Invalid(format!("cannot set up TLS: {}", cause(&error)));
        let mut http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        if let Some(pem) = &config.ca_pem {
            http = http.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(unusable)?);
        } else if urls.iter().all(|url| url.scheme() == "http") {
            // Loading the system's certificates would take longer than taking the lock.
            http = http.tls_certs_only([]);
        }
        if urls
            .iter()
            .all(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
        {
            http = http.no_proxy();
        }
        let urls = urls
            .iter()
            .map(|url| url.as_str().trim_end_matches('/').into())
            .collect();
        Ok(Self {
            http: http.build().map_err(unusable)?,
            urls,
            current: AtomicUsize::new(0),
            config,
        })
    }

    /// Starts the next request at another node.
    pub fn move_on(&self) {
        self.current
            .store((self.current.load(Relaxed) + 1) % self.urls.len(), Relaxed);
    }

    /// Sends `params` to the route for one key or for a set.
    pub async fn send_for<Params: Serialize>(
        &self,
        keys: &[Key],
        method: Method,
        patience: Patience,
        params: &Params,
    ) -> Result<Reply, Error> {
        let [key] = keys else {
            let body = WithKeys {
                keys: keys.to_vec(),
                params,
            };
            return self
                .send(method, "/locks", patience, |request| request.json(&body))
                .await;
        };
        let mut path = String::new();
        api::push_lock_path(&mut path, key);
        // A body keeps the lease out of proxies' logs, but some drop that of a DELETE.
        let in_query = method == Method::DELETE;
        self.send(method, &path, patience, |request| {
            if in_query {
                request.query(params)
            } else {
                request.json(params)
            }
        })
        .await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        patience: Patience,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, Error> {
        self.exchange(method, path, patience, prepare, Response::bytes)
            .await
    }

    /// Tries the nodes in turn until one gives a definite answer, which `read` then takes in.
    pub async fn exchange<Body, Reading: Future<Output = reqwest::Result<Body>>>(
        &self,
        method: Method,
        path: &str,
        patience: Patience,
        prepare: impl Fn(RequestBuilder) -> RequestBuilder,
        read: impl Fn(Response) -> Reading,
    ) -> Result<Reply<Body>, Error> {
        let (started, mut repeated) = (Instant::now(), false);
        loop {
            let (first, mut failures, mut code) = (self.current.load(Relaxed), Vec::new(), None);
            for node in (first..self.urls.len()).chain(0..first) {
                let mut request = self
                    .http
                    .request(method.clone(), format!("{}{path}", self.urls[node]));
                if let Some(token) = self
                    .config
                    .token
                    .as_deref()
                    .map(str::trim)
                    .filter(|token| !token.is_empty())
                {
                    request = request.bearer_auth(token);
                }
                let (request, sent) = (prepare(request), Instant::now());
                let attempt = async {
                    let response = request.send().await?;
                    let status = response.status();
                    if !is_definite(&response) {
                        return Ok(Err(response
                            .json::<Box<Problem>>()
                            .await
                            .map_err(|_| status)));
                    }
                    read(response).await.map(|body| {
                        Ok(Reply {
                            status,
                            body,
                            sent,
                            repeated,
                        })
                    })
                };
                let (failure, arrived) = match timeout(patience.each, attempt).await {
                    Ok(Ok(Ok(reply))) => {
                        self.current.store(node, Relaxed);
                        return Ok(reply);
                    }
                    Ok(Ok(Err(Ok(problem)))) => {
                        code = Some(problem.code);
                        (problem.detail, problem.code != Code::LimitReached)
                    }
                    Ok(Ok(Err(Err(status)))) => (format!("{status}, and not from latchd"), true),
                    Ok(Err(error)) => (cause(&error), !error.is_connect()),
                    Err(_) => ("it did not answer in time".into(), true),
                };
                repeated |= arrived;
                failures.push(format!("{}: {failure}", self.urls[node]));
            }
            if started.elapsed() + ROUND_PAUSE >= patience.overall {
                return Err(Error::Unavailable {
                    cause: failures.join("; "),
                    code,
                });
            }
            sleep(ROUND_PAUSE.min(patience.each)).await;
        }
    }
}

impl Reply {
    pub fn check(&self) -> Result<(), Error> {
        if self.status.is_success() {
            Ok(())
        } else {
            Err(self.decode().map_or_else(|error| error, Error::Refused))
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.check().and_then(|()| self.decode())
    }

    fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let foreign = |_| Error::Unavailable {
            cause: format!("{}, and not from latchd", self.status),
            code: None,
        };
        serde_json::from_slice(&self.body).map_err(foreign)
    }
}

/// Whether another node, or another try, would say the same.
fn is_definite(response: &Response) -> bool {
    let status = response.status();
    let is_problem = || {
        response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind == "application/problem+json")
    };
    status.is_success()
        || (status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS && is_problem())
}

fn parse_url(text: &str) -> Result<Url, Invalid> {
    let url = if text.contains("://") {
        Url::parse(text)
    } else {
        Url::parse(&format!("http://{text}"))
    };
    let plain = |url: &Url| {
        !url.authority().contains('@') && url.query().is_none() && url.fragment().is_none()
    };
    let url = url
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && plain(url));
    url.ok_or_else(|| {
        Invalid(
            "a node's URL looks like http://localhost:7340, with no user, password or query".into(),
        )
    })
}

/// The innermost cause. The outer ones repeat the URL, which can hold a lease.
fn cause(error: &reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or("the request failed".into(), ToString::to_string)
}

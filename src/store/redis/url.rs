//! Redis URLs, with the several hosts that Sentinel and Cluster need.

use std::{fmt, str::FromStr};

use percent_encoding::percent_decode_str;
use redis::{ProtocolVersion, RedisConnectionInfo};

pub use crate::store::net::Address;

#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    Single,
    Cluster,
    /// With the name under which the Sentinels know the primary.
    Sentinel(String),
}

/// Where Redis is and how to log in. `Display` leaves the credentials out.
#[derive(Clone)]
pub struct RedisUrl {
    pub(super) kind: Kind,
    pub(super) tls: bool,
    pub(super) hosts: Vec<Address>,
    pub(super) login: RedisConnectionInfo,
    pub(super) sentinel_login: RedisConnectionInfo,
}

/// No error repeats any part of the URL, as a slip could put the password there.
impl FromStr for RedisUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text
            .split_once("://")
            .ok_or("a Redis URL starts like `redis://`")?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, topology) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let mut path = path.split('/').filter(|segment| !segment.is_empty());

        let (kind, default_port) = match (transport, topology) {
            ("redis" | "rediss", "") => (Kind::Single, 6379),
            ("redis" | "rediss", "cluster") => (Kind::Cluster, 6379),
            ("redis" | "rediss", "sentinel") => {
                let name = path
                    .next()
                    .ok_or("name the primary: `redis+sentinel://HOST:PORT,…/NAME`")?;
                (Kind::Sentinel(decode(name)?), 26379)
            }
            _ => {
                return Err(
                    "the scheme is `redis` or `rediss`, alone or with `+cluster` or `+sentinel`"
                        .into(),
                );
            }
        };
        let hosts = hosts
            .split(',')
            .map(|host| Address::parse(host.trim(), default_port));
        let mut hosts = hosts
            .collect::<Option<Vec<_>>>()
            .ok_or("a Redis host is `HOST` or `HOST:PORT`")?;
        hosts.sort();
        hosts.dedup();
        if kind == Kind::Single && hosts.len() > 1 {
            return Err("several hosts need `redis+cluster://` or `redis+sentinel://`".into());
        }
        let database = path
            .next()
            .map_or(Ok(0), str::parse::<u16>)
            .ok()
            .filter(|_| path.next().is_none());
        let database =
            database.ok_or("the path of a Redis URL is a database number, such as `/2`")?;
        if kind == Kind::Cluster && database != 0 {
            return Err(
                "Redis Cluster has only database 0; use `--redis-prefix` to keep services apart"
                    .into(),
            );
        }

        let anonymous = RedisConnectionInfo::default()
            .set_protocol(ProtocolVersion::RESP3)
            .set_skip_set_lib_name();
        let mut login = anonymous.clone().set_db(database.into());
        match credentials.split_once(':').unwrap_or(("", credentials)) {
            ("", "") => {}
            ("", password) => login = login.set_password(decode(password)?),
            (user, password) => {
                login = login
                    .set_username(decode(user)?)
                    .set_password(decode(password)?)
            }
        }
        let mut sentinel_login = anonymous;
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            sentinel_login = match (&*name, &kind) {
                ("sentinel_username", Kind::Sentinel(_)) => sentinel_login.set_username(value),
                ("sentinel_password", Kind::Sentinel(_)) => sentinel_login.set_password(value),
                _ => {
                    return Err(
                        "only a Sentinel URL takes options: `sentinel_username`, `sentinel_password`".into(),
                    );
                }
            };
        }
        Ok(Self {
            kind,
            tls: transport == "rediss",
            hosts,
            login,
            sentinel_login,
        })
    }
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| "the Redis URL is not UTF-8 once percent-decoded")?
        .into_owned())
}

impl Address {
    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let url = url::Url::parse(&format!("redis://{text}"))
            .ok()
            .filter(|url| url.fragment().is_none())?;
        let host = url.host_str()?.trim_matches(['[', ']']);
        Some(Self(host.into(), url.port().unwrap_or(default_port)))
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let transport = if self.tls { "rediss" } else { "redis" };
        let hosts = self
            .hosts
            .iter()
            .map(Address::to_string)
            .collect::<Vec<_>>()
            .join(",");
        match &self.kind {
            Kind::Single => write!(f, "{transport}://{hosts}/{}", self.login.db()),
            Kind::Cluster => write!(f, "{transport}+cluster://{hosts}"),
            Kind::Sentinel(name) => write!(
                f,
                "{transport}+sentinel://{hosts}/{name}/{}",
                self.login.db()
            ),
        }
    }
}

//! PostgreSQL URLs, as libpq takes them.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Config, config::ChannelBinding};

use crate::store::net::Address;

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKET_FOLDER: &str = "/var/run/postgresql";
const FORM: &str = "a PostgreSQL URL is `postgres://USER:PASSWORD@HOST:PORT,…/DATABASE?sslmode=…`, \
                    with any `@`, `/`, `?` or `%` in the password percent-encoded";
/// latchd has its own, far shorter, limits for these.
const IGNORED: [&str; 6] = [
    "connect_timeout",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "tcp_user_timeout",
];

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Where PostgreSQL is and how to log in. `Display` leaves the credentials out.
#[derive(Clone)]
pub struct PostgresUrl {
    /// A host that starts with `/` is the folder of a Unix socket.
    pub(super) hosts: Vec<Address>,
    pub(super) login: Box<Config>,
    pub(super) ssl_mode: SslMode,
    pub(super) root_cert: Option<PathBuf>,
    /// A client certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
}

/// The parameters that have not been used yet.
struct Parameters(BTreeMap<String, String>);

/// No error repeats any part of the URL, as a slip could put the password there.
impl FromStr for PostgresUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut given = Parameters::of(text).ok_or(FORM)?;
        let root_cert = given.take("sslrootcert").map(PathBuf::from);
        let trusts_the_system = root_cert.as_deref() == Some("system".as_ref());
        let url = Self {
            hosts: given.hosts().ok_or(FORM)?,
            login: Box::new(given.login()?),
            ssl_mode: given.ssl_mode(trusts_the_system)?,
            root_cert,
            identity: match (given.take("sslcert"), given.take("sslkey")) {
                (Some(cert), Some(key)) => Some((cert.into(), key.into())),
                (None, None) => None,
                _ => return Err("`sslcert` and `sslkey` go together".into()),
            },
        };
        given.refuse_the_rest()?;
        Ok(url)
    }
}

impl Parameters {
    /// Each part of the URL counts as the parameter of its name, which the query can replace.
    fn of(text: &str) -> Option<Self> {
        let (_, rest) = text.split_once("://")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains('@') {
            return None;
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let query = query.split('&').filter(|pair| !pair.is_empty());
        let pairs = parts
            .map(Some)
            .into_iter()
            .chain(query.map(|pair| pair.split_once('=')));
        let decoded = pairs.map(|pair| {
            let (name, value) = pair?;
            let value = percent_decode_str(value).decode_utf8().ok()?;
            Some((name.to_ascii_lowercase(), value.into()))
        });
        decoded.collect::<Option<_>>().map(Self)
    }

    fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).filter(|value| !value.is_empty())
    }

    /// One port counts for every host.
    fn hosts(&mut self) -> Option<Vec<Address>> {
        let [hosts, ports] = ["host", "port"].map(|name| self.take(name).unwrap_or_default());
        let ports: Vec<_> = ports.split(',').map(str::trim).collect();
        let address = |(position, host): (usize, &str)| {
            let port = match *ports.get(if ports.len() == 1 { 0 } else { position })? {
                "" => DEFAULT_PORT,
                port => port.parse().ok()?,
            };
            let host = Some(host.trim()).filter(|host| !host.is_empty());
            Some(Address(host.unwrap_or(DEFAULT_SOCKET_FOLDER).into(), port))
        };
        hosts.split(',').enumerate().map(address).collect()
    }

    fn login(&mut self) -> Result<Config, String> {
        let mut login = Config::new();
        login.application_name(self.take("application_name").unwrap_or("latchd".into()));
        if let Some(user) = self.take("user") {
            login.user(user);
        }
        if let Some(password) = self.take("password").or(std::env::var("PGPASSWORD").ok()) {
            login.password(password);
        }
        if let Some(database) = self.take("dbname") {
            login.dbname(database);
        }
        if let Some(options) = self.take("options") {
            login.options(options);
        }
        login.channel_binding(match self.take("channel_binding").as_deref() {
            Some("disable") => ChannelBinding::Disable,
            Some("prefer") | None => ChannelBinding::Prefer,
            Some("require") => ChannelBinding::Require,
            _ => return Err("`channel_binding` is `disable`, `prefer` or `require`".into()),
        });
        match self.take("target_session_attrs").as_deref() {
            None | Some("any" | "read-write" | "primary") => Ok(login),
            _ => Err("latchd uses only the primary; leave `target_session_attrs` out".into()),
        }
    }

    /// Anyone can get a certificate from the system's authorities, so with them the name must count.
    fn ssl_mode(&mut self, trusts_the_system: bool) -> Result<SslMode, &'static str> {
        match self.take("sslmode").map(|mode| mode.trim().parse()) {
            Some(Err(_)) => Err(
                "`sslmode` is `disable`, `allow`, `prefer`, `require`, `verify-ca` or `verify-full`",
            ),
            None | Some(Ok(SslMode::VerifyFull)) if trusts_the_system => Ok(SslMode::VerifyFull),
            _ if trusts_the_system => Err("`sslrootcert=system` needs `sslmode=verify-full`"),
            Some(Ok(mode)) => Ok(mode),
            None => Ok(SslMode::Prefer),
        }
    }

    fn refuse_the_rest(self) -> Result<(), &'static str> {
        match self.0.keys().all(|name| IGNORED.contains(&name.as_str())) {
            true => Ok(()),
            false => Err(
                "the PostgreSQL URL has a parameter that latchd does not know; it takes `host`, `port`, `user`, \
                 `password`, `dbname`, `sslmode`, `sslrootcert`, `sslcert`, `sslkey`, `channel_binding`, `options` \
                 and `application_name`",
            ),
        }
    }
}

fn split_port(host: &str) -> (&str, &str) {
    match host
        .trim()
        .strip_prefix('[')
        .and_then(|rest| rest.split_once(']'))
    {
        Some((host, port)) => (host, port.strip_prefix(':').unwrap_or(port)),
        None => host.split_once(':').unwrap_or((host, "")),
    }
}

impl fmt::Display for PostgresUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Address::to_string).collect();
        let database = self.login.get_dbname().or(self.login.get_user());
        write!(
            f,
            "postgres://{}/{}",
            hosts.join(","),
            database.unwrap_or_default()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_libpq_reads_them() {
        for (text, shown) in [
            ("postgres://app:pw@db/locks", "db:5432/locks"),
            ("postgresql://app@a:1, b,[::1]:3", "a:1,b:5432,::1:3/app"),
            (
                "postgres:///x?host=a,b&port=7&connect_timeout=5",
                "a:7,b:7/x",
            ),
            ("postgres:///x", "/var/run/postgresql:5432/x"),
            ("postgres://%2Ftmp:9/x?user=me@there", "/tmp:9/x"),
        ] {
            let url: PostgresUrl = text.parse().unwrap();
            assert_eq!(url.to_string(), format!("postgres://{shown}"));
        }
        let url: PostgresUrl = "postgres://app:a%2F+b@c:d@db".parse().unwrap();
        assert_eq!(url.login.get_password(), Some(&b"a/+b@c:d"[..]));
    }

    #[test]
    fn no_error_shows_a_password() {
        for (text, cause) in [
            ("postgres://app:hunter2/x@db/locks", "percent-encoded"),
            ("postgres://app:1/hunter2@db/locks", "percent-encoded"),
            ("postgres://app:1?hunter2=@db/locks", "does not know"),
            ("postgres://app:hunter2", "percent-encoded"),
            ("postgres:hunter2", "percent-encoded"),
            ("postgres://db?sslmode=hunter2", "verify-full"),
            ("postgres://db?sslmode=require&sslrootcert=system", "needs"),
            ("postgres://db?sslcert=hunter2", "go together"),
            ("postgres://db?target_session_attrs=standby", "primary"),
        ] {
            let error = text.parse::<PostgresUrl>().err().unwrap();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}

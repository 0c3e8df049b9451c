//! Finds the primary among the URL's hosts, and logs in as `sslmode` says.

use std::{path::PathBuf, time::Duration};

use futures_util::{
    StreamExt,
    future::{BoxFuture, join_all, pending},
    stream::FuturesUnordered,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::UnixStream,
    time::{Instant, timeout_at},
};
use tokio_postgres::{Config, config::SslMode as Encryption, tls::MakeTlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    connection::{Connection, Notifications, within},
    errors::{Fault, OLDEST_VERSION},
    url::{PostgresUrl, SslMode},
};
use crate::{
    store::{
        contract::StoreError,
        net::{Address, Resolver, Socket, Tls, Trust},
    },
    timing::REPLY_TIMEOUT,
};

/// TLS and SCRAM take six round trips.
const LOGIN_TIMEOUT: Duration = REPLY_TIMEOUT.saturating_mul(3);
/// Once a primary has answered, how long the other hosts have to say that they are one too.
const LATE_HOSTS: Duration = Duration::from_millis(300);

const ROLE: &str = "SELECT current_setting('transaction_read_only')::boolean, \
                    current_setting('server_version_num')::integer";
const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)";

pub struct Dialer {
    url: PostgresUrl,
    tls: Tls,
    password_file: Option<PathBuf>,
    resolver: Resolver,
}

impl Dialer {
    pub fn new(url: &PostgresUrl, password_file: Option<PathBuf>) -> Result<Self, String> {
        Ok(Self {
            url: url.clone(),
            tls: tls_for(url)?,
            password_file,
            resolver: Resolver::default(),
        })
    }

    /// Asks every host at once, so that one that hangs delays little.
    pub async fn primary(&self) -> Result<(Address, Connection), StoreError> {
        let hosts = self.url.hosts.iter();
        let mut attempts: FuturesUnordered<_> =
            hosts.map(|host| self.try_as_primary(host)).collect();
        let (mut primaries, mut errors) = (Vec::new(), Vec::new());
        while primaries.is_empty() {
            match attempts.next().await {
                Some(Ok(primary)) => primaries.push(primary),
                Some(Err(error)) => errors.push(error),
                None => return Err(sum_up(&errors)),
            }
        }
        let deadline = Instant::now() + LATE_HOSTS;
        while let Ok(Some(outcome)) = timeout_at(deadline, attempts.next()).await {
            primaries.extend(outcome);
        }
        Ok(last_promoted(primaries).await)
    }

    pub async fn dial(&self, host: &Address) -> Result<(Connection, Notifications), Fault> {
        let (first, second) = match self.url.ssl_mode {
            _ if is_socket_folder(host) => (Encryption::Disable, None),
            SslMode::Disable => (Encryption::Disable, None),
            SslMode::Allow => (Encryption::Disable, Some(Encryption::Require)),
            SslMode::Prefer => (Encryption::Prefer, Some(Encryption::Disable)),
            _ => (Encryption::Require, None),
        };
        match (self.dial_with(host, first).await, second) {
            (Err(fault), Some(second)) if fault.is_about_tls() => {
                let is_news = |other: &Fault| other.code().is_some() && !other.is_about_tls();
                let outcome = self.dial_with(host, second).await;
                outcome.map_err(|other| if is_news(&other) { other } else { fault })
            }
            (outcome, _) => outcome,
        }
    }

    async fn try_as_primary(&self, host: &Address) -> Result<(Address, Connection), StoreError> {
        let attempt = async {
            let (connection, _) = self.dial(host).await?;
            let role = connection.row(ROLE).await?;
            if role.try_get::<_, i32>(1)? < OLDEST_VERSION * 10_000 {
                return Err(Fault::TooOld);
            }
            match role.try_get(0)? {
                true => Err(Fault::ReadOnly),
                false => Ok((host.clone(), connection)),
            }
        };
        attempt.await.map_err(|fault| fault.before_commit(host))
    }

    async fn dial_with(
        &self,
        host: &Address,
        encryption: Encryption,
    ) -> Result<(Connection, Notifications), Fault> {
        let mut login = self.login()?;
        login.ssl_mode(encryption);
        if is_socket_folder(host) {
            let stream = UnixStream::connect(format!("{}/.s.PGSQL.{}", host.0, host.1)).await?;
            return self
                .log_in(stream, Box::pin(pending()), "localhost", &login)
                .await;
        }
        let Socket { stream, outdated } = Socket::open(&self.resolver, host).await?;
        self.log_in(stream, outdated, &host.0, &login).await
    }

    async fn log_in<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        stream: S,
        outdated: BoxFuture<'static, ()>,
        name: &str,
        login: &Config,
    ) -> Result<(Connection, Notifications), Fault> {
        let mut tls = MakeRustlsConnect::new(self.tls.config_for(&[name])?.0);
        let Ok(tls) = MakeTlsConnect::<S>::make_tls_connect(&mut tls, name);
        let session = within(LOGIN_TIMEOUT, login.connect_raw(stream, tls)).await?;
        Ok(Connection::drive(session, outdated))
    }

    /// The file is read each time, since a token in it may last only minutes.
    fn login(&self) -> Result<Config, Fault> {
        let mut login = Config::clone(&self.url.login);
        if let Some(path) = &self.password_file {
            let text = std::fs::read_to_string(path).map_err(|error| {
                Fault::PasswordFile(format!("cannot read {}: {error}", path.display()))
            })?;
            login.password(text.trim_end_matches(['\r', '\n']));
        }
        Ok(login)
    }
}

fn is_socket_folder(host: &Address) -> bool {
    host.0.starts_with('/')
}

/// As in libpq, a root certificate makes every mode check the authority.
fn tls_for(url: &PostgresUrl) -> Result<Tls, String> {
    let usual = dirs::home_dir().map(|home| home.join(".postgresql/root.crt"));
    let root_cert = url.root_cert.clone().or(usual.filter(|path| path.exists()));
    let tls = match (url.ssl_mode, root_cert) {
        (SslMode::Disable, _) => Tls::trusting(Trust::Anyone),
        (SslMode::VerifyFull, Some(path)) if path.as_os_str() != "system" => {
            Tls::trusting(Trust::file(&path)?)
        }
        (SslMode::VerifyFull, _) => Tls::trusting(Trust::system()),
        (_, Some(path)) => Tls::trusting(Trust::file(&path)?).with_any_name(),
        (SslMode::VerifyCa, None) => return Err("`sslmode=verify-ca` needs `sslrootcert`".into()),
        (_, None) => Tls::trusting(Trust::Anyone),
    };
    match &url.identity {
        Some((cert, key)) => tls.with_identity(cert, key),
        None => Ok(tls),
    }
}

/// A primary that was replaced can come back and take writes. Each promotion begins a higher timeline.
async fn last_promoted(mut primaries: Vec<(Address, Connection)>) -> (Address, Connection) {
    if primaries.len() == 1 {
        return primaries.swap_remove(0);
    }
    let timelines = join_all(
        primaries
            .iter()
            .map(|(_, connection)| connection.row(TIMELINE)),
    )
    .await;
    let timelines = timelines
        .into_iter()
        .map(|row| row.ok()?.try_get::<_, String>(0).ok());
    // Among equals, every node must choose the same.
    let best = timelines
        .zip(primaries)
        .max_by_key(|(timeline, (host, _))| (timeline.clone(), host.clone()));
    best.expect("there is a primary").1
}

/// Waiting helps unless some host has said that it will not.
fn sum_up(errors: &[StoreError]) -> StoreError {
    let mut texts: Vec<_> = errors.iter().map(StoreError::to_string).collect();
    texts.sort();
    match errors
        .iter()
        .any(|error| matches!(error, StoreError::Unusable(_)))
    {
        true => StoreError::Unusable(texts.join(". ")),
        false => StoreError::Unreached(texts.join(". ")),
    }
}

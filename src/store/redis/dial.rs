//! Opens a connection to one Redis process, and checks that it is of the kind expected.

use std::{
    collections::HashMap,
    error::Error,
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use redis::{
    AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, RedisError, RedisResult, Value,
};
use rustls::AlertDescription as Alert;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    connection::Connection,
    options::RedisOptions,
    url::{Address, Kind, RedisUrl},
};
use crate::{
    store::{
        contract::StoreError,
        net::{Resolver, Socket, Tls, Trust, objection},
    },
    timing::REPLY_TIMEOUT,
};

/// What a Redis process is, in the words of `HELLO`.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Standalone,
    Cluster,
    Sentinel,
}

pub struct Dialer {
    pub url: RedisUrl,
    tls: Option<Tls>,
    password_file: Option<PathBuf>,
    resolver: Resolver,
    /// Some connection has worked, so the URL's scheme is right.
    has_connected: AtomicBool,
}

impl Dialer {
    pub fn new(url: &RedisUrl, options: &RedisOptions) -> Result<Self, String> {
        let has_tls_flags =
            options.redis_ca.is_some() || options.redis_cert.is_some() || options.redis_insecure;
        if has_tls_flags && !url.tls {
            return Err(
                "`--redis-ca`, `--redis-cert` and `--redis-insecure` need a `rediss` URL".into(),
            );
        }
        if options.redis_password_file.is_some()
            && url
                .login
                .password()
                .is_some_and(|password| !password.is_empty())
        {
            return Err("with `--redis-password-file` the URL has no password; name a user as `redis://USER:@HOST`".into());
        }
        Ok(Self {
            url: url.clone(),
            tls: url.tls.then(|| options.tls()).transpose()?,
            password_file: options.redis_password_file.clone(),
            resolver: Resolver::default(),
            has_connected: AtomicBool::new(false),
        })
    }

    pub async fn dial(
        &self,
        address: &Address,
        role: Role,
        config: AsyncConnectionConfig,
    ) -> Result<Connection, StoreError> {
        let login = self.login(role)?;
        let socket = Socket::open(&self.resolver, address).await;
        let socket = socket.map_err(|error| unreached(address, &error))?;
        let failed = |error| self.explain(address, role, &error);
        let mut connection = match self
            .log_in(socket, address, &login, config)
            .await
            .map_err(failed)
        {
            Ok(connection) => connection,
            Err(StoreError::Unreached(_)) if self.has_wrong_scheme(address).await => {
                let fix = match self.tls {
                    Some(_) => {
                        "does not speak TLS; write `redis` for `rediss` in the URL, or name its TLS port"
                    }
                    None => "speaks TLS; write `rediss` for `redis` in the URL",
                };
                return Err(StoreError::Unusable(format!("Redis at {address} {fix}")));
            }
            Err(error) => return Err(error),
        };
        self.has_connected.store(true, Relaxed);
        let hello = redis::cmd("HELLO").query_async(&mut connection).await;
        check_hello(address, role, &hello.map_err(failed)?)?;
        Ok(connection)
    }

    /// The file is read each time, since a token in it may last only minutes.
    fn login(&self, role: Role) -> Result<RedisConnectionInfo, StoreError> {
        if role == Role::Sentinel {
            return Ok(self.url.sentinel_login.clone());
        }
        let login = self.url.login.clone();
        let Some(path) = &self.password_file else {
            return Ok(login);
        };
        let text = std::fs::read_to_string(path).map_err(|error| {
            StoreError::Unusable(format!(
                "cannot read {}: {error}; check `--redis-password-file`",
                path.display()
            ))
        })?;
        Ok(login.set_password(text.trim_end_matches(['\r', '\n'])))
    }

    async fn log_in(
        &self,
        Socket { stream, outdated }: Socket,
        address: &Address,
        login: &RedisConnectionInfo,
        config: AsyncConnectionConfig,
    ) -> RedisResult<Connection> {
        let config = config.set_response_timeout(Some(REPLY_TIMEOUT));
        let connection = match &self.tls {
            Some(tls) => {
                let stream = tls
                    .handshake(stream, &self.certified_hosts(address))
                    .await?;
                timeout(
                    REPLY_TIMEOUT,
                    Connection::over(stream, outdated, login, config),
                )
                .await
            }
            None => {
                timeout(
                    REPLY_TIMEOUT,
                    Connection::over(stream, outdated, login, config),
                )
                .await
            }
        };
        connection.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
    }

    /// A hosted Cluster announces bare addresses, and has one certificate for the name in its URL.
    fn certified_hosts<'a>(&'a self, address: &'a Address) -> Vec<&'a str> {
        let is_announced = self.url.kind == Kind::Cluster && !self.url.hosts.contains(address);
        let others = self.url.hosts.iter().filter(|_| is_announced);
        [address]
            .into_iter()
            .chain(others)
            .map(|Address(host, _)| host.as_str())
            .collect()
    }

    /// The wrong scheme looks just like a Redis that is down, so this tries the other, with no login.
    async fn has_wrong_scheme(&self, address: &Address) -> bool {
        let answers_the_other = async {
            let mut stream = Socket::open(&self.resolver, address).await?.stream;
            if self.tls.is_some() {
                stream.write_all(b"PING\r\n").await?;
                return io::Result::Ok(b"+-".contains(&stream.read_u8().await?));
            }
            let handshake = Tls::trusting(Trust::Anyone)
                .handshake(stream, &[&address.0])
                .await;
            let is_alert =
                |error| matches!(objection(&error), Some(rustls::Error::AlertReceived(_)));
            Ok(handshake.map_or_else(is_alert, |_| true))
        };
        !self.has_connected.load(Relaxed)
            && matches!(
                timeout(2 * REPLY_TIMEOUT, answers_the_other).await,
                Ok(Ok(true))
            )
    }

    fn explain(&self, address: &Address, role: Role, error: &RedisError) -> StoreError {
        let unusable = |fault| StoreError::Unusable(format!("Redis at {address} {fault}"));
        if error.kind() == ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("WRONGPASS" | "NOAUTH"))
        {
            let secret = match (role, &self.password_file) {
                (Role::Sentinel, _) => "`?sentinel_password=` in the URL",
                (_, Some(_)) => "the user in the URL, and `--redis-password-file`",
                (_, None) => "the user and password in the URL",
            };
            return unusable(format!("refused the login; check {secret}"));
        }
        match io_cause(error).and_then(objection) {
            Some(cause @ rustls::Error::InvalidCertificate(_)) => unusable(format!(
                "is not trusted ({cause}); give its authority with `--redis-ca` and its certified name in the URL, or skip the check with `--redis-insecure`"
            )),
            Some(
                cause @ rustls::Error::AlertReceived(
                    Alert::CertificateRequired
                    | Alert::HandshakeFailure
                    | Alert::UnknownCA
                    | Alert::BadCertificate
                    | Alert::CertificateExpired
                    | Alert::CertificateUnknown
                    | Alert::UnsupportedCertificate
                    | Alert::DecryptError,
                ),
            ) => unusable(format!(
                "refused the TLS handshake ({cause}); give a client certificate that it trusts with `--redis-cert` and `--redis-key`"
            )),
            _ if error.kind() == ErrorKind::RESP3NotSupported => too_old(address),
            _ => unreached(address, error),
        }
    }
}

fn check_hello(
    address: &Address,
    role: Role,
    hello: &HashMap<String, Value>,
) -> Result<(), StoreError> {
    let field = |name| {
        hello
            .get(name)
            .and_then(|value| redis::from_redis_value_ref::<String>(value).ok())
    };
    let (found, kind, scheme) = match field("mode").as_deref() {
        Some("cluster") => (
            Role::Cluster,
            "a Redis Cluster node",
            "redis+cluster://HOST:PORT,…",
        ),
        Some("sentinel") => (
            Role::Sentinel,
            "a Sentinel",
            "redis+sentinel://HOST:PORT,…/NAME",
        ),
        _ => (Role::Standalone, "a plain Redis", "redis://HOST:PORT"),
    };
    if found != role {
        return Err(StoreError::Unusable(format!(
            "{address} is {kind}; use `--store {scheme}`"
        )));
    }
    let major = field("version").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    if role != Role::Sentinel && major.is_some_and(|major| major < 7) {
        return Err(too_old(address));
    }
    Ok(())
}

fn io_cause(error: &RedisError) -> Option<&io::Error> {
    let shared: &Arc<dyn Error + Send + Sync> = error.source()?.downcast_ref()?;
    shared.downcast_ref()
}

fn unreached(address: &Address, error: &dyn Error) -> StoreError {
    StoreError::Unreached(format!("cannot reach Redis at {address}: {error}"))
}

fn too_old(address: &Address) -> StoreError {
    StoreError::Unusable(format!(
        "Redis at {address} is too old; latchd needs Redis 7.0 or later, or Valkey"
    ))
}

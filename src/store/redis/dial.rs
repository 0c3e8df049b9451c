//! Opens a connection to one Redis process, and checks that it is of the kind expected.

use std::{collections::HashMap, path::PathBuf, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ErrorKind, IntoConnectionInfo,
    RedisError, TlsCertificates, Value, aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use super::{
    options::RedisOptions,
    url::{Address, RedisUrl},
};
use crate::{store::contract::StoreError, timing::REPLY_TIMEOUT};

/// Short enough to notice a Redis that is back, and sit out its grace, within 3 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(700);

/// What a Redis process is, in the words of `HELLO`.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Standalone,
    Cluster,
    Sentinel,
}

pub struct Dialer {
    pub url: RedisUrl,
    certificates: Option<TlsCertificates>,
}

impl Dialer {
    pub fn new(url: &RedisUrl, options: &RedisOptions) -> Result<Self, String> {
        let read = |path: &Option<PathBuf>| match path {
            Some(_) if !url.tls => Err("certificates for Redis need a `rediss` URL".to_string()),
            Some(path) => std::fs::read(path)
                .map(Some)
                .map_err(|error| format!("cannot read {}: {error}", path.display())),
            None => Ok(None),
        };
        let root_cert = read(&options.redis_ca)?;
        let client = read(&options.redis_cert)?.zip(read(&options.redis_key)?);
        let client_tls = client.map(|(client_cert, client_key)| ClientTlsConfig {
            client_cert,
            client_key,
        });
        Ok(Self {
            url: url.clone(),
            certificates: url.tls.then_some(TlsCertificates {
                client_tls,
                root_cert,
            }),
        })
    }

    pub async fn dial(
        &self,
        address: &Address,
        role: Role,
        config: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, StoreError> {
        let client = self.client(address, role);
        let client = client.map_err(|error| {
            StoreError::Unusable(format!("cannot set up Redis at {address}: {error}"))
        })?;
        let failed = |error: RedisError| match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("WRONGPASS" | "NOAUTH")) => {
                let secret = if role == Role::Sentinel {
                    "`?sentinel_password=`"
                } else {
                    "the user and password"
                };
                StoreError::Unusable(format!(
                    "Redis at {address} refused the login; check {secret} in the URL"
                ))
            }
            (ErrorKind::RESP3NotSupported, _) => too_old(address),
            _ => StoreError::Unreached(format!("cannot reach Redis at {address}: {error}")),
        };
        let config = config
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(REPLY_TIMEOUT));
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(failed)?;

        let hello: HashMap<String, Value> = redis::cmd("HELLO")
            .query_async(&mut connection)
            .await
            .map_err(failed)?;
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
        let major =
            field("version").and_then(|version| version.split('.').next()?.parse::<u32>().ok());
        if role != Role::Sentinel && major.is_some_and(|major| major < 7) {
            return Err(too_old(address));
        }
        Ok(connection)
    }

    fn client(&self, Address(host, port): &Address, role: Role) -> Result<Client, RedisError> {
        let (host, port) = (host.clone(), *port);
        let address = match self.certificates {
            Some(_) => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: false,
                tls_params: None,
            },
            None => ConnectionAddr::Tcp(host, port),
        };
        let login = if role == Role::Sentinel {
            &self.url.sentinel_login
        } else {
            &self.url.login
        };
        let info = address
            .into_connection_info()?
            .set_redis_settings(login.clone());
        let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        match &self.certificates {
            Some(certificates) => Client::build_with_tls(info, certificates.clone()),
            None => Client::open(info),
        }
    }
}

fn too_old(address: &Address) -> StoreError {
    StoreError::Unusable(format!(
        "Redis at {address} is too old; latchd needs Redis 7.0 or later, or Valkey"
    ))
}

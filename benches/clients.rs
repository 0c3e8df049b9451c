//! How each service is asked for a lock, at its best: sessions are made once, outside the timing.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use redis::{
    AsyncConnectionConfig, IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings,
};

use crate::{
    load::Client,
    wire::{Connection, member},
};

/// Deletes a key only if it still has the caller's value.
pub const COMPARE_AND_DELETE: &str =
    "if redis.call('get',KEYS[1])==ARGV[1] then return redis.call('del',KEYS[1]) end return 0";
/// For services that have no queue.
const POLL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Latchd,
    Webdis,
    Etcd,
    Consul,
    Throttle,
    Redis,
}

pub struct Locker {
    protocol: Protocol,
    pub http: Connection,
    redis: Option<MultiplexedConnection>,
    key: String,
    /// The parameters of an acquire from latchd.
    pub query: String,
    session: String,
    /// What the release needs from the acquire.
    receipt: String,
    script: String,
}

impl Locker {
    pub async fn new(protocol: Protocol, port: u16, key: String) -> Self {
        let (mut http, mut redis) = (Connection::open(port).await, None);
        let session = match protocol {
            Protocol::Etcd => member(
                http.ok(format_args!("POST /v3/lease/grant"), r#"{"TTL":60}"#)
                    .await,
                r#""ID""#,
            )
            .into(),
            Protocol::Consul => member(
                http.ok(
                    format_args!("PUT /v1/session/create"),
                    r#"{"LockDelay":"0s"}"#,
                )
                .await,
                r#""ID""#,
            )
            .into(),
            Protocol::Throttle => {
                http.headers = "content-type: application/json\r\n";
                http.ok(format_args!("POST /new_peer"), r#"{"expires_in":"5m"}"#)
                    .await
                    .trim()
                    .into()
            }
            _ => uuid::Uuid::new_v4().to_string(),
        };
        if protocol == Protocol::Redis {
            let address = ("127.0.0.1", port)
                .into_connection_info()
                .unwrap()
                .set_tcp_settings(TcpSettings::default().set_nodelay(true));
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            redis = Some(
                redis::Client::open(address)
                    .unwrap()
                    .get_multiplexed_async_connection_with_config(&config)
                    .await
                    .unwrap(),
            );
        }
        let key = if protocol == Protocol::Etcd {
            BASE64_STANDARD.encode(key)
        } else {
            key
        };
        Self {
            protocol,
            http,
            redis,
            key,
            query: "ttl=30s&wait=30s".into(),
            session,
            receipt: String::new(),
            script: redis::Script::new(COMPARE_AND_DELETE).get_hash().into(),
        }
    }
}

impl Client for Locker {
    async fn acquire(&mut self) -> Option<u64> {
        let Self {
            protocol,
            http,
            redis,
            key,
            query,
            session,
            receipt,
            ..
        } = self;
        match protocol {
            Protocol::Latchd => {
                let grant = http.ok(format_args!("POST /locks/{key}?{query}"), "").await;
                member(grant, r#""lease""#).clone_into(receipt);
                return member(grant, r#""fence""#).parse().ok();
            }
            Protocol::Webdis => {
                while !http
                    .ok(format_args!("GET /SET/{key}/{session}/NX/PX/30000"), "")
                    .await
                    .contains("OK")
                {
                    tokio::time::sleep(POLL).await;
                }
            }
            Protocol::Redis => {
                let set = redis::cmd("SET")
                    .arg(&*key)
                    .arg(&*session)
                    .arg("NX")
                    .arg("PX")
                    .arg(30_000)
                    .clone();
                while !set
                    .query_async::<bool>(redis.as_mut().unwrap())
                    .await
                    .unwrap()
                {
                    tokio::time::sleep(POLL).await;
                }
            }
            Protocol::Etcd => {
                let request = format!(r#"{{"name":"{key}","lease":"{session}"}}"#);
                member(
                    http.ok(format_args!("POST /v3/lock/lock"), &request).await,
                    r#""key""#,
                )
                .clone_into(receipt);
            }
            Protocol::Consul => {
                while !http
                    .ok(format_args!("PUT /v1/kv/{key}?acquire={session}"), "")
                    .await
                    .starts_with("true")
                {
                    let mut index = "0".to_string();
                    while let entry = http
                        .ok(format_args!("GET /v1/kv/{key}?index={index}&wait=5s"), "")
                        .await
                        && entry.contains(r#""Session""#)
                    {
                        index = member(entry, r#""ModifyIndex""#).trim().into();
                    }
                }
            }
            Protocol::Throttle => {
                assert_eq!(
                    http.call(
                        format_args!("PUT /peers/{session}/{key}?block_for=30s"),
                        "1"
                    )
                    .await
                    .0,
                    200
                );
            }
        }
        None
    }

    async fn release(&mut self) {
        let Self {
            protocol,
            http,
            redis,
            key,
            session,
            receipt,
            script,
            ..
        } = self;
        match protocol {
            Protocol::Latchd => {
                _ = http
                    .ok(format_args!("DELETE /locks/{key}?lease={receipt}"), "")
                    .await
            }
            Protocol::Webdis => assert!(
                http.ok(format_args!("GET /EVALSHA/{script}/1/{key}/{session}"), "")
                    .await
                    .contains(":1")
            ),
            Protocol::Redis => {
                let delete = redis::cmd("EVALSHA")
                    .arg(&*script)
                    .arg(1)
                    .arg(&*key)
                    .arg(&*session)
                    .clone();
                assert!(
                    delete
                        .query_async::<bool>(redis.as_mut().unwrap())
                        .await
                        .unwrap()
                );
            }
            Protocol::Etcd => {
                _ = http
                    .ok(
                        format_args!("POST /v3/lock/unlock"),
                        &format!(r#"{{"key":"{receipt}"}}"#),
                    )
                    .await
            }
            Protocol::Consul => assert!(
                http.ok(format_args!("PUT /v1/kv/{key}?release={session}"), "")
                    .await
                    .starts_with("true")
            ),
            Protocol::Throttle => {
                _ = http
                    .ok(format_args!("DELETE /peers/{session}/{key}"), "")
                    .await
            }
        }
    }
}

/// A client of latchd that takes a set of keys at a time.
pub struct SetLocker {
    http: Connection,
    body: String,
    lease: String,
}

impl SetLocker {
    pub async fn new(port: u16, prefix: &str, size: usize) -> Self {
        let body =
            serde_json::json!({ "keys": (0..size).map(|n| format!("{prefix}/{n}")).collect::<Vec<_>>() })
                .to_string();
        Self {
            http: Connection::open(port).await,
            body,
            lease: String::new(),
        }
    }
}

impl Client for SetLocker {
    async fn acquire(&mut self) -> Option<u64> {
        member(
            self.http
                .ok(format_args!("POST /locks?ttl=1h"), &self.body)
                .await,
            r#""lease""#,
        )
        .clone_into(&mut self.lease);
        None
    }

    async fn release(&mut self) {
        self.http
            .ok(
                format_args!("DELETE /locks?lease={}", self.lease),
                &self.body,
            )
            .await;
    }
}

//! Two connections to a primary: one for the commits and their `WAIT`s, and one for the notices.
//!
//! The redis crate's managed connections are not used: they reconnect and resend unseen, and a
//! node has to know whenever it may be talking to another server.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Cmd, PushInfo, PushKind, RedisError, ServerError, Value,
    aio::MultiplexedConnection,
};
use tokio::{sync::mpsc, time::Instant};

use super::{
    dial::{Dialer, Role},
    replicas::Replicas,
    script::{self, LENIENT, Names, STRICT, Variant},
    url::{Address, Kind},
};
use crate::store::{
    awake::give_way,
    contract::{Commit, FORMAT_VERSION, Notice, Receipt, StoreError},
    host::random_id,
};

const FULL: &str =
    "the store is out of memory, so it takes no new locks; free some, or raise `maxmemory`";
/// How long a write waits for a replica before it counts that replica as missing.
const WAIT_MS: u32 = 250;
const NEAR: Duration = Duration::from_micros(100);

/// What a node knows of a primary, beyond any one connection to it.
#[derive(Clone)]
pub struct Primary {
    pub address: Address,
    pub replicas: Arc<Mutex<Replicas>>,
}

pub struct Link {
    /// The owner of the partition.
    pub primary: Address,
    replicas: Arc<Mutex<Replicas>>,
    /// The connection is to a node that is importing the slot from that owner.
    asking: bool,
    connection: MultiplexedConnection,
    /// Apart, since Valkey 9.1 garbles a large message from a script to the connection that runs it.
    subscriber: MultiplexedConnection,
    state: Mutex<State>,
}

struct State {
    /// `INFO` is denied, so it is not asked again.
    blind: bool,
    without_notices: bool,
    /// The last round trip took less than [`NEAR`].
    near: bool,
}

pub struct Fault {
    pub error: StoreError,
    /// The node that an `ASK` reply points to.
    pub importer: Option<Address>,
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self {
            error,
            importer: None,
        }
    }
}

impl Link {
    pub async fn open(
        dialer: &Dialer,
        Primary {
            address: primary,
            replicas,
        }: Primary,
        importer: Option<Address>,
        names: &Names,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Result<Self, StoreError> {
        let forward = move |push: PushInfo| match (push.kind, push.data.last()) {
            (PushKind::SMessage, Some(Value::BulkString(message))) => {
                script::notice(message).map_or(Ok(()), |notice| notices.send(notice))
            }
            _ => Ok(()),
        };
        let role = if dialer.url.kind == Kind::Cluster {
            Role::Cluster
        } else {
            Role::Standalone
        };
        let dial = |config| dialer.dial(importer.as_ref().unwrap_or(&primary), role, config);
        let config = AsyncConnectionConfig::new();
        let (mut connection, mut subscriber) =
            tokio::try_join!(dial(config.clone()), dial(config.set_push_sender(forward)))?;
        let heard = redis::cmd("SSUBSCRIBE")
            .arg(&names.channel)
            .exec_async(&mut subscriber)
            .await
            .is_ok()
            && redis::cmd("SPUBLISH")
                .arg(&names.channel)
                .arg("")
                .exec_async(&mut connection)
                .await
                .is_ok();
        let state = State {
            without_notices: !heard,
            blind: false,
            near: false,
        };
        Ok(Self {
            primary,
            replicas,
            asking: importer.is_some(),
            connection,
            subscriber,
            state: Mutex::new(state),
        })
    }

    pub async fn commit(&self, names: &Names, commit: &Commit) -> Result<Receipt, Fault> {
        let identity = match commit.changes.is_empty() {
            true => tokio::try_join!(self.identify(), self.check_subscriber())?.0,
            false => String::new(),
        };
        let mut receipt = match self.run(&STRICT, names, &identity, commit).await {
            Err(Fault {
                error: StoreError::Full(_),
                ..
            }) if commit.grants == 0 => {
                let mut receipt = self.run(&LENIENT, names, &identity, commit).await?;
                receipt.full = Some(FULL);
                receipt
            }
            outcome => outcome?,
        };
        let mut state = self.state();
        state.without_notices |= receipt.without_notices;
        receipt.without_notices = state.without_notices;
        Ok(receipt)
    }

    /// Since when writes have not reached every replica that this primary has had, or any at all.
    pub fn short_of_replicas_since(&self) -> Option<Instant> {
        self.replicas().short_since
    }

    /// Sends a command about the hash, and then waits for `replicas` to have what it wrote.
    pub async fn send(&self, command: Cmd, replicas: Option<u32>) -> Result<Value, Fault> {
        let mut pipeline = redis::Pipeline::with_capacity(2);
        if self.asking {
            pipeline.cmd("ASKING");
        }
        pipeline.add_command(command);
        if let Some(replicas) = replicas {
            pipeline.cmd("WAIT").arg(replicas).arg(WAIT_MS);
        }
        let mut connection = self.connection.clone();
        let replies = self
            .eagerly(connection.send_packed_commands(&pipeline, 0, pipeline.len()))
            .await;
        let mut replies = replies
            .map_err(|error| self.silence(&error))?
            .into_iter()
            .skip(self.asking.into());
        match replies.next().unwrap_or(Value::Nil) {
            Value::ServerError(error) => Err(self.refusal(&error)),
            reply => {
                if let Some(waited) = replies.next() {
                    self.replicas()
                        .confirmed(redis::from_redis_value(waited).unwrap_or(0));
                }
                Ok(reply)
            }
        }
    }

    /// If Redis is near, the thread stays awake for its reply, and serves other requests meanwhile.
    async fn eagerly<T>(&self, reply: impl Future<Output = T>) -> T {
        let (sent, near) = (Instant::now(), self.state().near);
        let stay_awake = async {
            while near && sent.elapsed() < NEAR && give_way() {
                tokio::task::yield_now().await;
            }
            std::future::pending().await
        };
        let reply = tokio::select! { biased; reply = reply => reply, never = stay_awake => never };
        self.state().near = sent.elapsed() < NEAR;
        reply
    }

    async fn run(
        &self,
        variant: &Variant,
        names: &Names,
        identity: &str,
        commit: &Commit,
    ) -> Result<Receipt, Fault> {
        // Without `INFO`, a `WAIT` for none is the only way to learn of a replica.
        let counting = self.state().blind && commit.changes.is_empty();
        let replicas = Some(self.replicas().in_step)
            .filter(|count| counting || (*count > 0 && commit.writes()));
        let nonce = random_id();
        let reply = match self
            .send(variant.call(names, identity, commit, nonce), replicas)
            .await
        {
            Err(Fault {
                error: StoreError::Unreached(cause),
                ..
            }) if cause.contains("NOSCRIPT") => {
                self.send(
                    redis::cmd("SCRIPT")
                        .arg("LOAD")
                        .arg(&variant.source)
                        .clone(),
                    None,
                )
                .await?;
                self.send(variant.call(names, identity, commit, nonce), replicas)
                    .await?
            }
            reply => reply?,
        };
        let garbled = || {
            StoreError::Unknown(format!(
                "Redis at {} sent a reply that is no receipt",
                self.primary
            ))
        };
        Ok(script::receipt(reply, nonce).ok_or_else(garbled)?)
    }

    /// A subscriber that has died would miss notices in silence.
    async fn check_subscriber(&self) -> Result<(), Fault> {
        match redis::cmd("PING")
            .exec_async(&mut self.subscriber.clone())
            .await
        {
            Err(error) if error.code().is_none() => Err(self.silence(&error).into()),
            _ => Ok(()),
        }
    }

    /// Names the server and its line of replication, so that the script notices another one.
    async fn identify(&self) -> Result<String, Fault> {
        if self.state().blind {
            return Ok(String::new());
        }
        let mut connection = self.connection.clone();
        let info: String = match redis::cmd("INFO")
            .arg("server")
            .arg("replication")
            .query_async(&mut connection)
            .await
        {
            Ok(info) => info,
            Err(error) if matches!(error.code(), Some("NOPERM" | "ERR")) => String::new(),
            Err(error) => return Err(self.silence(&error).into()),
        };
        let field = |name| info.lines().find_map(|line| line.strip_prefix(name));
        let Some((run, replication)) = field("run_id:").zip(field("master_replid:")) else {
            // A restart or a failover breaks the connection, so take every new one for either.
            self.state().blind = true;
            return Ok(random_id().to_string());
        };
        self.replicas().reported(&info);
        Ok(format!("{run:.12}{replication:.12}"))
    }

    fn replicas(&self) -> MutexGuard<'_, Replicas> {
        self.replicas
            .lock()
            .expect("nothing panics while it holds the replicas")
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state
            .lock()
            .expect("nothing panics while it holds the state")
    }

    fn silence(&self, error: &RedisError) -> StoreError {
        StoreError::Unknown(format!("no answer from Redis at {}: {error}", self.primary))
    }

    fn refusal(&self, reply: &ServerError) -> Fault {
        let (code, details) = (reply.code(), reply.details().unwrap_or_default());
        let redis = format!("Redis at {}", self.primary);
        let cause = format!("{redis} answered {code} {details}");
        let error = match code {
            "OOM" => StoreError::Full(FULL),
            "FORMAT" => StoreError::Unusable(format!(
                "{redis} holds locks in format version {details}, and this latchd reads only {FORMAT_VERSION}; \
                 run a newer latchd, or choose another `--redis-prefix`"
            )),
            "WRONGTYPE" => StoreError::Unusable(format!(
                "{redis} has other data under latchd's key; choose another `--redis-prefix`"
            )),
            "NOPERM" => StoreError::Unusable(format!(
                "{cause}; docs/deployment.md lists the rights that latchd needs"
            )),
            "READONLY" => StoreError::Unreached(format!(
                "{redis} is a read-only replica; name the primary, or follow it with `redis+sentinel://`"
            )),
            "NOSCRIPT" | "MOVED" | "ASK" | "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "BUSY"
            | "MASTERDOWN" | "NOREPLICAS" | "MISCONF" => StoreError::Unreached(cause),
            _ => StoreError::Unknown(cause),
        };
        let importer = RedisError::from(reply.clone())
            .redirect_node()
            .filter(|_| code == "ASK")
            .and_then(|(node, _slot)| {
                let (host, port) = node.rsplit_once(':')?;
                Some(Address(
                    if host.is_empty() {
                        &self.primary.0
                    } else {
                        host
                    }
                    .into(),
                    port.parse().ok()?,
                ))
            });
        Fault { error, importer }
    }
}

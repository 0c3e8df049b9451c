//! A TCP proxy on loopback that can cut, hold, delay and lose traffic.

use std::time::Duration;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep_until, timeout},
};

use super::{PATIENCE, free_port};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Traffic {
    Flowing,
    /// Connections are closed.
    Cut,
    /// Bytes wait, even those of a sender who has given up, and go on when traffic flows again.
    Held,
    /// Requests get through, and their connection is closed in place of the reply.
    RepliesLost,
    /// Each direction takes this long.
    Delayed(Duration),
    /// A connection that is silent for this long is closed.
    IdleLimit(Duration),
}

pub struct Proxy {
    pub port: u16,
    traffic: watch::Sender<Traffic>,
    target: watch::Sender<u16>,
    accepted: watch::Receiver<usize>,
    task: AbortHandle,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        Self::at("127.0.0.1", free_port(), target).await
    }

    /// Listens on another loopback address, or on a port that is already announced.
    pub async fn at(host: &str, port: u16, target: u16) -> Self {
        let listener = TcpListener::bind((host, port)).await.unwrap();
        let ((traffic, rule), (target, goal)) =
            (watch::channel(Traffic::Flowing), watch::channel(target));
        let (count, accepted) = watch::channel(0);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                count.send_modify(|count| *count += 1);
                connections.spawn(relay(client, goal.clone(), rule.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self {
            port,
            traffic,
            target,
            accepted,
            task: task.abort_handle(),
        }
    }

    pub fn set(&self, traffic: Traffic) {
        self.traffic.send_replace(traffic);
    }

    /// Closes all connections, and sends new ones to `port`.
    pub fn redirect(&self, port: u16) {
        self.target.send_replace(port);
    }

    /// How many connections have come in.
    pub fn accepted(&self) -> usize {
        *self.accepted.borrow()
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://127.0.0.1:{}", self.port)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    client: TcpStream,
    mut target: watch::Receiver<u16>,
    traffic: watch::Receiver<Traffic>,
) {
    let port = *target.borrow_and_update();
    let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else {
        return;
    };
    [&client, &server]
        .iter()
        .for_each(|socket| _ = socket.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let mut cut = traffic.clone();
    tokio::select! {
        biased;
        _ = async { cut.wait_for(|traffic| *traffic == Traffic::Cut).await.is_ok() } => {}
        _ = target.changed() => {}
        _ = pump(from_client, to_server, traffic.clone(), false) => {}
        _ = pump(from_server, to_client, traffic, true) => {}
    }
}

/// It reads on while earlier bytes are delayed, so that delays do not add up.
async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut traffic: watch::Receiver<Traffic>,
    replies: bool,
) -> Option<()> {
    let ((send, mut under_way), rule) = (mpsc::channel(256), traffic.clone());
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let limit = match *rule.borrow() {
                Traffic::IdleLimit(limit) => limit,
                _ => 10 * PATIENCE,
            };
            let Ok(Ok(length @ 1..)) = timeout(limit, from.read(&mut buffer)).await else {
                return;
            };
            send.send((Instant::now(), buffer[..length].to_vec()))
                .await
                .ok();
        }
    };
    let write = async {
        loop {
            let (sent, bytes): (Instant, Vec<u8>) = under_way.recv().await?;
            let rule = *traffic
                .wait_for(|traffic| *traffic != Traffic::Held)
                .await
                .ok()?;
            match rule {
                Traffic::RepliesLost if replies => return None,
                Traffic::Delayed(delay) => sleep_until(sent + delay).await,
                _ => {}
            }
            to.write_all(&bytes).await.ok()?;
        }
    };
    let mut write = std::pin::pin!(write);
    tokio::select! {
        () = read => write.await,
        ended = &mut write => ended,
    }
}

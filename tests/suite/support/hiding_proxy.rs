//! A proxy in front of Redis that moves to another server while its clients stay connected.

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{AbortHandle, JoinSet},
};

use super::free_port;

pub struct HidingProxy {
    pub port: u16,
    target: watch::Sender<u16>,
    task: AbortHandle,
}

impl HidingProxy {
    pub async fn to(target: u16) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let (target, goal) = watch::channel(target);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, goal.clone()));
            }
        });
        Self {
            port,
            target,
            task: task.abort_handle(),
        }
    }

    /// Each connection moves before its next request, with its login, subscriptions and scripts.
    pub fn move_to(&self, port: u16) {
        self.target.send_replace(port);
    }
}

impl Drop for HidingProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(mut client: TcpStream, mut target: watch::Receiver<u16>) -> Option<()> {
    // All that the client sent before its first commit.
    let (mut opening, mut has_opened) = (Vec::new(), false);
    let port = *target.borrow_and_update();
    let mut server = connect(port, &opening).await?;
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    client.set_nodelay(true).ok()?;
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let request = &request[..read.ok().filter(|length| *length > 0)?];
                if target.has_changed().ok()? {
                    let port = *target.borrow_and_update();
                    server = connect(port, &opening).await?;
                }
                has_opened |= request.windows(7).any(|word| word == b"EVALSHA");
                if !has_opened {
                    opening.extend(request);
                }
                server.write_all(request).await.ok()?;
            }
            read = server.read(&mut reply) => {
                let reply = &reply[..read.ok().filter(|length| *length > 0)?];
                client.write_all(reply).await.ok()?;
            }
        }
    }
}

/// Sends `opening`, and keeps its replies from the client.
async fn connect(port: u16, opening: &[u8]) -> Option<TcpStream> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    server.set_nodelay(true).ok()?;
    let requests = [opening, b"ECHO caught-up\r\n"].concat();
    server.write_all(&requests).await.ok()?;
    let mut replies = Vec::new();
    while !replies.ends_with(b"caught-up\r\n") {
        replies.push(server.read_u8().await.ok()?);
    }
    Some(server)
}

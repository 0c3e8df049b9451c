//! A client's socket, which can be watched while hyper uses it, and closed gently afterwards.

use std::{
    io::{self, ErrorKind, IoSlice},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    time::{sleep, timeout},
};

use super::activity::Activity;

/// This many unread bytes count as a flood. It is well short of what fills the kernel's buffer.
const FLOOD_BYTES: usize = 32 << 10;
/// How long they must lie unread.
const FLOOD_TIME: Duration = Duration::from_millis(200);
/// The most bytes that are thrown away so that a refused client gets to read its reply.
const MAX_DISCARD_BYTES: usize = 64 << 20;

/// The server's own hold on the socket.
pub struct Socket {
    writer: Arc<OwnedWriteHalf>,
    activity: Arc<Activity>,
}

/// What hyper reads and writes.
pub struct Stream {
    reader: OwnedReadHalf,
    writer: Arc<OwnedWriteHalf>,
    activity: Arc<Activity>,
}

impl Socket {
    pub fn share(tcp: TcpStream, activity: Arc<Activity>) -> (Self, Stream) {
        tcp.set_nodelay(true).ok();
        let (reader, writer) = tcp.into_split();
        let writer = Arc::new(writer);
        let stream = Stream {
            reader,
            writer: writer.clone(),
            activity: activity.clone(),
        };
        (Self { writer, activity }, stream)
    }

    /// Resolves when the client has hung up. hyper would miss that if any bytes, even a stray line
    /// end, followed the request that it is answering: it reads no further until it has replied.
    pub async fn hung_up(&self) {
        // Urgent data is never reported for this socket, so only a close ends this wait.
        // `Interest::READABLE` would be met by the unread bytes.
        #[cfg(target_os = "linux")]
        self.writer.ready(tokio::io::Interest::PRIORITY).await.ok();
        #[cfg(not(target_os = "linux"))]
        std::future::pending().await
    }

    /// Resolves when so many bytes lie unread that a hang-up could be stuck behind them.
    pub async fn flooded(&self) {
        let tcp: &TcpStream = (*self.writer).as_ref();
        while tcp.peek(&mut [0]).await.is_ok() {
            let reads = self.activity.reads();
            sleep(FLOOD_TIME).await;
            if self.activity.reads() == reads {
                let unread = tcp.peek(&mut vec![0; FLOOD_BYTES]).await;
                if unread.is_ok_and(|unread| unread == FLOOD_BYTES) {
                    return;
                }
            }
        }
    }

    /// Once the `Stream` is dropped, throws away what the client still sends, until it closes or
    /// pauses for `patience`.
    ///
    /// To close with bytes unread would reset the connection, and a client that sends its whole
    /// request before it reads would see a broken pipe in place of the reply.
    pub async fn linger(self, patience: Duration) -> io::Result<()> {
        let mut writer = Arc::into_inner(self.writer).ok_or(ErrorKind::ResourceBusy)?;
        writer.shutdown().await?;
        let tcp: &TcpStream = writer.as_ref();
        let mut discarded = 0;
        while discarded < MAX_DISCARD_BYTES {
            timeout(patience, tcp.readable()).await??;
            match tcp.try_read(&mut [0; 16 << 10]) {
                Ok(0) => break,
                Ok(count) => discarded += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            // `readable` never yields while bytes keep coming.
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

impl Stream {
    fn poll_send(
        &self,
        context: &mut Context,
        send: impl Fn(&TcpStream) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let tcp: &TcpStream = (*self.writer).as_ref();
        loop {
            ready!(tcp.poll_write_ready(context))?;
            match send(tcp) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.reader).poll_read(context, buffer))?;
        self.activity.note_read();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |tcp| tcp.try_write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll_send(context, |tcp| tcp.try_write_vectored(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.activity.note_flush();
        Poll::Ready(Ok(()))
    }

    /// That is left to the `Socket`, which does it when it lingers or is dropped.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

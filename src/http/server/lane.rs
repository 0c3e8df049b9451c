//! Serves one connection, by the rules of its class: roomy or crowded.

use std::{
    future::poll_fn,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{conn::auto::Builder, graceful::Watcher},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;

use super::bare_errors::WithProblems;
use crate::http::{app::App, middleware::Stack};

/// How long a connection can live when it is one of the last that the server can take.
const CROWDED_LIFE: Duration = Duration::from_secs(4);
/// How long such a connection has to send its request.
const CROWDED_HEADER_TIMEOUT: Duration = Duration::from_millis(500);

/// How the connections of one class are served.
pub struct Lane<S> {
    http: Builder<TokioExecutor>,
    stack: S,
    tls: Option<TlsAcceptor>,
    header_timeout: Duration,
    crowded: bool,
}

impl<S: Stack> Lane<S> {
    pub fn new(app: &App, stack: S, tls: Option<TlsAcceptor>, crowded: bool) -> Self {
        let header_timeout = if crowded {
            CROWDED_HEADER_TIMEOUT
        } else {
            app.limits.header_timeout
        };
        let mut http = Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(header_timeout)
            .keep_alive(!crowded)
            .max_buf_size(128 << 10);
        // A waiter takes a stream, so the usual 200 would cap the waiters behind one proxy.
        let streams = app
            .service
            .limits()
            .max_waiters
            .saturating_add(1000)
            .try_into()
            .unwrap_or(u32::MAX);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(header_timeout)
            .max_concurrent_streams(streams);
        Self {
            http,
            stack,
            tls,
            header_timeout,
            crowded,
        }
    }

    pub async fn serve(&self, stream: TcpStream, watcher: Watcher) {
        stream.set_nodelay(true).ok();
        let spoke = AtomicBool::new(false);
        // hyper's own time limit covers neither the TLS handshake nor the choice of HTTP version.
        let (mut silence, mut life) = (pin!(sleep(self.header_timeout)), pin!(sleep(CROWDED_LIFE)));
        let cut_off = poll_fn(|context| match spoke.load(Relaxed) {
            false => silence.as_mut().poll(context),
            true if self.crowded => life.as_mut().poll(context),
            true => Poll::Pending,
        });
        let converse = async {
            match &self.tls {
                None => self.converse(stream, watcher, &spoke).await,
                Some(tls) => {
                    Box::pin(async {
                        self.converse(tls.accept(stream).await.ok()?, watcher, &spoke)
                            .await
                    })
                    .await
                }
            }
        };
        tokio::select! {
            biased;
            _ = converse => {}
            () = cut_off => {}
        }
    }

    async fn converse<Stream>(
        &self,
        stream: Stream,
        watcher: Watcher,
        spoke: &AtomicBool,
    ) -> Option<()>
    where
        Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let service = hyper::service::service_fn(|request| {
            spoke.store(true, Relaxed);
            self.stack.clone().call(request)
        });
        watcher
            .watch(
                self.http
                    .serve_connection(TokioIo::new(WithProblems::new(stream)), service),
            )
            .await
            .ok()
    }
}

//! Accepts connections, within limits, until it is told to stop.
//!
//! `axum::serve` is not used: it sets no `TCP_NODELAY`, no time limits and no shutdown deadline.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::{
        conn::auto::Builder,
        graceful::{GracefulShutdown, Watcher},
    },
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{App, bare_errors::WithProblems, front::Front};

/// How long requests in progress get at shutdown. The store answers them all within this time.
const DRAIN: Duration = Duration::from_secs(3);
/// How long a connection can live when it is one of the last that the server can take.
const CROWDED_LIFE: Duration = Duration::from_secs(4);
/// How long such a connection has to send its request.
const CROWDED_HEADER_TIMEOUT: Duration = Duration::from_millis(500);

/// How the connections of one class are served.
struct Lane {
    http: Builder<TokioExecutor>,
    front: Arc<Front>,
    tls: Option<TlsAcceptor>,
    header_timeout: Duration,
    crowded: bool,
}

/// Serves `app` until `shutdown` resolves, and then drains for a few seconds at most.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    app: Arc<App>,
    shutdown: impl Future<Output = ()>,
) {
    let front = Arc::new(Front::new(app.clone()));
    let lane = |crowded| Arc::new(Lane::new(&app, front.clone(), tls.clone(), crowded));
    let (roomy_lane, crowded_lane) = (lane(false), lane(true));
    let kept_back = app.limits.max_connections.div_ceil(10);
    let room = Arc::new(Semaphore::new(app.limits.max_connections - kept_back));
    let last_room = Arc::new(Semaphore::new(kept_back));
    let connections = GracefulShutdown::new();

    let accept = async {
        loop {
            // With no room at all, connections wait in the kernel until a crowded one ends.
            let spare = tokio::select! {
                biased;
                permit = last_room.clone().acquire_owned() => permit,
                permit = room.clone().acquire_owned() => permit,
            };
            drop(spare);
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    tracing::debug!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(10)).await;
                    continue;
                }
            };
            let (lane, permit) = match room.clone().try_acquire_owned() {
                Ok(permit) => (roomy_lane.clone(), Some(permit)),
                Err(_) => (
                    crowded_lane.clone(),
                    last_room.clone().try_acquire_owned().ok(),
                ),
            };
            let watcher = connections.watcher();
            tokio::spawn(async move {
                lane.serve(stream, watcher).await;
                drop(permit);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    timeout(DRAIN, async {
        tokio::join!(app.service.shut_down(), connections.shutdown())
    })
    .await
    .ok();
}

impl Lane {
    fn new(app: &App, front: Arc<Front>, tls: Option<TlsAcceptor>, crowded: bool) -> Self {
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
            front,
            tls,
            header_timeout,
            crowded,
        }
    }

    async fn serve(&self, stream: TcpStream, watcher: Watcher) {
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
            self.front.clone().answer(request, self.crowded)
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

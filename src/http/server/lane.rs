//! Serves one connection, by the rules of its lane. The crowded lane has the last tenth of the
//! connections, which are kept short, and the roomy lane has the rest.

use std::{future::pending, pin::pin, sync::Arc, time::Duration};

use hyper::service::service_fn;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    activity::{Activity, Phase},
    bare_errors::WithProblems,
    exchange::exchange,
    room::Room,
    seldom::seldom,
    socket::{Socket, Stream},
};
use crate::{
    awake::Vigil,
    http::{app::App, middleware::Stack},
};

/// How long a connection can live when it is one of the last that the server can take.
const CROWDED_LIFE: Duration = Duration::from_secs(4);
/// How long such a connection has to send its request.
const CROWDED_HEADER_TIMEOUT: Duration = Duration::from_millis(500);
/// How often the phase of a lively connection is looked at, so that a request sets no timer.
const PHASE_CHECK: Duration = Duration::from_millis(100);

/// It changes when the server stops, which then waits for every one to be dropped.
type Shutdown = watch::Receiver<()>;

pub struct Lane<S> {
    http: Builder<TokioExecutor>,
    stack: S,
    tls: Option<TlsAcceptor>,
    room: Arc<Room>,
    vigil: Arc<Vigil>,
    idle_timeout: Duration,
    header_timeout: Duration,
    body_timeout: Duration,
    crowded: bool,
}

impl<S: Stack> Lane<S> {
    pub fn new(
        app: &App,
        stack: S,
        tls: Option<TlsAcceptor>,
        room: Arc<Room>,
        vigil: Arc<Vigil>,
        crowded: bool,
    ) -> Self {
        let header_timeout = if crowded {
            CROWDED_HEADER_TIMEOUT
        } else {
            app.limits.header_timeout
        };
        let mut http = Builder::new(TokioExecutor::new());
        // hyper's own limit cannot tell an idle connection from a slow request, and leaves out
        // the TLS handshake.
        http.http1()
            .header_read_timeout(None)
            .keep_alive(!crowded)
            .max_buf_size(128 << 10);
        // To watch for a hang-up, hyper takes a new buffer for every request. On Linux the socket
        // tells of one by itself, unless it comes inside TLS.
        http.http1()
            .half_close(cfg!(target_os = "linux") && tls.is_none());
        // A waiter takes a stream, so the usual 200 would cap the waiters behind one proxy.
        let streams = app.service.limits().max_waiters.saturating_add(1000);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(header_timeout)
            .max_send_buf_size(16 << 10)
            .max_concurrent_streams(u32::try_from(streams).unwrap_or(u32::MAX));
        Self {
            http,
            stack,
            tls,
            room,
            vigil,
            idle_timeout: app.limits.idle_timeout,
            header_timeout,
            body_timeout: app.limits.body_timeout,
            crowded,
        }
    }

    pub async fn serve(&self, tcp: TcpStream, shutdown: Shutdown) {
        if self.crowded {
            let serving = Box::pin(self.serve_to_the_end(tcp, shutdown));
            timeout(CROWDED_LIFE, serving).await.ok();
        } else {
            self.serve_to_the_end(tcp, shutdown).await;
        }
    }

    async fn serve_to_the_end(&self, tcp: TcpStream, shutdown: Shutdown) {
        let activity = Arc::new(Activity::new(self.vigil.clone()));
        let (socket, stream) = Socket::share(tcp, activity.clone());
        let given_up = async {
            tokio::select! {
                biased;
                () = socket.hung_up() => {}
                () = self.overstayed(&activity, &socket) => {}
            }
        };
        // Dropping hyper's future drops the handler's, which takes a waiter out of the queue.
        let ended_well = {
            let given_up = pin!(given_up);
            tokio::select! {
                biased;
                ended_well = self.handshake_and_answer(stream, &activity, shutdown) => ended_well,
                () = seldom(given_up) => return,
            }
        };
        if !ended_well || activity.is_body_unread() {
            let lingering = socket.linger(self.header_timeout);
            timeout(self.body_timeout, lingering).await.ok();
        }
    }

    /// Returns false if the connection ended with an error.
    async fn handshake_and_answer(
        &self,
        stream: Stream,
        activity: &Arc<Activity>,
        shutdown: Shutdown,
    ) -> bool {
        let Some(tls) = &self.tls else {
            return self.answer(stream, activity, shutdown).await;
        };
        // Boxed, so that plain connections do not carry room for TLS.
        Box::pin(async {
            match tls.accept(stream).await {
                Ok(stream) => self.answer(stream, activity, shutdown).await,
                Err(_) => false,
            }
        })
        .await
    }

    async fn answer<T>(&self, stream: T, activity: &Arc<Activity>, mut shutdown: Shutdown) -> bool
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let io = TokioIo::new(WithProblems::new(stream));
        let service = service_fn(|request| exchange(self.stack.clone(), activity, request));
        let mut connection = pin!(self.http.serve_connection(io, service));
        let stopping = pin!(shutdown.changed());
        tokio::select! {
            biased;
            outcome = &mut connection => return outcome.is_ok(),
            _ = seldom(stopping) => connection.as_mut().graceful_shutdown(),
        }
        connection.await.is_ok()
    }

    /// Resolves when the connection has been in one phase for too long.
    async fn overstayed(&self, activity: &Activity, socket: &Socket) {
        loop {
            tokio::select! {
                biased;
                () = activity.phase_changed() => sleep(PHASE_CHECK).await,
                () = self.phase_limit(activity, socket) => return,
            }
        }
    }

    async fn phase_limit(&self, activity: &Activity, socket: &Socket) {
        match activity.phase() {
            Phase::Head => sleep(self.header_timeout).await,
            // On HTTP/2, hyper goes on reading, and so misses no hang-up.
            Phase::Busy if activity.is_http2() => pending().await,
            Phase::Busy => socket.flooded().await,
            // To evict a crowded connection would free no roomy seat.
            Phase::Idle if self.crowded => sleep(self.idle_timeout).await,
            Phase::Idle => _ = timeout(self.idle_timeout, self.room.evicted()).await,
        }
    }
}

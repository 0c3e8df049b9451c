//! Accepts connections, within limits, until it is told to stop.

use std::{sync::Arc, time::Duration};

use hyper_util::server::graceful::GracefulShutdown;
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::lane::Lane;
use crate::http::{app::App, middleware, router::router};

/// How long requests in progress get at shutdown. The store answers them all within this time.
const DRAIN: Duration = Duration::from_secs(3);

/// Serves `app` until `shutdown` resolves, and then drains for a few seconds at most.
pub async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    app: Arc<App>,
    shutdown: impl Future<Output = ()>,
) {
    let router = router(app.clone());
    let lane = |crowded| {
        let stack = middleware::stack(router.clone(), app.clone(), crowded);
        Arc::new(Lane::new(&app, stack, tls.clone(), crowded))
    };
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
    let drain = async { tokio::join!(app.service.shut_down(), connections.shutdown()) };
    timeout(DRAIN, drain).await.ok();
}

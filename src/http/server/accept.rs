//! Accepts connections, within limits, until it is told to stop.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{lane::Lane, room::Room};
use crate::{
    awake::Vigil,
    http::{app::App, middleware, router::router},
};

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
    let room = Arc::new(Room::new(app.limits.max_connections));
    let vigil = Arc::new(Vigil::default());
    let lane = |crowded| {
        let stack = middleware::stack(router.clone(), app.clone(), crowded);
        Arc::new(Lane::new(
            &app,
            stack,
            tls.clone(),
            room.clone(),
            vigil.clone(),
            crowded,
        ))
    };
    let (roomy_lane, crowded_lane) = (lane(false), lane(true));
    let connections = watch::Sender::new(());
    let mut tasks = JoinSet::new();
    tasks.spawn(async move { vigil.keep().await });

    let accept = async {
        loop {
            let tcp = next_connection(&listener).await;
            // While this one waits for a seat, later ones wait in the kernel.
            let seat = room.seat().await;
            let lane = if seat.crowded {
                &crowded_lane
            } else {
                &roomy_lane
            };
            let (lane, watcher) = (lane.clone(), connections.subscribe());
            tokio::spawn(async move {
                lane.serve(tcp, watcher).await;
                drop(seat);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    connections.send_replace(());
    let drain = async { tokio::join!(app.service.shut_down(), connections.closed()) };
    timeout(DRAIN, drain).await.ok();
}

async fn next_connection(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => return tcp,
            Err(error) => tracing::debug!(%error, "cannot accept a connection"),
        }
        // The cause is often a lack of descriptors, which takes a moment to pass.
        sleep(Duration::from_millis(10)).await;
    }
}

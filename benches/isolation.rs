//! What a heavy use costs a bystander, who renews a 2 s lease on a key of its own.

use std::time::{Duration, Instant};

use strum::IntoEnumIterator;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    heavy::Heavy,
    load::{micros, progress},
    postgres,
    servers::{Server, Store},
    support::LEASE,
    wanted,
    wire::Connection,
};

const PAUSE: Duration = Duration::from_millis(10);

pub async fn measure() {
    println!("| Beside | Store | Bystander's p99 ms | Longest ms | Its lease | The heavy use |");
    println!("|---|---|--:|--:|---|---|");
    for heavy in Heavy::iter() {
        for store in [Store::File, Store::Redis, Store::Memory] {
            if wanted(&format!("{store} {heavy}")) {
                row(
                    heavy,
                    &store.to_string(),
                    &Server::latchd(store, 1, &[]).await,
                )
                .await;
            }
        }
        if wanted(&format!("postgres {heavy}")) {
            let (_postgres, server) = postgres::start().await;
            row(heavy, "postgres", &server).await;
        }
    }
    println!();
}

async fn row(heavy: Heavy, store: &str, server: &Server) {
    progress(&format!("{store}: {heavy}"));
    heavy.prepare(server).await;
    let (port, (stop, stopped)) = (server.ports[0], oneshot::channel());
    // On a thread of its own, so that the heavy clients' work is not taken for the server's.
    let bystander = std::thread::spawn(move || stand_by(port, stopped));
    let remark = heavy.run(server).await;
    stop.send(()).unwrap();
    let (mut times, is_kept) = bystander.join().unwrap();
    times.sort();
    let [p99, longest] =
        [times.len() * 99 / 100, times.len() - 1].map(|rank| micros(times[rank]) / 1e3);
    let lease = if is_kept { "kept" } else { "**lost**" };
    progress("");
    println!("| {heavy} | {store} | {p99:.0} | {longest:.0} | {lease} | {remark} |");
}

/// How long each renewal took, and whether they all succeeded.
#[tokio::main(flavor = "current_thread")]
async fn stand_by(port: u16, mut stopped: oneshot::Receiver<()>) -> (Vec<Duration>, bool) {
    let mut http = Connection::open(port).await;
    http.ok(
        format_args!("POST /locks/bystander?ttl=2s&lease={LEASE}"),
        "",
    )
    .await;
    let (mut times, mut is_kept) = (Vec::new(), true);
    while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
        let sent = Instant::now();
        is_kept &= http
            .call(format_args!("PATCH /locks/bystander?lease={LEASE}"), "")
            .await
            .0
            == 200;
        times.push(sent.elapsed());
        sleep(PAUSE).await;
    }
    (times, is_kept)
}

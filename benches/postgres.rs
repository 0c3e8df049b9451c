//! latchd on PostgreSQL beside the two ways to lock in PostgreSQL itself, which pgbench drives.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{
    load::{Outcome, Shape, in_turns},
    servers::Server,
    support::{Postgres, nodes, postgres::Prepared, run},
    wanted,
    wire::Connection,
};

const TABLE: &str = "CREATE TABLE leases (key text PRIMARY KEY, owner bigint, until timestamptz)";
const PEERS: [(&str, &str); 2] = [
    (
        "A lease table",
        "INSERT INTO leases VALUES ('key' || :client_id, 7, now() + interval '30s') ON CONFLICT (key) \
         DO UPDATE SET owner = 7, until = excluded.until WHERE leases.until < now();\n\
         DELETE FROM leases WHERE key = 'key' || :client_id AND owner = 7;",
    ),
    (
        "Advisory locks",
        "SELECT pg_advisory_lock(:client_id);\nSELECT pg_advisory_unlock(:client_id);",
    ),
];

/// With default settings. The usual temporary folder can be in memory, where a sync is free.
pub async fn start() -> (Postgres, Server) {
    let folder = TempDir::new_in("/var/tmp").unwrap();
    let postgres = Prepared::with_defaults(folder).await.start().await;
    // Or the first syncs would have to wait for all that `initdb` wrote.
    run(&mut std::process::Command::new("sync")).await.ok();
    let server = Server::on(nodes::<1>(&postgres.url()).await.into());
    (postgres, server)
}

pub async fn compare() {
    for (name, shape, clients) in [("spread", Shape::Spread, 64), ("solo", Shape::Solo, 1)] {
        if !wanted(&format!("postgres {name}")) {
            continue;
        }
        let (title, (postgres, server)) = (format!("postgres, {name}"), start().await);
        postgres.sql(TABLE).await;
        let outcomes = in_turns(&title, 1 + PEERS.len(), async |turn| match turn {
            0 => shape.run(&server).await,
            peer => pgbench(&postgres, PEERS[peer - 1].1, clients).await,
        })
        .await;
        println!("| {title} | cycles/s | latchd ÷ it |\n|---|--:|--:|");
        let names = ["latchd"].into_iter().chain(PEERS.map(|(name, _)| name));
        for (name, Outcome { rate, .. }) in names.zip(&outcomes) {
            println!("| {name} | {rate:.0} | {:.2} |", outcomes[0].rate / rate);
        }
        println!();
    }
}

/// At its best: with prepared statements, and without the time that it takes to connect.
async fn pgbench(postgres: &Postgres, script: &str, clients: usize) -> Outcome {
    let file = postgres.folder.path().join("script.sql");
    std::fs::write(&file, script).unwrap();
    let flags =
        format!("--no-vacuum --protocol prepared --time 2 --jobs 2 --client {clients} --file");
    let report = run(postgres.client("pgbench").args(flags.split(' ')).arg(file))
        .await
        .ok();
    let rate = report
        .split("tps = ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next());
    Outcome {
        rate: rate.unwrap().parse().unwrap(),
        ..Outcome::default()
    }
}

/// Ten minutes of 64 clients at full speed, half with a key each and half with ever new ones.
pub async fn soak() {
    let (postgres, server) = start().await;
    let (end, cycles) = (Instant::now() + Duration::from_secs(601), Cell::new(0));
    let churn = async |client: usize| {
        let mut http = Connection::open(server.ports[0]).await;
        while Instant::now() < end {
            let (number, lease) = (client % 2 * cycles.get(), uuid::Uuid::new_v4());
            for method in ["POST", "DELETE"] {
                http.ok(
                    format_args!("{method} /locks/{client}/{number}?lease={lease}"),
                    "",
                )
                .await;
            }
            cycles.set(cycles.get() + 1);
        }
    };
    let report = async {
        let size = "SELECT round(sum(pg_total_relation_size(oid)) / 1e6, 1) FROM pg_class \
                    WHERE relnamespace = 'latchd'::regnamespace AND relkind = 'r'";
        println!("| Soak on PostgreSQL | cycles/s | tables and indexes, MB |\n|---|--:|--:|");
        for minute in 1..=10 {
            let before = cycles.get();
            sleep(Duration::from_secs(60)).await;
            let rate = (cycles.get() - before) / 60;
            println!(
                "| minute {minute} | {rate} | {} |",
                postgres.sql(size).await
            );
        }
    };
    tokio::join!(join_all((0..64).map(churn)), report);
}

//! The default store: what it keeps through a crash, and what it refuses.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{FakeClock, LEASE, Node, Reply, binary, latchd, nodes, run, until};

fn store(folder: &Path) -> String {
    format!("file:{}", folder.display())
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

fn serve(folder: &Path) -> Command {
    latchd(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--store",
        &store(folder),
    ])
}

#[tokio::test]
async fn what_was_acknowledged_survives_kill_9() {
    let folder = TempDir::new().unwrap();
    let [mut node] = nodes(&store(folder.path())).await;
    let (held, released, store_id) = (
        RefCell::new(Vec::new()),
        RefCell::new(Vec::new()),
        node.get("/readyz").await.body,
    );
    for round in 1..=3 {
        let client = async |client: usize| -> Option<()> {
            for n in 0.. {
                // A long owner makes the log grow, so that it is rewritten along the way.
                let target = format!("{round}/{client}/{n}?ttl=1h&owner={}", "o".repeat(1000));
                let grant = Reply::try_to(node.request(Method::POST, &target))
                    .await
                    .ok()?
                    .is(201);
                if n % 8 == 0 {
                    held.borrow_mut().push(grant);
                } else {
                    Reply::try_to(node.request(Method::DELETE, grant.header("location")))
                        .await
                        .ok()?
                        .is(204);
                    released.borrow_mut().push(grant);
                }
            }
            None
        };
        let kill = async {
            until(async || released.borrow().len() > 2000 * round).await;
            node.process.signal(nix::sys::signal::SIGKILL);
        };
        tokio::join!(join_all((0..16).map(client)), kill);
        node.restart().await;
    }
    let listed = node.list("page_size=1000").await.concat();
    assert!(
        released
            .borrow()
            .iter()
            .all(|grant| !listed.iter().any(|key| key == grant.text("key")))
    );
    for grant in held.take() {
        assert_eq!(node.renew(&grant).await.is(200).fence(), grant.fence());
    }
    assert_eq!(node.get("/readyz").await.body, store_id);
}

#[tokio::test]
async fn every_reply_follows_a_sync() {
    let folder = TempDir::new().unwrap();
    let trace = folder.path().join("trace");
    let mut command = Command::new("strace");
    command
        .args(["-D", "-f", "-e", "trace=fsync,fdatasync,write,sendto", "-o"])
        .arg(&trace)
        .arg(binary());
    let node =
        Node::launch(command.args(["serve", "--store", &store(&folder.path().join("data"))])).await;
    for _ in 0..10 {
        node.release(&node.take("k").await).await.is(204);
    }
    until(async || {
        fs::read_to_string(&trace)
            .unwrap()
            .matches("HTTP/1.1 20")
            .count()
            == 20
    })
    .await;
    let trace = fs::read_to_string(&trace).unwrap();
    assert!(
        trace
            .split("HTTP/1.1 20")
            .take(20)
            .all(|before| before.contains("sync")),
        "{trace}"
    );
}

#[tokio::test]
async fn the_default_folder_is_private_and_takes_one_server() {
    let home = TempDir::new().unwrap();
    let with_home = |mut command: Command| {
        command
            .env("HOME", home.path())
            .env("XDG_STATE_HOME", home.path());
        command
    };
    let node = Node::launch(&mut with_home(latchd(&["serve"]))).await;
    node.take("k").await;
    run(&mut with_home(latchd(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
    ])))
    .await
    .fails(1, "in use by another latchd");
    let folder = home.path().join("latchd");
    for path in contents(&folder).keys().chain([&folder]) {
        assert_eq!(
            path.metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[tokio::test]
async fn damage_is_an_error_and_never_an_emptier_store() {
    let folder = TempDir::new().unwrap();
    let [mut node] = nodes(&store(folder.path())).await;
    // Enough that some writes have reached the database, and some only its write-ahead file.
    for batch in 0..6 {
        let keys: Vec<_> = (0..1000).map(|n| format!("{batch}/{n}")).collect();
        node.set(
            Method::POST,
            json!({"keys": keys, "ttl": "1h", "owner": "o".repeat(1000)}),
        )
        .await
        .is(201);
    }
    node.process.kill();
    let intact = contents(folder.path());
    let harms: [fn(&Path); 4] = [
        |path| fs::remove_file(path).unwrap(),
        |path| fs::write(path, "").unwrap(),
        |path| fs::write(path, &fs::read(path).unwrap()[..5000]).unwrap(),
        |path| {
            let mut bytes = fs::read(path).unwrap();
            bytes[100_000..100_100].fill(0xff);
            fs::write(path, bytes).unwrap();
        },
    ];
    for (name, harm) in ["locks.db", "locks.db-wal"]
        .into_iter()
        .flat_map(|name| harms.map(|harm| (name, harm)))
    {
        harm(&folder.path().join(name));
        // A second start must not find that the first has tidied the evidence away.
        for _ in 0..2 {
            run(&mut serve(folder.path())).await.fails(1, "is damaged");
        }
        intact
            .iter()
            .for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
    node.restart().await;
    assert_eq!(node.list("page_size=1000").await.concat().len(), 6000);
}

#[tokio::test]
async fn an_unknown_format_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    nodes::<1>(&store(folder.path())).await[0].take("k").await;
    fs::write(
        folder.path().join("marker"),
        "latchd 2 whatever comes next\n",
    )
    .unwrap();
    let before = contents(folder.path());
    run(&mut serve(folder.path()))
        .await
        .fails(1, "format version 2");
    assert!(contents(folder.path()) == before);
}

#[tokio::test]
async fn after_a_failed_write_it_answers_nothing_until_restarted() {
    let folder = TempDir::new().unwrap();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; ulimit -f 400; exec "$@""#, "sh"])
        .arg(binary());
    let mut full = Node::launch(command.args(["serve", "--store", &store(folder.path())])).await;
    let mut granted = 0;
    while full.post(&format!("{granted}?ttl=1h")).await.status == 201 {
        granted += 1;
    }
    for target in ["/readyz", "0", &granted.to_string()] {
        full.get(target)
            .await
            .fails(503, "store_unavailable", "see that the disk has room");
    }
    full.process.kill();
    let [node] = nodes(&store(folder.path())).await;
    assert!(granted > 0 && node.list("").await.concat().len() >= granted);
}

#[tokio::test]
async fn disk_use_follows_the_live_leases() {
    let folder = TempDir::new().unwrap();
    let [node] = nodes(&store(folder.path())).await;
    let megabytes = || {
        fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum::<u64>()
            >> 20
    };
    let keys = |batch| {
        (0..1000)
            .map(|n| format!("{batch}/{n}"))
            .collect::<Vec<_>>()
    };
    for batch in 0..40 {
        node.set(
            Method::POST,
            json!({"keys": keys(batch), "lease": LEASE, "ttl": "1h", "owner": "o".repeat(1000)}),
        )
        .await
        .is(201);
    }
    assert!(megabytes() >= 40);
    for batch in 0..40 {
        node.set(Method::DELETE, json!({"keys": keys(batch), "lease": LEASE}))
            .await
            .is(204);
    }
    until(async || megabytes() < 15).await;
}

/// In the classic lock, expiry is judged by each caller's clock.
#[tokio::test]
async fn terms_and_fences_do_not_follow_the_wall_clock() {
    let (folder, clock, mut command) = (
        TempDir::new().unwrap(),
        FakeClock::new(),
        latchd(&["serve", "--store"]),
    );
    clock.install(command.arg(store(folder.path())));
    let mut node = Node::launch(&mut command).await;
    let first = node.take("k?ttl=5m").await;
    clock.step_to("+1h");
    node.post("k").await.is(409);
    node.release(&first).await.is(204);
    let second = node.take("k").await;
    node.release(&second).await.is(204);
    node.process.kill();
    clock.step_to("-1h");
    node.restart().await;
    assert!(node.take("k?ttl=100ms").await.fence() > second.fence());
    node.frees("k").await;
}

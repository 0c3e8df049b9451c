//! The default store: what it keeps through a crash, and what it refuses.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::formats::{assert_whole, clock_of_the_samples};
use crate::support::{
    FakeClock, LEASE, Node, Process, Reply, binary, latchd, nodes, project, run, until,
    with_file_at,
};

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

fn put_back(files: &BTreeMap<PathBuf, Vec<u8>>) {
    for (path, bytes) in files {
        fs::write(path, bytes).unwrap();
    }
}

/// A node for which the machine has booted `boots` times, and whose wall clock is `clock`.
async fn node_in_boot(boots: u128, folder: &Path, clock: &FakeClock) -> Node {
    let boot_id = tempfile::NamedTempFile::new().unwrap();
    fs::write(&boot_id, uuid::Uuid::from_u128(boots).to_string()).unwrap();
    let mut command = with_file_at(boot_id.path(), "/proc/sys/kernel/random/boot_id");
    clock.install(command.args(["serve", "--store", &store(folder)]));
    Node::launch(&mut command).await
}

/// Starts a node on `folder`, and kills it at its `nth` write to a file. False if it got through.
async fn crash_while_starting(folder: &Path, nth: u32) -> bool {
    let mut command = Command::new("strace");
    command
        .args(["-f", "-o", "/dev/null", "-e"])
        .arg(format!("inject=pwrite64:signal=KILL:when={nth}"))
        .arg(binary())
        .args(serve(folder).get_args());
    let clock = clock_of_the_samples();
    clock.install(&mut command);
    let mut process = Process::spawn(&mut command);
    until(async || !process.is_running() || process.stderr().contains("listening on")).await;
    !process.stderr().contains("listening on")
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
            node.process.signal(Signal::SIGKILL);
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
        put_back(&intact);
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
        "latchd 3 whatever comes next\n",
    )
    .unwrap();
    let before = contents(folder.path());
    run(&mut serve(folder.path()))
        .await
        .fails(1, "format version 3");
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
    for batch in 40..50 {
        node.set(Method::POST, json!({"keys": keys(batch), "ttl": "1h"}))
            .await
            .is(201);
    }
    // All go on one shelf of the history, where the small ones push out the large.
    for batch in 0..50 {
        node.set(Method::DELETE, json!({"keys": keys(batch), "force": true}))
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

#[tokio::test]
async fn a_step_of_the_clock_between_two_runs_neither_ends_nor_stretches_a_lease() {
    for offset in ["+1h", "-1h"] {
        let (folder, clock) = (TempDir::new().unwrap(), FakeClock::new());
        let node = node_in_boot(1, folder.path(), &clock).await;
        let asked = Instant::now();
        node.take("short?ttl=2s").await;
        node.take("long?ttl=10m").await;
        drop(node);
        clock.step_to(offset);
        let node = node_in_boot(1, folder.path(), &clock).await;
        node.post("long").await.is(409);
        node.take("short?wait=50s").await;
        assert!(asked.elapsed() >= Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_wall_clock_that_runs_fast_shortens_no_term() {
    let folder = TempDir::new().unwrap();
    for store in [store(folder.path()), "memory".into()] {
        let (clock, mut command) = (FakeClock::new(), latchd(&["serve", "--store", &store]));
        clock.step_to("+0 x1.08");
        clock.install(&mut command);
        let node = Node::launch(&mut command).await;
        let asked = Instant::now();
        node.take("k?ttl=3s").await;
        while node.post("k").await.status != 201 {}
        assert!(asked.elapsed() >= Duration::from_secs(3));
    }
}

#[tokio::test]
async fn after_a_reboot_the_wall_clock_tells_how_long_the_store_was_down() {
    let (folder, clock) = (TempDir::new().unwrap(), FakeClock::new());
    let node = node_in_boot(1, folder.path(), &clock).await;
    node.take("minutes?ttl=10m").await;
    node.take("hour?ttl=1h").await;
    // The clock is put right while the node is idle. That is no time down.
    let marker = || fs::read(folder.path().join("marker")).unwrap();
    let before = marker();
    clock.step_to("+120m");
    until(async || marker() != before).await;
    drop(node);

    clock.step_to("+150m");
    let node = node_in_boot(2, folder.path(), &clock).await;
    node.post("hour").await.is(409);
    node.take("minutes?ttl=1s").await;
    drop(node);

    clock.step_to("-1d");
    let node = node_in_boot(3, folder.path(), &clock).await;
    node.post("hour").await.is(409);
    node.frees("minutes").await;
}

#[tokio::test]
async fn a_node_keeps_its_folder_and_its_leases_whatever_happens_to_the_files() {
    fn replace(path: &Path) {
        fs::copy(path, path.with_extension("copy")).unwrap();
        fs::rename(path.with_extension("copy"), path).unwrap();
    }
    let harms: [fn(&Path); 10] = [
        |folder| fs::remove_dir_all(folder).unwrap(),
        |folder| fs::remove_dir_all(folder.parent().unwrap()).unwrap(),
        |folder| fs::rename(folder, folder.with_extension("old")).unwrap(),
        |folder| fs::remove_file(folder.join("marker")).unwrap(),
        |folder| fs::remove_file(folder.join("locks.db")).unwrap(),
        |folder| fs::remove_file(folder.join("locks.db-wal")).unwrap(),
        |folder| replace(&folder.join("marker")),
        |folder| replace(&folder.join("locks.db")),
        |folder| replace(&folder.join("locks.db-wal")),
        |folder| fs::write(folder.join("locks.db-wal"), "").unwrap(),
    ];
    for (harm, is_idle) in harms.iter().flat_map(|harm| [(harm, true), (harm, false)]) {
        let home = TempDir::new().unwrap();
        let folder = home.path().join("state/latchd");
        let [mut node] = nodes(&store(&folder)).await;
        let mut grants = vec![node.take("before?ttl=1h").await];
        // Stopped, so that the second node gets there before the first can mend anything.
        node.process.signal(Signal::SIGSTOP);
        harm(&folder);
        run(&mut serve(&folder))
            .await
            .fails(1, "in use by another latchd");
        node.process.signal(Signal::SIGCONT);
        if is_idle {
            node.process.says("rebuilt them from memory").await;
        } else {
            grants.push(node.take("after?ttl=1h").await);
        }
        node.restart().await;
        for grant in grants {
            assert_eq!(node.renew(&grant).await.is(200).fence(), grant.fence());
        }
    }
}

#[tokio::test]
async fn no_grant_goes_only_to_a_folder_that_was_moved_away_under_load() {
    for _ in 0..5 {
        let home = TempDir::new().unwrap();
        let (folder, moved) = (home.path().join("data"), home.path().join("moved"));
        let [mut node] = nodes(&store(&folder)).await;
        let granted = RefCell::new(0);
        let client = async |client: usize| {
            for n in 0.. {
                let request = node.request(Method::POST, &format!("{client}/{n}?ttl=1h"));
                let Ok(grant) = Reply::try_to(request).await else {
                    return;
                };
                grant.is(201);
                match granted.replace_with(|count| *count + 1) {
                    100 => fs::rename(&folder, &moved).unwrap(),
                    // More than can have been on their way at the move.
                    120 => node.process.signal(Signal::SIGKILL),
                    _ => {}
                }
            }
        };
        join_all((0..8).map(client)).await;
        node.restart().await;
        assert!(node.list("page_size=1000").await.concat().len() >= granted.take());
        run(&mut serve(&moved)).await.fails(1, "is damaged");
    }
}

#[tokio::test]
async fn a_node_whose_folder_is_taken_over_stops_answering() {
    for rival_still_runs in [true, false] {
        let home = TempDir::new().unwrap();
        let [folder, other, moved] = ["data", "other", "moved"].map(|name| home.path().join(name));
        let ([node], [mut rival]) = (nodes(&store(&folder)).await, nodes(&store(&other)).await);
        rival.take("theirs?ttl=1h").await;
        rival.process.signal(Signal::SIGSTOP);
        if !rival_still_runs {
            rival.process.kill();
        }
        node.process.signal(Signal::SIGSTOP);
        fs::rename(&folder, moved).unwrap();
        fs::rename(other, &folder).unwrap();
        let before = contents(&folder);
        node.process.signal(Signal::SIGCONT);
        node.post("theirs")
            .await
            .fails(503, "store_unavailable", "taken over");
        assert!(contents(&folder) == before);
    }
}

#[tokio::test]
async fn a_log_without_its_own_marker_is_refused_untouched() {
    let folder = TempDir::new().unwrap();
    let [marker, wal] = ["marker", "locks.db-wal"].map(|name| folder.path().join(name));
    let [mut node] = nodes(&store(folder.path())).await;
    let older = fs::read(&marker).unwrap();
    for key in 0..20 {
        node.take(&format!("{key}?ttl=1h")).await;
    }
    node.process.kill();
    let intact = contents(folder.path());
    for text in [None, Some(&[][..]), Some(&older)] {
        for length in [intact[&wal].len(), intact[&wal].len() / 2, 0] {
            put_back(&intact);
            fs::write(&wal, &intact[&wal][..length]).unwrap();
            match text {
                Some(text) => fs::write(&marker, text).unwrap(),
                None => fs::remove_file(&marker).unwrap(),
            }
            let before = contents(folder.path());
            run(&mut serve(folder.path())).await.fails(1, "is damaged");
            assert!(contents(folder.path()) == before);
        }
    }

    // A power cut does leave an older marker.
    put_back(&intact);
    fs::write(&marker, older).unwrap();
    let node = node_in_boot(2, folder.path(), &FakeClock::new()).await;
    assert_eq!(node.list("").await.concat().len(), 20);
}

#[tokio::test]
async fn a_crash_at_any_write_of_the_first_start_leaves_a_folder_that_starts() {
    for nth in 1.. {
        let folder = TempDir::new().unwrap();
        if !crash_while_starting(folder.path(), nth).await {
            return assert!(nth > 3);
        }
        nodes::<1>(&store(folder.path())).await[0].take("k").await;
    }
}

#[tokio::test]
async fn a_crash_at_any_write_of_the_migration_from_version_1_loses_nothing() {
    for nth in 1.. {
        let folder = TempDir::new().unwrap();
        for (path, bytes) in contents(&project("tests/formats/1/file")) {
            fs::write(folder.path().join(path.file_name().unwrap()), bytes).unwrap();
        }
        if !crash_while_starting(folder.path(), nth).await {
            // This is what makes version 1 refuse the folder.
            let marker = fs::read_to_string(folder.path().join("marker")).unwrap();
            return assert!(nth > 3 && marker.starts_with("latchd 2 "));
        }
        let mut command = latchd(&["serve", "--store", &store(folder.path())]);
        let clock = clock_of_the_samples();
        clock.install(&mut command);
        assert_whole(&Node::launch(&mut command).await).await;
    }
}

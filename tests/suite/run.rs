//! `latchd run`, with real processes and a real pseudo-terminal.

mod nesting;
mod queueing;
mod trees;

use std::{
    fs::File,
    io::Write,
    process::Command,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use crate::support::{
    Node, Process, Proxy, Redis, Suspend, Traffic, binary, free_port, is_alive, latchd, nodes, run,
    until,
};

/// Starts a grandchild that ignores SIGTERM, in the process group that `timeout` makes, and prints
/// its process id. The child reports SIGTERM.
const STUBBORN: &str = r#"trap 'echo terminated' TERM; timeout 120 sh -c 'trap "" TERM; echo $$; exec sleep 120' & until wait; do :; done"#;

async fn start_stubborn(command: &mut Command) -> (Process, String) {
    let wrapper = Process::spawn(command.args(["-c", STUBBORN]));
    wrapper.says("\n").await;
    let grandchild = wrapper.stdout();
    assert!(is_alive(&grandchild));
    (wrapper, grandchild)
}

#[tokio::test]
async fn the_child_gets_its_lock_and_input_and_gives_its_status() {
    let node = Node::memory().await;
    let script = r#"cat; echo "$LATCHD_KEY"; "$0" status a --json | grep -c "$LATCHD_FENCE"; "$0" renew a; exit 7"#;
    let (input, mut feed) = std::io::pipe().unwrap();
    let mut wrapper = Process::spawn_with_input(
        node.cli(&["run", "a", "--", "sh", "-ec", script])
            .arg(binary()),
        input,
    );
    feed.write_all(b"typed\n").unwrap();
    drop(feed);
    let ended = wrapper.ended().await;
    assert_eq!(
        (ended.status, &*ended.stdout, &*ended.stderr),
        (7, "typed\na\n1\n", "")
    );

    assert_eq!(
        run(&mut node.cli(&["run", "a", "b", "-c", r#"echo "$LATCHD_KEY""#]))
            .await
            .ok(),
        "a\nb\n"
    );
    assert_eq!(
        run(&mut node.cli(&["run", "a", "-c", "kill -9 $$"]))
            .await
            .status,
        137
    );
    assert_eq!(
        run(&mut node.cli(&["run", "a", "-c", "kill -35 $$"]))
            .await
            .status,
        163
    );
    run(&mut node.cli(&["run", "a", "--min-hold", "1h", "--", "/no/such/program"]))
        .await
        .fails(127, "cannot run");
    run(&mut node.cli(&["run", "a", "--", "/dev/null"]))
        .await
        .fails(126, "cannot run");
    assert!(node.list("").await.concat().is_empty());
}

#[tokio::test]
async fn each_failure_has_its_status_and_runs_nothing() {
    let (node, guarded) = tokio::join!(
        Node::memory(),
        Node::start(&["--store", "memory", "--token", "t"])
    );
    node.take("k?mode=shared&owner=reader").await;
    let nowhere = format!("127.0.0.1:{}", free_port());
    let cases = [
        (vec!["-n"], 75, ""),
        (vec!["-w", "0"], 75, ""),
        (vec!["-w", "0.3"], 75, "held by reader"),
        (vec!["-w", "0.3", "-E", "3"], 3, "held by reader"),
        (vec!["-w", "0.3", "-E", "0"], 0, ""),
        (vec!["-w", "0.3", "--url", &nowhere], 69, "latchd serve"),
        (vec!["-xn", "-E", "3"], 3, ""),
        (vec!["--min-hold", "1m"], 75, ""),
        (vec!["-n", "--json"], 75, r#""code":"locked""#),
        (vec!["--url", &nowhere], 69, "latchd serve"),
        (vec!["--url", &guarded.url], 77, "LATCHD_TOKEN"),
        (vec!["--ttl", "0"], 64, "100ms"),
        (vec!["-w", "soon"], 64, "unit"),
        (vec!["--limit", "2", "-x"], 64, "cannot be used with"),
    ];
    let attempt = async |(flags, status, message): (Vec<&str>, i32, &str)| {
        let ended = run(node.cli(&["run", "k", "-c", "echo ran"]).args(flags)).await;
        ended.fails(status, message);
        assert!(
            ended.stdout.is_empty() && ended.stderr.is_empty() == message.is_empty(),
            "{ended:?}"
        );
    };
    join_all(cases.map(attempt)).await;
    for slip in [&["run", "k", "echo"][..], &["run", "k", "sh", "-c", "echo"]] {
        run(&mut node.cli(slip)).await.fails(64, "after `--`");
    }
    assert_eq!(
        run(&mut node.cli(&["run", "-sn", "k", "--", "echo", "ran"]))
            .await
            .ok(),
        "ran\n"
    );
}

#[tokio::test]
async fn signals_leave_the_queue_or_are_forwarded() {
    let node = Node::memory().await;
    for signal in [
        Signal::SIGINT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGQUIT,
    ] {
        let script = format!(
            r#"trap '"$0" status k; exit 9' {}; echo ready; while :; do sleep 0.02; done"#,
            signal as i32
        );
        let mut holder = Process::spawn(
            node.cli(&["run", "k", "--", "sh", "-c", &script])
                .arg(binary()),
        );
        holder.says("ready").await;
        let mut waiter = Process::spawn(&mut node.cli(&["run", "k", "--", "true"]));
        node.has_waiting("k", 1).await;
        waiter.signal(signal);
        assert_eq!(waiter.ended().await.status, 128 + signal as i32);
        node.has_waiting("k", 0).await;

        holder.signal(signal);
        let ended = holder.ended().await;
        assert!(
            ended.status == 9 && ended.stdout.contains("exclusive"),
            "released too early: {ended:?}"
        );
        assert!(!node.is_locked("k").await);
    }
}

#[tokio::test]
async fn a_force_ends_the_whole_group() {
    let node = Node::memory().await;
    let (mut wrapper, grandchild) =
        start_stubborn(&mut node.cli(&["run", "k", "--ttl", "1h"])).await;
    node.delete("k?force=true").await.is(204);
    let ended = wrapper.ended().await;
    ended.fails(76, "was lost");
    assert!(ended.stdout.contains("terminated") && !is_alive(&grandchild));
}

#[tokio::test]
async fn the_group_is_dead_before_the_next_holder_starts() {
    let node = Node::memory().await;
    let mishap = async |key: &str| {
        let link = Proxy::to(node.port).await;
        let (mut wrapper, grandchild) =
            start_stubborn(&mut node.cli(&["run", key, "--ttl", "4", "--url", &link.url("http")]))
                .await;
        let successor = node.queue(key, "").await;
        match key {
            "silent-network" => link.set(Traffic::Held),
            "wrapper-killed" => wrapper.signal(Signal::SIGKILL),
            "both-killed" => {
                let watchdog = async || {
                    run(Command::new("pgrep").args([
                        "-xf",
                        "lock-watchdog",
                        "-P",
                        &wrapper.pid().to_string(),
                    ]))
                    .await
                    .stdout
                };
                let first = watchdog().await;
                run(Command::new("sh").args(["-c", &format!("kill -9 {first}")]))
                    .await
                    .ok();
                until(async || ![&first, ""].contains(&&*watchdog().await)).await;
                wrapper.signal(Signal::SIGKILL);
            }
            _ => wrapper.signal(Signal::SIGSTOP),
        }
        successor.await.unwrap().is(201);
        assert!(!is_alive(&grandchild), "{key}");
        assert_eq!(wrapper.stdout().matches("terminated").count(), 1, "{key}");
        if !key.ends_with("killed") {
            wrapper.signal(Signal::SIGCONT);
            wrapper.ended().await.fails(76, "was lost");
        }
    };
    join_all(
        [
            "silent-network",
            "wrapper-killed",
            "both-killed",
            "wrapper-stopped",
        ]
        .map(mishap),
    )
    .await;
}

#[tokio::test]
async fn a_term_that_ends_during_a_suspend_is_lost_on_waking() {
    let node = Node::memory().await;
    let wake = async |key: &str| {
        let link = Proxy::to(node.port).await;
        let mut command = node.cli(&["run", key, "--ttl", "1h", "--url", &link.url("http")]);
        let suspend = Suspend::install(&mut command).await;
        let (mut wrapper, grandchild) = start_stubborn(&mut command).await;
        match key {
            "silent-network" => link.set(Traffic::Held),
            "wrapper-stopped" => wrapper.signal(Signal::SIGSTOP),
            _ => {}
        }
        suspend.wake_after(Duration::from_secs(3600));
        until(async || !is_alive(&grandchild)).await;
        if key == "wrapper-stopped" {
            wrapper.signal(Signal::SIGCONT);
        }
        wrapper.ended().await.fails(76, "no renewal got through");
    };
    join_all(["silent-network", "wrapper-stopped", "all-well"].map(wake)).await;
}

#[tokio::test]
async fn a_suspend_within_the_term_costs_nothing() {
    let node = Node::memory().await;
    let mut command = node.cli(&["run", "k", "--ttl", "1h"]);
    let suspend = Suspend::install(&mut command).await;
    let (wrapper, grandchild) = start_stubborn(&mut command).await;
    let renewals = async || {
        node.metric(r#"requests_total{operation="renew",outcome="ok"}"#)
            .await
    };
    // Together they are longer than the term, so the renewals between them have to count.
    for minutes in [40, 80] {
        suspend.wake_after(Duration::from_secs(60 * minutes));
        let before = renewals().await;
        until(async || renewals().await >= before + 3.0).await;
    }
    assert!(is_alive(&grandchild) && !wrapper.stdout().contains("terminated"));
}

#[tokio::test]
async fn a_node_that_fails_or_restarts_costs_neither_the_lock_nor_the_place() {
    let redis = Redis::start().await;
    let [mut a, b] = nodes(&redis.url()).await;
    let link = Proxy::to(a.port).await;
    let urls = format!("{}, {}", link.url("http"), b.url);
    let (wrapper, grandchild) =
        start_stubborn(&mut latchd(&["run", "k", "--ttl", "4", "--url", &urls])).await;
    let first_term = b.get("k").await.body["holders"][0]["expires_at"]
        .as_str()
        .map(humantime::parse_rfc3339)
        .unwrap()
        .unwrap();
    let mut waiter = Process::spawn(&mut a.cli(&["run", "k", "--", "true"]));
    b.has_waiting("k", 1).await;
    link.set(Traffic::Held);
    until(async || SystemTime::now() > first_term).await;
    let later = b.queue("k", "").await;
    a.process.signal(Signal::SIGTERM);
    a.process.ended().await.ok();
    a.restart().await;
    b.has_waiting("k", 2).await;
    assert!(is_alive(&grandchild) && !wrapper.stdout().contains("terminated"));

    b.delete("k?force=true").await.is(204);
    later.await.unwrap().is(201);
    waiter.ended().await.ok();
}

#[tokio::test]
async fn a_long_wait_keeps_its_place_through_a_proxy_with_an_idle_limit() {
    let node = Node::memory().await;
    let proxy = Proxy::to(node.port).await;
    proxy.set(Traffic::IdleLimit(Duration::from_secs(2)));
    node.take("k?ttl=5.5s").await;
    let mut early = Process::spawn(&mut node.cli(&[
        "run",
        "k",
        "--url",
        &proxy.url("http"),
        "-c",
        "echo $LATCHD_FENCE",
    ]));
    node.has_waiting("k", 1).await;
    let late = node.take("k?wait=30s").await;
    assert!(early.ended().await.ok().trim().parse::<u64>().unwrap() < late.fence());
    assert_eq!(node.metric("grants_total").await, 3.0);
}

#[tokio::test]
async fn a_wait_covers_a_service_that_is_down_at_the_start() {
    let mut node = Node::memory().await;
    node.process.kill();
    let mut patient = Process::spawn(&mut node.cli(&["run", "k", "-w", "60", "--", "echo", "ran"]));
    // These two start later, and each tries for as long as a `run` without `-w` does.
    for _ in 0..2 {
        run(&mut node.cli(&["run", "k", "--", "true"]))
            .await
            .fails(69, "no node answered");
    }
    node.restart().await;
    assert_eq!(patient.ended().await.ok(), "ran\n");
}

#[tokio::test]
async fn fail_open_runs_without_the_store_and_says_so() {
    let node = Node::launch(&mut latchd(&[
        "serve",
        "--store",
        &format!("redis://127.0.0.1:{}", free_port()),
    ]))
    .await;
    let ended =
        run(&mut node.cli(&["run", "k", "--fail-open", "-c", r#"echo "[$LATCHD_FENCE]""#])).await;
    assert!(ended.stderr.contains("without the lock") && ended.ok() == "[]\n");
    run(&mut node.cli(&["run", "k", "--", "true"]))
        .await
        .fails(69, "cannot reach Redis");
}

/// An interactive shell on a pseudo-terminal, which `script` provides.
struct Terminal {
    session: Process,
    keyboard: File,
}

impl Terminal {
    fn open(node: &Node) -> Self {
        let (input, keyboard) = std::io::pipe().unwrap();
        let mut command = Command::new("script");
        command
            .args(["-qfc", "bash --norc --noediting -i", "/dev/null"])
            .env("SHELL", "/bin/sh")
            .env("HISTFILE", "/dev/null");
        let session = Process::spawn_with_input(
            command.env("LATCHD_URL", &node.url).env("L", binary()),
            input,
        );
        Self {
            session,
            keyboard: std::os::fd::OwnedFd::from(keyboard).into(),
        }
    }

    /// Types `keys`, and waits until `answer` appears after them.
    async fn enter(&mut self, keys: &str, answer: &str) {
        let before = self.session.stdout().len();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        until(async || self.session.stdout()[before..].contains(answer)).await;
    }
}

#[tokio::test]
async fn on_a_terminal_it_shows_the_wait_and_passes_on_input_ctrl_z_and_ctrl_c() {
    let node = Node::memory().await;
    let holder = node.take("k?owner=deploy-bot%1B[2J").await;
    let mut terminal = Terminal::open(&node);
    let echo = r#"-c 'echo "ready $((1+1))"; while read line; do echo "got $line"; done'"#;
    terminal
        .enter(
            &format!("$L run k {echo}\n"),
            r#"s for "k", held by deploy-bot\u{1b}[2J; number 1 of 1 in line"#,
        )
        .await;
    node.release(&holder).await.is(204);
    terminal.session.says("ready 2").await;
    terminal.enter("one\n", "got one").await;
    terminal.enter("\x1a", "Stopped").await;
    terminal.enter("echo shell $((2+2))\n", "shell 4").await;
    assert!(node.is_locked("k").await);
    terminal.enter("fg\n", "run k").await;
    terminal.enter("two\n", "got two").await;
    terminal.enter("\x03", "^C").await;
    node.frees("k").await;
    terminal.enter("echo status $?\n", "status 130").await;

    // Ctrl-C stops the script that called it too.
    terminal
        .enter(
            "bash -c '$L run k -- sh -c \"echo ready $((2+3)); exec sleep 120\"; echo went on $((3+3))'\n",
            "ready 5",
        )
        .await;
    terminal.enter("\x03", "^C").await;
    node.frees("k").await;
    terminal.enter("echo status $?\n", "status 130").await;
    assert!(!terminal.session.stdout().contains("went on 6"));

    // In a pipeline the command gets the terminal when it asks for it.
    terminal
        .enter(&format!("$L run k {echo} | cat\n"), "ready 2")
        .await;
    terminal.enter("three\n", "got three").await;
    terminal.enter("\x04", "").await;
    node.frees("k").await;
    terminal
        .enter(
            "$L run k -- /no/such/program; echo status $?\n",
            "status 127",
        )
        .await;
}

#[tokio::test]
async fn on_a_terminal_the_command_can_have_a_group_or_a_session_of_its_own() {
    let node = Node::memory().await;
    let mut terminal = Terminal::open(&node);
    let echo = r#"sh -c 'echo "ready $((1+1))"; read line; echo "got $line"; exec sleep 120'"#;
    for wrapper in ["timeout 120", "setsid"] {
        terminal
            .enter(&format!("$L run k -- {wrapper} {echo}\n"), "ready 2")
            .await;
        terminal.enter("one\n", "got one").await;
        // `run` needs a moment to notice the move, and a Ctrl-C before that is lost.
        until(async || {
            terminal.enter("\x03", "^C").await;
            !node.is_locked("k").await
        })
        .await;
        terminal.enter("echo back $((2+2))\n", "back 4").await;
    }
    // A shell with job control gives the terminal back to the group that it started in.
    terminal
        .enter("$L run k -- env PS1='inner$((1+1))' sh -i\n", "inner2")
        .await;
    terminal.enter("exit 5\n", "exit 5").await;
    node.frees("k").await;
    terminal.enter("echo status $?\n", "status 5").await;
}

//! The command is its whole tree of processes.

use std::process::Command;

use futures_util::future::join_all;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;

use crate::support::{Node, Process, Proxy, Traffic, binary, is_alive, run, until};

/// Ignores SIGTERM, and prints its process id.
const DEAF: &str = r#"sh -c 'trap "" TERM; echo $$; exec sleep 120'"#;

/// Ends a process that a test has let live. Returns whether it was alive.
fn end(pid: &str) -> bool {
    is_alive(pid) && kill(Pid::from_raw(pid.trim().parse().unwrap()), Signal::SIGKILL).is_ok()
}

#[tokio::test]
async fn output_that_is_still_being_written_is_whole_before_the_release() {
    let node = Node::memory().await;
    let folder = TempDir::new().unwrap();
    // The compressor outlasts the script for certain, and then looks at the lock.
    let script = r#"seq 400000 | tee >(lines=$(cat); while kill -0 $$; do sleep 0.05; done 2>&-
        echo "$lines" | gzip > out.gz; "$0" status k >&2) >/dev/null"#;
    let mut command = node.cli(&["run", "k", "--", "bash", "-c", script]);
    let ended = run(command.arg(binary()).current_dir(&folder)).await;
    ended.fails(0, "exclusive");
    let mut count = Command::new("sh");
    count.args(["-c", "gunzip < out.gz | tail -1"]);
    assert_eq!(run(count.current_dir(&folder)).await.ok(), "400000\n");
    assert!(!node.is_locked("k").await);
}

#[tokio::test]
async fn what_outlasts_the_grace_is_ended_and_named() {
    let node = Node::memory().await;
    let script =
        format!("{{ timeout 120 {DEAF} & }} | head -1; setsid sleep 120 & echo $!; exit 4");
    let ended = run(&mut node.cli(&["run", "k", "--grace", "1", "-c", &script])).await;
    let (left_behind, daemon) = ended.stdout.split_once('\n').unwrap();
    assert!(end(daemon) && !is_alive(left_behind));
    ended.fails(4, "--grace");
    assert!(ended.stderr.contains(left_behind), "{ended:?}");
}

#[tokio::test]
async fn a_daemon_is_neither_waited_for_nor_ended() {
    let node = Node::memory().await;
    for start in ["setsid sleep 120", "(sleep 0.3; exec setsid sleep 120)"] {
        let script = format!("{start} & echo $!");
        let ended = run(&mut node.cli(&["run", "k", "-c", &script])).await;
        assert!(end(&ended.stdout) && ended.stderr.is_empty(), "{ended:?}");
        assert!(!node.is_locked("k").await);
    }
}

#[tokio::test]
async fn a_command_that_starts_a_session_is_waited_for() {
    let node = Node::memory().await;
    let script = r#"sleep 0.3; "$0" status k >&2; exit 3"#;
    let mut command = node.cli(&["run", "k", "--", "setsid", "sh", "-c", script]);
    run(command.arg(binary())).await.fails(3, "exclusive");

    let script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.02; done";
    let mut wrapper =
        Process::spawn(&mut node.cli(&["run", "k", "--", "setsid", "sh", "-c", script]));
    wrapper.says("ready").await;
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.ended().await.status, 9);
}

#[tokio::test]
async fn a_tool_finishes_its_clean_up_under_the_lock_after_one_signal() {
    let node = Node::memory().await;
    let tool = r#"trap 'echo cleaning; sleep 1; "$0" status "$LATCHD_KEY"; exit' TERM
        echo ready; while :; do sleep 0.02; done"#;
    let signal = async |(key, prefix): (&str, &str)| {
        let script = format!(r#"{prefix} sh -c "$1" "$0"; echo went on"#);
        let mut command = node.cli(&["run", key, "--", "sh", "-c", &script]);
        let mut wrapper = Process::spawn(command.arg(binary()).arg(tool));
        wrapper.says("ready").await;
        wrapper.signal(Signal::SIGTERM);
        let ended = wrapper.ended().await;
        assert!(
            ended.status == 143 && ended.stdout.contains("exclusive"),
            "{key}: {ended:?}"
        );
        assert_eq!(ended.stdout.matches("cleaning").count(), 1, "{key}");
        assert!(!ended.stderr.contains("latchd:"), "{key}: {ended:?}");
    };
    let cases = [
        ("plain", ""),
        ("session", "setsid"),
        ("nested", r#""$0" run inner --"#),
    ];
    join_all(cases.map(signal)).await;
}

#[tokio::test]
async fn after_a_signal_a_daemon_gets_only_the_grace() {
    let node = Node::memory().await;
    let script = format!("setsid {DEAF} & sleep 120");
    let mut wrapper = Process::spawn(&mut node.cli(&["run", "k", "--grace", "0.2", "-c", &script]));
    wrapper.says("\n").await;
    wrapper.signal(Signal::SIGTERM);
    let ended = wrapper.ended().await;
    assert!(!end(&ended.stdout));
    ended.fails(143, "--grace");
}

#[tokio::test]
async fn a_loss_ends_every_descendant_whatever_its_session() {
    let node = Node::memory().await;
    // One is in a session of its own, as under su(1). The other has lost its parent too.
    let script = format!("(setsid {DEAF} &); setsid {DEAF}; true");
    let lose = async |key: &str| {
        let link = Proxy::to(node.port).await;
        let mut command = node.cli(&["run", key, "--ttl", "4", "-c", &script]);
        let mut wrapper = Process::spawn(command.args(["--url", &link.url("http")]));
        until(async || wrapper.stdout().lines().count() == 2).await;
        // The watchdog looks for orphans at each renewal, if not before.
        let renewed_at = async || node.get(key).await.body["holders"][0]["renewed_at"].clone();
        for _ in 0..2 {
            let before = renewed_at().await;
            until(async || renewed_at().await != before).await;
        }
        match key {
            "forced" => {
                node.delete("forced?force=true").await.is(204);
                wrapper.ended().await.fails(76, "was lost");
            }
            "silent-network" => link.set(Traffic::Held),
            "wrapper-killed" => wrapper.signal(Signal::SIGKILL),
            _ => wrapper.signal(Signal::SIGSTOP),
        }
        node.take(&format!("{key}?wait=50s")).await;
        wrapper.stdout().lines().filter(|pid| end(pid)).count()
    };
    let losses = [
        "forced",
        "silent-network",
        "wrapper-killed",
        "wrapper-stopped",
    ];
    assert_eq!(join_all(losses.map(lose)).await, [0; 4]);
}

#[tokio::test]
async fn a_loss_cuts_the_grace_short() {
    let node = Node::memory().await;
    let script = format!("{DEAF} &");
    let mut wrapper = Process::spawn(&mut node.cli(&["run", "k", "--grace", "1h", "-c", &script]));
    wrapper.says("\n").await;
    node.delete("k?force=true").await.is(204);
    let ended = wrapper.ended().await;
    assert!(!end(&ended.stdout));
    ended.fails(76, "was lost");
}

#[tokio::test]
async fn children_from_before_an_exec_are_not_the_commands() {
    let node = Node::memory().await;
    let script = r#"timeout 120 sleep 120 & echo $! >&2
        exec "$0" run k --url "$1" -- sh -c 'echo ready; exec sleep 120'"#;
    let mut shell = Command::new("sh");
    let mut wrapper = Process::spawn(shell.args(["-c", script]).arg(binary()).arg(&node.url));
    wrapper.says("ready").await;
    node.delete("k?force=true").await.is(204);
    let ended = wrapper.ended().await;
    ended.fails(76, "was lost");
    let stranger = ended.stderr.lines().next().unwrap();
    assert!(is_alive(stranger));
    kill(Pid::from_raw(stranger.parse().unwrap()), Signal::SIGTERM).unwrap();
}

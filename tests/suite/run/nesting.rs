//! A `run` inside a `run`.

use std::process::Command;

use crate::support::{Node, Process, binary, run};

/// `latchd run` with each of `levels` as its arguments, one inside the other, around `script`.
fn nest(node: &Node, levels: &[&str], script: &str) -> Command {
    let mut command = node.cli(&[]);
    for (depth, arguments) in levels.iter().enumerate() {
        if depth > 0 {
            command.arg(binary());
        }
        command.arg("run").args(arguments.split(' ')).arg("--");
    }
    command.args(["sh", "-ec", script]).env("L", binary());
    command
}

#[tokio::test]
async fn keys_that_outer_runs_hold_strongly_enough_are_used_at_once() {
    let node = Node::memory().await;
    let cases: [&[&str]; 7] = [
        &["k", "-n k"],
        &["k", "-n k k"],
        &["k", "-ns k", "-n k"],
        &["-s k", "-ns k"],
        &["--limit 1 k", "-ns k"],
        &["a b", "c", "-n b", "-n c a"],
        &["k", "k", "k"],
    ];
    for levels in cases {
        let ended = run(&mut nest(&node, levels, "exit 7")).await;
        assert_eq!((ended.status, &*ended.stderr), (7, ""), "{levels:?}");
        assert!(node.list("").await.concat().is_empty());
    }
}

#[tokio::test]
async fn an_inner_run_takes_and_releases_only_the_keys_that_are_new() {
    let node = Node::memory().await;
    let script = r#"inner=$("$L" run -n new old -c 'echo $LATCHD_KEY $LATCHD_FENCE')
        set -- $inner; echo $1 $2 $#; test "$4" = "$LATCHD_FENCE"
        "$L" list | awk 'NR > 1 { print $1 }'"#;
    let output = run(&mut nest(&node, &["old"], script)).await.ok();
    assert_eq!(output, "new old 4\nold\n");
}

#[tokio::test]
async fn a_wait_that_could_never_end_fails_at_once() {
    let node = Node::memory().await;
    let cases: [(&[&str], &str); 5] = [
        (&["-s k", "-w 2 k"], "only shared"),
        (&["--limit 2 k", "other", "-w 2 k"], "only shared"),
        (&["k", "-w 2 --limit 2 k"], "exclusively"),
        (&["--limit 1 k", "-w 2 --limit 1 k"], "last permit"),
        (
            &["--limit 2 k", "--limit 5 k", "-w 2 --limit 5 k"],
            "last permit",
        ),
    ];
    for (levels, cause) in cases {
        run(&mut nest(&node, levels, "true")).await.fails(75, cause);
    }
}

#[tokio::test]
async fn a_limit_takes_its_own_permit() {
    let node = Node::memory().await;
    let levels = ["--limit 2 k", "--limit 2 k"];
    let mut command = nest(&node, &levels, r#""$L" status k | grep -c shared"#);
    assert_eq!(run(&mut command).await.ok(), "2\n");
}

#[tokio::test]
async fn an_environment_that_outlives_its_run_gives_no_right() {
    let node = Node::memory().await;
    let script = r#"printf %s "$LATCHD_OUTER_RUNS""#;
    let stale = run(&mut nest(&node, &["k"], script)).await.ok();
    assert!(stale.contains(r#""k""#));
    node.take("k").await;
    for value in [&*stale, "", "not JSON"] {
        let mut command = nest(&node, &["-n k"], "true");
        assert_eq!(
            run(command.env("LATCHD_OUTER_RUNS", value)).await.status,
            75
        );
    }
}

#[tokio::test]
async fn an_inner_run_that_is_a_daemon_stops_when_the_outer_one_releases() {
    let node = Node::memory().await;
    let script = r#"{ setsid "$L" run -n k -c 'echo ready; exec sleep 120' & } | head -1"#;
    let mut outer = Process::spawn(&mut nest(&node, &["k"], script));
    assert_eq!(outer.ended().await.ok(), "ready\n");
    outer.says("the lock was lost").await;
}

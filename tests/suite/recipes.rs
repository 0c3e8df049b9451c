//! Runs the shell blocks of `docs/recipes.md` as written.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use futures_util::future::join_all;
use tempfile::TempDir;

use crate::support::{Node, Process, binary, project, run, until};

struct Kitchen {
    node: Node,
    folder: TempDir,
}

impl Kitchen {
    /// With a stand-in for the script that the recipe calls.
    async fn with(name: &str, script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
        Self {
            node: Node::memory().await,
            folder,
        }
    }

    /// The `nth` shell block under `heading`.
    fn recipe(&self, heading: &str, nth: usize) -> Command {
        let page = fs::read_to_string(project("docs/recipes.md")).unwrap();
        let section = page
            .split("\n## ")
            .find(|section| section.starts_with(heading))
            .unwrap();
        let block = section
            .split("```sh\n")
            .nth(nth + 1)
            .unwrap()
            .split("```")
            .next()
            .unwrap();
        let path = format!(
            "{}:{}",
            Path::new(&binary()).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", block])
            .current_dir(&self.folder)
            .env("PATH", path)
            .env("LATCHD_URL", &self.node.url);
        shell
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }
}

#[tokio::test]
async fn cron_on_five_hosts_runs_once() {
    let kitchen = Kitchen::with("report.sh", "echo ran >> log").await;
    for _ in 0..5 {
        let ended = run(&mut kitchen.recipe("Cron", 0)).await;
        assert_eq!((ended.status, &*ended.stderr), (0, ""));
    }
    assert_eq!(kitchen.log(), "ran\n");
}

#[tokio::test]
async fn deploys_orders_and_transfers_never_overlap() {
    for (heading, script) in [
        ("A deploy", "deploy.sh"),
        ("One order", "update-order.sh"),
        ("A transfer", "transfer.sh"),
    ] {
        let kitchen = Kitchen::with(script, "echo in >> log; sleep 0.02; echo out >> log").await;
        let job = async |(from, to)| {
            run(kitchen
                .recipe(heading, 0)
                .envs([("FROM", from), ("TO", to)]))
            .await
            .ok()
        };
        if heading == "A deploy" {
            // Pipelines have a folder each, and here they would share the file with the lease.
            job(("a", "b")).await;
            job(("a", "b")).await;
        } else {
            join_all([("a", "b"), ("b", "a")].map(job)).await;
        }
        assert_eq!(kitchen.log(), "in\nout\nin\nout\n");
        assert!(kitchen.node.list("").await.concat().is_empty());
    }
}

#[tokio::test]
async fn a_cap_lets_three_run() {
    let kitchen = Kitchen::with(
        "encode.sh",
        "echo in >> log; until [ -e go ]; do sleep 0.02; done",
    )
    .await;
    let mut jobs = [(); 5].map(|()| Process::spawn(&mut kitchen.recipe("A concurrency", 0)));
    kitchen.node.has_waiting("video/encoders", 2).await;
    until(async || kitchen.log().lines().count() == 3).await;
    fs::write(kitchen.folder.path().join("go"), "").unwrap();
    for job in &mut jobs {
        job.ended().await.ok();
    }
    assert_eq!(kitchen.log().lines().count(), 5);
}

#[tokio::test]
async fn followers_see_each_leader_in_turn() {
    let kitchen = Kitchen::with(
        "scheduler.sh",
        r#"until [ -e "stop-$MY_ADDRESS" ]; do sleep 0.02; done"#,
    )
    .await;
    let follower = Process::spawn(&mut kitchen.recipe("Leader", 1));
    follower.says("nobody").await;
    let mut first = Process::spawn(kitchen.recipe("Leader", 0).env("MY_ADDRESS", "one"));
    follower.says("one").await;
    let mut second = Process::spawn(kitchen.recipe("Leader", 0).env("MY_ADDRESS", "two"));
    kitchen.node.has_waiting("scheduler/leader", 1).await;
    for (leader, name) in [(&mut first, "stop-one"), (&mut second, "stop-two")] {
        fs::write(kitchen.folder.path().join(name), "").unwrap();
        leader.ended().await.ok();
    }
    until(async || follower.stdout() == "nobody\none\nnobody\ntwo\nnobody\n").await;
}

#[tokio::test]
async fn a_stuck_lock_is_broken() {
    let kitchen = Kitchen::with("unused", "").await;
    kitchen
        .node
        .take("deploy/prod?ttl=1h&owner=pipeline-7")
        .await;
    assert!(
        run(&mut kitchen.recipe("Breaking", 0))
            .await
            .ok()
            .contains("pipeline-7")
    );
    assert!(!kitchen.node.is_locked("deploy/prod").await);
}

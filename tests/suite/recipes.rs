//! Runs the shell blocks of `docs/recipes.md` as written.

use std::{cell::Cell, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::support::{Node, Process, Redis, binary, nodes, project, run, until};

/// A script that logs its argument, and ends once a file of that name is there.
const UNTIL_TOLD: &str = r#"echo "$1" >> log; until [ -e "end-${1##*/}" ]; do sleep 0.02; done"#;

struct Kitchen {
    node: Node,
    other: Node,
    /// Recipes go to the two nodes in turn.
    is_others_turn: Cell<bool>,
    folder: TempDir,
    _redis: Redis,
}

impl Kitchen {
    /// With a stand-in for the script that the recipe calls.
    async fn with(name: &str, script: &str) -> Self {
        let redis = Redis::start().await;
        let [node, other] = nodes(&redis.url()).await;
        let folder = TempDir::new().unwrap();
        let kitchen = Self {
            node,
            other,
            is_others_turn: Cell::new(false),
            folder,
            _redis: redis,
        };
        kitchen.add_script(name, script);
        kitchen
    }

    fn add_script(&self, name: &str, script: &str) {
        let path = self.folder.path().join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn recipe(&self, heading: &str, nth: usize) -> Command {
        self.shell(&block(heading, nth))
    }

    fn shell(&self, script: &str) -> Command {
        let path = format!(
            "{}:{}:{}",
            self.folder.path().display(),
            Path::new(&binary()).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let is_others_turn = self.is_others_turn.replace(!self.is_others_turn.get());
        let node = if is_others_turn {
            &self.other
        } else {
            &self.node
        };
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .current_dir(&self.folder)
            .env("PATH", path)
            .env("LATCHD_URL", &node.url);
        shell
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    async fn logs(&self, expected: &str) {
        until(async || self.log() == expected).await;
    }

    fn end(&self, job: &str) {
        fs::write(self.folder.path().join(format!("end-{job}")), "").unwrap();
    }
}

/// The `nth` shell block under `heading`.
fn block(heading: &str, nth: usize) -> String {
    let page = fs::read_to_string(project("docs/recipes.md")).unwrap();
    let section = page
        .split("\n## ")
        .find(|section| section.starts_with(heading))
        .unwrap();
    let block = section.split("```sh\n").nth(nth + 1).unwrap();
    block.split("```").next().unwrap().into()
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
async fn a_stuck_lock_is_broken_and_looked_into() {
    let kitchen = Kitchen::with("unused", "").await;
    kitchen
        .node
        .take("deploy/prod?ttl=1h&owner=pipeline-7")
        .await;
    let when = kitchen.node.get("deploy/prod").await.body["holders"][0]["acquired_at"].clone();
    assert!(
        run(&mut kitchen.recipe("Breaking", 0))
            .await
            .ok()
            .contains("pipeline-7")
    );
    assert!(!kitchen.node.is_locked("deploy/prod").await);

    kitchen.node.take("deploy/prod?owner=pipeline-8").await;
    let _waiter = kitchen.other.queue("deploy/prod", "owner=pipeline-9").await;
    let report = run(kitchen
        .recipe("After an incident", 0)
        .env("WHEN", when.as_str().unwrap()))
    .await
    .ok();
    let lines_with = |words: &[&str]| {
        report
            .lines()
            .filter(|line| words.iter().all(|word| line.contains(word)))
            .count()
    };
    assert_eq!(
        lines_with(&["pipeline-7", "forced", "its runner is gone"]),
        2,
        "{report}"
    );
    assert_eq!(
        (lines_with(&["pipeline-8"]), lines_with(&["pipeline-9"])),
        (1, 1),
        "{report}"
    );
}

#[tokio::test]
async fn each_period_runs_once_after_an_overrun_and_after_a_hang() {
    let kitchen = Kitchen::with("billing.sh", UNTIL_TOLD).await;
    kitchen.add_script("date", "echo $HOUR");
    let cron = |hour, longest| {
        Process::spawn(
            kitchen
                .recipe("Exactly once", 0)
                .envs([("HOUR", hour), ("LONGEST", longest)]),
        )
    };
    let mut overrunning = cron("1", "");
    kitchen.logs("1\n").await;
    let mut hanging = cron("2", "2s");
    kitchen.node.has_waiting("cron/billing", 1).await;
    kitchen.end("1");
    overrunning.ended().await.ok();
    hanging.ended().await.fails(76, "max");
    kitchen.end("3");
    for hour in ["1", "2", "3", "3"] {
        assert_eq!(cron(hour, "").ended().await.ok(), "");
    }
    assert_eq!(kitchen.log(), "1\n2\n3\n");
}

#[tokio::test]
async fn a_job_with_only_curl_frees_its_lock_when_it_is_killed() {
    let kitchen = Kitchen::with(
        "deploy.sh",
        r#"echo "$JOB" >> ../log; until [ -e "../end-$JOB" ]; do sleep 0.02; done"#,
    )
    .await;
    let job = |name| {
        let steps = r#"mkdir $JOB; cp deploy.sh $JOB; cd $JOB; for step in "$S0" "$S1" "$S2"; do bash -ec "$step"; done"#;
        let blocks = (0..3).map(|nth| (format!("S{nth}"), block("Several steps", nth)));
        Process::spawn(kitchen.shell(steps).env("JOB", name).envs(blocks))
    };
    let mut killed = job("killed");
    kitchen.logs("killed\n").await;
    let mut next = job("next");
    kitchen.node.has_waiting("deploy/qa", 1).await;
    let holder = async || kitchen.node.get("deploy/qa").await.body["holders"][0].clone();
    until(async || {
        let holder = holder().await;
        holder["renewed_at"] != holder["acquired_at"]
    })
    .await;
    killed.signal(Signal::SIGKILL);
    until(async || !killed.is_running()).await;
    kitchen.end("killed");
    kitchen.logs("killed\nnext\n").await;
    kitchen.end("next");
    next.ended().await.ok();
    assert!(!kitchen.node.is_locked("deploy/qa").await);
}

#[tokio::test]
async fn a_fifth_job_gets_whichever_environment_comes_free() {
    let kitchen = Kitchen::with("test.sh", UNTIL_TOLD).await;
    let (mut jobs, mut log) = (Vec::new(), String::new());
    for number in 1..=4 {
        jobs.push(Process::spawn(&mut kitchen.recipe("A pool", 0)));
        log += &format!("staging/{number}\n");
        kitchen.logs(&log).await;
    }
    let mut fifth = Process::spawn(&mut kitchen.recipe("A pool", 0));
    kitchen.node.has_waiting("staging/3", 1).await;
    kitchen.end("3");
    fifth.ended().await.ok();
    assert_eq!(kitchen.log(), log + "staging/3\n");
    ["1", "2", "4"].into_iter().for_each(|job| kitchen.end(job));
    for job in &mut jobs {
        job.ended().await.ok();
    }
}

#[tokio::test]
async fn a_hotfix_goes_first_and_then_only_the_newest_deploy() {
    let kitchen = Kitchen::with("deploy.sh", UNTIL_TOLD).await;
    let deploy =
        |heading, version| Process::spawn(kitchen.recipe(heading, 0).env("VERSION", version));
    let _running = deploy("The newest", "v1");
    kitchen.logs("v1\n").await;
    let mut outdated = deploy("The newest", "v2");
    kitchen.node.has_waiting("deploy/prod", 1).await;
    let mut newest = deploy("The newest", "v3");
    assert_eq!(outdated.ended().await.stderr, "");
    let _hotfix = deploy("A hotfix", "fix");
    kitchen.node.has_waiting("deploy/prod", 2).await;
    ["v3", "fix", "v1"]
        .into_iter()
        .for_each(|job| kitchen.end(job));
    newest.ended().await.ok();
    assert_eq!(kitchen.log(), "v1\nfix\nv3\n");
}

//! Redis loses its data while a node is stopped, dead, cut off or slow.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::time::{Instant, sleep};

use super::stake::{Stake, assert_still_taken};
use crate::support::{Node, Proxy, Redis, Traffic, nodes, until};

/// A node that reaches Redis through the proxy, and one that goes there directly.
async fn pair() -> (Redis, Proxy, Node, Node) {
    let redis = Redis::start().await;
    let link = Proxy::to(redis.port).await;
    let urls = [link.url("redis"), redis.url()];
    let ([linked], [direct]) = tokio::join!(nodes(&urls[0]), nodes(&urls[1]));
    (redis, link, linked, direct)
}

#[tokio::test]
async fn a_node_that_is_stopped_hands_its_leases_over() {
    let (redis, _link, mut stopped, other) = pair().await;
    let stake = Stake::place(&stopped, &stopped, async {}).await;
    let short = stopped.take("short").await;
    stopped.stop().await;
    redis.exec("FLUSHALL").await;
    assert_still_taken(&other, "short").await;
    other.renew(&short).await.is(200);
    stake.assert_intact(&other, &other).await;
}

#[tokio::test]
async fn a_node_that_is_cut_off_is_named_and_waited_for_while_holders_renew() {
    let (redis, link, absent, other) = pair().await;
    let (away, own) = (absent.take("away").await, other.take("own?ttl=5s").await);
    link.set(Traffic::Cut);
    redis.exec("FLUSHALL").await;

    let name = format!(":{}, which", absent.port);
    other.process.says(&name).await;
    let refusals = async {
        for reply in [other.get("/readyz").await, other.post("away").await] {
            let problem = reply.fails(503, "store_unavailable", &name);
            let (_, wait) = problem.text("detail").split_once("waiting ").unwrap();
            let seconds: u64 = wait.split_once(" s at most").unwrap().0.parse().unwrap();
            assert!((1..=33).contains(&seconds), "{wait}");
        }
    };
    let renewals = async {
        for _ in 0..6 {
            assert_eq!(other.renew(&own).await.is(200).fence(), own.fence());
            sleep(Duration::from_secs(1)).await;
        }
    };
    tokio::join!(refusals, renewals);

    link.set(Traffic::Flowing);
    for (key, grant) in [("away", away), ("own", own)] {
        assert_still_taken(&other, key).await;
        other.renew(&grant).await.is(200);
    }
}

#[derive(Debug, Clone, Copy)]
enum Absence {
    Killed,
    Frozen,
    CutOff,
    /// Every node is killed, and one starts again on its state folder.
    Restarted,
}

/// Every case that has to sit out the longest wait is here, so that they do it together.
#[tokio::test]
async fn a_node_that_stays_away_is_waited_out_and_its_long_leases_are_restored() {
    let case = async |absence| {
        let (mut redis, link, mut absent, mut other) = pair().await;
        let asked = Instant::now();
        let (short, long) = (absent.take("short").await, absent.take("long?ttl=1h").await);
        absent.take("cron?ttl=1s&min_hold=1h").await;
        until(async || other.has_saved("long") && other.has_saved("cron")).await;
        match absence {
            Absence::Killed | Absence::Restarted => absent.process.kill(),
            Absence::Frozen => absent.process.signal(Signal::SIGSTOP),
            Absence::CutOff => link.set(Traffic::Cut),
        }
        if let Absence::Restarted = absence {
            other.process.kill();
            redis.restart().await;
            absent.restart().await;
            std::mem::swap(&mut absent, &mut other);
        } else {
            redis.restart().await;
        }

        until(async || other.renew(&long).await.status == 200).await;
        let mut successor = None;
        until(async || {
            let reply = successor.insert(other.post("short?ttl=1h&wait=1s").await);
            reply.status == 201
        })
        .await;
        assert!(asked.elapsed() >= Duration::from_secs(30), "{absence:?}");
        assert!(successor.unwrap().fence() > short.fence());

        link.set(Traffic::Flowing);
        match absence {
            Absence::Killed | Absence::Restarted => absent.restart().await,
            Absence::Frozen | Absence::CutOff => absent.process.signal(Signal::SIGCONT),
        }
        for key in ["short", "long", "cron"] {
            assert_still_taken(&other, key).await;
            assert_still_taken(&absent, key).await;
        }
        absent.renew(&short).await.is(410);
        absent.renew(&long).await.is(200);
    };
    use Absence::*;
    join_all([Killed, Frozen, CutOff, Restarted].map(case)).await;
}

#[tokio::test]
async fn a_stall_of_redis_in_a_recovery_gives_no_key_away() {
    let (redis, link, slow, near) = pair().await;
    link.set(Traffic::Delayed(Duration::from_millis(5)));
    slow.take("k").await;
    redis.exec("FLUSHALL").await;
    let stall = async {
        sleep(Duration::from_millis(20)).await;
        redis.exec("DEBUG SLEEP 3").await;
    };
    tokio::join!(stall, assert_still_taken(&near, "k"));
}

#[tokio::test]
async fn a_node_far_from_redis_gets_the_time_to_write_back() {
    let case = async |each_way| {
        let (mut redis, link, far, near) = pair().await;
        let grant = far.take("k").await;
        link.set(Traffic::Delayed(Duration::from_millis(each_way)));
        redis.restart().await;
        assert_still_taken(&near, "k").await;
        near.renew(&grant).await.is(200);
    };
    join_all([125, 200, 400].map(case)).await;
}

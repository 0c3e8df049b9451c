//! The clock of Redis steps, or runs at the wrong speed.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::stake::Stake;
use crate::support::{FakeClock, Redis, nodes, until};

#[tokio::test]
async fn a_step_of_the_clock_of_redis_neither_ends_nor_stretches_a_lease() {
    let step = async |(offset, while_no_node_runs)| {
        let clock = FakeClock::new();
        let redis = Redis::on_clock(&clock).await;
        let [mut a, mut b] = nodes(&redis.url()).await;
        let stake = Stake::place(&a, &b, async {}).await;
        if while_no_node_runs {
            a.process.kill();
            b.process.kill();
        }
        clock.step_to(offset);
        if while_no_node_runs {
            tokio::join!(a.restart(), b.restart());
        }
        stake.assert_intact(&a, &b).await;
        assert_eq!(a.metric("recoveries_total").await, 0.0);
    };
    let cases = [("+1h", false), ("-1h", false), ("+1h", true), ("-1h", true)];
    join_all(cases.map(step)).await;
}

#[tokio::test]
async fn a_clock_of_the_wrong_speed_shortens_no_term_and_starts_no_recovery() {
    let slew = async |speed| {
        let clock = FakeClock::new();
        clock.step_to(speed);
        let redis = Redis::on_clock(&clock).await;
        let [a, b] = nodes(&redis.url()).await;
        let asked = Instant::now();
        a.take("k?ttl=4s").await;
        // A waiter would look only when its own timer goes off.
        until(async || b.post("k").await.status == 201).await;
        let lasted = asked.elapsed();
        assert!(lasted >= Duration::from_secs(4), "{speed}: {lasted:?}");
        assert_eq!(a.metric("recoveries_total").await, 0.0);
    };
    join_all(["+0 x1.08", "+0 x1.5", "+0 x0.92"].map(slew)).await;
}

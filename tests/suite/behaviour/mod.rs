//! One suite for every store. Each case gets two handles: the same node twice on an embedded
//! store, and two nodes on a shared one. Cases share a service, and each keeps to its own keys.

mod exclusive;
mod history;
mod kinds;
mod queue;
mod reading;

use std::panic::AssertUnwindSafe;

use futures_util::{FutureExt, future::join_all};
use tempfile::TempDir;

use crate::support::{Cluster, Node, Postgres, Redis, nodes};

macro_rules! cases {
    ($a:ident, $b:ident: $($case:path),+ $(,)?) => {
        [$((stringify!($case), $case($a, $b).boxed_local())),+]
    };
}

async fn suite(a: &Node, b: &Node) {
    let cases = cases![a, b:
            exclusive::a_grant_has_the_documented_shape,
            exclusive::a_taken_key_refuses_and_changes_nothing,
            exclusive::a_lost_reply_is_safe_to_repeat,
            exclusive::a_late_release_leaves_the_successor_alone,
            exclusive::a_late_renewal_revives_nothing,
            exclusive::renewals_never_add_up_or_shorten,
            exclusive::waiting_does_not_use_up_the_term,
            exclusive::a_term_under_a_second_is_kept,
            exclusive::waiters_are_served_in_order_and_tickets_keep_a_place,
            exclusive::a_waiter_that_left_holds_nobody_up,
            exclusive::no_wake_up_is_lost,
            exclusive::force_ends_the_holder_with_that_fence,
            exclusive::keys_are_compared_byte_for_byte,
            exclusive::a_crowd_never_overlaps_and_fences_rise,
            kinds::readers_share_and_queue_behind_a_writer,
            kinds::each_reader_has_its_own_term,
            kinds::a_semaphore_never_invents_permits,
            kinds::a_set_is_all_or_nothing,
            kinds::opposed_sets_both_make_progress,
            kinds::a_thousand_keys_make_one_set,
            kinds::min_hold_outlasts_the_lease,
            queue::a_pool_gives_the_earliest_free_keys,
            queue::picks_at_one_moment_share_out_the_pool,
            queue::a_pick_finds_the_keys_that_another_node_has_left,
    queue::waiters_are_shown_and_served_by_priority,
            queue::a_waiter_can_be_superseded_or_withdrawn,
            queue::only_a_real_ticket_earns_an_earlier_place,
            queue::a_holder_counts_as_its_weight,
            history::a_holder_that_keeps_renewing_ends_at_its_max_hold,
            history::the_history_tells_who_held_a_key_and_how_that_ended,
            reading::a_list_pages_through_a_prefix,
            reading::a_stream_reports_every_change_in_order,
            reading::a_key_stream_opens_with_its_state,
        ];
    let outcomes = join_all(
        cases.map(async |(name, case)| (name, AssertUnwindSafe(case).catch_unwind().await)),
    )
    .await;
    let failed: Vec<_> = outcomes
        .iter()
        .filter(|(_, outcome)| outcome.is_err())
        .map(|(name, _)| name)
        .collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[tokio::test]
async fn memory() {
    let node = Node::start(&["--store", "memory", "--threads", "3"]).await;
    suite(&node, &node).await;
}

#[tokio::test]
async fn file() {
    let folder = TempDir::new().unwrap();
    let [node] = nodes(&format!("file:{}", folder.path().display())).await;
    suite(&node, &node).await;
}

#[tokio::test]
async fn redis() {
    let redis = Redis::start().await;
    let [a, b] = nodes(&redis.url()).await;
    suite(&a, &b).await;
}

#[tokio::test]
async fn redis_cluster() {
    let cluster = Cluster::start().await;
    let [a, b] = nodes(&cluster.url()).await;
    suite(&a, &b).await;
}

#[tokio::test]
async fn postgres() {
    let postgres = Postgres::start().await;
    let [a, b] = nodes(&postgres.url()).await;
    suite(&a, &b).await;
}

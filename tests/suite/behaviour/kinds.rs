use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::json;

use crate::support::{LEASE, Node, until};

async fn holders(node: &Node, key: &str) -> usize {
    node.get(key).await.body["holders"]
        .as_array()
        .unwrap()
        .len()
}

pub async fn readers_share_and_queue_behind_a_writer(a: &Node, b: &Node) {
    let early = [
        a.take("rw?mode=shared").await,
        b.take("rw?mode=shared").await,
    ];
    let writer = a.queue("rw", "").await;
    b.post("rw?mode=shared").await.is(409);
    let late = [
        b.queue("rw", "mode=shared").await,
        a.queue("rw", "mode=shared").await,
        b.queue("rw", "mode=shared").await,
    ];
    for reader in &early {
        assert!(!writer.is_finished());
        b.release(reader).await.is(204);
    }
    let writer = writer.await.unwrap().is(201);
    assert_eq!((holders(b, "rw").await, b.waiting("rw").await), (1, 3));
    a.release(&writer).await.is(204);
    for reader in late {
        assert!(reader.await.unwrap().is(201).fence() > writer.fence());
    }
    assert_eq!(holders(a, "rw").await, 3);
}

pub async fn each_reader_has_its_own_term(a: &Node, b: &Node) {
    let long = a.take("short?mode=shared&ttl=1m").await;
    b.take("short?mode=shared&ttl=100ms").await;
    until(async || holders(a, "short").await == 1).await;
    assert_eq!(
        b.post("short").await.is(409).body["holders"][0]["fence"],
        long.fence()
    );
}

pub async fn a_semaphore_never_invents_permits(a: &Node, b: &Node) {
    let (first, second) = (
        a.take("permits?limit=2").await,
        b.take("permits?limit=2").await,
    );
    assert_eq!(first.text("mode"), "shared");
    for asker in ["limit=2", "limit=9", "mode=shared"] {
        a.post(&format!("permits?{asker}")).await.is(409);
    }
    a.release(&first).await.is(204);
    b.release(&first).await.is(410);
    a.post("permits?limit=1").await.is(409);
    let sent = Instant::now();
    a.take("permits?limit=2&ttl=500ms").await;
    b.take("permits?limit=2&wait=30s").await;
    assert!(sent.elapsed() >= Duration::from_millis(500));
    assert_eq!(holders(a, "permits").await, 2);
    a.renew(&second).await.is(200);
}

pub async fn a_set_is_all_or_nothing(a: &Node, b: &Node) {
    let keys = ["set/a", "set/b", "set/c"];
    let ask = json!({"keys": ["set/a", "set/b", "set/a", "set/c"], "lease": LEASE});
    let blocker = b.take("set/b").await;
    assert_eq!(
        a.set(Method::POST, ask.clone()).await.is(409).text("key"),
        "set/b"
    );
    assert!(!b.is_locked("set/a").await && !b.is_locked("set/c").await);
    b.release(&blocker).await.is(204);

    let grant = a.set(Method::POST, ask.clone()).await.is(201);
    assert!(
        grant.body["keys"] == json!(keys)
            && grant.body["fences"]["set/b"].as_u64() > Some(blocker.fence())
    );
    assert_eq!(
        b.set(Method::POST, ask.clone()).await.is(200).body["fences"],
        grant.body["fences"]
    );
    assert_eq!(
        b.renew(&grant).await.is(200).body["fences"],
        grant.body["fences"]
    );

    b.delete(&format!("set/a?lease={LEASE}")).await.is(204);
    a.set(Method::POST, ask.clone())
        .await
        .fails(409, "lease_mismatch", "other keys");
    a.set(
        Method::PATCH,
        json!({"keys": keys, "lease": LEASE, "ttl": "1h"}),
    )
    .await
    .fails(410, "not_held", "set/a");
    assert!(b.get("set/b").await.body["holders"][0]["ttl_ms"].as_u64() <= Some(30_000));
    b.set(Method::DELETE, ask).await.is(410);
    assert_eq!(a.list("prefix=set/").await.concat(), [""; 0]);
}

pub async fn opposed_sets_both_make_progress(a: &Node, b: &Node) {
    let inside = Cell::new(false);
    let client = async |node: &Node, keys: [&str; 2], seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..20 {
            let hang_up = Duration::from_micros(rng.u64(..3000));
            let doomed = node.set(
                Method::POST,
                json!({"keys": keys, "wait": "30s", "ttl": "100ms"}),
            );
            tokio::time::timeout(hang_up, doomed).await.ok();
            let grant = node
                .set(Method::POST, json!({"keys": keys, "wait": "30s"}))
                .await
                .is(201);
            assert!(!inside.replace(true), "two holders");
            for key in keys {
                assert_eq!(
                    b.get(key).await.body["holders"][0]["fence"],
                    grant.body["fences"][key]
                );
            }
            inside.set(false);
            a.release(&grant).await.is(204);
        }
    };
    tokio::join!(
        client(a, ["race/a", "race/b"], 1),
        client(b, ["race/b", "race/a"], 2)
    );
}

pub async fn a_thousand_keys_make_one_set(a: &Node, b: &Node) {
    let keys = |count| (0..count).map(|n| format!("bulk/{n}")).collect::<Vec<_>>();
    a.set(Method::POST, json!({"keys": keys(1001)}))
        .await
        .fails(413, "too_large", "1000");
    let grant = a
        .set(Method::POST, json!({"keys": keys(1000)}))
        .await
        .is(201);
    assert_eq!(grant.body["fences"].as_object().unwrap().len(), 1000);
    let hand_over = async {
        a.has_waiting("bulk/999", 1).await;
        a.set(
            Method::DELETE,
            json!({"keys": keys(1000), "lease": grant.text("lease")}),
        )
        .await
        .is(204);
    };
    tokio::join!(
        b.set(Method::POST, json!({"keys": keys(1000), "wait": "30s"})),
        hand_over
    )
    .0
    .is(201);
}

pub async fn min_hold_outlasts_the_lease(a: &Node, b: &Node) {
    let grant = a.take("cron?min_hold=1h&owner=host-1").await;
    b.release(&grant).await.is(204);
    a.release(&grant).await.is(410);
    a.renew(&grant).await.is(410);
    assert_eq!(
        b.post("cron").await.is(409).body["holders"][0]["owner"],
        "host-1"
    );
    a.delete(&format!("{}&min_hold=0", grant.header("location")))
        .await
        .is(204);

    b.release(&b.take("cron?min_hold=1h").await).await.is(204);
    a.delete("cron?force=true").await.is(204);

    let sent = Instant::now();
    a.take("cron?min_hold=600ms&ttl=100ms").await;
    b.take("cron?wait=30s").await;
    assert!(sent.elapsed() >= Duration::from_millis(600));
}

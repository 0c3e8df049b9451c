use std::collections::BTreeSet;

use latchd::api::Timestamp;
use reqwest::Method;
use serde_json::json;

use crate::support::Node;

pub async fn a_list_pages_through_a_prefix(a: &Node, b: &Node) {
    // To Redis, the first prefix would be a pattern that the others match.
    let keys: BTreeSet<_> = (0..150).map(|n| format!("l*[s]?/{n}")).collect();
    a.set(Method::POST, json!({"keys": keys, "ttl": "5m"}))
        .await
        .is(201);
    a.set(Method::POST, json!({"keys": ["lists/1", "l*[s]"]}))
        .await
        .is(201);
    for page_size in [1, 7, 100, 1000] {
        let pages = b
            .list(&format!("prefix=l*[s]%3F/&page_size={page_size}"))
            .await;
        assert!(pages.iter().all(|page| page.len() <= page_size));
        assert_eq!(pages.concat().into_iter().collect::<BTreeSet<_>>(), keys);
    }
    let found = b.list("prefix=l*&contains=S]%3F/14&page_size=4").await;
    assert!(found.iter().all(|page| page.len() <= 4));
    assert_eq!(
        found.concat().into_iter().collect::<BTreeSet<_>>().len(),
        11
    );
    let _waiter = a.queue("lists/1", "").await;
    let page = b
        .get("/locks?prefix=lists/&contended=true")
        .await
        .is(200)
        .body;
    assert!(page["locks"][0]["key"] == "lists/1" && page["locks"][0]["waiting"] == 1);
    assert_eq!(b.list("prefix=l*&contended=true").await.concat(), [""; 0]);
}

pub async fn a_stream_reports_every_change_in_order(a: &Node, b: &Node) {
    let mut events = b.events("prefix=watched/").await;
    a.take("unwatched").await;
    for (taker, ender, ending) in [
        (a, b, "released"),
        (b, a, "released"),
        (a, a, "forced"),
        (a, b, "expired"),
    ] {
        let ttl = if ending == "expired" { "100ms" } else { "30s" };
        let grant = taker
            .take(&format!("watched/x?ttl={ttl}&owner=a%0A%0Aevent:%20forged"))
            .await;
        match ending {
            "released" => drop(ender.release(&grant).await),
            "forced" => drop(ender.delete("watched/x?force=true").await),
            _ => {}
        }
        let data =
            json!({"key": "watched/x", "fence": grant.fence(), "owner": "a\n\nevent: forged"});
        for name in ["acquired", ending] {
            let mut event = events.expect(name).await;
            let at = event.as_object_mut().unwrap().remove("at").unwrap();
            assert!(
                at.as_str().unwrap().parse::<Timestamp>().is_ok() && event == data,
                "{event}"
            );
        }
    }
}

pub async fn a_key_stream_opens_with_its_state(a: &Node, b: &Node) {
    let leader = a.take("leader?owner=10.0.0.1").await;
    let mut events = b.events("key=leader").await;
    assert_eq!(
        events.expect("state").await["holders"][0]["owner"],
        "10.0.0.1"
    );
    let successor = b.queue("leader", "owner=10.0.0.2").await;
    a.take("leader/other").await;
    a.release(&leader).await.is(204);
    assert_eq!(events.expect("released").await["owner"], "10.0.0.1");
    assert_eq!(
        events.expect("acquired").await["fence"],
        successor.await.unwrap().fence()
    );
}

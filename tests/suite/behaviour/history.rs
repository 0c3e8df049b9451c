use serde_json::{Value, json};

use crate::support::{Node, until};

async fn history(node: &Node, query: &str) -> Vec<Value> {
    let (mut leases, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = node
            .get(&format!("/history?{query}&cursor={cursor}"))
            .await
            .is(200)
            .body;
        leases.extend(page["leases"].as_array().unwrap().clone());
        match page["cursor"].as_str() {
            Some(next) => cursor = next.into(),
            None => return leases,
        }
    }
}

pub async fn a_holder_that_keeps_renewing_ends_at_its_max_hold(a: &Node, b: &Node) {
    let hung = a.take("hung?ttl=1m&max_hold=1s").await;
    assert_eq!(hung.number("ttl_ms"), 1000);
    until(async || {
        let renewal = b.renew(&hung).await;
        assert!(renewal.status == 410 || renewal.body["expires_at"] == hung.body["expires_at"]);
        renewal.status == 410
    })
    .await;
    until(async || a.renew(&hung).await.body["end"] == "expired").await;
    until(async || b.renew(&hung).await.body["ended_at"] == hung.body["expires_at"]).await;
}

pub async fn the_history_tells_who_held_a_key_and_how_that_ended(a: &Node, b: &Node) {
    let long = a.take("past/1?owner=long").await;
    a.take("past/2?owner=dead&ttl=1100ms").await;
    a.frees("past/2").await;
    b.release(&long).await.is(204);
    let stuck = b.take("past/1?owner=stuck").await;
    a.delete("past/1?force=true&reason=it%20hangs")
        .await
        .is(204);

    let leases = history(b, "prefix=past/&page_size=2").await;
    let ends: Vec<_> = leases
        .iter()
        .map(|lease| json!([lease["owner"], lease["end"]]))
        .collect();
    assert_eq!(
        json!(ends),
        json!([
            ["stuck", "forced"],
            ["long", "released"],
            ["dead", "expired"]
        ])
    );
    assert!(leases[0]["by"] == "anonymous" && leases[0]["reason"] == "it hangs");
    assert!(
        leases[0]["fence"] == stuck.fence()
            && !json!(leases).to_string().contains(stuck.text("lease"))
    );
    assert_eq!(history(a, "prefix=past/").await, leases);
    let at = leases[1]["acquired_at"]
        .as_str()
        .unwrap()
        .replace('Z', "+00:00");
    assert_eq!(
        history(a, &format!("key=past/1&at={at}")).await,
        leases[1..2]
    );
    until(async || b.renew(&stuck).await.is(410).body["reason"] == "it hangs").await;
}

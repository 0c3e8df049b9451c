//! Several nodes at once on one shared store.

use futures_util::future::join_all;
use latchd::{
    lock::{NodeId, Stamp, StoreTime},
    store::{Backend, Change, Commit, HistoryEntry, SHELVES, Write},
};

use super::subjects::open;

const NODES: u64 = 4;
const WINS: u64 = 100;

/// Each node adds to a count that two keys hold. No addition may be lost, or be seen by halves.
pub async fn commits_are_serial(url: &str) {
    let backends = join_all((0..NODES).map(|_| open(url))).await;
    let counts = (1..).zip(&backends);
    let counts = counts.map(|(node, backend)| count_up(NodeId(node), backend));
    let mut wins = join_all(counts).await.concat();
    wins.sort();
    assert!(wins.iter().map(|(_, count)| *count).eq(1..=NODES * WINS));

    let history = backends[0].store.history([0; SHELVES], 1000).await.unwrap();
    let entries = history.entries.iter();
    assert!(
        entries
            .map(|(_, number, stored)| (stored.stamp, *number))
            .eq(wins)
    );
}

/// Returns the stamp and the count of each write.
async fn count_up(node: NodeId, backend: &Backend) -> Vec<(Stamp, u64)> {
    let header = backend
        .store
        .commit(Commit::default())
        .await
        .unwrap()
        .header;
    let (mut wins, mut expected, mut count) = (Vec::new(), None, 0_u64);
    while wins.len() < WINS as usize {
        let change = |key: &str| Change {
            key: key.parse().unwrap(),
            expected,
            write: Write::Put((count + 1).to_be_bytes().into()),
            group: 0,
            reserve: false,
        };
        let commit = Commit {
            node,
            epoch: header.epoch,
            not_after: StoreTime::NEVER,
            changes: vec![change("left"), change("right")],
            history: vec![HistoryEntry {
                group: 0,
                shelf: 0,
                bytes: [].into(),
            }],
            shelf_size: 1000,
            ..Commit::default()
        };
        let receipt = backend.store.commit(commit).await.unwrap();
        match &receipt.lost[..] {
            [] => {
                (expected, count) = (receipt.stamp, count + 1);
                wins.push((receipt.stamp.unwrap(), count));
            }
            [left, right] => {
                assert_eq!(left.current, right.current);
                let current = left.current.as_ref().unwrap();
                expected = Some(current.stamp);
                count = u64::from_be_bytes(current.body.bytes()[..].try_into().unwrap());
            }
            half => panic!("{half:?}"),
        }
    }
    wins
}

//! The bytes of one row of the log: a checksum, a [`Head`], and any number of entries.

use serde::{Deserialize, Serialize};

use crate::{
    lock::{Key, Stamp, StoreTime},
    store::{contract::Stored, table::Table},
};

/// About what a row takes on disk beside its entries.
pub const OVERHEAD_BYTES: usize = 40;

/// What a row says of the log as a whole.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub store_id: u64,
    pub last_stamp: Stamp,
    /// The oldest row that the log must still have.
    pub first_row: i64,
}

/// A key, and its new record or none.
type Entry<'a, K> = (K, Option<(Stamp, StoreTime, &'a [u8])>);

pub fn put(entries: &mut Vec<u8>, key: &Key, stored: Option<&Stored>) {
    let entry: Entry<&Key> = (
        key,
        stored.map(|stored| (stored.stamp, stored.at, &*stored.body)),
    );
    *entries =
        postcard::to_extend(&entry, std::mem::take(entries)).expect("an entry always encodes");
}

pub fn encode(head: &Head, entries: &[u8]) -> Vec<u8> {
    let mut row = postcard::to_extend(head, vec![0; 4]).expect("a head always encodes");
    row.extend_from_slice(entries);
    let checksum = crc32fast::hash(&row[4..]);
    row[..4].copy_from_slice(&checksum.to_le_bytes());
    row
}

/// Applies a row to `table`. Returns `None` if it is damaged.
pub fn replay(row: &[u8], table: &mut Table) -> Option<Head> {
    let (checksum, rest) = row.split_first_chunk()?;
    if crc32fast::hash(rest) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let (head, mut rest) = postcard::take_from_bytes::<Head>(rest).ok()?;
    while !rest.is_empty() {
        let ((key, record), tail) = postcard::take_from_bytes::<Entry<Key>>(rest).ok()?;
        table.set(
            key,
            record.map(|(stamp, at, body)| Stored {
                stamp,
                at,
                body: body.into(),
            }),
        );
        rest = tail;
    }

    Some(head)
}

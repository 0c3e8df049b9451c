//! The bytes of one row of the log: a checksum, a [`Head`], and any number of entries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    lock::{Key, Stamp, StoreTime},
    store::{
        body::Body,
        clock::Reading,
        contract::{SHELVES, Secret, Stored},
        host::random_secret,
        table::Table,
    },
};

/// The format of the rows and of the marker.
pub const LOG_VERSION: u32 = crate::store::contract::FORMAT_VERSION;

/// About what a row takes on disk beside its entries.
pub const OVERHEAD_BYTES: usize = 106;

/// What a row says of the log as a whole.
///
/// It is stored with its length, and a reader skips what it does not know. So it can grow at its end.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub store_id: u64,
    pub last_stamp: Stamp,
    /// The oldest row that the log must still have.
    pub first_row: i64,
    /// The row that the marker named when this one was written.
    pub marked_row: i64,
    /// When it was written. Version 1 went by the wall clock, and saved none.
    pub clocks: Option<Reading>,
    /// Version 1 had none, and gets a new one.
    pub secret: Secret,
}

impl Head {
    /// That of a log with no rows yet.
    pub fn first(store_id: u64) -> Self {
        Self {
            store_id,
            last_stamp: Stamp::ZERO,
            first_row: 1,
            marked_row: 0,
            clocks: None,
            secret: random_secret(),
        }
    }

    /// Splits a row's head from its entries.
    fn take(version: u32, bytes: &[u8]) -> postcard::Result<(Self, &[u8])> {
        if version == 1 {
            let ((store_id, last_stamp, first_row), entries) = postcard::take_from_bytes(bytes)?;
            let head = Self {
                last_stamp,
                first_row,
                ..Self::first(store_id)
            };
            return Ok((head, entries));
        }
        let (head, entries) = postcard::take_from_bytes::<&[u8]>(bytes)?;
        Ok((postcard::from_bytes(head)?, entries))
    }
}

/// What follows the key in an entry.
#[derive(Serialize, Deserialize)]
enum Outcome<S, Piece> {
    Deleted,
    Put(S),
    Appended {
        to: Stamp,
        stamp: Stamp,
        at: StoreTime,
        piece: Piece,
    },
}

/// No key is empty, so an entry that starts with a length of 0 is one of the history.
const HISTORY_TAG: u8 = 0;

/// The tag, the size of a shelf, the shelf, the number, and what is kept under it.
type HistoryEntry<S> = (u8, u16, u8, u64, S);

/// What the rows so far add up to.
#[derive(Default)]
pub struct Replayed {
    pub table: Table,
    /// By shelf and number, as a rewrite copies old entries after newer ones.
    pub history: BTreeMap<(u8, u64), Stored>,
    pub shelf_size: u16,
}

pub fn put(entries: &mut Vec<u8>, key: &Key, stored: &Stored) {
    add(entries, &(key, Outcome::<_, ()>::Put(stored)));
}

/// For the write that has just given `key` this record, or none.
pub fn put_change(entries: &mut Vec<u8>, key: &Key, stored: Option<&Stored>) {
    let outcome = match stored {
        Some(&Stored {
            stamp,
            at,
            ref body,
        }) if let Some((to, piece)) = body.last_append() => Outcome::Appended {
            to,
            stamp,
            at,
            piece: Body::from(piece.clone()),
        },
        Some(stored) => Outcome::Put(stored),
        None => Outcome::Deleted,
    };
    add(entries, &(key, outcome));
}

pub fn put_history(
    entries: &mut Vec<u8>,
    (shelf, number, stored): (u8, u64, &Stored),
    shelf_size: u16,
) {
    let entry: HistoryEntry<&Stored> = (HISTORY_TAG, shelf_size, shelf, number, stored);
    add(entries, &entry);
}

fn add(entries: &mut Vec<u8>, entry: &impl Serialize) {
    *entries =
        postcard::to_extend(entry, std::mem::take(entries)).expect("an entry always encodes");
}

pub fn encode(head: &Head, entries: &[u8]) -> Vec<u8> {
    let mut row = postcard::to_stdvec(head)
        .and_then(|head| postcard::to_extend(&head, vec![0; 4]))
        .expect("a head always encodes");
    row.extend_from_slice(entries);
    let checksum = crc32fast::hash(&row[4..]);
    row[..4].copy_from_slice(&checksum.to_le_bytes());
    row
}

/// Applies a row to `replayed`. Returns `None` if it is damaged.
pub fn replay(version: u32, row: &[u8], replayed: &mut Replayed) -> Option<Head> {
    let (checksum, rest) = row.split_first_chunk()?;
    if crc32fast::hash(rest) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let (head, mut rest) = Head::take(version, rest).ok()?;
    while let Some(&first) = rest.first() {
        if first == HISTORY_TAG {
            let ((_, size, shelf, number, stored), tail) =
                postcard::take_from_bytes::<HistoryEntry<Stored>>(rest).ok()?;
            if usize::from(shelf) >= SHELVES || number == 0 {
                return None;
            }
            replayed.history.insert((shelf, number), stored);
            (replayed.shelf_size, rest) = (size, tail);
            continue;
        }
        let ((key, outcome), tail): ((Key, Outcome<Stored, &[u8]>), _) =
            postcard::take_from_bytes(rest).ok()?;
        let table = &mut replayed.table;
        match outcome {
            Outcome::Deleted => table.set(key, None),
            Outcome::Put(stored) => table.set(key, Some(stored)),
            // If a rewrite has dropped what this was appended to, its copy of the whole is yet to come.
            Outcome::Appended {
                to,
                stamp,
                at,
                piece,
            } => {
                if let Some(old) = table.get(&key).filter(|old| old.stamp == to) {
                    table.set(key, Some(old.appended(piece.into(), stamp, at)));
                }
            }
        }
        rest = tail;
    }

    Some(head)
}

//! The history: a second hash in the partition's slot, with a ring of fields for each shelf.
//!
//! The scripts do not declare that hash among their keys. If they did, Redis would refuse every
//! commit while a slot is on the move and only one of the two hashes has arrived.

use bytes::{Buf, BufMut};
use redis::Value;

use crate::{
    lock::{Stamp, StoreTime},
    store::contract::{Commit, HistoryPage, SHELVES, Stored},
};

/// What `commit.lua` and `history.lua` both know of the hash.
///
/// The field with no name has the counters: each shelf's last number, and the size of a shelf. Any
/// other is a slot of a shelf, and has an entry's shelf (from 1), number, stamp, time and bytes.
pub const LAYOUT: &str = "\
local SHELVES, COUNTERS, COUNTERS_SIZE = 6, '>I6I6I6I6I6I6I2', 38
local SLOT, ENTRY, ENTRY_SIZE = '>BI2', '>BI6I8I8', 23
local CHUNK = 2000 -- `unpack` fails at about 8,000 values
";
const _: () = assert!(SHELVES == 6);

/// A commit's entries, as `commit.lua` takes them.
pub fn pack(commit: &Commit, may_create: bool) -> Vec<u8> {
    let mut packed = vec![may_create.into()];
    packed.put_u16(commit.kept_on_a_shelf());
    for entry in &commit.history {
        packed.put_u32(entry.group);
        packed.put_u8(entry.shelf + 1);
        packed.put_u32(entry.bytes.len() as u32);
        packed.extend_from_slice(&entry.bytes);
    }
    packed
}

/// Unpacks the reply of `history.lua`.
pub fn page(reply: Value) -> Option<HistoryPage> {
    let mut parts = reply.into_sequence().ok()?.into_iter();
    let mut page = HistoryPage::default();
    for last in &mut page.last {
        *last = redis::from_redis_value(parts.next()?).ok()?;
    }
    page.entries.extend(parts.filter_map(entry));
    Some(page)
}

fn entry(value: Value) -> Option<(u8, u64, Stored)> {
    let Value::BulkString(bytes) = value else {
        return None;
    };
    let mut bytes = &bytes[..];
    let shelf = bytes.try_get_u8().ok()?.wrapping_sub(1);
    let number = bytes.try_get_uint(6).ok()?;
    let stored = Stored {
        stamp: Stamp(bytes.try_get_u64().ok()?),
        at: StoreTime::from_micros(bytes.try_get_u64().ok()?),
        body: bytes.into(),
    };
    (usize::from(shelf) < SHELVES).then_some((shelf, number, stored))
}

//! The bytes of one record in the hash, and their checksums.
//!
//! A value is its stamp, its time, three zeros, the sum of those two numbers, a CRC-32 of the key
//! and the record, and the record. The script writes what comes before the CRC. In format version 1
//! the record followed the time at once, and no record starts with three zeros.

use bytes::Buf;

use crate::{
    lock::{Key, Stamp, StoreTime},
    store::contract::Stored,
};

/// What stands in front of a value while its next write is reserved: `R`, a deadline and a node.
const RESERVATION_BYTES: usize = 17;

/// What the script needs to write `record`.
pub fn seal(key: &Key, record: &[u8], sealed: &mut Vec<u8>) {
    sealed.clear();
    sealed.extend(checksum(key, record).to_be_bytes());
    sealed.extend(record);
}

/// A damaged value gets an empty body, which no record has, so it never reads as a free key.
pub fn open(key: &Key, value: &[u8]) -> Stored {
    let damaged = || Stored {
        stamp: Stamp::ZERO,
        at: StoreTime::ZERO,
        body: [].into(),
    };
    open_if_sound(key, value).unwrap_or_else(damaged)
}

fn open_if_sound(key: &Key, mut value: &[u8]) -> Option<Stored> {
    if value.starts_with(b"R") {
        value = value.get(RESERVATION_BYTES..)?;
    }
    let (stamp, at) = (value.try_get_u64().ok()?, value.try_get_u64().ok()?);
    let [0, sum @ ..] = &stamp.checked_add(at)?.to_be_bytes() else {
        return None;
    };
    // Either is enough to tell the format, so that damage to one cannot pass for format version 1.
    if value.starts_with(&[0; 3]) || value.get(3..10) == Some(sum) {
        value = value.strip_prefix(&[0; 3])?.strip_prefix(sum)?;
        let crc = value.try_get_u32().ok()?;
        if crc != checksum(key, value) {
            return None;
        }
    }
    Some(Stored {
        stamp: Stamp(stamp),
        at: StoreTime::from_micros(at),
        body: value.into(),
    })
}

fn checksum(key: &Key, record: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key.as_bytes());
    crc.update(record);
    crc.finalize()
}

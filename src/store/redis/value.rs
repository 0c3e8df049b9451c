//! The bytes of one record in the hash, and their checksums.
//!
//! A value is its stamp, its time, three zeros and the sum of those numbers; then `P`, a CRC-32 of the
//! key and the bytes, and the bytes. The script writes what comes before the letter. One that follows
//! others has `A`, their number and their size in place of `P`, and that number is in its sum too.
//! In format version 1 the record followed the time at once, and no record starts with three zeros.
//!
//! To append is to move the key's value to a field of its own, and put a new one in its place.

use bytes::Buf;
use redis::Value;

use crate::{
    lock::{Key, Stamp, StoreTime},
    store::{body::Body, contract::Stored},
};

/// The constants and functions that the scripts share.
pub const LAYOUT: &str = include_str!("value.lua");

/// What stands in front of a value while its next write is reserved: `R`, a deadline and a node.
const RESERVATION_BYTES: usize = 17;

/// One value of a record.
struct Piece<'a> {
    stamp: Stamp,
    at: StoreTime,
    number: usize,
    bytes: &'a [u8],
}

/// What the script needs to write `bytes`, after the letter for `how`.
pub fn seal(how: u8, key: &Key, bytes: &[u8], sealed: &mut Vec<u8>) {
    sealed.clear();
    sealed.reserve(5 + bytes.len());
    sealed.push(how);
    sealed.extend(checksum(key, bytes).to_be_bytes());
    sealed.extend(bytes);
}

/// The size of the whole record whose last value this is, and whether it has others.
pub fn measure(value: &[u8]) -> (usize, bool) {
    let rest = unreserved(value).and_then(|value| value.get(16..)?.strip_prefix(&[0; 3])?.get(7..));
    let (number, earlier_bytes) = rest
        .and_then(|mut rest| place(&mut rest))
        .unwrap_or_default();
    (value.len() + earlier_bytes, number > 0)
}

/// Reads what `whole` in `value.lua` returns, if there is a record.
///
/// A damaged one gets an empty body, which no record has, so it never reads as a free key.
pub fn open(key: &Key, reply: &Value) -> Option<Stored> {
    let values = match reply {
        Value::Nil | Value::Boolean(false) => return None,
        Value::Array(values) => values,
        only => std::slice::from_ref(only),
    };
    Some(join(key, values).unwrap_or(Stored {
        stamp: Stamp::ZERO,
        at: StoreTime::ZERO,
        body: Body::default(),
    }))
}

fn join(key: &Key, values: &[Value]) -> Option<Stored> {
    let piece = |number| match &values[number] {
        Value::BulkString(value) => read(key, value).filter(|piece| piece.number == number),
        _ => None,
    };
    let Piece {
        stamp, at, bytes, ..
    } = piece(values.len().checked_sub(1)?)?;
    if values.len() == 1 {
        return Some(Stored {
            stamp,
            at,
            body: bytes.into(),
        });
    }
    let pieces = (0..values.len()).map(|number| Some(piece(number)?.bytes));
    let body = pieces.collect::<Option<Vec<_>>>()?.concat().into();
    Some(Stored { stamp, at, body })
}

fn read<'a>(key: &Key, value: &'a [u8]) -> Option<Piece<'a>> {
    let mut bytes = unreserved(value)?;
    let (stamp, at) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
    let mut after_sum = bytes.get(10..).unwrap_or_default();
    let place = place(&mut after_sum);
    let has_sum = place.is_some_and(|(number, _)| {
        stamp.checked_add(at) == (&bytes[3..10]).get_uint(7).checked_sub(number as u64)
    });
    let mut number = 0;
    // Either is enough to tell the format, so that damage to one cannot pass for format version 1.
    if bytes.starts_with(&[0; 3]) || has_sum {
        (number, _) = place.filter(|_| has_sum && bytes.starts_with(&[0; 3]))?;
        bytes = after_sum;
        // What stands in for a large value has neither bytes nor a CRC.
        let is_stand_in = number == 1 && bytes.is_empty();
        if !is_stand_in && bytes.try_get_u32().ok()? != checksum(key, bytes) {
            return None;
        }
    }
    Some(Piece {
        stamp: Stamp(stamp),
        at: StoreTime::from_micros(at),
        number,
        bytes,
    })
}

/// Takes off how many values come before this one, and their size.
fn place(bytes: &mut &[u8]) -> Option<(usize, usize)> {
    match bytes.try_get_u8().ok()? {
        b'P' => Some((0, 0)),
        b'A' => Some((
            bytes.try_get_uint(3).ok()? as usize,
            bytes.try_get_u32().ok()? as usize,
        )),
        _ => None,
    }
}

fn unreserved(value: &[u8]) -> Option<&[u8]> {
    match value {
        [b'R', ..] => value.get(RESERVATION_BYTES..),
        _ => Some(value),
    }
}

fn checksum(key: &Key, bytes: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key.as_bytes());
    crc.update(bytes);
    crc.finalize()
}

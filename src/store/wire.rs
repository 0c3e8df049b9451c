//! The bytes that the scripts of Redis and PostgreSQL both send.

use bytes::Buf;

use super::contract::{Epoch, Notice};
use crate::lock::{Stamp, StoreTime};

/// Four numbers, the count of the lost groups, those groups, and the notes.
pub fn notice(mut message: &[u8]) -> Option<Notice> {
    let [epoch, roll_version, stamp, at] = numbers(&mut message)?;
    let lost = message.try_get_u32().ok()?;
    let lost_groups = (0..lost)
        .map(|_| message.try_get_u32().ok())
        .collect::<Option<_>>()?;
    Some(Notice {
        epoch: Epoch(epoch),
        roll_version: Stamp(roll_version),
        stamp: Stamp(stamp),
        at: StoreTime::from_micros(at),
        lost_groups,
        notes: message.into(),
    })
}

/// Takes `N` big-endian numbers off the front.
pub fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    (bytes.len() >= 8 * N).then(|| std::array::from_fn(|_| bytes.get_u64()))
}

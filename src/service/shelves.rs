//! How ended leases are stored: on shelves by their length, so that a flood of short ones pushes out only its like.

use std::time::Duration;

use crate::{
    lock::{End, Ending, Fence},
    store::{HistoryEntry, SHELVES, Stored},
};

/// Forced leases have shelf 0. Any other goes on the first of the rest whose least length it has.
const LEAST_SECONDS: [u64; SHELVES - 1] = [60, 10, 2, 1, 0];

/// How many leases a shelf of each partition keeps.
pub fn size(partitions: usize) -> u32 {
    (10_000 / partitions).max(2000) as u32
}

/// It is stored with the moments that the store's wall clock showed, as that is what people ask by.
pub fn entry(ending: &Ending, group: u32, ahead_of_wall: i64) -> HistoryEntry {
    let length = ending.ended_at.since(ending.acquired_at);
    let too_long = LEAST_SECONDS
        .iter()
        .take_while(|least| length < Duration::from_secs(**least));
    let shelf = match ending.end {
        End::Forced => 0,
        End::Released | End::Expired => 1 + too_long.count() as u8,
    };
    let stored = Ending {
        acquired_at: ending.acquired_at.shifted(-ahead_of_wall),
        ended_at: ending.ended_at.shifted(-ahead_of_wall),
        ..ending.clone()
    };
    let bytes = postcard::to_stdvec(&stored)
        .expect("an ending always encodes")
        .into();
    HistoryEntry {
        group,
        shelf,
        bytes,
    }
}

/// `None` if it is damaged.
pub fn decode(stored: &Stored) -> Option<Ending> {
    let mut ending: Ending = postcard::from_bytes(&stored.body.bytes()).ok()?;
    ending.fence = ending.fence.settled(stored.stamp);
    let latest = ending.acquired_at.max(ending.ended_at);
    (latest.as_micros() <= Fence::MAX).then_some(ending)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::{Mode, StoreTime};

    #[test]
    fn brief_long_and_forced_leases_have_shelves_of_their_own() {
        let shelf = |(millis, end)| {
            let ending = Ending {
                key: "k".parse().unwrap(),
                lease: "0123456789abcdef".parse().unwrap(),
                fence: Fence::ZERO,
                owner: None,
                mode: Mode::Exclusive,
                acquired_at: StoreTime::ZERO,
                ended_at: StoreTime::ZERO + Duration::from_millis(millis),
                end,
                by: None,
                reason: None,
            };
            entry(&ending, 0, 0).shelf
        };
        let leases = [
            (100, End::Forced),
            (60_000, End::Released),
            (1000, End::Expired),
            (100, End::Expired),
        ];
        assert_eq!(leases.map(shelf), [0, 1, 4, 5]);
    }
}

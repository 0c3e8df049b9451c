//! The list of the nodes that may hold leases, as every node and the store keep it.
//!
//! Two rolls merge to the same one in any order, so nodes can put it back without taking turns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::clock::Anchor;
use crate::lock::NodeId;

/// How many departures a roll remembers. An older one only costs a wait if its node turns up on a stale roll.
const DEPARTURES_KEPT: usize = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Roll {
    members: BTreeMap<Seat, Member>,
    departed: BTreeMap<Seat, Strike>,
}

/// That a seat was struck off.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Strike {
    /// Its number among all departures.
    number: u64,
    /// The member's `turns` then. It does not count against a member that has come further since.
    turns: u32,
}

/// One stay of a node on the roll. A node that was struck off and comes back takes a new seat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    pub stay: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// What operators know the node by.
    pub name: String,
    /// Rises when it is retired, and when it comes back. The higher count wins a merge.
    turns: u32,
}

impl Member {
    /// A retired node can write nothing until it returns, so the others can take over its leases.
    pub fn is_retired(&self) -> bool {
        self.turns % 2 == 1
    }
}

impl Roll {
    pub fn members(&self) -> impl Iterator<Item = (Seat, &Member)> {
        self.members.iter().map(|(seat, member)| (*seat, member))
    }

    pub fn member(&self, seat: Seat) -> Option<&Member> {
        self.members.get(&seat)
    }

    /// Whether `node` is on the roll, and not retired.
    pub fn is_active(&self, node: NodeId) -> bool {
        self.members()
            .any(|(seat, member)| seat.node == node && !member.is_retired())
    }

    /// Whether this roll shows that `seat` was struck off, and has been in use since `earlier` was.
    pub fn has_outlived(&self, seat: Seat, earlier: &Self) -> bool {
        let since = self.departures().saturating_sub(earlier.departures());
        since > DEPARTURES_KEPT as u64 || (since > 0 && self.has_departed(seat))
    }

    pub fn has_departed(&self, seat: Seat) -> bool {
        self.departed.contains_key(&seat) && !self.members.contains_key(&seat)
    }

    /// Puts `seat` on the roll, or takes it out of retirement.
    pub fn join(&mut self, seat: Seat, name: &str) {
        let member = self.members.entry(seat).or_insert_with(|| Member {
            name: name.into(),
            turns: 0,
        });
        member.turns += u32::from(member.is_retired());
    }

    /// Voids a strike of `seat` that the store has lost, should some node still remember it.
    pub fn renew(&mut self, seat: Seat) {
        if let Some(member) = self.members.get_mut(&seat) {
            member.turns += 2;
        }
    }

    pub fn retire(&mut self, seat: Seat) {
        if let Some(member) = self.members.get_mut(&seat) {
            member.turns |= 1;
        }
    }

    /// Takes `seat` off for good, once nothing that it wrote depends on it.
    pub fn strike(&mut self, seat: Seat) {
        if let Some(Member { turns, .. }) = self.members.remove(&seat) {
            let number = self.departures() + 1;
            self.departed.insert(seat, Strike { number, turns });
            self.forget_old_departures();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (seat, member) in &other.members {
            let own = self.members.entry(*seat).or_insert_with(|| member.clone());
            own.turns = own.turns.max(member.turns);
        }
        for (seat, strike) in &other.departed {
            let own = self.departed.entry(*seat).or_default();
            own.number = own.number.max(strike.number);
            own.turns = own.turns.max(strike.turns);
        }
        self.members.retain(|seat, member| {
            self.departed
                .get(seat)
                .is_none_or(|strike| strike.turns < member.turns)
        });
        self.forget_old_departures();
    }

    /// The bytes for the store: a CRC-32, the roll and the writer's clock. Later formats can add to the end.
    pub fn encode(&self, anchor: &Anchor) -> Vec<u8> {
        let mut bytes =
            postcard::to_extend(&(self, anchor), vec![0; 4]).expect("a roll always encodes");
        let checksum = crc32fast::hash(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_be_bytes());
        bytes
    }

    /// A damaged roll counts as an empty one, and the nodes put theirs back.
    pub fn decode(bytes: &[u8]) -> (Self, Option<Anchor>) {
        let is_whole = |(checksum, rest): &(&[u8; 4], &[u8])| {
            crc32fast::hash(rest).to_be_bytes() == **checksum
        };
        let whole = bytes.split_first_chunk().filter(is_whole);
        let (roll, anchor) = whole
            .and_then(|(_, rest)| postcard::from_bytes::<(Self, Anchor)>(rest).ok())
            .unzip();
        (roll.unwrap_or_default(), anchor)
    }

    fn departures(&self) -> u64 {
        self.departed
            .values()
            .map(|strike| strike.number)
            .max()
            .unwrap_or(0)
    }

    fn forget_old_departures(&mut self) {
        let forgotten = self.departures().saturating_sub(DEPARTURES_KEPT as u64);
        self.departed.retain(|_, strike| strike.number > forgotten);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(node: u64) -> Seat {
        Seat {
            node: NodeId(node),
            stay: 0,
        }
    }

    #[test]
    fn a_stale_roll_neither_drops_a_newcomer_nor_brings_back_one_that_has_left() {
        let mut stale = Roll::default();
        stale.join(seat(1), "one");
        stale.join(seat(2), "two");
        let mut fresh = stale.clone();
        fresh.strike(seat(1));
        fresh.retire(seat(2));
        fresh.join(seat(3), "three");
        assert!(fresh.has_outlived(seat(1), &stale) && !fresh.has_outlived(seat(2), &stale));
        for (mut one, other) in [(stale.clone(), &fresh), (fresh.clone(), &stale)] {
            one.merge(other);
            assert_eq!(one, fresh);
        }
    }

    #[test]
    fn a_strike_that_was_lost_does_not_count_against_a_node_that_has_come_back() {
        let mut back = Roll::default();
        back.join(seat(1), "one");
        let mut stale = back.clone();
        stale.retire(seat(1));
        stale.strike(seat(1));
        back.renew(seat(1));
        back.merge(&stale);
        assert!(back.is_active(NodeId(1)) && !back.has_departed(seat(1)));
    }

    #[test]
    fn a_damaged_roll_reads_as_none() {
        let mut roll = Roll::default();
        roll.join(seat(1), "one");
        let bytes = roll.encode(&Anchor::default());
        assert_eq!(Roll::decode(&bytes).0, roll);
        for position in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[position] ^= 1;
            assert_eq!(Roll::decode(&damaged).0, Roll::default());
        }
    }
}

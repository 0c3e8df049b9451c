//! What a node takes over from the dead nodes whose state it found in its state folder.

use super::{
    clock::Anchor,
    roll::{Roll, Seat},
    standing::{Fate, Standing},
};
use crate::{
    lock::Stamp,
    store::{Header, Mark, Saved, StoreId},
};

#[derive(Debug, Clone, Default)]
pub struct Heritage {
    standings: Vec<Standing>,
    seen: Stamp,
}

impl Heritage {
    pub fn new(saved: &Saved) -> Self {
        let decode = |bytes: &Vec<u8>| Standing::decode(bytes);
        let mut standings: Vec<_> = saved.standings.values().filter_map(decode).collect();
        for standing in &mut standings {
            standing.complete &= !saved.damaged;
        }
        let stamps = saved.records.values().map(|stored| stored.stamp);
        let seen = stamps
            .chain(standings.iter().map(|standing| standing.seen))
            .max();
        Self {
            standings,
            seen: seen.unwrap_or_default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.standings.is_empty()
    }

    /// The highest stamp that they had seen.
    pub fn seen(&self) -> Stamp {
        self.seen
    }

    pub fn store_id(&self) -> StoreId {
        self.standings
            .last()
            .map(|standing| standing.store_id)
            .unwrap_or_default()
    }

    /// All that they knew of the roll.
    pub fn roll(&self) -> Roll {
        let mut roll = Roll::default();
        self.standings
            .iter()
            .for_each(|standing| roll.merge(&standing.roll));
        roll
    }

    /// Their seats, and whether each has left all of its leases.
    pub fn seats(&self) -> Vec<(Seat, bool)> {
        self.standings
            .iter()
            .map(|standing| (standing.seat, standing.complete))
            .collect()
    }

    pub fn anchors(&self) -> Vec<Anchor> {
        self.standings
            .iter()
            .map(|standing| standing.anchor)
            .collect()
    }

    /// The worst that has become of their writes, if there were any such nodes.
    pub fn fate(&self, header: &Header, roll: &Roll, marks: &[Mark]) -> Option<Fate> {
        self.standings
            .iter()
            .map(|standing| standing.fate(header, roll, marks))
            .max()
    }
}

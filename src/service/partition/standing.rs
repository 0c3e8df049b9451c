//! What a node saves of how it stands with the store, and what its successor makes of that.

use serde::{Deserialize, Serialize};

use super::{
    clock::Anchor,
    roll::{Roll, Seat},
};
use crate::{
    lock::Stamp,
    store::{Header, Mark, StoreId},
};

/// Later formats can add to its end.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Standing {
    pub seat: Seat,
    pub store_id: StoreId,
    pub seen: Stamp,
    pub mark: Stamp,
    pub roll: Roll,
    pub anchor: Anchor,
    /// The node has stopped, and the records that it saved have all of its leases.
    pub complete: bool,
}

/// What has become of the writes that a node remembers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// The other nodes have taken them over, and have moved on.
    Outlived,
    Intact,
    Lost,
}

impl Standing {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a standing always encodes")
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// Its mark was saved only now and then, so in an epoch that is not open it vouches for nothing.
    pub fn fate(&self, header: &Header, roll: &Roll, marks: &[Mark]) -> Fate {
        let has_its_mark = marks
            .iter()
            .any(|mark| mark.node == self.seat.node && mark.stamp >= self.mark);
        if header.store_id != self.store_id {
            Fate::Lost
        } else if roll.has_outlived(self.seat, &self.roll) {
            Fate::Outlived
        } else if header.open && (has_its_mark || roll.has_departed(self.seat)) {
            Fate::Intact
        } else {
            Fate::Lost
        }
    }
}

//! What this partition has in the node's state folder: the records with long leases, and its standing.

use foldhash::HashMap;

use super::standing::Standing;
use crate::{
    lock::{Key, NodeId, Stamp},
    store::{Entry, Stored},
};

pub struct Copies {
    node: NodeId,
    /// The stamp of each record that is saved.
    saved: HashMap<Key, Stamp>,
    /// The nodes whose standings are there until this one has its own.
    predecessors: Vec<NodeId>,
    unsaved: Vec<Entry>,
    /// The node is leaving, and has promised its successor every lease.
    saves_all: bool,
}

impl Copies {
    pub fn new<'a>(
        node: NodeId,
        records: impl Iterator<Item = (&'a Key, &'a Stored)>,
        predecessors: Vec<NodeId>,
    ) -> Self {
        let saved = records
            .map(|(key, stored)| (key.clone(), stored.stamp))
            .collect();
        Self {
            node,
            saved,
            predecessors,
            unsaved: Vec::new(),
            saves_all: false,
        }
    }

    /// Saves `records`, and from now on every other.
    pub fn save_all<'a>(&mut self, records: impl Iterator<Item = (&'a Key, &'a Stored)>) {
        self.saves_all = true;
        records.for_each(|(key, stored)| self.set(key, Some(stored)));
    }

    pub fn saves_all(&self) -> bool {
        self.saves_all
    }

    /// Makes `copy` what is saved of `key`.
    pub fn set(&mut self, key: &Key, copy: Option<&Stored>) {
        let before = match copy {
            Some(copy) => self.saved.insert(key.clone(), copy.stamp),
            None if self.saved.is_empty() => None,
            None => self.saved.remove(key),
        };
        if before == copy.map(|copy| copy.stamp) {
            return;
        }
        self.unsaved.push(match copy {
            Some(&Stored {
                stamp,
                at,
                ref body,
            }) if let Some((to, piece)) = body.last_append()
                && before == Some(to) =>
            {
                let body = piece.clone().into();
                Entry::Appended(key.clone(), to, Stored { stamp, at, body })
            }
            _ => Entry::Record(key.clone(), copy.cloned()),
        });
    }

    pub fn set_standing(&mut self, standing: &Standing) {
        self.unsaved
            .push(Entry::Standing(self.node, Some(standing.encode())));
        self.unsaved.extend(
            self.predecessors
                .drain(..)
                .map(|node| Entry::Standing(node, None)),
        );
    }

    /// What must be saved before anything else is sent or answered.
    pub fn take_unsaved(&mut self) -> Option<Vec<Entry>> {
        (!self.unsaved.is_empty()).then(|| std::mem::take(&mut self.unsaved))
    }

    /// Gives back the room that a burst needed.
    pub fn shrink(&mut self) {
        if self.saved.capacity() > 4096 + 8 * self.saved.len() {
            self.saved.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    #[test]
    fn only_changes_are_saved() {
        let (mut copies, k) = (Copies::new(NODE, std::iter::empty(), Vec::new()), key("k"));
        copies.set(&k, None);
        assert!(copies.take_unsaved().is_none());
        for copy in [
            Some(held(NODE, 1)),
            Some(held(NODE, 1)),
            Some(held(NODE, 2)),
            None,
            None,
        ] {
            copies.set(&k, copy.as_ref());
        }
        assert_eq!(copies.take_unsaved().unwrap().len(), 3);
    }
}

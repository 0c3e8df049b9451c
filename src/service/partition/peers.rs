//! Which other nodes are alive. A lease whose node is not has nobody to write it back, and needs a new one.

use foldhash::HashMap;

use crate::{
    lock::{NodeId, NodeTime},
    timing::SILENCE,
};

#[derive(Default)]
pub struct Peers {
    last_heard: HashMap<NodeId, NodeTime>,
    /// Until when this node could not hear the others, or they could not speak.
    deaf_until: NodeTime,
}

impl Peers {
    pub fn heard(&mut self, node: NodeId, now: NodeTime) {
        if self.last_heard.insert(node, now).is_none() {
            self.last_heard.retain(|_, heard| *heard + SILENCE > now);
        }
    }

    pub fn was_deaf(&mut self, now: NodeTime) {
        self.deaf_until = now;
    }

    /// A mistake is harmless: a node that was only cut off learns that its leases have moved.
    pub fn is_gone(&self, node: NodeId, now: NodeTime) -> bool {
        let heard = self.last_heard.get(&node).copied().unwrap_or_default();
        now > self.deaf_until.max(heard) + SILENCE
    }
}

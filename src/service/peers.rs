//! Which other nodes are alive. A lease whose node is not has nobody to write it back, and needs a new one.

use foldhash::HashMap;

use crate::lock::{Micros, NodeId, SECOND};

const HEARTBEAT: Micros = SECOND / 2;
/// A mistake is harmless: a node that was only cut off learns that its leases have moved.
const SILENCE: Micros = 3 * SECOND;

/// All times are on this node's clock.
#[derive(Default)]
pub struct Peers {
    last_heard: HashMap<NodeId, Micros>,
    /// Until when this node could not hear the others, or they could not speak.
    deaf_until: Micros,
    next_heartbeat: Micros,
}

impl Peers {
    pub fn heard(&mut self, node: NodeId, now: Micros) {
        if self.last_heard.insert(node, now).is_none() {
            self.last_heard.retain(|_, heard| *heard + SILENCE > now);
        }
    }

    pub fn deaf_until(&mut self, time: Micros) {
        self.deaf_until = self.deaf_until.max(time);
    }

    pub fn is_gone(&self, node: NodeId, now: Micros) -> bool {
        now > self
            .deaf_until
            .max(self.last_heard.get(&node).copied().unwrap_or(0))
            + SILENCE
    }

    pub fn heartbeat_is_due(&mut self, now: Micros) -> bool {
        let due = now >= self.next_heartbeat;
        if due {
            self.next_heartbeat = now + HEARTBEAT;
        }
        due
    }
}

//! Tells when a run has met one of the two exceptions to the promises that the simulation can reach:
//!
//! - The store loses its data, and no node that used it can reach it, running or restarted on its state folder.
//! - The store goes back and gives no sign of it, and a node that was never told of a later write gets in first.
//!
//! It goes only by what has passed between nodes and store, and not by what the nodes say that they know.

use std::time::Duration;

use latchd::{
    lock::Stamp,
    store::{Commit, Epoch, Receipt},
    timing::LATECOMERS,
};

use crate::history::Time;

/// A node that has been in touch with an open store for this long has a copy of every earlier long lease.
const TIME_TO_COPY: Duration = Duration::from_secs(4);
/// A longer gap between two commits means that their node was out of touch.
const LONGEST_GAP: Duration = Duration::from_millis(1400);

#[derive(Clone, Default)]
pub struct Exceptions {
    /// By the number of their link.
    nodes: Vec<Node>,
    roll: Vec<u64>,
    /// The first loss since the last grant.
    loss: Option<Time>,
    /// The highest stamp that the store has given out, and the epochs in which it has given any.
    last_stamp: Stamp,
    epochs: Vec<Epoch>,
    /// An epoch that has gone back unnoticed, and so goes on.
    unnoticed: Option<Epoch>,
    pub met: bool,
}

#[derive(Clone, Default)]
struct Node {
    /// The first of the nodes that have had its state folder.
    line: usize,
    joined: Option<Time>,
    has_written: bool,
    wrote_long_lease: Option<Time>,
    in_touch_since: Time,
    /// These two are handed down with the state folder.
    last_commit: Option<Time>,
    has_copies_until: Option<Time>,
    reached_since_loss: bool,
}

impl Exceptions {
    pub fn node_starts(&mut self, heir_of: Option<usize>) {
        let mut node = Node {
            line: self.nodes.len(),
            in_touch_since: Time::MAX,
            ..Node::default()
        };
        if let Some(dead) = heir_of.map(|dead| &self.nodes[dead]) {
            (node.line, node.last_commit, node.has_copies_until) =
                (dead.line, dead.last_commit, dead.has_copies_until);
        }
        self.nodes.push(node);
    }

    pub fn data_is_lost(&mut self, time: Time) {
        self.loss.get_or_insert(time);
        for node in &mut self.nodes {
            node.reached_since_loss = false;
        }
    }

    /// Notes a commit that found the store at `found`, from a node that had been told of stamps up to `heard`.
    pub fn commit_finds(&mut self, found: Stamp, heard: Stamp, commit: &Commit, receipt: &Receipt) {
        let epoch = receipt.header.epoch;
        if receipt.stamp.is_none() {
            return;
        } else if !self.epochs.contains(&epoch) {
            self.epochs.push(epoch);
        } else if heard <= found && found < self.last_stamp {
            self.unnoticed = Some(epoch);
        }
        self.met |= !commit.is_probe() && self.unnoticed == Some(epoch);
        self.last_stamp = receipt.header.last_stamp;
    }

    pub fn commit_runs(
        &mut self,
        link: usize,
        commit: &Commit,
        receipt: &Receipt,
        wrote_long_lease: bool,
        time: Time,
    ) {
        if receipt.stamp.is_none() {
            return;
        }
        let node = &mut self.nodes[link];
        node.reached_since_loss = true;
        node.has_written |= commit.writes();
        if wrote_long_lease {
            node.wrote_long_lease = Some(time);
        }
        if let Some(roll) = &commit.roll {
            if !self.roll.contains(&commit.node.0) {
                node.joined = Some(time);
            }
            self.roll = roll.members.iter().map(|node| node.0).collect();
        }
        if !receipt.header.open {
            node.in_touch_since = Time::MAX;
            return;
        }
        if let Some(loss) = self
            .loss
            .take_if(|_| commit.roll.is_some() || commit.writes())
        {
            // Nobody can be said not to reach the store before they have had the time to.
            self.met |= time >= loss + LATECOMERS && !self.is_covered();
        }
        if self.loss.is_none() {
            self.nodes[link].stay_in_touch(time);
        }
    }

    /// Whether the nodes that have reached the store since the loss knew of all that could be in it.
    fn is_covered(&self) -> bool {
        self.nodes
            .iter()
            .filter(|writer| writer.has_written)
            .all(|writer| {
                let mut present = self.nodes.iter().filter(|node| node.reached_since_loss);
                present.any(|node| {
                    node.line == writer.line
                        || (node.last_commit >= writer.joined
                            && node.has_copies_until >= writer.wrote_long_lease)
                })
            })
    }
}

impl Node {
    fn stay_in_touch(&mut self, time: Time) {
        if self
            .last_commit
            .is_none_or(|last| time > last + LONGEST_GAP)
            || self.in_touch_since > time
        {
            self.in_touch_since = time;
        }
        self.last_commit = Some(time);
        if time >= self.in_touch_since + TIME_TO_COPY {
            self.has_copies_until = Some(time - TIME_TO_COPY);
        }
    }
}

//! Turns a batch into a commit, and takes in the notes that other nodes' commits carry.

use serde::{Deserialize, Serialize};

use super::{
    batch::{Batch, Kind},
    engine::Engine,
    steps,
};
use crate::{
    lock::{Event, Key, MILLISECOND, Micros, NodeId, SECOND},
    store::{Commit, Notice, Phase, Stored, Write},
};

/// How long after it was drawn up a commit may still run. One can sit in a socket for longer.
pub const COMMIT_LIFE: Micros = SECOND;

/// What the nodes hear of one changed record. A commit's notes are its sender and any number of these.
#[derive(Serialize, Deserialize)]
struct Note<'a, Events> {
    group: u32,
    key: &'a str,
    /// The new record, if another node keeps a copy. Empty if it was deleted.
    #[serde(borrow)]
    record: Option<&'a [u8]>,
    events: Events,
}

impl Engine {
    pub fn commit_for(&mut self, batch: &mut Batch) -> Commit {
        let watching = self.node.events.has_listeners();
        let with_events = self.shared && (watching || self.header.watched);
        batch.publishes_events = with_events && !self.header.mute;
        let mut commit = Commit {
            node: self.node.id,
            store_id: self.header.store_id,
            epoch: self.header.epoch,
            restart: batch.kind == Kind::Rejoin && self.connection.clock_stepped,
            seen: self.header.last_stamp,
            not_before: batch.now,
            not_after: batch.now + COMMIT_LIFE,
            phase: match batch.recovering {
                true if self.slots.unrestored() > batch.edits.len() => Phase::LongRecovery,
                true => Phase::Recovery,
                false => Phase::Normal,
            },
            watching,
            with_events,
            reserve_for: (2 * self.connection.round_trip + 5 * MILLISECOND).min(500 * MILLISECOND),
            changes: Vec::with_capacity(batch.edits.len()),
            ..Commit::default()
        };
        if batch.kind == Kind::Probe
            && self.shared
            && !self.header.mute
            && self.peers.heartbeat_is_due(self.now)
        {
            append(&mut commit.notes, &self.node.id);
        }
        for position in 0..batch.edits.len() {
            let group = batch.group_of(position);
            let edit = &mut batch.edits[position];
            edit.group = group;
            if self.shared {
                edit.draft
                    .delegate(self.queue.line(&edit.key).map(|line| line.summary()));
            }
            let draft = &edit.draft;
            let write = match draft.changed {
                false => Write::Nothing,
                true if draft.record.is_empty() => Write::Delete,
                true => Write::Put(edit.body.insert(draft.record.encode().into()).clone()),
            };
            let mut change = match &edit.read {
                None => steps::setnx(edit.key.clone(), write),
                Some(read) => steps::getset_compare(edit.key.clone(), read, write),
            };
            change.group = group as u32;
            change.reserve = self.shared
                && self
                    .slots
                    .get(&edit.key)
                    .is_some_and(|slot| slot.losses >= 2);
            commit.changes.push(change);
            commit.grants = commit.grants.max(draft.grants);
            commit.not_after = commit.not_after.min(draft.not_after);

            let record = (draft.changed && edit.concerns_others)
                .then(|| edit.body.as_deref().unwrap_or_default());
            let events = if batch.publishes_events {
                &draft.events[..]
            } else {
                &[]
            };
            if !self.header.mute && (record.is_some() || !events.is_empty()) {
                if commit.notes.is_empty() {
                    append(&mut commit.notes, &self.node.id);
                }
                append(
                    &mut commit.notes,
                    &Note {
                        group: group as u32,
                        key: &edit.key,
                        record,
                        events,
                    },
                );
            }
        }
        commit
    }

    /// Notices are hints: the compare, the refresh and the deadlines find whatever they miss.
    pub fn hear(&mut self, notice: &Notice) {
        let Ok((sender, mut rest)) = postcard::take_from_bytes::<NodeId>(&notice.notes) else {
            return;
        };
        self.peers.heard(sender, self.now);
        while let Ok((note, tail)) = postcard::take_from_bytes::<Note<Vec<Event>>>(rest) {
            rest = tail;
            let Ok(key) = note.key.parse::<Key>() else {
                return;
            };
            if notice.lost_groups.contains(&note.group) {
                continue;
            }
            self.node.events.publish(&key, &note.events, notice.stamp);
            if let Some(body) = note
                .record
                .filter(|_| sender != self.node.id && notice.epoch == self.header.epoch)
            {
                self.update_guess(&key, notice, body);
            }
        }
    }

    fn update_guess(&mut self, key: &Key, notice: &Notice, body: &[u8]) {
        self.slots.recollect(key, self.node.id);
        let Some(slot) = self.slots.get(key) else {
            return;
        };
        if slot
            .known
            .as_ref()
            .is_some_and(|known| known.stamp >= notice.stamp)
        {
            return;
        }
        let stored = (!body.is_empty()).then(|| Stored {
            stamp: notice.stamp,
            at: notice.at,
            body: body.into(),
        });
        match stored.as_ref().map(Stored::decode).transpose() {
            Ok(record) if !slot.busy => {
                let record = record.unwrap_or_default();
                self.keep(key, stored, &record);
                if self.head_could_move(key, record) {
                    self.slots.mark_due(key);
                }
            }
            _ => self.slots.mark_due(key),
        }
    }
}

fn append(notes: &mut Vec<u8>, value: &impl Serialize) {
    *notes = postcard::to_extend(value, std::mem::take(notes)).expect("a note always encodes");
}

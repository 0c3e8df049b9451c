//! What a commit tells the other nodes: its sender, and then a note on each record of interest.

use serde::{Deserialize, Serialize};

use crate::lock::{Event, NodeId};

#[derive(Serialize, Deserialize)]
pub struct Note<'a, Events> {
    /// The note is void if this group has lost its compare.
    pub group: u32,
    pub key: &'a str,
    /// The new record, if another node keeps a copy. Empty if it was deleted.
    #[serde(borrow)]
    pub record: Option<&'a [u8]>,
    pub events: Events,
}

/// Notes that only say who is alive.
pub fn heartbeat(sender: NodeId) -> Vec<u8> {
    extend(Vec::new(), &sender)
}

pub fn append(notes: &mut Vec<u8>, sender: NodeId, note: &Note<&[Event]>) {
    let start = if notes.is_empty() {
        heartbeat(sender)
    } else {
        std::mem::take(notes)
    };
    *notes = extend(start, note);
}

pub fn read(notes: &[u8]) -> Option<(NodeId, impl Iterator<Item = Note<'_, Vec<Event>>>)> {
    let (sender, mut rest) = postcard::take_from_bytes(notes).ok()?;
    let next = move || {
        let (note, after) = postcard::take_from_bytes(rest).ok()?;
        rest = after;
        Some(note)
    };
    Some((sender, std::iter::from_fn(next)))
}

fn extend(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a note always encodes")
}

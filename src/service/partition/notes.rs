//! What a commit tells the other nodes: a [`Heading`], and then a [`Note`] on each record of interest.

use serde::{Deserialize, Serialize};

use crate::lock::{Event, NodeId, Stamp};

#[derive(Serialize, Deserialize)]
pub struct Heading {
    pub sender: NodeId,
    /// The sender is new or has been away, and waits for a sign from each of the others.
    pub greets: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Note<'a, Events> {
    /// The note is void if this group has lost its compare.
    pub group: u32,
    pub key: &'a str,
    /// If another node keeps a copy of the record.
    #[serde(borrow)]
    pub write: Option<Written<'a>>,
    pub events: Events,
}

#[derive(Serialize, Deserialize)]
pub enum Written<'a> {
    Deleted,
    Put(&'a [u8]),
    Appended {
        to: Stamp,
        piece: &'a [u8],
        /// A node that has no copy to append to should get one.
        has_long_lease: bool,
    },
}

pub fn greeting(sender: NodeId) -> Vec<u8> {
    extend(
        Vec::new(),
        &Heading {
            sender,
            greets: true,
        },
    )
}

/// Whether `notes` are a greeting from a node other than `own`.
pub fn greets(notes: &[u8], own: NodeId) -> bool {
    read(notes).is_some_and(|(heading, _)| heading.greets && heading.sender != own)
}

/// Gives `notes` their heading, unless they have it.
pub fn begin(notes: &mut Vec<u8>, sender: NodeId) {
    if notes.is_empty() {
        *notes = extend(
            Vec::new(),
            &Heading {
                sender,
                greets: false,
            },
        );
    }
}

pub fn append(notes: &mut Vec<u8>, sender: NodeId, note: &Note<&[Event]>) {
    begin(notes, sender);
    *notes = extend(std::mem::take(notes), note);
}

pub fn read(notes: &[u8]) -> Option<(Heading, impl Iterator<Item = Note<'_, Vec<Event>>>)> {
    let (heading, mut rest) = postcard::take_from_bytes(notes).ok()?;
    let next = move || {
        let (note, after) = postcard::take_from_bytes(rest).ok()?;
        rest = after;
        Some(note)
    };
    Some((heading, std::iter::from_fn(next)))
}

fn extend(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a note always encodes")
}

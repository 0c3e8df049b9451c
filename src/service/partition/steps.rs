//! The four steps of the classic Redis lock. [`draw_up`] is the only way to a commit with changes,
//! so every request takes them, on every store.

use std::time::Duration;

use super::{
    acquires,
    batch::{Audience, Batch},
    notes::{self, Note, Written},
    parts::Parts,
    planner::Planner,
};
use crate::{
    lock::{Draft, Key, Positions, Record, StoreTime},
    service::shelves,
    store::{Change, Commit, Stored, Write},
    timing::CLOCK_MARGIN,
};

/// How many bytes of bloated records a batch may write whole, beside what it earns by appending.
const TIDYING_BYTES: isize = 256 << 10;

/// Decides all that there is to do, and adds the changes to `commit`.
pub fn draw_up(parts: Parts, batch: &mut Batch, commit: &mut Commit) {
    let session = parts.session;
    let mut planner = Planner::new(parts);
    while let Some(job) = planner.next_job(batch) {
        let mut positions = Positions::new();
        for key in planner.keys_of(&job) {
            positions.push(batch.position(&key).unwrap_or_else(|| {
                let position = setnx(&mut planner.parts, batch, key);
                stale_check(&mut planner.parts, &mut batch.drafts[position]);
                position
            }));
        }
        planner.decide(job, positions, batch);
    }
    let mut tidying_left = TIDYING_BYTES;
    for position in 0..batch.drafts.len() {
        let (draft, edit) = (&mut batch.drafts[position], &mut batch.edits[position]);
        finish(&planner.parts, draft);
        let appendable = edit
            .read
            .as_ref()
            .filter(|read| planner.parts.config.store.appends_to(read));
        edit.write = write_of(draft, appendable, &mut tidying_left);
        getset_compare(batch, position, commit);
        add_history(&batch.drafts[position], position, commit);
        if session.has_notices() {
            add_note(batch, position, session.has_listeners(), commit);
        }
    }
    // Even a bare notice has the commit's stamp, by which any node can tell if the write is lost.
    if session.has_listeners() && commit.writes() {
        notes::begin(&mut commit.notes, commit.node);
    }
    let behind = session.clock().slew_margin();
    commit.not_after = timed_release(&batch.drafts, behind, commit.not_after);
}

/// Step 1. A key that this node knows nothing of is taken to be free, and its record is then
/// written only if there is none. So a free key costs one round trip, and no read.
///
/// A lease and its expiry are in the one value, so no crash can leave a lock without an end.
fn setnx(parts: &mut Parts, batch: &mut Batch, key: Key) -> usize {
    let node = parts.config.identity.id;
    let (read, reserve) = parts.cache.check_out(&key);
    let record = read.as_ref().map_or_else(Record::default, |stored| {
        let is_large = parts.config.store.appends_to(stored);
        let decoded = is_large.then(|| parts.cache.take_decoded(&key, stored.stamp));
        decoded.flatten().unwrap_or_else(|| {
            batch.count_bytes(stored.body.size());
            stored.decode().expect("only readable records are kept")
        })
    });
    let concerns_others = record.concerns_others(node) || record.has_long_lease();
    batch.add(
        Draft::new(key, record, node, batch.now),
        read,
        concerns_others,
        reserve,
    )
}

/// Step 2. In a record that is there, holders whose term is over do not count.
///
/// The draft's time goes into the commit as `not_before`, and the store checks that its own clock
/// has reached it. So no node's clock can end a lease early.
fn stale_check(parts: &mut Parts, draft: &mut Draft) {
    acquires::review_line(parts, draft);
    parts.recovery.write_back(draft);
    // Until the epoch is open, a renewal that the store has lost may be yet to come back.
    if parts.session.is_open() {
        draft.backdate(parts.session.waited_out());
        draft.drop_stale();
        draft.drop_silent(|node| parts.session.silent_at(node));
        draft.adopt(|writer| parts.session.is_gone(writer));
    }
}

/// Step 3. The record is replaced only if it is still the one that was read.
///
/// Unlike with GETSET, a loser writes nothing: it gets the current record back, and decides again.
fn getset_compare(batch: &mut Batch, position: usize, commit: &mut Commit) {
    let group = batch.group_of(position) as u32;
    let (draft, edit) = (&batch.drafts[position], &batch.edits[position]);
    commit.grants = commit.grants.max(draft.grants());
    commit.changes.push(Change {
        key: draft.key().clone(),
        expected: edit.read.as_ref().map(|read| read.stamp),
        write: edit.write.clone(),
        group,
        reserve: edit.reserve,
    });
}

/// Step 4. A release, like a renewal, counts only within its lease's term.
///
/// The store refuses the commit from the returned time on, so a late release cannot hit a successor.
fn timed_release(drafts: &[Draft], behind: Duration, latest: StoreTime) -> StoreTime {
    // The store's time runs a little ahead of the node's, which judged the term not to be over.
    let end = |draft: &Draft| draft.valid_until() + 3 * CLOCK_MARGIN + behind;
    drafts.iter().map(end).fold(latest, StoreTime::min)
}

/// Completes a draft on which all has been decided.
fn finish(parts: &Parts, draft: &mut Draft) {
    // A node that has yet to write back may still remember what was released here.
    if !parts.session.is_open() {
        draft.bury_removals();
    }
    if parts.config.store.shared {
        let line = parts.waiters.line(draft.key());
        draft.delegate(line, |key| parts.waiters.first_for(key));
    }
}

/// A large record gets a patch. Once it is bloated it is written whole, but a set of many such
/// records would make one commit huge, so they take turns.
fn write_of(draft: &mut Draft, appendable: Option<&Stored>, tidying_left: &mut isize) -> Write {
    if !draft.is_changed() {
        return Write::Nothing;
    } else if draft.record().is_empty() {
        return Write::Delete;
    }
    if let Some(read) = appendable {
        if draft.record().is_bloated() && *tidying_left > 0 {
            *tidying_left -= read.body.size().cast_signed();
        } else if let Some(patch) = draft.patch(read.stamp, read.at) {
            *tidying_left += 4 * patch.len().cast_signed();
            return Write::Append(patch.into());
        }
    }
    Write::Put(draft.encode().into())
}

fn add_history(draft: &Draft, position: usize, commit: &mut Commit) {
    let (group, ahead_of_wall) = (commit.changes[position].group, commit.clock.offset);
    let endings = draft.effects().endings.iter();
    commit
        .history
        .extend(endings.map(|ending| shelves::entry(ending, group, ahead_of_wall)));
}

fn add_note(batch: &Batch, position: usize, has_listeners: bool, commit: &mut Commit) {
    let (draft, edit) = (&batch.drafts[position], &batch.edits[position]);
    let is_copied = has_listeners && (edit.concerns_others || draft.record().has_long_lease());
    let write = match (&edit.write, &edit.read) {
        _ if !is_copied => None,
        (Write::Put(body), _) => Some(Written::Put(body)),
        (Write::Append(piece), Some(read)) => Some(Written::Appended {
            to: read.stamp,
            piece,
            has_long_lease: draft.record().has_long_lease(),
        }),
        (Write::Delete, _) => Some(Written::Deleted),
        _ => None,
    };
    let events = if batch.audience == Audience::AllNodes {
        &draft.effects().events[..]
    } else {
        &[]
    };
    if write.is_some() || !events.is_empty() {
        let note = Note {
            group: commit.changes[position].group,
            key: draft.key(),
            write,
            events,
        };
        notes::append(&mut commit.notes, commit.node, &note);
    }
}

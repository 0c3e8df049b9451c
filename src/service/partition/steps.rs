//! The four steps of the classic Redis lock. [`draw_up`] is the only way to a commit with changes,
//! so every request takes them, on every store.

use super::{
    acquires,
    batch::{Audience, Batch},
    cache::Cache,
    notes::{self, Note},
    parts::Parts,
    planner::Planner,
};
use crate::{
    lock::{Draft, Key, NodeId, Positions, Record, StoreTime},
    service::shelves,
    store::{Change, Commit, Write},
    timing::CLOCK_MARGIN,
};

/// Decides all that there is to do, and adds the changes to `commit`.
pub fn draw_up(parts: Parts, batch: &mut Batch, commit: &mut Commit) {
    let session = parts.session;
    let mut planner = Planner::new(parts);
    while let Some(job) = planner.next_job(batch) {
        let mut positions = Positions::new();
        for key in planner.keys_of(&job) {
            positions.push(batch.position(&key).unwrap_or_else(|| {
                let position = setnx(planner.parts.cache, batch, key, commit.node);
                stale_check(&mut planner.parts, &mut batch.drafts[position]);
                position
            }));
        }
        planner.decide(job, positions, batch);
    }
    for position in 0..batch.drafts.len() {
        finish(&planner.parts, &mut batch.drafts[position]);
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
    commit.not_after = timed_release(&batch.drafts, commit.not_after);
}

/// Step 1. A key that this node knows nothing of is taken to be free, and its record is then
/// written only if there is none. So a free key costs one round trip, and no read.
///
/// A lease and its expiry are in the one value, so no crash can leave a lock without an end.
fn setnx(cache: &mut Cache, batch: &mut Batch, key: Key, node: NodeId) -> usize {
    let (read, reserve) = cache.check_out(&key);
    let record = match &read {
        Some(stored) => stored.decode().expect("only readable records are kept"),
        None => Record::default(),
    };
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
        draft.drop_stale();
        draft.adopt(|writer| parts.session.is_gone(writer));
    }
}

/// Step 3. The record is replaced only if it is still the one that was read.
///
/// Unlike with GETSET, a loser writes nothing: it gets the current record back, and decides again.
fn getset_compare(batch: &mut Batch, position: usize, commit: &mut Commit) {
    let group = batch.group_of(position) as u32;
    let (draft, edit) = (&batch.drafts[position], &mut batch.edits[position]);
    edit.write = match draft.record() {
        _ if !draft.is_changed() => Write::Nothing,
        record if record.is_empty() => Write::Delete,
        record => Write::Put(record.encode().into()),
    };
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
fn timed_release(drafts: &[Draft], latest: StoreTime) -> StoreTime {
    // The store's time runs a little ahead of the node's, which judged the term not to be over.
    let end = |draft: &Draft| draft.valid_until() + 3 * CLOCK_MARGIN;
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
    let record = match &edit.write {
        Write::Put(body) if is_copied => Some(&body[..]),
        Write::Delete if is_copied => Some(&[][..]),
        _ => None,
    };
    let events = if batch.audience == Audience::AllNodes {
        &draft.effects().events[..]
    } else {
        &[]
    };
    if record.is_some() || !events.is_empty() {
        let note = Note {
            group: commit.changes[position].group,
            key: draft.key(),
            record,
            events,
        };
        notes::append(&mut commit.notes, commit.node, &note);
    }
}

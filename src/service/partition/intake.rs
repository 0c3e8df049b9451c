//! Takes in what the store says of records: the result of a batch, and the notices of other nodes.

use std::time::Duration;

use super::{
    batch::{Audience, Batch, Decision, Provisional},
    cache::Cache,
    config::Config,
    copies::Copies,
    inbox::Inbox,
    interest::interest_in,
    notes::{self, Written},
    orphans::Orphans,
    output::{Measurement, Outbox, Output},
    recovery::Recovery,
    session::Session,
    waiters::Waiters,
};
use crate::{
    lock::{Draft, Key, NodeTime, Record, Stamp, StoreTime, Verdict},
    service::{
        answer::{Answer, Grant, KeyState, Refusal, Success},
        request::{Request, Stage},
    },
    store::{Header, Notice, Receipt, Stored, Write},
    timing::COMMIT_LIFE,
};

/// The parts of a partition that such news changes.
pub struct Intake<'a> {
    pub config: &'a Config,
    pub session: &'a Session,
    pub cache: &'a mut Cache,
    pub copies: &'a mut Copies,
    pub inbox: &'a mut Inbox,
    pub waiters: &'a mut Waiters,
    pub recovery: &'a mut Recovery,
    pub orphans: &'a mut Orphans,
    pub outbox: &'a mut Outbox,
    pub now: NodeTime,
}

impl Intake<'_> {
    /// The store has applied `batch` with `stamp`. Returns the keys whose records are unreadable.
    pub fn applied(&mut self, mut batch: Batch, receipt: Receipt, stamp: Stamp) -> Vec<Key> {
        let mut has_lost = vec![false; batch.drafts.len()];
        let mut unreadable = Vec::new();
        for lost in receipt.lost {
            has_lost[batch.group_of(lost.change)] = true;
            let key = batch.drafts[lost.change].key();
            if lost
                .current
                .as_ref()
                .is_some_and(|stored| stored.decode().is_err())
            {
                unreadable.push(key.clone());
            } else {
                let reserved_until = lost
                    .reserved_until
                    .map(|until| self.now + until.since(receipt.now));
                self.cache.learn(key, lost.current, reserved_until);
            }
        }
        // A pick that has lost will choose again, and must still know which of its other keys are taken.
        for (positions, decision) in &batch.decisions {
            if let Decision::Answer(request, _) = decision
                && request.picks()
                && has_lost[batch.group_of(positions[0])]
            {
                request.keys.iter().for_each(|key| self.cache.mark_due(key));
            }
        }
        for position in 0..batch.drafts.len() {
            has_lost[position] = has_lost[batch.group_of(position)];
            if has_lost[position] {
                self.cache
                    .check_in_unconfirmed(batch.drafts[position].key());
            } else {
                self.confirm(&mut batch, position, stamp, receipt.now);
            }
        }

        let mut decisions = std::mem::take(&mut batch.decisions);
        // The next hand-over waits for the new holder, and nothing waits for the old one.
        if !self.waiters.is_empty() {
            let is_done = |decision: &_| {
                matches!(
                    decision,
                    Decision::Answer(_, Provisional::Complete(Ok(Success::Done)))
                )
            };
            decisions.sort_by_key(|(_, decision)| is_done(decision));
        }
        let written = Applied {
            batch: &batch,
            stamp,
            at: receipt.now,
            header: receipt.header,
        };
        for (positions, decision) in decisions {
            if has_lost[positions[0]] {
                self.try_again(decision, true);
            } else {
                self.carry_out(decision, positions[0], &written);
            }
        }
        for (draft, has_lost) in batch.drafts.iter_mut().zip(has_lost) {
            if !has_lost {
                self.keep_decoded(draft);
            }
        }
        unreadable
    }

    /// Nothing of `batch` was written.
    pub fn refused(&mut self, batch: Batch) {
        for draft in &batch.drafts {
            self.cache.check_in_unconfirmed(draft.key());
        }
        for (_, decision) in batch.decisions {
            self.try_again(decision, false);
        }
    }

    /// `batch` may have been written, so its requests cannot be tried again.
    pub fn in_doubt(&mut self, batch: Batch, refusal: &Refusal) {
        for (draft, edit) in batch.drafts.iter().zip(&batch.edits) {
            if let Some(read) = edit.read.as_ref().filter(|_| draft.is_changed()) {
                self.recovery.perhaps_committed(draft, read);
            }
            self.cache.check_in_unconfirmed(draft.key());
        }
        for (_, decision) in batch.decisions {
            match decision {
                Decision::Answer(mut request, answer) => {
                    self.outbox.refuse(&mut request, refusal);
                    if matches!(answer, Provisional::Granted { repeat: false, .. }) {
                        self.orphans
                            .add_unless_named(&request, self.now + COMMIT_LIFE);
                    }
                }
                // It may have been counted, so it cannot get a new ticket; but its ticket may be wrong.
                // That of part of a set is not.
                Decision::Queue(id) => {
                    let is_whole = |waiter: &Request| waiter.in_line().1 == Stage::Whole;
                    if self.waiters.get(id).is_some_and(is_whole)
                        && let Some(mut waiter) = self.waiters.remove(id)
                    {
                        self.outbox.refuse(&mut waiter, refusal);
                    }
                }
                Decision::StandBy(_) => {}
            }
        }
    }

    /// Notices are hints: the compare, the polls and the deadlines find whatever they miss.
    pub fn notice(&mut self, notice: &Notice) {
        let Some((heading, notes)) = notes::read(&notice.notes) else {
            return;
        };
        let is_own = heading.sender == self.config.identity.id;
        for note in notes.filter(|note| !notice.lost_groups.contains(&note.group)) {
            let Ok(key) = note.key.parse::<Key>() else {
                return;
            };
            self.outbox.publish(
                &key,
                &note.events,
                notice.stamp,
                self.session.clock().wall_time(notice.at),
            );
            // A node's own notices matter only to undo an older one that came after its receipt.
            let is_news = match self.cache.contains(&key) {
                true => {
                    self.cache.is_behind(&key, notice.stamp)
                        && !(is_own && self.cache.is_in_flight(&key))
                }
                false => !is_own,
            };
            if let Some(write) = note.write
                && is_news
                && notice.epoch == self.session.header().epoch
            {
                self.update_guess(key, write, notice);
            }
        }
    }

    fn update_guess(&mut self, key: Key, write: Written, notice: &Notice) {
        if self.cache.is_in_flight(&key) || self.recovery.owes(&key) {
            return self.cache.mark_due(&key);
        }
        let Some((stored, record)) = self.follow(&key, write, notice.stamp, notice.at) else {
            return;
        };
        if !self.cache.is_free(&key) {
            self.inbox.unblock_all();
        }
        self.keep(&key, stored, &record);
        let mut draft = Draft::new(
            key,
            record,
            self.config.identity.id,
            self.session.store_time(),
        );
        if self.concerns_waiters(&draft) {
            self.cache.mark_due(draft.key());
        }
        self.keep_decoded(&mut draft);
    }

    /// What `write` has made of a record, if this node can tell.
    fn follow(
        &mut self,
        key: &Key,
        write: Written,
        stamp: Stamp,
        at: StoreTime,
    ) -> Option<(Option<Stored>, Record)> {
        let (stored, record) = match write {
            Written::Deleted => return Some((None, Record::default())),
            Written::Put(body) => (
                Stored {
                    stamp,
                    at,
                    body: body.into(),
                },
                Record::decode(body, stamp, at),
            ),
            Written::Appended {
                to,
                piece,
                has_long_lease,
            } => {
                let Some(old) = self.cache.guess(key).filter(|old| old.stamp == to) else {
                    if has_long_lease || self.cache.contains(key) {
                        self.cache.mark_due(key);
                    }
                    return None;
                };
                let stored = old.appended(piece.into(), stamp, at);
                let record = match self.cache.take_decoded(key, to) {
                    Some(old) => old.followed_by(piece, stamp, at),
                    None => stored.decode(),
                };
                (stored, record)
            }
        };
        Some((Some(stored), record.ok()?))
    }

    /// For a draft that is just what the cache now has of its key. A small one is not worth the room.
    fn keep_decoded(&mut self, draft: &mut Draft) {
        let may_be_large = draft.record().holders.len() > 1 || draft.record().patched > 0;
        let guess = may_be_large
            .then(|| self.cache.guess(draft.key()))
            .flatten();
        if let Some(stored) = guess.filter(|stored| self.config.store.appends_to(stored)) {
            debug_assert!(
                draft.record().holders.len() > 20 || stored.decode().as_ref() == Ok(draft.record())
            );
            let (key, stamp) = (draft.key().clone(), stored.stamp);
            self.cache.keep_decoded(&key, stamp, draft.take_record());
        }
    }

    /// Whether this node's waiters can move on, or have to reply to another node.
    fn concerns_waiters(&self, draft: &Draft) -> bool {
        let Some(line) = self.waiters.line(draft.key()) else {
            return false;
        };
        let (node, record) = (self.config.identity.id, draft.record());
        let is_hidden = || {
            record
                .delegate_of(node)
                .is_some_and(|own| own.shown.is_none())
        };
        self.waiters
            .movable_head(draft, self.config.limits.max_holders)
            .is_some()
            || self.waiters.news_in(draft).next().is_some()
            || record.board.awaits(node, line)
            || (record.board.asks_to_show() && is_hidden())
    }

    /// Takes in the key at `position`, whose compare has held.
    fn confirm(&mut self, batch: &mut Batch, position: usize, stamp: Stamp, at: StoreTime) {
        let (draft, edit) = (&mut batch.drafts[position], &mut batch.edits[position]);
        draft.settle(stamp, at);
        let events = &draft.effects().events;
        for event in events {
            let age = Duration::from_micros(event.age_micros);
            self.outbox
                .push(Output::Measured(Measurement::Lease(event.kind, age)));
        }
        if batch.audience == Audience::ThisNode {
            self.outbox.publish(
                draft.key(),
                events,
                stamp,
                self.session.clock().wall_time(at),
            );
        }
        self.recovery.committed(draft);
        let stored = std::mem::replace(&mut edit.write, Write::Nothing).outcome(
            edit.read.as_ref(),
            stamp,
            at,
        );
        self.keep(draft.key(), stored, draft.record());
    }

    /// Keeps `record` for as long as this node has an interest in it.
    fn keep(&mut self, key: &Key, stored: Option<Stored>, record: &Record) {
        let is_copied =
            self.copies.saves_all() || (self.config.store.shared && record.has_long_lease());
        self.copies.set(key, stored.as_ref().filter(|_| is_copied));
        let interest = interest_in(
            key,
            record,
            self.config.identity.id,
            self.session,
            self.waiters,
        );
        self.cache.keep(key, stored, interest);
    }

    /// Makes a decision come true. `first` is the position of its first key.
    fn carry_out(&mut self, decision: Decision, first: usize, written: &Applied) {
        match decision {
            Decision::Answer(mut request, provisional) => {
                let answer = written.complete(provisional, &request, first, self.waiters);
                if request.picks()
                    && answer.is_ok()
                    && let Some(kept) = self.waiters.remove(request.id)
                {
                    kept.keys.iter().for_each(|key| self.cache.mark_due(key));
                }
                if !request.awaited && matches!(answer, Ok(Success::Granted(_))) {
                    self.orphans.add_unless_named(&request, self.now);
                }
                self.outbox.answer(&mut request, answer);
            }
            Decision::Queue(id) => {
                if let Some(waiter) = self.waiters.get_mut(id) {
                    waiter.counted = true;
                }
            }
            Decision::StandBy(id) => {
                if let Some(waiter) = self.waiters.get_mut(id) {
                    self.outbox
                        .answer(waiter, Ok(Success::Clear(Verdict::Free)));
                }
            }
        }
    }

    /// `has_looked` if the store has shown its records.
    fn try_again(&mut self, decision: Decision, has_looked: bool) {
        let mut request = match decision {
            Decision::Answer(request, _) => {
                // A place may have been kept for it, under its own id.
                self.waiters.remove(request.id);
                request
            }
            // Its ticket was worked out from a record that has turned out to be old.
            Decision::Queue(id) if self.waiters.get(id).is_some_and(|waiter| !waiter.counted) => {
                self.waiters.remove(id).expect("it was there a moment ago")
            }
            Decision::Queue(_) | Decision::StandBy(_) => return,
        };
        request.has_looked |= has_looked;
        match request {
            _ if !request.awaited => {}
            _ if request.counted => self.waiters.insert(request),
            _ => {
                if request.took_place {
                    self.waiters.insert(request.kept_place(self.now));
                }
                self.inbox.push(request);
            }
        }
    }
}

/// A batch that the store has applied.
struct Applied<'a> {
    batch: &'a Batch,
    stamp: Stamp,
    at: StoreTime,
    header: Header,
}

impl Applied<'_> {
    fn complete(
        &self,
        provisional: Provisional,
        request: &Request,
        first: usize,
        waiters: &Waiters,
    ) -> Answer {
        match provisional {
            Provisional::Granted {
                mut holders,
                repeat,
            } => {
                let mut end = StoreTime::NEVER;
                for (_, holder) in &mut holders {
                    holder.settle(self.stamp, self.at);
                    end = end.min(holder.expires_at);
                }
                let (left, waited) = (end.since(self.at), self.batch.sent.since(request.arrived));
                Ok(Success::Granted(Grant {
                    holders,
                    left,
                    waited,
                    repeat,
                    ahead_of_wall: self.header.clock.offset,
                }))
            }
            Provisional::Locked(position) => Err(Refusal::Locked(
                Box::new(self.state(position, waiters)),
                request.ticket,
            )),
            Provisional::State(shown) => Ok(Success::State(KeyState {
                waiters: shown,
                ..self.state(first, waiters)
            })),
            Provisional::Complete(answer) => answer,
        }
    }

    fn state(&self, position: usize, waiters: &Waiters) -> KeyState {
        let draft = &self.batch.drafts[position];
        KeyState {
            key: draft.key().clone(),
            holders: draft.record().holders.to_vec(),
            waiting: draft.count_waiting(waiters.line(draft.key())),
            waiters: None,
            now: self.at,
            stamp: self.header.last_stamp,
            ahead_of_wall: self.header.clock.offset,
        }
    }
}

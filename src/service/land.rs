//! Takes in a receipt: answers what won its compare, and tries the rest again.

use super::{
    batch::{Batch, Decision, Edit, Kind, Outcome, Ruling},
    clock::StoreClock,
    engine::{Engine, TICK},
    request::{Answer, Grant, KeyState, Outage, Refusal, Reply, Request},
};
use crate::{
    lock::{Holder, Key, MILLISECOND, Micros, Record, Stamp},
    store::{Receipt, StoreError, Stored},
};

/// How often waiters look for themselves when Redis carries no notices.
const MUTE_POLL: Micros = 50 * MILLISECOND;

/// What became of a group of edits.
#[derive(Clone)]
pub enum Fate {
    Won,
    /// Nothing was written.
    Lost,
    /// It may have been written, so it cannot be tried again.
    Unknown(Outage),
    /// The record at this position makes no sense, so trying again cannot help.
    Unreadable(usize),
}

impl Engine {
    pub fn land(&mut self, flight: u64, result: Result<Receipt, StoreError>) {
        let position = self.flights.iter().position(|(id, _)| *id == flight);
        let (_, mut batch) = self
            .flights
            .remove(position.expect("only what was sent lands"));
        let mut fates = vec![Fate::Lost; batch.edits.len()];
        let (fate, receipt) = match result {
            Ok(mut receipt) => {
                self.observe(
                    &batch,
                    &receipt.header,
                    StoreClock::sample(batch.sent, self.now, receipt.header.now),
                );
                if receipt.stamp.is_some() {
                    fates.fill(Fate::Won);
                    for (index, current) in std::mem::take(&mut receipt.lost) {
                        self.learn(&batch, index, current, &mut fates);
                    }
                }
                (
                    if receipt.stamp.is_some() {
                        Fate::Won
                    } else {
                        Fate::Lost
                    },
                    receipt,
                )
            }
            Err(error) => {
                let fate = self.mishap(&batch, &error);
                fates.fill(fate.clone());
                (fate, Receipt::default())
            }
        };
        if batch.kind != Kind::Requests {
            return;
        }
        self.node
            .metrics
            .commit_time
            .observe((self.now - batch.sent) as f64 / 1e6);

        let stamp = receipt.stamp.unwrap_or_default();
        for edit in &mut batch.edits {
            self.slots.unbusy(&edit.key);
            match fates[edit.group] {
                Fate::Won => self.settle(edit, stamp, receipt.header.now, batch.publishes_events),
                Fate::Lost | Fate::Unreadable(_) => self.slots.mark_due(&edit.key),
                Fate::Unknown(_) => self.doubt(edit),
            }
        }
        // The next hand-over waits for the new holder, and nothing waits for the old one.
        if self.queue.len() > 0 {
            batch.decisions.sort_by_key(|decision| {
                matches!(decision.outcome, Outcome::Final(_, Ruling::Done))
            });
        }
        let mut again = Vec::new();
        for Decision { edits, outcome } in std::mem::take(&mut batch.decisions) {
            match (
                edits
                    .first()
                    .map_or(&fate, |edit| &fates[batch.edits[*edit].group]),
                outcome,
            ) {
                (Fate::Won, Outcome::Final(mut request, ruling)) => {
                    let answer = self.answer(&batch, &receipt, &request, &edits, ruling);
                    if let Some(Ok(Reply::Granted(_))) = request.answer(answer) {
                        self.node.release_uncollected(self.partition, &request, 0);
                    }
                }
                (Fate::Won, Outcome::Queued(id)) => {
                    if let Some(waiter) = self.queue.get_mut(id) {
                        waiter.counted = true;
                    }
                }
                (Fate::Won, Outcome::Standing(id)) => {
                    if let Some(standby) = self.queue.get_mut(id) {
                        let ticket = standby.place.unwrap_or_default();
                        standby.answer(Ok(Reply::Ready {
                            ticket,
                            repeat: false,
                            fresh: true,
                        }));
                    }
                }
                (Fate::Unknown(outage), Outcome::Final(request, ruling)) => {
                    self.fail_decided(request, &ruling, outage)
                }
                // It has had its 503 while the commit was overdue.
                (_, Outcome::Final(request, _)) if request.reply.is_none() => {}
                (_, Outcome::Final(request, _)) if request.counted => self.enqueue(request),
                (_, Outcome::Final(request, _)) => again.push(request),
                // It may have been counted, so it cannot be placed again; but its place may be wrong.
                (Fate::Unknown(outage), Outcome::Queued(id)) => {
                    self.fail_waiter(id, |ticket| Refusal::Unavailable(outage.clone(), ticket));
                }
                // Its place was worked out from a record that turned out to be old.
                (_, Outcome::Queued(id)) => again.extend(self.unqueue(id)),
                (_, Outcome::Standing(_)) => {}
            }
        }
        again.extend(self.held.drain(..));
        again
            .iter_mut()
            .for_each(|request| request.stopped_at = None);
        again.sort_unstable_by_key(|request| request.id);
        again
            .into_iter()
            .rev()
            .for_each(|request| self.inbox.push_front(request));
        for fate in fates {
            if let Fate::Unreadable(edit) = fate {
                self.give_up_on(&batch.edits[edit].key);
            }
        }
        if self.closing {
            self.close();
        }
    }

    /// Takes the record that beat an edit as the next guess.
    fn learn(
        &mut self,
        batch: &Batch,
        position: usize,
        current: Option<Stored>,
        fates: &mut [Fate],
    ) {
        let Edit { key, group, .. } = &batch.edits[position];
        if current
            .as_ref()
            .is_some_and(|stored| stored.decode().is_err())
        {
            fates[*group] = Fate::Unreadable(position);
            return;
        }
        let slot = self.slots.entry(key);
        (slot.known, slot.losses) = (current, slot.losses.saturating_add(1));
        if matches!(fates[*group], Fate::Won) {
            fates[*group] = Fate::Lost;
        }
    }

    /// Turns away all who want a key whose record is unreadable. It never counts as free.
    fn give_up_on(&mut self, key: &Key) {
        let cause = format!(
            "the record of {key:?} is unreadable; once nobody holds the key, delete it from the store"
        );
        let outage = Outage::reachable(&cause);
        self.fail_where(
            |request| request.keys.contains(key),
            |ticket| Refusal::Unavailable(outage.clone(), ticket),
        );
        self.slots.memories.swap_remove(key);
        self.slots.entry(key).due = false;
        self.keep(key, None, &Record::default());
    }

    fn settle(&mut self, edit: &mut Edit, stamp: Stamp, at: Micros, published: bool) {
        let draft = &mut edit.draft;
        draft.record.settle(stamp, at);
        draft
            .events
            .iter()
            .for_each(|event| self.node.metrics.count(event));
        if !published {
            self.node.events.publish(&edit.key, &draft.events, stamp);
        }
        draft
            .removals
            .iter()
            .for_each(|removal| self.ledger.removed(&edit.key, removal, stamp));
        if !self.slots.memories.is_empty() {
            self.slots.memories.swap_remove(&edit.key);
        }
        let stored = match draft.changed {
            true => edit.body.take().map(|body| Stored { stamp, at, body }),
            false => edit.read.take(),
        };
        self.slots.entry(&edit.key).losses = 0;
        self.keep(&edit.key, stored, &draft.record);
    }

    /// Keeps `record` for as long as this node has a holder or a waiter in it.
    pub fn keep(&mut self, key: &Key, stored: Option<Stored>, record: &Record) {
        let own = || record.written_by(self.node.id);
        let own_change = own()
            .map(Holder::next_change)
            .chain(record.graves.iter().map(|grave| grave.until))
            .min();
        let has_line = self.queue.line(key).is_some();
        let next_change = if has_line {
            record.next_change()
        } else {
            own_change
        };
        // There is no stale check during the grace. After a step of the clock a record can hold
        // times that are far off and wrong, so one that is not all this node's gets one right after.
        let suspect = self.in_grace() && (has_line || !record.graves.is_empty());
        let due = |time| if suspect { 0 } else { self.clock.local(time) };
        let mut wake_at = next_change.map(|time| due(time).max(self.grace_end()));
        if has_line {
            let refresh = record
                .queue
                .iter()
                .find(|delegate| delegate.node == self.node.id);
            // Rounded up, so that the refreshes of many keys share a commit.
            let refresh = refresh.map(|own| {
                (self.clock.local(own.refresh_at()) + MILLISECOND).next_multiple_of(TICK)
            });
            let poll = self
                .header
                .mute
                .then(|| (self.now + 1).next_multiple_of(MUTE_POLL));
            wake_at = Some(
                [wake_at, refresh, poll]
                    .into_iter()
                    .flatten()
                    .fold(Micros::MAX, Micros::min),
            );
        }
        let leases = own().count() as u32;
        let slot = self.slots.entry(key);
        self.node
            .metrics
            .leases
            .inc_by(i64::from(leases) - i64::from(slot.leases));
        (slot.known, slot.leases) = (stored, leases);
        self.slots.keep_until(key, wake_at);
    }

    fn answer(
        &self,
        batch: &Batch,
        receipt: &Receipt,
        request: &Request,
        edits: &[usize],
        ruling: Ruling,
    ) -> Answer {
        let (stamp, now) = (receipt.stamp.unwrap_or_default(), receipt.header.now);
        let state = |edit: &usize| {
            let Edit { key, draft, .. } = &batch.edits[*edit];
            let local = || {
                self.queue
                    .line(key)
                    .map_or(0, |line| line.summary().count.into())
            };
            let waiting = if self.shared {
                draft.record.waiting()
            } else {
                local()
            };
            KeyState {
                key: key.clone(),
                holders: draft.record.holders.to_vec(),
                waiting,
                now,
                stamp: receipt.header.last_stamp,
            }
        };
        match ruling {
            Ruling::Granted { holders, repeat } => {
                let settled = |(key, mut holder): (&Key, Holder)| {
                    holder.settle(stamp, now);
                    (key.clone(), holder)
                };
                let holders: smallvec::SmallVec<_> =
                    request.keys.iter().zip(holders).map(settled).collect();
                let ends = holders
                    .iter()
                    .map(|(_, holder): &(Key, Holder)| holder.expires_at)
                    .min();
                let (left, waited) = (
                    ends.unwrap_or(now).saturating_sub(now),
                    batch.sent.saturating_sub(request.arrived),
                );
                Ok(Reply::Granted(Grant {
                    holders,
                    left,
                    waited,
                    repeat,
                }))
            }
            Ruling::Ready { repeat, fresh } => Ok(Reply::Ready {
                ticket: request.place.unwrap_or_default(),
                repeat,
                fresh,
            }),
            Ruling::Locked(edit) => Err(Refusal::Locked(Box::new(state(&edit)), request.place)),
            Ruling::Refused(refusal) => Err(refusal),
            Ruling::States => Ok(Reply::States(edits.iter().map(state).collect())),
            Ruling::Done => Ok(Reply::Done),
        }
    }
}

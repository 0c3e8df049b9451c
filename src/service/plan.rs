//! Draws up a batch: applies the rules to every request that has arrived.

use smallvec::SmallVec;

use super::{
    batch::{BATCH_SIZE, Batch, Edit, Edits, Outcome, Ruling},
    engine::Engine,
    request::{Op, Refusal, Request},
    steps,
};
use crate::lock::{Draft, Holder, Key, MILLISECOND, Micros, Record};

/// How long a new waiter on a key that already has some can go uncounted. Counting it takes a
/// write, which would hold up the next release; usually that release comes first and carries it.
const COUNT_DELAY: Micros = 2 * MILLISECOND;

impl Engine {
    pub fn plan(&mut self) -> Option<Batch> {
        let recovering = self.in_grace();
        if !recovering {
            std::mem::take(&mut self.parked)
                .into_iter()
                .rev()
                .for_each(|request| self.inbox.push_front(request));
        }
        let impatient = !recovering && self.queue.due_by(self.now).next().is_some();
        if !self.slots.has_work()
            && !impatient
            && self
                .inbox
                .iter()
                .all(|request| self.can_be_counted_later(request))
        {
            return None;
        }

        let mut batch = Batch {
            sent: self.now,
            now: self.store_now(),
            recovering,
            ..Batch::default()
        };
        batch.edits.reserve(self.inbox.len().min(BATCH_SIZE));
        batch.index.reserve(batch.edits.capacity());
        batch.decisions.reserve(batch.edits.capacity());
        while batch.size() < BATCH_SIZE
            && !self.draining
            && let Some(request) = self.inbox.pop_front()
        {
            self.take(&mut batch, request);
        }
        let full = batch.size() + BATCH_SIZE;
        for turn in 0..BATCH_SIZE {
            // Write-backs race the end of the grace, so nothing may crowd them out.
            let write_back = (recovering && turn % 8 > 0)
                .then(|| self.slots.backlog.pop_front())
                .flatten();
            let Some(key) = write_back
                .or_else(|| self.slots.pop_due())
                .or_else(|| self.slots.backlog.pop_front())
            else {
                break;
            };
            if self.open(&mut batch, std::slice::from_ref(&key)).is_none() {
                self.slots.mark_due(&key);
            }
            if batch.size() >= full {
                break;
            }
        }
        if !recovering {
            self.serve(&mut batch);
        }
        (!batch.edits.is_empty() || !batch.decisions.is_empty()).then_some(batch)
    }

    /// When to plan again although nothing else happens.
    pub fn next_plan(&self) -> Option<Micros> {
        let count_at = self
            .inbox
            .front()
            .map(|request| request.arrived + COUNT_DELAY);
        [count_at, Some(self.grace_end())]
            .into_iter()
            .flatten()
            .filter(|time| *time > self.now)
            .min()
    }

    fn can_be_counted_later(&self, request: &Request) -> bool {
        self.shared
            && self.now < request.arrived + COUNT_DELAY
            && request.wait() > COUNT_DELAY
            && self.queue.line(&request.keys[0]).is_some()
    }

    /// Gives the batch a draft of each key, unless one of them is in another commit.
    pub fn open(&mut self, batch: &mut Batch, keys: &[Key]) -> Option<Edits> {
        if keys
            .iter()
            .any(|key| self.slots.is_busy(key) && !batch.index.contains_key(key))
        {
            self.draining |= keys.len() > 1;
            return None;
        }
        let open = |key: &Key| {
            *batch.index.entry(key.clone()).or_insert_with(|| {
                self.slots.recollect(key, self.node.id);
                let slot = self.slots.entry(key);
                (slot.busy, slot.due) = (true, false);
                let read = slot.known.clone();
                let record = read.as_ref().map_or_else(Record::default, |stored| {
                    stored.decode().expect("only readable records are kept")
                });
                batch.holders_read += record.holders.len();
                let concerns_others = record.concerns_others(self.node.id);
                let mut draft = Draft::new(record, self.node.id, batch.now);
                self.slots
                    .memories
                    .get(key)
                    .into_iter()
                    .flatten()
                    .for_each(|memory| draft.write_back(memory));
                // During the grace a lease can look stale only because the store's clock has stepped.
                if !batch.recovering {
                    steps::stale_check(&mut draft);
                    draft.adopt(|writer| self.peers.is_gone(writer, self.now));
                }
                let group = batch.edits.len();
                batch.edits.push(Edit {
                    key: key.clone(),
                    read,
                    body: None,
                    draft,
                    concerns_others,
                    group,
                });
                group
            })
        };
        Some(keys.iter().map(open).collect())
    }

    fn take(&mut self, batch: &mut Batch, request: Box<Request>) {
        if request.is_abandoned() && matches!(request.op, Op::Acquire(..) | Op::Inspect) {
            return;
        }
        if batch.recovering && !matches!(request.op, Op::Renew(..)) {
            return self.parked.push_back(request);
        }
        let Some(edits) = self.open(batch, &request.keys) else {
            return self.held.push_back(request);
        };
        let not_held =
            |position: usize| Ruling::Refused(Refusal::NotHeld(request.keys[position].clone()));
        let ruling = match &request.op {
            Op::Acquire(..) => return self.admit(batch, request, edits),
            Op::Renew(lease, ttl) => {
                // What a recovering store shows of other nodes' leases may be long out of date.
                let unknown = |edit: &usize| {
                    let draft = &batch.edits[*edit].draft;
                    !draft.holds(lease)
                        || draft
                            .live(lease)
                            .is_some_and(|holder| holder.writer != self.node.id)
                };
                if batch.recovering && edits.iter().any(unknown) {
                    return self.parked.push_back(request);
                }
                match edits
                    .iter()
                    .position(|edit| !batch.edits[*edit].draft.holds(lease))
                {
                    Some(position) => not_held(position),
                    None => granted(batch, &edits, true, |draft| draft.renew(lease, *ttl)),
                }
            }
            Op::Confirm(claim) => {
                match edits
                    .iter()
                    .position(|edit| batch.draft(*edit).live(&claim.lease).is_none())
                {
                    Some(position) => not_held(position),
                    None => granted(batch, &edits, true, |draft| draft.confirm(claim)),
                }
            }
            Op::Undo(lease) => {
                edits.iter().for_each(|edit| batch.draft(*edit).undo(lease));
                Ruling::Done
            }
            Op::Release { lease, lift } => {
                let mut missed = None;
                for (position, edit) in edits.iter().enumerate() {
                    if !steps::timed_release(batch.draft(*edit), lease, *lift) {
                        missed.get_or_insert(position);
                    }
                }
                missed.map_or(Ruling::Done, not_held)
            }
            Op::Force(fence) => {
                let ended: usize = edits
                    .iter()
                    .map(|edit| batch.draft(*edit).force(*fence))
                    .sum();
                if ended == 0 && fence.is_some() {
                    not_held(0)
                } else {
                    Ruling::Done
                }
            }
            Op::Inspect => Ruling::States,
        };
        batch.decide(edits, Outcome::Final(request, ruling));
    }
}

/// Applies `rule`, which is known to succeed, to each edit, and grants the holders it returns.
pub fn granted(
    batch: &mut Batch,
    edits: &[usize],
    repeat: bool,
    mut rule: impl FnMut(&mut Draft) -> Option<&Holder>,
) -> Ruling {
    let holder = |edit: &usize| {
        rule(batch.draft(*edit))
            .expect("the rule was checked first")
            .clone()
    };
    Ruling::Granted {
        holders: edits.iter().map(holder).collect::<SmallVec<_>>(),
        repeat,
    }
}

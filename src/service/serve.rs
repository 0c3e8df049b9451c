//! Decides acquires: who is granted in this batch, who queues, and who has waited long enough.

use super::{
    batch::{BATCH_SIZE, Batch, Edits, Outcome, Ruling},
    engine::Engine,
    plan::granted,
    request::{Limit, Outage, Refusal, Request, RequestId, Step},
};
use crate::{
    lock::{Draft, Key, Record, Verdict},
    store::StoreError,
};

/// A waiting set takes a place for each key. This many places count as one waiter.
const PLACES_PER_WAITER: usize = 10;

/// What the rules make of an acquire on all of its keys.
enum Judgement {
    /// It can have them all. `fresh` if some are not its own yet.
    Free {
        fresh: bool,
    },
    /// Its lease has been granted them.
    Repeat,
    /// The edit at this position is in the way.
    Taken(usize),
    Refused(Refusal),
}

impl Engine {
    /// Grants a new acquire if nobody is ahead of it, and otherwise puts it in line.
    pub fn admit(&mut self, batch: &mut Batch, mut request: Box<Request>, edits: Edits) {
        let behind = |edit: &usize| {
            let edit = &batch.edits[*edit];
            let local = self.queue.line(&edit.key).map_or(0, |line| line.summary().last + 1);
            edit.draft.next_arrival().max(local)
        };
        request.stopped_at = None;
        let (acquire, step) = request.acquire().expect("only acquires are admitted");
        let last = edits.iter().map(behind).max().unwrap_or_default();
        request.place = Some(match acquire.ticket {
            Some(ticket) if matches!(step, Step::Standby | Step::Reserve) => ticket,
            ticket => ticket.map_or(last, |ticket| ticket.min(last)),
        });

        let limits = &self.node.limits;
        let alone = request.keys.iter().all(|key| self.queue.line(key).is_none());
        let in_flight: usize = self.flights.iter().map(|(_, flight)| flight.granted).sum();
        let leases = self.node.metrics.leases.get() as usize + in_flight + batch.granted + edits.len();
        let queue_is_full = self.node.metrics.waiters.get() as usize >= limits.max_waiters
            || self.queue.places() + edits.len() > PLACES_PER_WAITER * limits.max_waiters + limits.max_keys;
        let judgement = match self.judge(batch, &request, &edits) {
            judgement @ (Judgement::Repeat | Judgement::Refused(_)) => judgement,
            _ if self.header.full => Judgement::Refused(store_is_full()),
            Judgement::Free { .. } if leases > limits.max_leases => {
                Judgement::Refused(Refusal::LimitReached(Limit::Leases))
            }
            judgement @ Judgement::Free { .. } if alone && step != Step::Standby => judgement,
            judgement @ Judgement::Taken(_) if request.wait() == 0 && alone => judgement,
            _ if request.wait() > 0 && queue_is_full => {
                Judgement::Refused(Refusal::LimitReached(Limit::Waiters))
            }
            _ => {
                batch.decide(edits, Outcome::Queued(request.id));
                return self.enqueue(request);
            }
        };
        Self::conclude(batch, request, edits, judgement);
    }

    /// Grants from the head of every line in the batch, then turns away those whose wait is over.
    pub fn serve(&mut self, batch: &mut Batch) {
        if self.queue.len() == 0 {
            return;
        }
        let (full, mut impatient) = (batch.size() + BATCH_SIZE, Vec::new());
        for id in self.queue.due_by(self.now).take(2 * BATCH_SIZE).collect::<Vec<_>>() {
            let keys = self.queue.get(id).map(|request| request.keys.clone()).filter(|_| batch.size() < full);
            impatient.extend(keys.and_then(|keys| self.open(batch, &keys)).map(|edits| (id, edits)));
        }
        self.grant_heads(batch, (0..batch.edits.len()).rev().collect());

        let mut shortened = Vec::new();
        for (id, edits) in impatient {
            let Some(request) = self.unqueue(id) else { continue };
            let judgement = match self.judge(batch, &request, &edits) {
                Judgement::Free { .. } => {
                    let queued =
                        edits.iter().find(|edit| self.queue.line(&batch.edits[**edit].key).is_some());
                    Judgement::Taken(*queued.unwrap_or(&edits[0]))
                }
                judgement => judgement,
            };
            shortened.extend_from_slice(&edits);
            Self::conclude(batch, request, edits, judgement);
        }
        self.grant_heads(batch, shortened);
    }

    /// Works through `pending` edits, and those that the sets at their heads bring in.
    fn grant_heads(&mut self, batch: &mut Batch, mut pending: Vec<usize>) {
        let (mut opened, full) = (batch.edits.len(), batch.size() + BATCH_SIZE);
        while let Some(edit) = pending.pop() {
            while let Some(id) = self.next_candidate(batch, edit) {
                let key = &batch.edits[edit].key;
                if self.queue.get(id).and_then(|head| head.stopped_at.as_ref()).is_some_and(|at| at != key) {
                    break;
                }
                if batch.size() >= full {
                    self.slots.mark_due(key);
                    break;
                }
                match self.try_waiter(batch, id, edit) {
                    Ok(edits) => pending.extend(edits.into_iter().filter(|other| *other != edit)),
                    Err(at) => {
                        let at = batch.edits[at].key.clone();
                        self.queue
                            .get_mut(id)
                            .into_iter()
                            .for_each(|head| head.stopped_at = Some(at.clone()));
                        break;
                    }
                }
            }
            pending.extend(opened..batch.edits.len());
            opened = batch.edits.len();
            self.answer_repeats(batch, edit);
        }
    }

    /// Whether the record as now known gives this node's waiters anything to do.
    pub fn head_could_move(&self, key: &Key, record: Record) -> bool {
        let Some(line) = self.queue.line(key) else { return false };
        let repeats = record.holders.iter().any(|holder| line.naming(&holder.lease).next().is_some());
        let draft = Draft::new(record, self.node.id, self.store_now());
        let verdict = self.queue.get(line.head()).and_then(|head| {
            Some(draft.judge(&head.acquire()?.0.claim, head.place?, self.node.limits.max_holders))
        });
        repeats || verdict != Some(Verdict::Taken)
    }

    fn next_candidate(&self, batch: &Batch, edit: usize) -> Option<RequestId> {
        self.queue.line(&batch.edits[edit].key).map(|line| line.head())
    }

    /// Takes the waiter at the head of `edit` out of its lines, or says which edit stops it.
    fn try_waiter(&mut self, batch: &mut Batch, id: RequestId, edit: usize) -> Result<Edits, usize> {
        let request = self.queue.get(id).ok_or(edit)?;
        let abandoned = request.is_abandoned();
        // A standby that has had its answer only keeps its place.
        if !abandoned
            && (request.reply.is_none() || matches!(self.judge(batch, request, &[edit]), Judgement::Taken(_)))
        {
            return Err(edit);
        }
        let Some(edits) = self.open(batch, &request.keys.clone()) else {
            self.slots.mark_due(&batch.edits[edit].key);
            return Err(edit);
        };
        if abandoned {
            self.unqueue(id);
            return Ok(edits);
        }
        if let Some(behind) = edits.iter().find(|other| self.next_candidate(batch, **other) != Some(id)) {
            return Err(*behind);
        }
        let request = self.queue.get(id).ok_or(edit)?;
        let judgement = match self.judge(batch, request, &edits) {
            Judgement::Taken(at) => return Err(at),
            Judgement::Free { .. } if self.header.full => Judgement::Refused(store_is_full()),
            Judgement::Free { .. } if request.acquire().is_some_and(|(_, step)| step == Step::Standby) => {
                batch.decide(edits, Outcome::Standing(id));
                return Err(edit);
            }
            judgement => judgement,
        };
        let request = self.unqueue(id).ok_or(edit)?;
        Self::conclude(batch, request, edits.clone(), judgement);
        Ok(edits)
    }

    /// Answers the waiters whose lease has been granted through another request.
    fn answer_repeats(&mut self, batch: &mut Batch, edit: usize) {
        let Some(line) = self.queue.line(&batch.edits[edit].key).filter(|line| line.has_named()) else {
            return;
        };
        let live =
            batch.edits[edit].draft.record.holders.iter().filter(|holder| !holder.ended && !holder.tentative);
        let repeats: Vec<_> = live.flat_map(|holder| line.naming(&holder.lease)).collect();
        for id in repeats {
            let Some(keys) = self.queue.get(id).map(|request| request.keys.clone()) else { continue };
            let Some(edits) = self.open(batch, &keys) else {
                self.slots.mark_due(&batch.edits[edit].key);
                continue;
            };
            let Some(request) = self.dequeue(id) else { continue };
            let judgement = self.judge(batch, &request, &edits);
            Self::conclude(batch, request, edits, judgement);
        }
    }

    fn judge(&self, batch: &Batch, request: &Request, edits: &[usize]) -> Judgement {
        let (acquire, step) = request.acquire().expect("only acquires are judged");
        let arrival = request.place.expect("an acquire is placed before it is judged");
        let mismatch =
            |edit: usize| Judgement::Refused(Refusal::LeaseMismatch(batch.edits[edit].key.clone()));
        let (mut own, mut fresh, mut obstacle) = (None, false, None);
        for &edit in edits {
            match batch.edits[edit].draft.judge(&acquire.claim, arrival, self.node.limits.max_holders) {
                Verdict::Mismatch => return mismatch(edit),
                Verdict::Tentative if step == Step::Whole => return mismatch(edit),
                Verdict::Tentative => {}
                Verdict::Repeat => own = Some(edit),
                Verdict::Free => fresh = true,
                Verdict::Taken => obstacle = obstacle.or(Some(Judgement::Taken(edit))),
                Verdict::Crowded => {
                    obstacle = Some(Judgement::Refused(Refusal::LimitReached(Limit::Holders)))
                }
            }
        }
        match (own, obstacle) {
            (Some(edit), obstacle) if fresh || obstacle.is_some() => mismatch(edit),
            (Some(_), _) => Judgement::Repeat,
            (None, obstacle) => obstacle.unwrap_or(Judgement::Free { fresh }),
        }
    }

    fn conclude(batch: &mut Batch, request: Box<Request>, edits: Edits, judgement: Judgement) {
        let (acquire, step) = request.acquire().expect("only acquires are concluded");
        let claim = &acquire.claim;
        let ruling = match (judgement, step) {
            (Judgement::Taken(edit), _) => Ruling::Locked(edit),
            (Judgement::Refused(refusal), _) => Ruling::Refused(refusal),
            (Judgement::Repeat, Step::Whole) => granted(batch, &edits, true, |draft| draft.confirm(claim)),
            (Judgement::Repeat, _) => Ruling::Ready { repeat: true, fresh: false },
            (Judgement::Free { .. }, Step::Whole) => {
                batch.granted += edits.len();
                granted(batch, &edits, false, |draft| Some(draft.grant(claim)))
            }
            (Judgement::Free { fresh }, _) => {
                if step == Step::Reserve {
                    edits.iter().for_each(|edit| batch.draft(*edit).reserve(claim));
                }
                Ruling::Ready { repeat: false, fresh }
            }
        };
        batch.decide(edits, Outcome::Final(request, ruling));
    }
}

fn store_is_full() -> Refusal {
    Refusal::Unavailable(Outage::reachable(&StoreError::Full.to_string()), None)
}

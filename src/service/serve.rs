//! Decides acquires: who is granted in this batch, who queues, and who has waited long enough.

use super::{
    batch::{BATCH_SIZE, Batch, Edits, Outcome},
    engine::Engine,
    judge::{Judgement, conclude},
    request::{Limit, Refusal, Request, RequestId, Step},
};
use crate::lock::{Draft, Key, Record, Verdict};

/// A waiting set takes a place for each key. This many places count as one waiter.
const PLACES_PER_WAITER: usize = 10;

impl Engine {
    /// Grants a new acquire if nobody is ahead of it, and otherwise puts it in line.
    pub fn admit(&mut self, batch: &mut Batch, mut request: Box<Request>, edits: Edits) {
        let behind = |edit: &usize| {
            let edit = &batch.edits[*edit];
            let local = self
                .queue
                .line(&edit.key)
                .map_or(0, |line| line.summary().last + 1);
            edit.draft.next_arrival().max(local)
        };
        let (acquire, step) = request.acquire().expect("only acquires are admitted");
        let last = edits.iter().map(behind).max().unwrap_or_default();
        request.place = Some(match acquire.ticket {
            Some(ticket) if matches!(step, Step::Standby | Step::Reserve) => ticket,
            ticket => ticket.map_or(last, |ticket| ticket.min(last)),
        });

        let limits = &self.node.limits;
        let alone = request
            .keys
            .iter()
            .all(|key| self.queue.line(key).is_none());
        let in_flight: usize = self.flights.iter().map(|(_, flight)| flight.granted).sum();
        let leases =
            self.node.metrics.leases.get() as usize + in_flight + batch.granted + edits.len();
        let queue_is_full = self.node.metrics.waiters.get() as usize >= limits.max_waiters
            || self.queue.places() + edits.len()
                > PLACES_PER_WAITER * limits.max_waiters + limits.max_keys;
        let judgement = match self.judge(batch, &request, &edits) {
            judgement @ (Judgement::Repeat | Judgement::Refused(_)) => judgement,
            _ if self.header.full => Judgement::store_is_full(),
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
        conclude(batch, request, edits, judgement);
    }

    /// Grants from the head of every line in the batch, then turns away those whose wait is over.
    pub fn serve(&mut self, batch: &mut Batch) {
        if self.queue.len() == 0 {
            return;
        }
        let (full, mut impatient) = (batch.size() + BATCH_SIZE, Vec::new());
        for id in self
            .queue
            .due_by(self.now)
            .take(2 * BATCH_SIZE)
            .collect::<Vec<_>>()
        {
            let keys = self
                .queue
                .get(id)
                .map(|request| request.keys.clone())
                .filter(|_| batch.size() < full);
            impatient.extend(
                keys.and_then(|keys| self.open(batch, &keys))
                    .map(|edits| (id, edits)),
            );
        }
        self.grant_heads(batch, (0..batch.edits.len()).rev().collect());

        let mut shortened = Vec::new();
        for (id, edits) in impatient {
            let Some(request) = self.unqueue(id) else {
                continue;
            };
            let judgement = match self.judge(batch, &request, &edits) {
                Judgement::Free { .. } => {
                    let queued = edits
                        .iter()
                        .find(|edit| self.queue.line(&batch.edits[**edit].key).is_some());
                    Judgement::Taken(*queued.unwrap_or(&edits[0]))
                }
                judgement => judgement,
            };
            shortened.extend_from_slice(&edits);
            conclude(batch, request, edits, judgement);
        }
        self.grant_heads(batch, shortened);
    }

    /// Works through `pending` edits, and those that the sets at their heads bring in.
    fn grant_heads(&mut self, batch: &mut Batch, mut pending: Vec<usize>) {
        let (mut opened, full) = (batch.edits.len(), batch.size() + BATCH_SIZE);
        while let Some(edit) = pending.pop() {
            while let Some(id) = self.next_candidate(batch, edit) {
                let key = &batch.edits[edit].key;
                if self
                    .queue
                    .get(id)
                    .and_then(|head| head.stopped_at.as_ref())
                    .is_some_and(|at| at != key)
                {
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
                        if let Some(head) = self.queue.get_mut(id) {
                            head.stopped_at = Some(at);
                        }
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
        let Some(line) = self.queue.line(key) else {
            return false;
        };
        let repeats = record
            .holders
            .iter()
            .any(|holder| line.naming(&holder.lease).next().is_some());
        let draft = Draft::new(record, self.node.id, self.store_now());
        let verdict = self.queue.get(line.head()).and_then(|head| {
            Some(draft.judge(
                &head.acquire()?.0.claim,
                head.place?,
                self.node.limits.max_holders,
            ))
        });
        repeats || verdict != Some(Verdict::Taken)
    }

    fn next_candidate(&self, batch: &Batch, edit: usize) -> Option<RequestId> {
        self.queue
            .line(&batch.edits[edit].key)
            .map(|line| line.head())
    }

    /// Takes the waiter at the head of `edit` out of its lines, or says which edit stops it.
    fn try_waiter(
        &mut self,
        batch: &mut Batch,
        id: RequestId,
        edit: usize,
    ) -> Result<Edits, usize> {
        let request = self.queue.get(id).ok_or(edit)?;
        let abandoned = request.is_abandoned();
        // A standby that has had its answer only keeps its place.
        if !abandoned
            && (request.reply.is_none()
                || matches!(self.judge(batch, request, &[edit]), Judgement::Taken(_)))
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
        if let Some(behind) = edits
            .iter()
            .find(|other| self.next_candidate(batch, **other) != Some(id))
        {
            return Err(*behind);
        }
        let request = self.queue.get(id).ok_or(edit)?;
        let judgement = match self.judge(batch, request, &edits) {
            Judgement::Taken(at) => return Err(at),
            Judgement::Free { .. } if self.header.full => Judgement::store_is_full(),
            Judgement::Free { .. }
                if request
                    .acquire()
                    .is_some_and(|(_, step)| step == Step::Standby) =>
            {
                batch.decide(edits, Outcome::Standing(id));
                return Err(edit);
            }
            judgement => judgement,
        };
        let request = self.unqueue(id).ok_or(edit)?;
        conclude(batch, request, edits.clone(), judgement);
        Ok(edits)
    }

    /// Answers the waiters whose lease has been granted through another request.
    fn answer_repeats(&mut self, batch: &mut Batch, edit: usize) {
        let Some(line) = self
            .queue
            .line(&batch.edits[edit].key)
            .filter(|line| line.has_named())
        else {
            return;
        };
        let live = batch.edits[edit]
            .draft
            .record
            .holders
            .iter()
            .filter(|holder| !holder.ended && !holder.tentative);
        let repeats: Vec<_> = live.flat_map(|holder| line.naming(&holder.lease)).collect();
        for id in repeats {
            let Some(keys) = self.queue.get(id).map(|request| request.keys.clone()) else {
                continue;
            };
            let Some(edits) = self.open(batch, &keys) else {
                self.slots.mark_due(&batch.edits[edit].key);
                continue;
            };
            let Some(request) = self.dequeue(id) else {
                continue;
            };
            let judgement = self.judge(batch, &request, &edits);
            conclude(batch, request, edits, judgement);
        }
    }
}

//! Picks the work for one batch, and puts each piece of it to the rules.

use super::{
    acquires,
    agenda::{Agenda, Source},
    batch::{BATCH_SIZE, Batch},
    operations,
    parts::Parts,
    session::Permit,
};
use crate::{
    lock::{Key, Keys, Positions},
    service::{
        lane::Lane,
        request::{Request, RequestId},
    },
};

/// Lives for one batch.
pub struct Planner<'a> {
    pub parts: Parts<'a>,
    agenda: Agenda,
    /// The positions whose line may be able to move.
    lines: Vec<usize>,
    /// How many of the batch's positions have been put among `lines`.
    listed: usize,
    /// The waiters that the current source has found, the next one last.
    found: Vec<RequestId>,
}

/// One piece of work.
pub enum Job {
    Request(Box<Request>),
    Waiter(RequestId),
    Look(Key),
}

impl<'a> Planner<'a> {
    pub fn new(parts: Parts<'a>) -> Self {
        let agenda = Agenda::new(!parts.session.is_open());
        Self {
            parts,
            agenda,
            lines: Vec::new(),
            listed: 0,
            found: Vec::new(),
        }
    }

    /// The next job whose keys are all to be had.
    pub fn next_job(&mut self, batch: &mut Batch) -> Option<Job> {
        loop {
            let has_room = self.agenda.has_room(batch);
            let job = match self.agenda.source()? {
                Source::Inbox(lane) if has_room => self.next_request(lane),
                Source::WriteBacks if has_room => self.parts.recovery.next_key().map(Job::Look),
                Source::Looks if has_room => self.parts.cache.next_look().map(Job::Look),
                Source::Backlog if has_room => self.parts.cache.next_of_backlog().map(Job::Look),
                Source::Lines => self.next_head(batch).map(Job::Waiter),
                Source::News | Source::Overdue => self.next_found().map(Job::Waiter),
                _ => None,
            };
            match job {
                Some(job) if has_room && self.can_open(&job, batch) => return Some(job),
                Some(job) => self.put_off(job, batch),
                None => self.next_source(batch),
            }
        }
    }

    pub fn keys_of(&self, job: &Job) -> Keys {
        self.keys(job).iter().cloned().collect()
    }

    /// Decides a job whose keys are at `positions`.
    pub fn decide(&mut self, job: Job, positions: Positions, batch: &mut Batch) {
        let parts = &mut self.parts;
        batch.count_job(&positions);
        match job {
            Job::Request(request) if request.is_acquire() => {
                acquires::admit(parts, request, positions, batch)
            }
            Job::Request(request) => operations::carry_out(parts, request, positions, batch),
            Job::Waiter(id) => {
                if acquires::serve(parts, id, positions.clone(), batch) {
                    self.lines.extend(positions.iter().rev());
                }
            }
            Job::Look(_) => {}
        }
    }

    fn next_source(&mut self, batch: &mut Batch) {
        self.agenda.next_source(batch);
        let Parts {
            flights,
            inbox,
            cache,
            ..
        } = &mut self.parts;
        if self.agenda.source() == Some(Source::Bulk) {
            self.agenda.bulk = flights.turns.take(batch, inbox, cache);
        }
        let waiters = &mut self.parts.waiters;
        self.found = match self.agenda.source() {
            _ if waiters.is_empty() => Vec::new(),
            Some(Source::News) => batch
                .drafts
                .iter()
                .flat_map(|draft| waiters.take_news(draft))
                .collect(),
            Some(Source::Overdue) => waiters.due_by(batch.sent).take(BATCH_SIZE).collect(),
            _ => Vec::new(),
        };
        self.found.reverse();
    }

    fn next_request(&mut self, lane: Lane) -> Option<Job> {
        let Parts {
            session,
            inbox,
            flights,
            ..
        } = &mut self.parts;
        while flights.have_room() {
            let request = inbox.pop(lane)?;
            let is_allowed = match session.permit() {
                Permit::Grant => true,
                Permit::Maintain => request.maintains().is_some(),
                Permit::WriteBack | Permit::Probe => false,
            };
            if is_allowed {
                return Some(Job::Request(request));
            }
            inbox.park(request);
        }
        None
    }

    fn next_head(&mut self, batch: &Batch) -> Option<RequestId> {
        let Parts {
            waiters, config, ..
        } = &self.parts;
        if waiters.is_empty() {
            return None;
        }
        self.lines.extend((self.listed..batch.drafts.len()).rev());
        self.listed = batch.drafts.len();
        std::iter::from_fn(|| self.lines.pop()).find_map(|position| {
            waiters.movable_head(&batch.drafts[position], config.limits.max_holders)
        })
    }

    fn next_found(&mut self) -> Option<RequestId> {
        std::iter::from_fn(|| self.found.pop()).find(|id| self.parts.waiters.get(*id).is_some())
    }

    fn keys<'b>(&'b self, job: &'b Job) -> &'b [Key] {
        match job {
            Job::Request(request) => &request.keys,
            Job::Waiter(id) => {
                &self
                    .parts
                    .waiters
                    .get(*id)
                    .expect("a job is for a waiter in line")
                    .keys
            }
            Job::Look(key) => std::slice::from_ref(key),
        }
    }

    fn can_open(&mut self, job: &Job, batch: &Batch) -> bool {
        let keys = self.keys(job);
        let can_open = keys.iter().all(|key| self.is_available(key, batch));
        if !can_open && keys.len() > 1 {
            self.parts.flights.drain();
        }
        can_open
    }

    fn is_available(&self, key: &Key, batch: &Batch) -> bool {
        self.parts.cache.is_free(key) || batch.position(key).is_some()
    }

    /// Sees to it that a job comes up again in a later batch.
    fn put_off(&mut self, job: Job, batch: &Batch) {
        match job {
            Job::Request(request) => self.parts.inbox.block(request),
            Job::Look(key) => self.parts.cache.mark_due(&key),
            Job::Waiter(id) => {
                let keys = self.keys_of(&job);
                let is_busy = |key: &&Key| !self.is_available(key, batch);
                // A reservation lasts longer than a commit, and looks at other keys meanwhile would go round in circles.
                let busy = keys
                    .iter()
                    .filter(is_busy)
                    .min_by_key(|key| self.parts.cache.is_in_flight(key));
                let busy = busy.unwrap_or(&keys[0]);
                self.parts.waiters.put_off(id, busy);
                self.parts.cache.mark_due(busy);
            }
        }
    }
}

//! Picks the work for one batch, and puts each piece of it to the rules.

use super::{
    agenda::{Agenda, Source},
    batch::{BATCH_SIZE, Batch, Decision, Positions, Provisional},
    cache::Cache,
    config::Config,
    flights::Flights,
    inbox::Inbox,
    output::Outbox,
    recovery::Recovery,
    session::{Permit, Session},
    waiters::Waiters,
};
use crate::{
    lock::{Draft, Holders, Key, Keys, NotHeld, StoreTime, Verdict},
    service::{
        answer::{Refusal, Success},
        limits::{Limit, Load},
        request::{Operation, Request, RequestId, Stage},
    },
};

/// A waiting set takes a place for each key. This many places count as one waiter.
const PLACES_PER_WAITER: usize = 10;

/// The parts of a partition that planning reads and changes.
pub struct Parts<'a> {
    pub config: &'a Config,
    pub session: &'a Session,
    pub cache: &'a mut Cache,
    pub inbox: &'a mut Inbox,
    pub waiters: &'a mut Waiters,
    pub flights: &'a mut Flights,
    pub recovery: &'a mut Recovery,
    pub outbox: &'a mut Outbox,
}

/// Lives for one batch.
pub struct Planner<'a> {
    parts: Parts<'a>,
    load_elsewhere: Load,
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
    pub fn new(parts: Parts<'a>, load_elsewhere: Load) -> Self {
        let agenda = Agenda::new(!parts.session.is_open());
        Self {
            parts,
            load_elsewhere,
            agenda,
            lines: Vec::new(),
            listed: 0,
            found: Vec::new(),
        }
    }

    /// The next job whose keys are all to be had.
    pub fn next_job(&mut self, batch: &Batch) -> Option<Job> {
        loop {
            let has_room = self.agenda.has_room(batch);
            let job = match self.agenda.source()? {
                Source::Inbox if has_room => self.next_request(),
                Source::WriteBacks if has_room => self.parts.recovery.next_key().map(Job::Look),
                Source::Looks if has_room => self.parts.cache.next_look().map(Job::Look),
                Source::Inbox | Source::WriteBacks | Source::Looks => None,
                Source::Lines => self.next_head(batch).map(Job::Waiter),
                Source::Repeats | Source::Overdue => self.next_found().map(Job::Waiter),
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
        match job {
            Job::Request(request) if request.is_acquire() => self.admit(request, positions, batch),
            Job::Request(request) => self.carry_out(request, positions, batch),
            Job::Waiter(id) => self.serve(id, positions, batch),
            Job::Look(_) => {}
        }
    }

    pub fn cache(&mut self) -> &mut Cache {
        self.parts.cache
    }

    pub fn session(&self) -> &Session {
        self.parts.session
    }

    pub fn recovery(&self) -> &Recovery {
        self.parts.recovery
    }

    /// Turns away the waiters on a key if the other nodes may have stopped counting them, and so
    /// have let later ones go first. Each is told its ticket.
    pub fn drop_lapsed_waiters(&mut self, draft: &Draft, now: StoreTime) {
        let Parts {
            config,
            cache,
            waiters,
            recovery,
            outbox,
            ..
        } = &mut self.parts;
        let Some(line) = waiters.line(draft.key()) else {
            return;
        };
        let Some(shown_until) = cache.shown_until(draft.key()) else {
            return;
        };
        let is_shown =
            draft.record().delegate_of(config.identity.id).is_some() || recovery.owes(draft.key());
        if is_shown && now < shown_until {
            return;
        }
        let refusal = Refusal::busy(
            "this node was out of touch with the store, and the others may have gone ahead",
        );
        for id in line.waiters().collect::<Vec<_>>() {
            let mut waiter = waiters.remove(id).expect("it is in line");
            outbox.refuse(&mut waiter, &refusal);
            for key in waiter.keys.iter().filter(|key| *key != draft.key()) {
                cache.mark_due(key);
            }
        }
    }

    /// Completes a draft on which all has been decided.
    pub fn finish(&self, draft: &mut Draft) {
        // A node that has yet to write back may still remember what was released here.
        if !self.parts.session.is_open() {
            draft.bury_removals();
        }
        if self.parts.config.store.shared {
            draft.delegate(self.parts.waiters.line(draft.key()));
        }
    }

    fn next_source(&mut self, batch: &Batch) {
        self.agenda.next_source(batch);
        let waiters = &self.parts.waiters;
        self.found = match self.agenda.source() {
            _ if waiters.is_empty() => Vec::new(),
            Some(Source::Repeats) => batch
                .drafts
                .iter()
                .flat_map(|draft| waiters.repeats_in(draft))
                .collect(),
            Some(Source::Overdue) => waiters.due_by(batch.sent).take(BATCH_SIZE).collect(),
            _ => Vec::new(),
        };
        self.found.reverse();
    }

    fn next_request(&mut self) -> Option<Job> {
        let Parts {
            session,
            inbox,
            flights,
            ..
        } = &mut self.parts;
        while flights.have_room() {
            let request = inbox.pop()?;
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
                let key = keys
                    .iter()
                    .find(|key| !self.is_available(key, batch))
                    .unwrap_or(&keys[0]);
                self.parts.waiters.stop_at(id, key);
                self.parts.cache.mark_due(key);
            }
        }
    }

    /// Decides any request but an acquire.
    fn carry_out(&mut self, request: Box<Request>, positions: Positions, batch: &mut Batch) {
        let mut set = batch.set(&positions);
        let session = self.parts.session;
        let is_known = |lease| set.is_known(lease, |writer| session.can_rely_on(writer));
        if !session.is_open() && !request.maintains().is_some_and(is_known) {
            return self.parts.inbox.park(request);
        }
        let answer = match &request.operation {
            Operation::Renew(lease, ttl) => repeated(set.renew(lease, *ttl)),
            Operation::Release { lease, lift } => done(set.release(lease, *lift)),
            Operation::Force(fence) => done(set.force(*fence)),
            Operation::Inspect => Provisional::State,
            Operation::Confirm(claim) => repeated(set.confirm(claim)),
            Operation::CheckRenewal(lease) => done(set.check_renewal(lease)),
            Operation::Undo(lease) => {
                set.undo(lease);
                done(Ok(()))
            }
            Operation::Acquire(..) => unreachable!("an acquire is admitted"),
        };
        batch.decide(positions, Decision::Answer(request, answer));
    }

    /// Gives a new acquire its ticket, and answers it or puts it in line.
    fn admit(&mut self, mut request: Box<Request>, positions: Positions, batch: &mut Batch) {
        let waiters = &self.parts.waiters;
        let (acquire, stage) = request.as_acquire().expect("only acquires are admitted");
        request.ticket = match stage {
            // The parts of a set must have the same ticket in every partition.
            Stage::StandBy | Stage::Hold if acquire.ticket.is_some() => acquire.ticket,
            _ => Some(
                batch
                    .set(&positions)
                    .ticket(waiters.queue(), acquire.ticket),
            ),
        };
        let finding = self.judge(&request, &positions, batch);
        let wants_to_wait = !request.wait().is_zero();
        let queues = match finding.1 {
            // Those ahead of it may be granted in this very batch, and leave room.
            Verdict::Taken => {
                wants_to_wait || request.keys.iter().any(|key| waiters.line(key).is_some())
            }
            Verdict::Free | Verdict::Tentative => stage == Stage::StandBy,
            Verdict::Repeat | Verdict::Crowded | Verdict::Mismatch => false,
        };
        if !queues {
            return self.conclude(request, positions, finding, batch);
        }
        match self
            .refusal_to_queue(positions.len())
            .filter(|_| wants_to_wait)
        {
            Some(refusal) => batch.decide(positions, Decision::Answer(request, refused(refusal))),
            None => {
                batch.decide(positions, Decision::Queue(request.id));
                self.parts.waiters.insert(request);
            }
        }
    }

    /// Answers a waiter if its turn has come or its `wait` is over.
    fn serve(&mut self, id: RequestId, positions: Positions, batch: &mut Batch) {
        // Opening its keys can show that its place has lapsed.
        let Some(request) = self.parts.waiters.get(id) else {
            return;
        };
        let (position, verdict) = self.judge(request, &positions, batch);
        let stands_by = request.in_line().1 == Stage::StandBy
            && matches!(verdict, Verdict::Free | Verdict::Tentative);
        if request.deadline() > batch.sent && (verdict == Verdict::Taken || stands_by) {
            self.parts.waiters.stop_at(id, batch.drafts[position].key());
            if stands_by {
                batch.decide(positions, Decision::StandBy(id));
            }
            return;
        }
        let request = self
            .parts
            .waiters
            .remove(id)
            .expect("it was there a moment ago");
        self.lines.extend(positions.iter().rev());
        self.conclude(request, positions, (position, verdict), batch);
    }

    fn judge(&self, request: &Request, positions: &[usize], batch: &mut Batch) -> (usize, Verdict) {
        let (acquire, stage, place) = request.in_line();
        let (queue, max_holders) = (
            self.parts.waiters.queue(),
            self.parts.config.limits.max_holders,
        );
        batch.set(positions).judge(
            &acquire.claim,
            place,
            queue,
            max_holders,
            stage != Stage::Whole,
        )
    }

    /// Carries out the verdict on an acquire that waits no longer.
    fn conclude(
        &self,
        request: Box<Request>,
        positions: Positions,
        (position, verdict): (usize, Verdict),
        batch: &mut Batch,
    ) {
        let (acquire, stage, place) = request.in_line();
        let claim = &acquire.claim;
        let no_room = self.refusal_to_grant(positions.len(), batch);
        let mut set = batch.set(&positions);
        let clear = Provisional::Complete(Ok(Success::Clear(verdict, place.ticket)));
        let answer = match (verdict, stage) {
            (Verdict::Taken, _) => Provisional::Locked(position),
            (Verdict::Crowded, _) => refused(Refusal::LimitReached(Limit::Holders)),
            (Verdict::Mismatch, _) => {
                refused(Refusal::LeaseMismatch(batch.drafts[position].key().clone()))
            }
            (Verdict::Repeat, Stage::Whole) => repeated(set.confirm(claim)),
            (Verdict::Repeat, _) => clear,
            (Verdict::Free | Verdict::Tentative, _) if let Some(refusal) = no_room => {
                refused(refusal)
            }
            (_, Stage::Whole) => Provisional::Granted {
                holders: set.grant(claim),
                repeat: false,
            },
            (_, Stage::Hold) => {
                set.hold_tentatively(claim);
                clear
            }
            (_, Stage::Survey | Stage::StandBy) => clear,
        };
        batch.decide(positions, Decision::Answer(request, answer));
    }

    fn refusal_to_grant(&self, keys: usize, batch: &Batch) -> Option<Refusal> {
        let Parts {
            config,
            session,
            cache,
            flights,
            ..
        } = &self.parts;
        let leases =
            self.load_elsewhere.leases + cache.leases() + flights.new_leases() + batch.new_leases();
        let is_over = leases + keys > config.limits.max_leases;
        session
            .full()
            .map(Refusal::busy)
            .or(is_over.then_some(Refusal::LimitReached(Limit::Leases)))
    }

    fn refusal_to_queue(&self, keys: usize) -> Option<Refusal> {
        let Parts {
            config,
            session,
            waiters,
            ..
        } = &self.parts;
        let limits = &config.limits;
        let most_places = PLACES_PER_WAITER * limits.max_waiters + limits.max_keys;
        let is_over = self.load_elsewhere.waiters + waiters.len() >= limits.max_waiters
            || waiters.queue().places() + keys > most_places;
        session
            .full()
            .map(Refusal::busy)
            .or(is_over.then_some(Refusal::LimitReached(Limit::Waiters)))
    }
}

fn refused(refusal: Refusal) -> Provisional {
    Provisional::Complete(Err(refusal))
}

fn done(result: Result<(), NotHeld>) -> Provisional {
    Provisional::Complete(result.map(|()| Success::Done).map_err(Refusal::from))
}

/// The answer with a lease that was there already.
fn repeated(result: Result<Holders, NotHeld>) -> Provisional {
    match result {
        Ok(holders) => Provisional::Granted {
            holders,
            repeat: true,
        },
        Err(not_held) => refused(not_held.into()),
    }
}

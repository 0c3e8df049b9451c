//! The state machine: hand it inputs, poll it for outputs, and wake it when it says.

use std::time::Duration;

use super::{
    batch::{BATCH_SIZE, Batch},
    cache::Cache,
    config::{Config, Surroundings},
    copies::Copies,
    flights::Flights,
    inbox::Inbox,
    intake::Intake,
    notes,
    orphans::Orphans,
    output::{FlightId, Measurement, Outbox, Output},
    parts::Parts,
    recovery::Recovery,
    roll_call::Departure,
    session::{News, Permit, Session},
    standing::Standing,
    steps,
    sweep::Sweep,
    waiters::Waiters,
};
use crate::{
    lock::{Key, Keys, Lease, NodeTime, Stamp, Ticket},
    service::{
        answer::Refusal,
        health::Status,
        limits::{Limit, Load},
        request::{Request, RequestId},
        shelves,
    },
    store::{Notice, Page, Receipt, Saved, StoreError},
    timing::{PATIENCE, STALL, TICK},
};

/// How many requests can pile up undecided, as they do during a recovery.
const MOST_UNDECIDED: usize = 50_000;
/// How long a new waiter on a key that already has some can go uncounted. Counting it takes a
/// write, which would hold up the next release; usually that release comes first and carries it.
const COUNT_DELAY: Duration = Duration::from_millis(2);
/// How often streams are told that they lag, on a store that carries no notices.
const LAG_PERIOD: Duration = Duration::from_secs(5);

/// What can happen to a partition.
pub enum Input {
    Request(Box<Request>),
    /// The caller of this acquire has gone.
    HangUp(RequestId),
    /// The caller never saw this grant, whose lease the server chose.
    Uncollected(Keys, Lease),
    Committed(FlightId, Result<Receipt, StoreError>),
    Scanned(Result<Page, StoreError>),
    Notice(Notice),
    /// The node is stopping. Acquires are sent elsewhere, and leases stay as they are.
    Close,
    /// It takes no more requests, and hands its leases over.
    Leave,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Life {
    Serving,
    Closing,
    /// It waits for the commits in flight, so as to know all of its leases.
    Draining,
    Leaving,
    Left,
}

impl Life {
    fn turns_away(self, request: &Request) -> bool {
        self > Self::Closing || (self == Self::Closing && request.is_acquire())
    }
}

pub struct Machine {
    config: Config,
    session: Session,
    cache: Cache,
    copies: Copies,
    inbox: Inbox,
    waiters: Waiters,
    flights: Flights,
    recovery: Recovery,
    sweep: Sweep,
    orphans: Orphans,
    outbox: Outbox,
    now: NodeTime,
    tick_at: NodeTime,
    /// The probe that left while the session was not sure.
    decisive_probe: Option<FlightId>,
    reported: Status,
    life: Life,

    /// The next loss is part of a recovery that has been counted.
    is_recovering: bool,
}

impl Machine {
    pub fn new(config: Config, inherited: Saved) -> Self {
        let Saved {
            mut records,
            standings,
            damaged,
        } = inherited;
        records.retain(|_, stored| stored.decode().is_ok());
        let copies = Copies::new(
            config.identity.id,
            records.iter(),
            standings.keys().copied().collect(),
        );
        let mut standings: Vec<_> = standings
            .values()
            .filter_map(|bytes| Standing::decode(bytes))
            .collect();
        for standing in &mut standings {
            standing.complete &= !damaged;
        }
        let seen = records
            .values()
            .map(|stored| stored.stamp)
            .max()
            .unwrap_or_default();
        let mut cache = Cache::default();
        for (key, stored) in records {
            cache.review(key, Some(stored));
        }
        Self {
            is_recovering: standings.is_empty(),
            session: Session::new(&config, standings, seen),
            cache,
            copies,
            inbox: Inbox::default(),
            waiters: Waiters::default(),
            flights: Flights::default(),
            recovery: Recovery::new(&config),
            sweep: Sweep::default(),
            orphans: Orphans::default(),
            outbox: Outbox::default(),
            now: NodeTime::ZERO,
            tick_at: NodeTime::ZERO,
            decisive_probe: None,
            reported: Status::JOINING,
            life: Life::Serving,

            config,
        }
    }

    pub fn handle(&mut self, input: Input, now: NodeTime) {
        self.set_time(now);
        match input {
            Input::Request(request) => self.receive(request),
            Input::HangUp(id) => self.hang_up(id),
            Input::Uncollected(keys, lease) => self.orphans.add(keys, lease, now),
            Input::Committed(flight, result) => self.land(flight, result),
            Input::Scanned(page) => {
                if self.sweep.take_page(
                    page.ok(),
                    &self.config,
                    &self.session,
                    &mut self.cache,
                    now,
                ) {
                    self.end_clean_sweep();
                }
            }
            Input::Notice(notice) => {
                let heading = notes::read(&notice.notes).map(|(heading, _)| heading);
                let is_greeting = heading.is_some_and(|heading| {
                    heading.greets && heading.sender != self.config.identity.id
                });
                self.session.hear(&notice, is_greeting);
                self.intake().notice(&notice);
            }
            Input::Close => self.send_away(Life::Closing),
            Input::Leave => self.send_away(Life::Draining),
        }
    }

    /// The next thing to do. Batches form by themselves: whatever was handed in since the last goes into the next.
    pub fn poll(&mut self, now: NodeTime, surroundings: Surroundings) -> Option<Output> {
        self.next_output().or_else(|| {
            self.set_time(now);
            self.work(surroundings);
            self.next_output()
        })
    }

    /// The next thing to do among what follows from the inputs so far. It starts no new batch.
    pub fn next_output(&mut self) -> Option<Output> {
        if let Some(entries) = self.copies.take_unsaved() {
            return Some(Output::Save(entries));
        }
        loop {
            match self.outbox.pop()? {
                Output::Answer(id, answer) if self.orphans.take_answer(id, &answer, self.now) => {}
                output => return Some(output),
            }
        }
    }

    /// When to poll again if no input comes first.
    pub fn wake_at(&self) -> NodeTime {
        let count_at = self
            .inbox
            .ready()
            .next()
            .map(|request| request.arrived + COUNT_DELAY);
        let times = [
            self.cache.next_timer(),
            self.waiters.next_deadline_after(self.now),
            self.can_probe().then(|| self.session.probe_at()),
            count_at,
        ];
        times
            .into_iter()
            .flatten()
            .filter(|time| *time > self.now)
            .fold(self.tick_at, NodeTime::min)
    }

    pub fn load(&self) -> Load {
        Load {
            leases: self.cache.leases(),
            waiters: self.waiters.len(),
        }
    }

    /// How many wait for `key` on this node.
    pub fn waiting_for(&self, key: &Key) -> u64 {
        self.waiters
            .line(key)
            .map_or(0, |line| line.summary().count.into())
    }

    /// Whether it has work that no request is waiting for.
    pub fn has_chores(&self) -> bool {
        self.cache.needs_looks() || self.recovery.has_unsent()
    }

    fn set_time(&mut self, now: NodeTime) {
        assert!(now >= self.now, "a node's clock never goes back");
        self.now = now;
        self.session.set_time(now);
    }

    fn receive(&mut self, mut request: Box<Request>) {
        let refusal = match self.session.outage() {
            _ if self.life.turns_away(&request) => Refusal::ShuttingDown(None),
            _ if request.is_acquire() && self.inbox.len() >= MOST_UNDECIDED => {
                Refusal::LimitReached(Limit::Backlog)
            }
            Some(cause) => Refusal::unreachable(cause),
            None => return self.inbox.push(request),
        };
        self.refuse_undecided(&mut request, &refusal);
    }

    fn hang_up(&mut self, id: RequestId) {
        self.remove_waiter(id);
        self.inbox.remove(id);
        if let Some(request) = self.flights.requests().find(|request| request.id == id) {
            request.awaited = false;
        }
    }

    fn work(&mut self, surroundings: Surroundings) {
        if self.now >= self.tick_at {
            self.tick_at = self.now + TICK;
            self.tick();
        }
        if self.cache.run_timers(self.now) {
            self.inbox.unblock_all();
        }
        if self.session.is_open() {
            self.inbox.unpark_all();
            self.cache.resume();
            self.is_recovering = false;
        }

        self.go_on_leaving();
        while let Some(release) = self.orphans.next_release(self.now) {
            self.receive(release);
        }
        self.report_status();
        if self.can_probe() && self.session.probe_at() <= self.now {
            self.send_probe(surroundings);
        }
        while self.may_write() && self.flights.have_room() && self.has_work() {
            if !self.send_batch(surroundings) {
                break;
            }
        }
        if self.session.is_open()
            && self.life == Life::Serving
            && !self.cache.has_backlog()
            && let Some(scan) = self.sweep.next_scan(self.now)
        {
            self.outbox.push(scan);
        }
    }

    fn tick(&mut self) {
        if let Some(sent) = self
            .flights
            .oldest()
            .filter(|sent| self.now >= *sent + STALL)
        {
            self.session.fail(sent, "the store does not answer");
        }
        self.refuse_overdue();
        self.recovery.tidy(self.session.store_time());
        self.cache.shrink();
        self.copies.shrink();
        if let Some(age) = self.cache.search_longest_hold(self.session.store_time()) {
            self.outbox
                .push(Output::Measured(Measurement::LongestHold(age)));
        }
        // A lease that was unknown may have been written back since.
        self.inbox
            .unpark_where(|request| request.maintains().is_some());
        // Without notices, streams never hear what other nodes do, and must be told so.
        if self.session.must_poll() && self.now.rounded_up(LAG_PERIOD) < self.tick_at {
            self.outbox.push(Output::Lagged);
        }
    }

    /// A node that is leaving writes only for a roll call, as others are looking for its last leases.
    fn may_write(&self) -> bool {
        self.session.permit() != Permit::Probe
            && (self.life < Life::Draining || !self.session.header().open)
    }

    fn can_probe(&self) -> bool {
        if self.session.is_linked() {
            !self.flights.have_probe()
        } else {
            self.flights.is_empty()
        }
    }

    fn send_probe(&mut self, surroundings: Surroundings) {
        let probe = self
            .session
            .probe(surroundings.watching, self.recovery.owed() > 0);
        let flight = self
            .flights
            .launch(Batch::new(self.now, probe.not_before, 0));
        self.decisive_probe = (!self.session.is_linked()).then_some(flight);
        self.outbox.push(Output::Commit(flight, probe));
    }

    fn has_work(&self) -> bool {
        let can_be_counted_later = |request: &Request| {
            self.config.store.shared
                && self.now < request.arrived + COUNT_DELAY
                && request.wait() > COUNT_DELAY
                && self.waiters.line(&request.keys[0]).is_some()
        };
        !self.inbox.ready().all(can_be_counted_later)
            || self.has_chores()
            || (self.session.is_open() && self.waiters.due_by(self.now).next().is_some())
    }

    /// Says whether there was anything to send.
    fn send_batch(&mut self, surroundings: Surroundings) -> bool {
        let mut commit = self.session.commit(surroundings.watching);
        commit.shelf_size = shelves::size(self.config.partitions);
        let mut batch = Batch::new(
            self.now,
            commit.not_before,
            self.inbox.ready().len().min(BATCH_SIZE),
        );
        batch.publishes_events = commit.with_events && self.session.has_notices();
        let parts = Parts {
            config: &self.config,
            session: &self.session,
            cache: &mut self.cache,
            inbox: &mut self.inbox,
            waiters: &mut self.waiters,
            flights: &mut self.flights,
            recovery: &mut self.recovery,
            outbox: &mut self.outbox,
            load_elsewhere: surroundings.load,
        };
        steps::draw_up(parts, &mut batch, &mut commit);
        if commit.changes.is_empty() {
            return false;
        }
        self.outbox
            .push(Output::Commit(self.flights.launch(batch), commit));
        true
    }

    fn land(&mut self, flight: FlightId, result: Result<Receipt, StoreError>) {
        let batch = self.flights.land(flight);
        let owed = self.recovery.owed() > 0;
        if !batch.drafts.is_empty() {
            self.outbox.push(Output::Measured(Measurement::Commit(
                self.now.since(batch.sent),
            )));
        }
        match result {
            Ok(receipt) => {
                let news = self.session.observe(
                    &receipt,
                    batch.sent,
                    self.decisive_probe == Some(flight),
                    owed,
                );
                self.take_news(news);
                match receipt.stamp {
                    Some(stamp) => {
                        for key in self.intake().applied(batch, receipt, stamp) {
                            self.give_up_on(&key);
                        }
                    }
                    None => self.intake().refused(batch),
                }
            }
            Err(StoreError::Full(advice)) if !batch.drafts.is_empty() => {
                self.session.fill_up(advice);
                self.intake().refused(batch);
            }
            Err(StoreError::Unknown(cause)) => {
                self.session.fail(self.now, &cause);
                self.intake().in_doubt(batch, &Refusal::unreachable(&cause));
            }
            Err(error) => {
                self.session.fail(self.now, &error.to_string());
                self.intake().refused(batch);
            }
        }
        self.inbox.unblock_all();
        match self.recovery.owed() {
            0 if owed => self.session.probe_now(),
            0 => {}
            _ => self.session.owe(),
        }
        if self.life != Life::Serving {
            self.send_away(self.life);
        }
    }

    fn take_news(&mut self, news: News) {
        if news.outlived {
            self.cache.take_lost(Stamp::ZERO).for_each(drop);
            self.recovery.hand_over();
        }
        if let Some(intact) = news.lost_after {
            self.recovery.begin(self.cache.take_lost(intact));
            if !std::mem::replace(&mut self.is_recovering, true) {
                self.outbox.push(Output::Measured(Measurement::Loss {
                    write_backs: self.recovery.owed(),
                }));
            }
        }
        if news.gap {
            self.cache.review_all();
            self.report_status();
            self.outbox.push(Output::Lagged);
        }
        if news.gap || news.new_roll {
            self.sweep.restart();
        }
        if news.new_roll {
            self.inbox
                .unpark_where(|request| request.maintains().is_some());
        }
        if news.new_roll
            && self.life < Life::Leaving
            && let Some(standing) = self.session.standing(false)
        {
            self.copies.set_standing(&standing);
        }
    }

    fn end_clean_sweep(&mut self) {
        self.session.clear_retired();
        // Nothing else would show that the long leases of other nodes have ended.
        if self.session.must_poll() {
            self.cache.review_all();
        }
    }

    /// Saves every lease, leaves the roll, and says when there is nothing more to wait for.
    fn go_on_leaving(&mut self) {
        if self.life == Life::Draining && !self.flights.have_batch() {
            self.life = Life::Leaving;
            let is_complete = !self.recovery.has_leases();
            if let Some(standing) = self.session.standing(is_complete) {
                for (key, stored) in self.cache.records() {
                    self.copies.set(key, Some(stored));
                }
                self.copies.set_standing(&standing);
            }
            let has_nothing = is_complete
                && self.cache.leases() == 0
                && !self.has_chores()
                && self.session.is_open();
            self.session.depart(if has_nothing {
                Departure::AtOnce
            } else {
                Departure::Retiring
            });
        }
        if self.life == Life::Leaving && self.session.has_left() {
            self.life = Life::Left;
            self.outbox.push(Output::Left);
        }
    }

    fn intake(&mut self) -> Intake<'_> {
        Intake {
            config: &self.config,
            session: &self.session,
            cache: &mut self.cache,
            copies: &mut self.copies,
            inbox: &mut self.inbox,
            waiters: &mut self.waiters,
            recovery: &mut self.recovery,
            orphans: &mut self.orphans,
            outbox: &mut self.outbox,
            now: self.now,
        }
    }

    fn report_status(&mut self) {
        let status = self.session.status();
        if status != self.reported {
            self.reported = status.clone();
            self.outbox.push(Output::Status(status));
        }
    }

    /// In an outage that is everyone. Otherwise it is those who have been kept far past their `wait`.
    fn refuse_overdue(&mut self) {
        let (latest, refusal) = match self.session.outage() {
            Some(cause) => (NodeTime::NEVER, Refusal::unreachable(cause)),
            None if self.now < NodeTime::ZERO + PATIENCE => return,
            None => (
                self.now - PATIENCE,
                Refusal::busy(&self.session.cause_of_delay()),
            ),
        };
        self.refuse_where(latest, |_| true, &refusal);
        for request in self
            .flights
            .requests()
            .filter(|request| request.deadline() <= latest)
        {
            self.outbox.refuse(request, &refusal);
        }
    }

    fn send_away(&mut self, life: Life) {
        self.life = life;
        self.refuse_where(
            NodeTime::NEVER,
            |request| life.turns_away(request),
            &Refusal::ShuttingDown(None),
        );
    }

    /// Turns away all who want a key whose record is unreadable. It never counts as free.
    fn give_up_on(&mut self, key: &Key) {
        let cause = format!(
            "the record of {key:?} is unreadable; once nobody holds the key, delete it from the store"
        );
        self.refuse_where(
            NodeTime::NEVER,
            |request| request.keys.contains(key),
            &Refusal::busy(&cause),
        );
        self.recovery.give_up(key);
        self.cache.forget(key);
        self.copies.set(key, None);
    }

    /// Refuses the requests that match, have a deadline up to `latest`, and are not in a commit.
    fn refuse_where(
        &mut self,
        latest: NodeTime,
        matches: impl Fn(&Request) -> bool,
        refusal: &Refusal,
    ) {
        let is_match = |id: &RequestId| self.waiters.get(*id).is_some_and(&matches);
        for id in self
            .waiters
            .due_by(latest)
            .filter(is_match)
            .collect::<Vec<_>>()
        {
            let mut waiter = self.remove_waiter(id).expect("it was there a moment ago");
            self.outbox.refuse(&mut waiter, refusal);
        }
        for mut request in self
            .inbox
            .remove_where(|request| request.deadline() <= latest && matches(request))
            .into_values()
        {
            self.refuse_undecided(&mut request, refusal);
        }
    }

    /// An acquire is told the place that it would have had.
    fn refuse_undecided(&mut self, request: &mut Request, refusal: &Refusal) {
        if let Some((acquire, _)) = request.as_acquire() {
            let arrival = match self.session.has_joined() {
                true => Ticket::at(self.session.clock().store_time(request.arrived)),
                false => Ticket::LAST,
            };
            request.ticket = request.ticket.or(acquire.ticket).or(Some(arrival));
        }
        self.outbox.refuse(request, refusal);
    }

    /// Takes a waiter out between batches, and lets those behind it move up.
    fn remove_waiter(&mut self, id: RequestId) -> Option<Box<Request>> {
        let waiter = self.waiters.remove(id)?;
        for key in &waiter.keys {
            self.cache.mark_due(key);
        }
        Some(waiter)
    }
}

//! While the store is away: probe it at a steady pace, and answer everyone in time.

use std::collections::VecDeque;

use super::{
    batch::{Batch, Edit, Kind, Outcome, Ruling},
    engine::{Engine, TICK},
    health::Obstacle,
    land::Fate,
    request::{Limit, Outage, Refusal, Request, RequestId, Ticket},
    send::COMMIT_LIFE,
};
use crate::{
    lock::{Fence, MILLISECOND, Micros},
    store::StoreError,
};

/// How long past its `wait` a request can go unanswered.
const PATIENCE: Micros = 2700 * MILLISECOND;
/// A shorter break, such as a reconnect or a moved slot, fails nothing that can be tried again.
const BLIP: Micros = 700 * MILLISECOND;
/// A commit that takes longer than this counts as an outage, although it may still land.
const STALL: Micros = 1800 * MILLISECOND;

/// How many requests can pile up before a look, as they do during a grace.
const MAX_UNDECIDED: usize = 50_000;

/// How things stand between the node and its store.
#[derive(Default)]
pub struct Connection {
    /// The epoch and the clock are known to be current. Otherwise only probes are sent.
    pub trusted: bool,
    /// The store's clock has stepped, so the next probe asks for a new epoch.
    pub clock_stepped: bool,
    /// Since when the store has been failing, and how.
    pub down: Option<(Micros, Outage)>,
    pub probe_at: Micros,
    pub last_receipt: Micros,
    pub round_trip: Micros,
    /// A node that has just joined grants nothing before this time.
    pub settled_at: Micros,
    /// What the node's health was last told.
    reported: Option<Option<Obstacle>>,
}

impl Engine {
    pub fn next_probe(&self) -> Option<Micros> {
        let in_the_way =
            |(_, batch): &(u64, Batch)| !self.connection.trusted || batch.kind != Kind::Requests;
        (!self.flights.iter().any(in_the_way)).then_some(self.connection.probe_at)
    }

    pub fn probe_due(&mut self) -> Option<Kind> {
        self.next_probe().filter(|probe_at| *probe_at <= self.now)?;
        self.connection.probe_at = self.now + TICK;
        Some(if self.connection.trusted {
            Kind::Probe
        } else {
            Kind::Rejoin
        })
    }

    /// Notes that a commit failed, and says what that means for its requests.
    pub fn mishap(&mut self, batch: &Batch, error: &StoreError) -> Fate {
        if matches!(error, StoreError::Full) && batch.kind == Kind::Requests {
            self.header.full = true;
            return Fate::Lost;
        }
        let outage = self.go_down(self.now, &error.to_string());
        if matches!(error, StoreError::Unknown(_)) {
            Fate::Unknown(outage)
        } else {
            Fate::Lost
        }
    }

    fn go_down(&mut self, since: Micros, cause: &str) -> Outage {
        let outage = Outage {
            cause: cause.into(),
            unreachable: true,
        };
        if std::mem::take(&mut self.connection.trusted) {
            self.connection.probe_at = self.now;
        }
        let earlier = self.connection.down.as_ref().map(|(since, _)| *since);
        self.node
            .health
            .store_down(self.partition, &outage.cause, &self.node.events);
        self.connection.down = Some((earlier.unwrap_or(since), outage.clone()));
        outage
    }

    /// Remembers what an edit of unknown outcome may have made this node answerable for.
    pub fn doubt(&mut self, edit: &Edit) {
        let read = edit
            .read
            .as_ref()
            .and_then(|stored| Some((stored.stamp, stored.decode().ok()?)));
        if let Some((stamp, record)) = read.filter(|_| edit.draft.changed) {
            edit.draft
                .removals
                .iter()
                .for_each(|removal| self.ledger.perhaps_removed(&edit.key, removal, stamp));
            let taken_over = |fence: Fence| {
                edit.draft
                    .record
                    .written_by(self.node.id)
                    .any(|new| new.fence == fence)
            };
            for mut holder in record
                .holders
                .into_iter()
                .filter(|old| old.writer != self.node.id && taken_over(old.fence))
            {
                holder.writer = self.node.id;
                self.ledger.perhaps_taken_over(&edit.key, holder);
            }
        }
        self.slots.mark_due(&edit.key);
    }

    /// Answers a request whose commit has an unknown outcome.
    pub fn fail_decided(&mut self, mut request: Box<Request>, ruling: &Ruling, outage: &Outage) {
        request.answer(Err(Refusal::Unavailable(
            outage.clone(),
            self.ticket_of(&request),
        )));
        if matches!(ruling, Ruling::Granted { repeat: false, .. }) {
            self.node
                .release_uncollected(self.partition, &request, COMMIT_LIFE);
        }
    }

    pub fn refusal_on_arrival(&self, request: &Request) -> Option<Refusal> {
        if self.closing && request.acquire().is_some() {
            return Some(Refusal::ShuttingDown(self.ticket_of(request)));
        }
        let undecided = self.inbox.len() + self.held.len() + self.parked.len();
        if request.acquire().is_some() && undecided >= MAX_UNDECIDED {
            return Some(Refusal::LimitReached(Limit::Backlog));
        }
        Some(Refusal::Unavailable(
            self.lasting_outage()?,
            self.ticket_of(request),
        ))
    }

    fn lasting_outage(&self) -> Option<Outage> {
        self.connection
            .down
            .as_ref()
            .filter(|(since, _)| self.now >= since + BLIP)
            .map(|(_, outage)| outage.clone())
    }

    pub fn fail_overdue(&mut self) {
        if let Some(sent) = self
            .flights
            .first()
            .map(|(_, batch)| batch.sent)
            .filter(|sent| self.now >= sent + STALL)
        {
            self.go_down(sent, "the store does not answer");
        }
        let lasting = self.lasting_outage();
        let latest = if lasting.is_some() {
            Some(Micros::MAX)
        } else {
            self.now.checked_sub(PATIENCE)
        };
        let Some(latest) = latest else { return };
        let outage = lasting.unwrap_or_else(|| match self.in_grace() {
            true => Outage::reachable("the store is recovering its leases"),
            false => Outage::reachable("the store is too busy"),
        });
        let refusal = |ticket| Refusal::Unavailable(outage.clone(), ticket);
        for id in self.queue.due_by(latest).collect::<Vec<_>>() {
            self.fail_waiter(id, refusal);
        }
        self.fail_unplanned(|request| request.deadline() <= latest, refusal);
        for decision in self
            .flights
            .iter_mut()
            .flat_map(|(_, batch)| &mut batch.decisions)
        {
            if let Outcome::Final(request, _) = &mut decision.outcome
                && request.deadline() <= latest
            {
                request.answer(Err(refusal(request.place)));
            }
        }
    }

    /// Turns unready, and sends the waiters elsewhere. Leases stay as they are.
    pub fn close(&mut self) {
        self.closing = true;
        self.fail_where(|request| request.acquire().is_some(), Refusal::ShuttingDown);
    }

    /// Refuses the requests that match and are not in a commit.
    pub fn fail_where(
        &mut self,
        matches: impl Fn(&Request) -> bool,
        refusal: impl Fn(Option<Ticket>) -> Refusal,
    ) {
        let waiters = self
            .queue
            .due_by(Micros::MAX)
            .filter(|id| self.queue.get(*id).is_some_and(&matches));
        for id in waiters.collect::<Vec<_>>() {
            self.fail_waiter(id, &refusal);
        }
        self.fail_unplanned(matches, &refusal);
    }

    pub fn fail_waiter(&mut self, id: RequestId, refusal: impl Fn(Option<Ticket>) -> Refusal) {
        if let Some(mut waiter) = self.dequeue(id) {
            waiter.answer(Err(refusal(waiter.place)));
        }
    }

    fn fail_unplanned(
        &mut self,
        matches: impl Fn(&Request) -> bool,
        refusal: impl Fn(Option<Ticket>) -> Refusal,
    ) {
        let mut failed = Vec::new();
        for requests in [&mut self.parked, &mut self.held, &mut self.inbox] {
            if requests.iter().any(|request| matches(request)) {
                let (gone, kept): (VecDeque<_>, _) =
                    requests.drain(..).partition(|request| matches(request));
                *requests = kept;
                failed.extend(gone);
            }
        }
        for mut request in failed {
            request.answer(Err(refusal(self.ticket_of(&request))));
        }
    }

    /// The place that an acquire has, or would have had.
    fn ticket_of(&self, request: &Request) -> Option<Ticket> {
        let (acquire, _) = request.acquire()?;
        // A ticket from the future stands for no earlier place at all.
        let arrival = if self.header.epoch == 0 {
            Fence::MAX
        } else {
            self.clock.at_least(request.arrived)
        };
        Some(request.place.or(acquire.ticket).unwrap_or(arrival))
    }

    pub fn report_readiness(&mut self) {
        let joining = self.connection.down.is_some() || self.header.epoch == 0 || self.in_grace();
        let obstacle = if joining {
            Some(Obstacle::Recovering)
        } else {
            self.header.full.then_some(Obstacle::StoreFull)
        };
        if self.connection.reported.replace(obstacle.clone()).as_ref() != Some(&obstacle) {
            self.node.health.set_obstacle(self.partition, obstacle);
        }
    }
}

//! How things stand between a node and its store: the epoch, the roll, the time, and whether
//! anything has been lost.

use std::{sync::Arc, time::Duration};

use super::{
    clock::{Anchor, Clock, Trust},
    config::Config,
    notes,
    roll::Roll,
    roll_call::{Departure, RollCall},
    standing::{Fate, Standing},
};
use crate::{
    lock::{NodeId, NodeTime, Stamp, StoreTime},
    service::health::{Missing, Obstacle, Status},
    store::{Commit, Epoch, Header, Notice, Origin, Receipt, RollState, RollWrite},
    timing::{
        BLIP, CLOCK_LAG, CLOCK_MARGIN, COMMIT_LIFE, HEARTBEAT, LONGEST_RESERVATION, PROBE_PERIOD,
        SILENCE, WATCH_LIFE,
    },
};

#[derive(Debug, Clone)]
pub struct Session {
    node: NodeId,
    origin: Origin,
    state: State,
    now: NodeTime,
    /// The last receipt that was believed, without its roll and its compares.
    last: Receipt,
    last_at: NodeTime,
    round_trip: Duration,
    probe_at: NodeTime,
    clock: Clock,
    /// Until then it takes its time from the store.
    was_enrolled: bool,
    /// The highest stamp seen, in any epoch.
    seen: Stamp,
    /// This node's mark in the store, or zero while it is not on the roll.
    mark: Stamp,
    /// A mark up to this one may be from before an earlier loss, and so vouches for nothing.
    marks_void_until: Stamp,
    /// An epoch in which this node has found a loss. It asks for a new one, so that the roll is called.
    faulty: Option<Epoch>,
    /// A store that is not shared needs none.
    roll_call: Option<RollCall>,
    /// The dead nodes whose state this one has taken over, until the store has been asked about them.
    inherited: Vec<Standing>,
    /// The clocks of earlier nodes, until this one knows whether any is still running.
    anchors: Vec<Anchor>,
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    /// Receipts are believed.
    Linked,
    /// Something may have been lost. Commits in flight may still add to what has to be written
    /// back, so only a probe that leaves after them all can settle it.
    Unsure,

    /// The store fails. It is as when unsure, but requests are turned away.
    Down { since: NodeTime, cause: Arc<str> },
}

/// What a node may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    /// Nothing but probe.
    Probe,
    /// Also write back.
    WriteBack,
    /// Also renew and release the leases that it can be sure of.
    Maintain,
    /// Everything.
    Grant,
}

/// What a receipt means for the rest of the partition.
#[derive(Debug, Default, PartialEq)]
pub struct News {
    /// The store may lack any write after this stamp.
    pub lost_after: Option<Stamp>,
    /// What this node remembers is stale, and must not be written back.
    pub outlived: bool,
    /// Notices may have been missed, so any stream and any kept record may be out of date.
    pub gap: bool,
    /// The epoch or the roll is another one.
    pub new_roll: bool,
}

impl Session {
    /// `seen` is the highest stamp among the records that came with the `inherited` standings.
    pub fn new(config: &Config, inherited: Vec<Standing>, seen: Stamp) -> Self {
        let mut known = Roll::default();
        let mut last = Receipt::default();
        for standing in &inherited {
            known.merge(&standing.roll);
            last.header.store_id = standing.store_id;
        }
        let predecessors = inherited
            .iter()
            .map(|standing| (standing.seat, standing.complete))
            .collect();
        let shared = config.store.shared;
        Self {
            node: config.identity.id,
            origin: config.identity.origin,
            state: State::Unsure,
            now: NodeTime::ZERO,
            last,
            last_at: NodeTime::ZERO,
            round_trip: Duration::ZERO,
            probe_at: NodeTime::ZERO,
            clock: Clock::new(if shared { CLOCK_MARGIN } else { Duration::ZERO }),
            seen: inherited
                .iter()
                .map(|standing| standing.seen)
                .fold(seen, Stamp::max),
            mark: Stamp::ZERO,
            marks_void_until: Stamp::ZERO,
            faulty: None,
            was_enrolled: false,
            roll_call: shared.then(|| {
                RollCall::new(
                    config.identity.id,
                    &config.identity.name,
                    known,
                    predecessors,
                )
            }),
            anchors: inherited.iter().map(|standing| standing.anchor).collect(),
            inherited,
        }
    }

    pub fn set_time(&mut self, now: NodeTime) {
        self.now = now;
    }

    pub fn permit(&self) -> Permit {
        match &self.roll_call {
            _ if !self.is_linked() => Permit::Probe,
            None => Permit::Grant,
            Some(call) if !call.is_enrolled() => Permit::Probe,
            Some(call) if !call.is_recognised() => Permit::WriteBack,
            Some(call) if !call.is_open() => Permit::Maintain,
            Some(_) => Permit::Grant,
        }
    }

    pub fn is_open(&self) -> bool {
        self.permit() == Permit::Grant
    }

    pub fn is_linked(&self) -> bool {
        self.state == State::Linked
    }

    pub fn has_joined(&self) -> bool {
        self.header().epoch != Epoch::default()
    }

    pub fn header(&self) -> &Header {
        &self.last.header
    }

    pub fn roll_call(&self) -> Option<&RollCall> {
        self.roll_call.as_ref()
    }

    /// Whether the leases of some node are to be taken over.
    pub fn has_retired(&self) -> bool {
        self.roll_call()
            .is_some_and(|call| call.retired().next().is_some())
    }

    /// Notes that a whole sweep has found no lease of a retired node.
    pub fn clear_retired(&mut self) {
        if self.has_retired()
            && let Some(call) = &mut self.roll_call
        {
            call.clear_retired();
            self.probe_at = self.now;
        }
    }

    /// Whether no running node answers for the leases that `writer` wrote.
    pub fn is_gone(&self, writer: NodeId) -> bool {
        writer != self.node
            && self
                .roll_call()
                .is_some_and(|call| !call.known().is_active(writer))
    }

    /// Whether, before the epoch opens, what the store shows of `writer`'s leases is the best there is.
    pub fn can_rely_on(&self, writer: NodeId) -> bool {
        let is_all_back =
            |call: &RollCall| !self.header().open && call.only_missing_are_unanswered(self.now);
        writer == self.node || self.roll_call().is_some_and(is_all_back)
    }

    pub fn has_notices(&self) -> bool {
        self.roll_call.is_some() && !self.last.without_notices
    }

    /// Whether there are other nodes to hear this one's notes.
    pub fn has_listeners(&self) -> bool {
        self.has_notices() && self.roll_call().is_some_and(RollCall::has_others)
    }

    /// Whether other nodes can change a record without this one hearing of it.
    pub fn must_poll(&self) -> bool {
        self.last.without_notices
    }

    /// What to tell callers, while the store has no room for new grants.
    pub fn full(&self) -> Option<&'static str> {
        self.last.full
    }

    /// The cause of an outage that is more than a blip.
    pub fn outage(&self) -> Option<&str> {
        match &self.state {
            State::Down { since, cause } if self.now >= *since + BLIP => Some(cause),
            _ => None,
        }
    }

    /// The nodes that the roll call is waiting out, if any.
    pub fn missing(&self) -> Option<Missing> {
        let missing: Vec<_> = self.roll_call()?.missing(self.now).collect();
        let end = missing.iter().map(|(_, end)| *end).max()?;

        Some(Missing {
            nodes: missing.iter().map(|(name, _)| name.to_string()).collect(),
            seconds: end.since(self.now).as_secs() + 1,
        })
    }

    /// Why a request has gone unanswered, although the store is not down.
    pub fn cause_of_delay(&self) -> String {
        match self.missing() {
            Some(missing) => missing.to_string(),
            None if self.is_open() => "the store is too busy".into(),
            None => "the store is recovering its leases".into(),
        }
    }

    /// Whether a node that is stopping has nothing more to wait for.
    pub fn has_left(&self) -> bool {
        self.outage().is_some() || self.roll_call().is_none_or(RollCall::has_left)
    }

    pub fn status(&self) -> Status {
        let obstacle = match &self.state {
            State::Down { cause, .. } => Some(Obstacle::StoreDown(cause.clone())),
            _ if self.is_open() => self.full().map(Obstacle::StoreFull),
            _ => Some(
                self.missing()
                    .map_or(Obstacle::Recovering, Obstacle::Waiting),
            ),
        };
        let store_id = self.has_joined().then_some(self.header().store_id);
        Status {
            store_id,
            secret: self.has_joined().then_some(self.header().secret),
            obstacle,
            without_notices: self.must_poll(),
        }
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// A time that the store's clock has reached.
    pub fn store_time(&self) -> StoreTime {
        self.clock.store_time(self.now)
    }

    /// What the store's wall clock shows at `time`.
    pub fn wall_time(&self, time: StoreTime) -> StoreTime {
        time.shifted(-self.header().clock.offset)
    }

    /// What a successor needs to know. There is nothing before this node is on the roll.
    pub fn standing(&self, complete: bool) -> Option<Standing> {
        let call = self.roll_call()?;
        let (seat, roll) = (call.seat(), call.known().clone());
        (roll.member(seat).is_some() || roll.has_departed(seat)).then(|| Standing {
            seat,
            store_id: self.header().store_id,
            seen: self.seen,
            mark: self.mark,
            roll,
            anchor: self.clock.anchor(self.origin),
            complete,
        })
    }

    pub fn probe_at(&self) -> NodeTime {
        self.probe_at
    }

    /// Notes that this node has something to write back. No epoch may be open without it.
    pub fn owe(&mut self) {
        if self.roll_call.is_some() && self.is_linked() && self.header().open {
            self.faulty = Some(self.header().epoch);
            self.doubt();
        }
    }

    pub fn probe_now(&mut self) {
        self.probe_at = self.now;
    }

    /// A commit with what this node believes, and no changes yet.
    pub fn commit(&self, watching: bool) -> Commit {
        let now = self.store_time();
        Commit {
            node: self.node,
            store_id: self.header().store_id,
            secret: self.header().secret,
            epoch: self.header().epoch,
            roll_version: self.header().roll_version,
            seen: self.seen,
            mark: self.mark,
            not_before: now,
            not_after: now + COMMIT_LIFE,
            clock: self.clock.setting(),
            pull_back: self.clock.pull_back(),
            watching,
            with_events: watching || self.last.watched,
            reserve_for: (2 * self.round_trip + Duration::from_millis(5)).min(LONGEST_RESERVATION),
            ..Commit::default()
        }
    }

    /// A commit about the header alone. `owes` while this node has yet to write something back.
    pub fn probe(&mut self, watching: bool, owes: bool) -> Commit {
        let is_idle = self.is_open() && !self.must_poll() && self.full().is_none();
        self.probe_at = self.now + if is_idle { HEARTBEAT } else { PROBE_PERIOD };
        let mut probe = self.commit(watching);
        probe.restart = self.faulty == Some(probe.epoch);
        if !self.is_linked() {
            // It only asks, and leaves no mark: a node that gets no receipts must not pass for alive.
            probe.not_after = probe.not_before;
            return probe;
        }
        let Some(call) = self.roll_call() else {
            return probe;
        };
        probe.answers = call.is_enrolled() && !owes;
        if call.is_just_back() && self.has_listeners() {
            probe.notes = notes::greeting(self.node);
        }
        probe.roll = call.propose(owes, self.now).map(|proposal| RollWrite {
            bytes: proposal.roll.encode(&self.clock.anchor(self.origin)),
            members: proposal.roll.members().map(|(seat, _)| seat.node).collect(),
            open: proposal.open,
            stamp_floor: if proposal.waits_out {
                self.clock.stamp_floor(self.now + CLOCK_LAG)
            } else {
                Stamp::ZERO
            },
        });

        probe
    }

    /// Takes in the receipt of a commit that was `sent`. It is `decisive` if it is for a probe that
    /// left while this node was not linked. `owes` while it has yet to write something back.
    pub fn observe(
        &mut self,
        receipt: &Receipt,
        sent: NodeTime,
        decisive: bool,
        owes: bool,
    ) -> News {
        self.seen = self.seen.max(receipt.header.last_stamp);
        let is_same_epoch = receipt.header.epoch == self.header().epoch;
        let is_as_expected = is_same_epoch && self.has_own_mark(receipt);
        if !(decisive || is_as_expected && self.is_linked()) {
            self.set_aside(receipt);
            return News::default();
        }

        let away = self
            .now
            .since(std::mem::replace(&mut self.last_at, self.now));
        let was_down = matches!(self.state, State::Down { .. });
        let was_away = self.has_joined() && (was_down || away > WATCH_LIFE - 2 * HEARTBEAT);
        self.round_trip = self.now.since(sent);
        let is_stale = !decisive && receipt.header.roll_version < self.header().roll_version;
        let roll = receipt.roll.as_ref().filter(|_| !is_stale).map(decode_roll);
        let mut news = match &roll {
            Some((roll, _, state)) if decisive => self.assess(receipt, roll, state),
            _ => News::default(),
        };
        news.gap |= was_away && (was_down || self.roll_call.is_some());
        // The store refuses a commit that comes before its time, and a heartbeat must get through.
        if self.clock.was_ahead(receipt, sent) {
            self.probe_at = self.now;
        }
        self.read_clock(receipt, sent);
        if is_stale || (roll.is_none() && receipt.header.roll_version != self.header().roll_version)
        {
            self.keep_mark(receipt);
            return news;
        }

        news.new_roll = !is_same_epoch || receipt.header.roll_version != self.header().roll_version;
        self.last = Receipt {
            roll: None,
            lost: Vec::new(),
            ..*receipt
        };
        if let Some(call) = &mut self.roll_call {
            if was_away {
                call.was_away(away > SILENCE);
            }
            if !was_down {
                call.watch(away.min(HEARTBEAT + PROBE_PERIOD));
            }
            if let Some((roll, anchor, state)) = roll {
                self.anchors
                    .extend(anchor.filter(|_| !call.is_recognised() && news.new_roll));
                call.observe(&receipt.header, roll, &state.marks, self.now);
            }
        }
        self.keep_mark(receipt);
        self.heed_anchors();
        self.plan_probe(receipt, news.new_roll || decisive, owes);
        news
    }

    /// Takes in what a notice says of the header.
    pub fn hear(&mut self, notice: &Notice, is_greeting: bool) {
        self.seen = self.seen.max(notice.stamp);
        let header = self.header();
        let is_news = notice.epoch != header.epoch || notice.roll_version > header.roll_version;
        if self.is_linked() && (is_news || is_greeting) {
            self.probe_at = self.now;
        }
    }

    /// Notes that the store has been failing since `since`.
    pub fn fail(&mut self, since: NodeTime, cause: &str) {
        let since = match self.state {
            State::Down { since, .. } => since,
            _ => {
                self.probe_at = self.now;
                since
            }
        };
        self.state = State::Down {
            since,
            cause: cause.into(),
        };
    }

    pub fn fill_up(&mut self, advice: &'static str) {
        self.last.full = Some(advice);
    }

    pub fn depart(&mut self, departure: Departure) {
        if let Some(call) = &mut self.roll_call {
            call.depart(departure);
            self.probe_at = self.now;
        }
    }

    fn doubt(&mut self) {
        if self.is_linked() {
            self.state = State::Unsure;
            self.probe_at = self.now;
        }
    }

    /// Leaves a receipt that cannot be believed for a decisive probe to explain.
    fn set_aside(&mut self, receipt: &Receipt) {
        self.doubt();
        let Some(mark) = receipt.new_mark().filter(|_| self.mark != Stamp::ZERO) else {
            return;
        };
        if self.has_own_mark(receipt) {
            self.mark = self.mark.max(mark);
        } else {
            // The store lost one write in flight and took the next, whose mark now hides that.
            self.mark = Stamp::MAX;
            self.marks_void_until = Stamp::MAX;
        }
    }

    /// Receipts can come out of order, but none that follows this node's last write may lack it.
    fn has_own_mark(&self, receipt: &Receipt) -> bool {
        let may_be_earlier = receipt.header.last_stamp < self.mark && receipt.mark != Stamp::ZERO;
        receipt.mark >= self.mark || may_be_earlier
    }

    /// Works out what has become of this node's writes, from a decisive probe.
    fn assess(&mut self, receipt: &Receipt, roll: &Roll, state: &RollState) -> News {
        let header = &receipt.header;
        let is_new_epoch = self.has_joined() && header.epoch != self.header().epoch;
        let inherited = std::mem::take(&mut self.inherited);
        let fate = match self.roll_call() {
            _ if !inherited.is_empty() => {
                let fates = inherited
                    .iter()
                    .map(|standing| standing.fate(header, roll, &state.marks));
                fates.max().unwrap_or(Fate::Intact)
            }
            Some(call)
                if header.store_id == self.header().store_id
                    && roll.has_outlived(call.seat(), call.known()) =>
            {
                Fate::Outlived
            }
            _ if receipt.mark < self.mark => Fate::Lost,
            _ => Fate::Intact,
        };

        let vouches = receipt.mark >= self.mark || receipt.mark > self.marks_void_until;
        let intact = if vouches { receipt.mark } else { Stamp::ZERO };
        let lost_after =
            (fate == Fate::Lost || (fate == Fate::Intact && is_new_epoch)).then_some(intact);
        if fate != Fate::Intact {
            self.mark = Stamp::ZERO;
            self.marks_void_until = self.seen;
        }
        match fate {
            // Answers that were given before this node found its loss may have been lost too.
            Fate::Lost => self.faulty = Some(header.epoch),
            Fate::Outlived => self.anchors.clear(),
            Fate::Intact => {}
        }
        self.faulty.take_if(|faulty| *faulty != header.epoch);
        self.state = if self.faulty.is_some() {
            State::Unsure
        } else {
            State::Linked
        };
        News {
            lost_after,
            outlived: fate == Fate::Outlived,
            gap: is_new_epoch || fate != Fate::Intact,
            new_roll: false,
        }
    }

    fn read_clock(&mut self, receipt: &Receipt, sent: NodeTime) {
        let trust = match self.roll_call() {
            None => Trust::Follow,
            Some(_) if !self.was_enrolled => Trust::Follow,
            Some(_) if self.faulty.is_some() => Trust::Ignore,
            Some(_) => Trust::Check,
        };
        self.clock.read(receipt, sent, self.now, trust);
    }

    fn keep_mark(&mut self, receipt: &Receipt) {
        let Some(call) = &mut self.roll_call else {
            return;
        };
        if call.known().member(call.seat()).is_none() {
            self.mark = Stamp::ZERO;
        } else if let Some(mark) = receipt
            .new_mark()
            .filter(|_| call.is_enrolled() || self.mark != Stamp::ZERO)
        {
            self.mark = self.mark.max(mark);
            self.was_enrolled = true;
            call.left_mark(mark);
        }
    }

    /// The store's clock may have stepped while no node was running. A wall clock is the last resort.
    fn heed_anchors(&mut self) {
        let Some(call) = self.roll_call.as_ref().filter(|call| call.is_recognised()) else {
            return;
        };
        for anchor in std::mem::take(&mut self.anchors) {
            if anchor.is_from_same_boot(self.origin) || !call.has_witness() {
                self.clock.heed(&anchor, self.origin);
            }
        }
    }

    /// The next probe goes at once if the last receipt has left something to say.
    fn plan_probe(&mut self, receipt: &Receipt, is_news: bool, owes: bool) {
        let has_proposal = || {
            self.roll_call()
                .is_some_and(|call| call.propose(owes, self.now).is_some())
        };
        let is_worth_it = receipt.stamp.is_some() && receipt.roll.is_some() && has_proposal();
        if self.faulty.is_some() || (is_news && self.roll_call.is_some()) || is_worth_it {
            self.probe_at = self.now;
        } else if !self.is_open() {
            self.probe_at = self.probe_at.min(self.now + PROBE_PERIOD);
        }
    }
}

/// A damaged roll counts as none, and the nodes put theirs back.
fn decode_roll(state: &RollState) -> (Roll, Option<Anchor>, &RollState) {
    match Roll::decode(&state.bytes) {
        Some((roll, anchor)) => (roll, Some(anchor), state),
        None => (Roll::default(), None, state),
    }
}

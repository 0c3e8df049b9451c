//! How things stand between a node and its store: the epoch, the clock, and whether they can be trusted.

use std::{sync::Arc, time::Duration};

use super::{clock::StoreClock, config::Config, notes, peers::Peers};
use crate::{
    lock::{NodeId, NodeTime, Stamp, StoreTime},
    service::health::{Obstacle, Status},
    store::{Commit, Epoch, Phase, Receipt},
    timing::{
        BLIP, COMMIT_LIFE, HEARTBEAT, LONGEST_RESERVATION, PROBE_PERIOD, SETTLING, WATCH_LIFE,
    },
};

pub struct Session {
    node: NodeId,
    shared: bool,
    state: State,
    now: NodeTime,
    /// The last receipt in this epoch, without its compares.
    last: Receipt,
    last_at: NodeTime,
    round_trip: Duration,
    clock: StoreClock,
    peers: Peers,
    probe_at: NodeTime,
    heartbeat_at: NodeTime,
    /// A node that has just joined grants nothing before this time.
    settled_at: NodeTime,
}

#[derive(Debug, Clone, PartialEq)]
enum State {
    /// Every request is served.
    Open,
    /// The epoch is in its grace, so only write-backs and renewals are sent.
    Recovering,
    /// The epoch or the clock is unknown. Commits in flight may still add to what has to be written
    /// back, so only a probe that leaves after them all can settle it.
    Unsure { clock_stepped: bool },
    /// The store fails. It is as when unsure, but requests are turned away.
    Down { since: NodeTime, cause: Arc<str> },
}

/// What a receipt means for the rest of the partition.
#[derive(Debug, Default, PartialEq)]
pub struct News {
    pub loss: Option<Loss>,
    /// Notices may have been missed, so any stream and any kept record may be out of date.
    pub gap: bool,
}

/// The store may lack the writes after `intact`, and its clock has stepped by `shift` microseconds.
#[derive(Debug, PartialEq)]
pub struct Loss {
    pub intact: Stamp,
    pub shift: i64,
}

impl Session {
    pub fn new(config: &Config) -> Self {
        Self {
            node: config.node,
            shared: config.store.shared,
            state: State::Unsure {
                clock_stepped: false,
            },
            now: NodeTime::ZERO,
            last: Receipt::default(),
            last_at: NodeTime::ZERO,
            round_trip: Duration::ZERO,
            clock: StoreClock::default(),
            peers: Peers::default(),
            probe_at: NodeTime::ZERO,
            heartbeat_at: NodeTime::ZERO,
            settled_at: NodeTime::ZERO,
        }
    }

    pub fn advance(&mut self, now: NodeTime) {
        self.now = now;
        if self.is_sure() {
            self.become_sure();
        }
    }

    /// Whether changes can be sent.
    pub fn is_sure(&self) -> bool {
        matches!(self.state, State::Open | State::Recovering)
    }

    pub fn is_open(&self) -> bool {
        self.state == State::Open
    }

    pub fn is_recovering(&self) -> bool {
        self.now < self.grace_end()
    }

    pub fn has_joined(&self) -> bool {
        self.epoch() != Epoch::default()
    }

    pub fn epoch(&self) -> Epoch {
        self.last.header.epoch
    }

    pub fn has_notices(&self) -> bool {
        self.shared && !self.last.without_notices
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

    pub fn status(&self) -> Status {
        let obstacle = match &self.state {
            State::Open => self.full().map(Obstacle::StoreFull),
            State::Recovering | State::Unsure { .. } => Some(Obstacle::Recovering),
            State::Down { cause, .. } => Some(Obstacle::StoreDown(cause.clone())),
        };
        let store_id = self.has_joined().then_some(self.last.header.store_id);
        Status {
            store_id,
            obstacle,
            without_notices: self.must_poll(),
        }
    }

    pub fn clock(&self) -> &StoreClock {
        &self.clock
    }

    /// A time that the store's clock has reached.
    pub fn store_time(&self) -> StoreTime {
        self.clock.at_least(self.now).max(self.last.now)
    }

    pub fn grace_end(&self) -> NodeTime {
        let until = self.last.header.grace_until + Duration::from_millis(1);
        let end = if self.has_joined() {
            self.clock.local(until)
        } else {
            NodeTime::ZERO
        };
        end.max(self.settled_at)
    }

    pub fn is_gone(&self, node: NodeId) -> bool {
        self.peers.is_gone(node, self.now)
    }

    pub fn heard_from(&mut self, node: NodeId) {
        self.peers.heard(node, self.now);
    }

    pub fn probe_at(&self) -> NodeTime {
        self.probe_at
    }

    /// A commit with what this node believes, and no changes yet.
    pub fn commit(&self, watching: bool, more_to_write_back: bool) -> Commit {
        let now = self.store_time();
        Commit {
            node: self.node,
            store_id: self.last.header.store_id,
            epoch: self.epoch(),
            seen: self.last.header.last_stamp,
            not_before: now,
            not_after: now + COMMIT_LIFE,
            phase: match self.is_recovering() {
                true if more_to_write_back => Phase::LongRecovery,
                true => Phase::Recovery,
                false => Phase::Normal,
            },
            watching,
            with_events: watching || self.last.watched,
            reserve_for: (2 * self.round_trip + Duration::from_millis(5)).min(LONGEST_RESERVATION),
            ..Commit::default()
        }
    }

    pub fn probe(&mut self, watching: bool) -> Commit {
        self.probe_at = self.now + PROBE_PERIOD;
        let mut probe = self.commit(watching, false);
        probe.phase = Phase::Normal;
        probe.restart = self.state
            == State::Unsure {
                clock_stepped: true,
            };
        if self.is_sure() && self.has_notices() && self.now >= self.heartbeat_at {
            self.heartbeat_at = self.now + HEARTBEAT;
            probe.notes = notes::heartbeat(self.node);
        }
        probe
    }

    /// Takes in the receipt of a commit that was `sent`. It is `decisive` if it was a probe that left
    /// while this node was not sure.
    pub fn observe(&mut self, receipt: &Receipt, sent: NodeTime, decisive: bool) -> News {
        let sample = StoreClock::sample(sent, self.now, receipt.now);
        let joining = !self.has_joined();
        let step = self.clock.step_to(&sample).filter(|_| !joining);
        let same_epoch = receipt.header.epoch == self.epoch();
        let was_away = self.shared && self.now.since(self.last_at) > WATCH_LIFE - 2 * HEARTBEAT;
        self.last_at = self.now;
        self.round_trip = self.now.since(sent);

        let last_stamp = self.last.header.last_stamp.max(receipt.header.last_stamp);
        if same_epoch {
            self.last.header.last_stamp = last_stamp;
        }
        if if same_epoch {
            step.is_some()
        } else {
            !decisive
        } {
            if decisive || self.is_sure() {
                self.state = State::Unsure {
                    clock_stepped: same_epoch,
                };
            }
            self.probe_at = self.now;
            return News::default();
        }

        let loss = (!joining && !same_epoch).then(|| {
            let continues = receipt.header.previous_epoch == self.epoch() && step.is_none();
            Loss {
                intact: if continues {
                    receipt.header.survived
                } else {
                    Stamp::ZERO
                },
                shift: step.unwrap_or(0),
            }
        });
        if joining || step.is_some() {
            self.clock = sample;
        } else {
            self.clock.refine(sample);
        }
        if joining && self.shared {
            self.settled_at = self.now + SETTLING;
        }
        self.last = Receipt {
            header: receipt.header.clone(),
            lost: Vec::new(),
            ..*receipt
        };
        self.last.header.last_stamp = last_stamp;
        if decisive || self.is_sure() {
            self.become_sure();
        }
        if decisive || was_away || self.must_poll() || self.is_recovering() {
            self.peers.was_deaf(self.now);
        }
        News {
            loss,
            gap: !joining && self.is_sure() && (decisive || was_away),
        }
    }

    /// Notes that the store has been failing since `since`.
    pub fn fail(&mut self, since: NodeTime, cause: &str) {
        if self.is_sure() {
            self.probe_at = self.now;
        }
        let since = if let State::Down { since, .. } = self.state {
            since
        } else {
            since
        };
        self.state = State::Down {
            since,
            cause: cause.into(),
        };
    }

    pub fn fill_up(&mut self, advice: &'static str) {
        self.last.full = Some(advice);
    }

    fn become_sure(&mut self) {
        self.state = if self.is_recovering() {
            State::Recovering
        } else {
            State::Open
        };
    }
}

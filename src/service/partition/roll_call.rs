//! Who is accounted for: one node's part in keeping the roll, and in calling it after a loss.
//!
//! An epoch opens once every node on the roll has answered that its leases are back, or has been
//! missing for so long that they are over. This file only decides what the roll should become. A
//! decision counts once the store has taken it, which it does only if epoch and roll are unchanged.

use std::{collections::BTreeMap, time::Duration};

use super::roll::{Member, Roll, Seat};
use crate::{
    lock::{NodeId, NodeTime, Stamp},
    service::setup::Identity,
    store::{Epoch, Header, Mark},
    timing::{LATECOMERS, MISSING, SILENCE, WAIT_OUT},
};

/// Stands for the nodes that wrote to a store before it had a roll.
const UNLISTED: Seat = Seat {
    node: NodeId(0),
    stay: 0,
};
const UNLISTED_NAME: &str = "an earlier latchd";

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RollCall {
    seat: Seat,
    name: String,
    /// All that this node has seen of the roll. It is what it puts back.
    known: Roll,
    /// What the store has.
    stored: Roll,
    /// These two follow from the rolls, but are asked for every request.
    enrolled: bool,
    has_others: bool,
    epoch: Epoch,
    open: bool,
    signs: BTreeMap<NodeId, Sign>,
    /// For how long, in all, the store has been answering this node. Only that counts as silence.
    watched: Duration,
    /// The point of `watched` before which this node opens no epoch.
    latecomers_until: Duration,
    presence: Presence,
    /// When the commit that left its last mark was sent.
    marked_at: NodeTime,
    /// The others have seen this seat on the roll, so they would wait for it.
    recognised: bool,
    /// Dead nodes whose state this one has taken over, and whether that had all of their leases.
    predecessors: Vec<(Seat, bool)>,
    /// Retired seats that no stored lease depends on any more.
    cleared: Vec<Seat>,
    departure: Option<Departure>,
}

/// What the store last showed of a member.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Sign {
    mark: Stamp,
    answered: bool,
    /// The point of `watched` at which the mark last moved.
    moved: Duration,
    /// Since when, in this epoch, it has written nothing.
    quiet_since: NodeTime,
}

/// A node that is new or has been away may have missed a loss that the others would notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Presence {
    /// It has left no mark since.
    Away,
    /// It waits for each of the others to leave a mark above this one.
    Back(Stamp),
    Present,
}

/// How a node that is stopping leaves the roll.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Departure {
    /// Nothing depends on it, so it strikes itself off.
    AtOnce,
    /// It retires, and is struck off by whoever takes over its leases.
    Retiring,
}

/// What the store should have instead.
#[derive(Debug, PartialEq)]
pub struct Proposal {
    pub roll: Roll,
    pub open: bool,
    /// It gives up on a node, which may have seen higher stamps than any other.
    pub waits_out: bool,
}

impl RollCall {
    pub fn new(identity: &Identity, known: Roll, predecessors: Vec<(Seat, bool)>) -> Self {
        Self {
            seat: Seat {
                node: identity.id,
                stay: 0,
            },
            name: identity.name.clone(),
            known,
            stored: Roll::default(),
            enrolled: false,
            has_others: false,
            epoch: Epoch::default(),
            open: false,
            signs: BTreeMap::new(),
            watched: Duration::ZERO,
            latecomers_until: LATECOMERS,
            presence: Presence::Away,
            marked_at: NodeTime::ZERO,
            recognised: false,
            predecessors,
            cleared: Vec::new(),
            departure: None,
        }
    }

    pub fn seat(&self) -> Seat {
        self.seat
    }

    pub fn known(&self) -> &Roll {
        &self.known
    }

    /// Whether the store has this node on the roll, and all else that it knows of the roll.
    pub fn is_enrolled(&self) -> bool {
        self.enrolled
    }

    /// Whether this node may make a lease last longer.
    pub fn is_recognised(&self) -> bool {
        self.recognised
    }

    /// Whether this node may grant.
    pub fn is_open(&self) -> bool {
        self.open && self.presence == Presence::Present
    }

    /// Whether the others should show at once that they have seen this node.
    pub fn is_just_back(&self) -> bool {
        self.presence == Presence::Away
    }

    pub fn has_others(&self) -> bool {
        self.has_others
    }

    /// Whether the leases of some node are to be taken over.
    pub fn has_retired(&self) -> bool {
        self.retired().next().is_some()
    }

    fn retired(&self) -> impl Iterator<Item = Seat> {
        let retired = self
            .stored
            .members()
            .filter(|(_, member)| member.is_retired());
        retired
            .map(|(seat, _)| seat)
            .filter(|seat| *seat != self.seat)
    }

    /// Whether a node that is stopping has nothing more to wait for.
    pub fn has_left(&self) -> bool {
        let is_retired = self.stored.member(self.seat).map(|own| own.is_retired());
        self.departure.is_some() && is_retired.is_none_or(|retired| retired && !self.has_others())
    }

    /// The members that keep the epoch from opening by their silence, and when each will have been waited out.
    pub fn missing(&self, now: NodeTime) -> impl Iterator<Item = (&str, NodeTime)> {
        let missing = self
            .unanswered()
            .filter(move |(seat, sign)| *seat != self.seat && now >= sign.quiet_since + MISSING);
        missing.filter_map(|(seat, sign)| {
            Some((
                &*self.stored.member(seat)?.name,
                sign.quiet_since + WAIT_OUT,
            ))
        })
    }

    /// Whether all that the running nodes know is back in the store.
    pub fn waits_only_for_missing(&self, now: NodeTime) -> bool {
        !self.open && self.missing(now).count() == self.unanswered().count()
    }

    /// Counts time in which the store was answering.
    pub fn watch(&mut self, span: Duration) {
        self.watched += span;
    }

    /// Notes that this node has been out of touch, perhaps for `long` enough to have been retired.
    pub fn was_away(&mut self, long: bool) {
        self.presence = Presence::Away;
        if long {
            self.latecomers_until = self.watched + LATECOMERS;
        }
    }

    pub fn depart(&mut self, departure: Departure) {
        self.departure = Some(departure);
        self.compare_rolls();
    }

    /// Notes that a whole sweep, under the present roll, has found no lease of a retired node.
    pub fn clear_retired(&mut self) {
        self.cleared = self.retired().collect();
    }

    /// Takes in what the store shows.
    pub fn observe(&mut self, header: &Header, roll: Roll, marks: &[Mark], now: NodeTime) {
        let is_new_epoch = header.epoch != self.epoch;
        if is_new_epoch || roll != self.stored {
            self.cleared.clear();
        }
        (self.epoch, self.open) = (header.epoch, header.open);
        self.known.merge(&roll);
        self.stored = roll;
        if self.known.has_departed(self.seat) && self.departure.is_none() {
            self.seat.stay += 1;
            self.recognised = false;
            self.presence = Presence::Away;
        } else if is_new_epoch && now >= self.marked_at + SILENCE {
            // It has been silent for long enough to have been struck off in the epoch that was lost.
            self.known.renew(self.seat);
            self.presence = Presence::Away;
        }

        let old_signs = std::mem::take(&mut self.signs);
        for (Seat { node, .. }, _) in self.stored.members() {
            let mark = marks.iter().find(|mark| mark.node == node);
            let mut sign = Sign {
                mark: mark.map_or(Stamp::ZERO, |mark| mark.stamp),
                answered: mark.is_some_and(|mark| mark.answered == header.epoch),
                moved: self.watched,
                quiet_since: now,
            };
            if let Some(old) = old_signs.get(&node).filter(|old| old.mark >= sign.mark) {
                sign.moved = old.moved;
                sign.quiet_since = if is_new_epoch { now } else { old.quiet_since };
            }
            self.signs.insert(node, sign);
        }
        self.compare_rolls();
        self.update_presence();
    }

    /// Notes that this node has left `mark`, which the others will see.
    pub fn left_mark(&mut self, mark: Stamp, sent: NodeTime) {
        self.marked_at = self.marked_at.max(sent);
        if self.presence == Presence::Away && self.is_enrolled() {
            self.presence = Presence::Back(mark);
            self.update_presence();
        }
    }

    /// Whether another node is known to be running.
    pub fn has_witness(&self) -> bool {
        self.others()
            .any(|sign| self.watched < sign.moved + SILENCE)
    }

    /// What to write, if anything. `owes` while this node has yet to write something back.
    pub fn propose(&self, owes: bool, now: NodeTime) -> Option<Proposal> {
        let mut roll = self.known.clone();
        if self.open && self.stored == Roll::default() {
            roll.join(UNLISTED, UNLISTED_NAME);
            roll.retire(UNLISTED);
        }
        match self.departure {
            None => roll.join(self.seat, &self.name),
            Some(Departure::Retiring) => roll.retire(self.seat),
            Some(Departure::AtOnce) => roll.strike(self.seat),
        }
        let can_stand_in = !owes && self.recognised && self.departure.is_none();
        for &(seat, complete) in &self.predecessors {
            if !self.recognised {
                roll.retire(seat);
            }
            if complete && can_stand_in {
                roll.strike(seat);
            }
        }

        let mut proposal = Proposal {
            roll,
            open: self.open,
            waits_out: false,
        };
        if self.is_enrolled() && proposal.roll == self.stored && self.departure.is_none() {
            if self.open {
                self.tidy(&mut proposal.roll);
            } else if !owes {
                self.try_to_open(&mut proposal, now);
            }
        }
        (proposal.roll != self.stored || proposal.open != self.open).then_some(proposal)
    }

    fn tidy(&self, roll: &mut Roll) {
        for (seat, _) in self.stored.members().filter(|(seat, _)| *seat != self.seat) {
            if self.cleared.contains(&seat) {
                roll.strike(seat);
            } else if self.is_silent(&self.signs[&seat.node]) {
                roll.retire(seat);
            }
        }
    }

    fn try_to_open(&self, proposal: &mut Proposal, now: NodeTime) {
        let is_waited_out =
            |(seat, sign): (Seat, &Sign)| seat != self.seat && now >= sign.quiet_since + WAIT_OUT;
        if self.watched >= self.latecomers_until && self.unanswered().all(is_waited_out) {
            proposal.open = true;
            for (seat, _) in self.unanswered() {
                proposal.roll.strike(seat);
                proposal.waits_out = true;
            }
        }
    }

    fn compare_rolls(&mut self) {
        let may_write =
            |own: &Member| !own.is_retired() || (self.departure.is_some() && !self.open);
        self.enrolled =
            self.stored.member(self.seat).is_some_and(may_write) && self.stored == self.known;
        let has_others = self.others().next().is_some();
        self.has_others = has_others;
    }

    fn update_presence(&mut self) {
        if let Presence::Back(since) = self.presence
            && self
                .others()
                .all(|sign| sign.mark > since || self.is_silent(sign))
        {
            self.presence = Presence::Present;
            self.recognised = true;
        }
    }

    fn is_silent(&self, sign: &Sign) -> bool {
        self.watched >= sign.moved + SILENCE
    }

    /// The signs of the other members that are not retired.
    fn others(&self) -> impl Iterator<Item = &Sign> {
        let others = self
            .stored
            .members()
            .filter(|(seat, member)| *seat != self.seat && !member.is_retired());
        others.map(|(seat, _)| &self.signs[&seat.node])
    }

    fn unanswered(&self) -> impl Iterator<Item = (Seat, &Sign)> {
        let signs = self
            .stored
            .members()
            .map(|(seat, _)| (seat, &self.signs[&seat.node]));
        signs.filter(|(_, sign)| !self.open && !sign.answered)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};

    const OTHER: Seat = Seat {
        node: NodeId(2),
        stay: 0,
    };

    fn header() -> Header {
        Header {
            epoch: Epoch(7),
            ..Header::default()
        }
    }

    fn mark(node: NodeId, stamp: u64, answered: u64) -> Mark {
        Mark {
            node,
            stamp: Stamp(stamp),
            answered: Epoch(answered),
        }
    }

    /// A node that has answered a roll call, in which another has not.
    fn waiting() -> RollCall {
        let mut roll = Roll::default();
        roll.join(
            Seat {
                node: NODE,
                stay: 0,
            },
            "own",
        );
        roll.join(OTHER, "other");
        let mut call = RollCall::new(&config().identity, roll.clone(), Vec::new());
        call.observe(&header(), roll, &[mark(NODE, 5, 7)], at(0));
        call.watch(LATECOMERS);
        call
    }

    #[test]
    fn a_missing_node_is_named_and_waited_out() {
        let call = waiting();
        let end = at(0) + WAIT_OUT;
        assert_eq!(call.missing(at(5000)).collect::<Vec<_>>(), [("other", end)]);
        assert_eq!(call.propose(false, end - ms(1)), None);
        let proposal = call.propose(false, end).unwrap();
        assert!(proposal.open && proposal.waits_out && proposal.roll.has_departed(OTHER));
    }

    #[test]
    fn a_node_that_writes_is_waited_for_afresh() {
        let mut call = waiting();
        let marks = [mark(NODE, 5, 7), mark(OTHER.node, 6, 6)];
        call.observe(&header(), call.known().clone(), &marks, at(9000));
        assert_eq!(call.propose(false, at(8999) + WAIT_OUT), None);
    }
}

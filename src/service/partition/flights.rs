//! The commits that have been sent, and have no result yet.

use super::{batch::Batch, bulk::Turns, output::FlightId};
use crate::{
    lock::NodeTime,
    service::{request::Request, tally::Tally},
};

/// With several, the node reads requests while the store works, and a far store adds little waiting.
const MOST_BATCHES: usize = 4;

#[derive(Default)]
pub struct Flights {
    /// The earliest first.
    flights: Vec<(FlightId, Batch)>,
    last_id: FlightId,
    /// A set needs keys that are in flight. Nothing new leaves until all have landed, or it might starve.
    draining: bool,
    /// The leases that they would add.
    new_leases: Tally,
    pub turns: Turns,
}

impl Flights {
    /// A batch with no keys is a probe.
    pub fn launch(&mut self, batch: Batch) -> FlightId {
        self.last_id += 1;
        self.turns.launch(&batch);
        self.new_leases.add_all(batch.new_leases());
        self.flights.push((self.last_id, batch));
        self.last_id
    }

    pub fn land(&mut self, id: FlightId, now: NodeTime) -> Batch {
        let position = self.flights.iter().position(|(other, _)| *other == id);
        let (_, batch) = self
            .flights
            .remove(position.expect("only what was sent lands"));
        self.draining &= self.batches() > 0;
        self.turns.land(&batch, now);
        self.new_leases.remove_all(batch.new_leases());
        batch
    }

    pub fn drain(&mut self) {
        self.draining = self.batches() > 0;
        self.turns.make_due();
    }

    pub fn have_room(&self) -> bool {
        !self.draining && self.batches() < MOST_BATCHES
    }

    pub fn is_empty(&self) -> bool {
        self.flights.is_empty()
    }

    pub fn have_batch(&self) -> bool {
        self.batches() > 0
    }

    pub fn have_probe(&self) -> bool {
        self.batches() < self.flights.len()
    }

    /// When the earliest was sent.
    pub fn oldest(&self) -> Option<NodeTime> {
        self.flights.first().map(|(_, batch)| batch.sent)
    }

    pub fn new_leases(&self) -> &Tally {
        &self.new_leases
    }

    /// The requests that they would answer.
    pub fn requests(&mut self) -> impl Iterator<Item = &mut Request> {
        self.flights
            .iter_mut()
            .flat_map(|(_, batch)| batch.requests())
    }

    fn batches(&self) -> usize {
        self.flights
            .iter()
            .filter(|(_, batch)| !batch.drafts.is_empty())
            .count()
    }
}

#[cfg(test)]
mod tests {
    use super::{super::samples::*, *};
    use crate::lock::{Draft, Record};

    #[test]
    fn once_it_drains_nothing_leaves_until_every_batch_has_landed() {
        let mut flights = Flights::default();
        let [first, second] = ["a", "b"].map(|name| {
            let mut batch = Batch::default();
            batch.add(
                Draft::new(key(name), Record::default(), NODE, START),
                None,
                false,
                false,
            );
            flights.launch(batch)
        });
        flights.launch(Batch::default());
        flights.drain();
        flights.land(second, NodeTime::default());
        assert!(!flights.have_room());
        flights.land(first, NodeTime::default());
        assert!(flights.have_room() && flights.have_probe());
    }
}

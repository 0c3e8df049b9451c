//! Values for the unit tests of this folder.

use std::time::Duration;

use super::config::Config;
use crate::{
    lock::{Claim, Draft, Key, NodeId, NodeTime, Record, Stamp, StoreTime, Ticket},
    service::{
        limits::Limits,
        request::{Acquire, Operation, Request, RequestId, Stage},
        setup::Identity,
    },
    store::{Capabilities, Origin, Stored},
};

pub const NODE: NodeId = NodeId(1);
pub const START: StoreTime = StoreTime::from_micros(1_800_000_000_000_000);

pub fn config() -> Config {
    Config {
        identity: Identity {
            id: NODE,
            name: "own".into(),
            origin: Origin::default(),
        },
        limits: Limits::default(),
        store: Capabilities::SHARED,
        partitions: 1,
    }
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn at(millis: u64) -> NodeTime {
    NodeTime::ZERO + ms(millis)
}

pub fn key(text: &str) -> Key {
    text.parse().unwrap()
}

pub fn claim(number: u64) -> Claim {
    Claim::new(format!("lease-{number:012}").parse().unwrap())
}

/// An acquire that came at time zero, and has a ticket that follows its id.
pub fn acquire(id: RequestId, keys: &[&str], wait: Duration) -> Box<Request> {
    let acquire = Acquire {
        claim: claim(id),
        named: true,
        wait,
        ticket: None,
        keep_place: false,
        quota: Default::default(),
    };
    let keys = keys.iter().map(|text| key(text)).collect();
    let mut request = Request::new(id, keys, Operation::Acquire(acquire, Stage::Whole), at(0));
    request.ticket = Some(Ticket(id));
    request
}

/// A record in which `writer` has granted one lease, this many microseconds after the start.
pub fn held(writer: NodeId, micros: u64) -> Stored {
    let at = START + Duration::from_micros(micros);
    let mut draft = Draft::new(key("k"), Record::default(), writer, at);
    draft.grant(&claim(micros));
    Stored {
        stamp: Stamp(at.as_micros()),
        at,
        body: draft.record().encode().into(),
    }
}

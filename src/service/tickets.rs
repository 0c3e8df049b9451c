//! Seals tickets, so that nobody can make one up or use it for other keys.

use std::{fmt, str::FromStr};

use aws_lc_rs::hmac;
use subtle::ConstantTimeEq;

use super::{answer::Refusal, partitions::Partitions};
use crate::{
    lock::{Invalid, Key, Ticket},
    store::Secret,
};

/// A ticket as callers have it.
#[derive(Debug, Clone)]
pub struct SealedTicket {
    ticket: Ticket,
    seal: Vec<u8>,
}

const SEAL_BYTES: usize = 12;
/// A ticket is a time, so a 0 or a 1 is a mistake that its sender should hear of.
const EARLIEST: Ticket = Ticket(1_000_000_000_000_000);

/// A node that has never reached its store has no secret, and no place to give either.
pub fn seal(partitions: &Partitions, keys: &[Key], ticket: Ticket) -> SealedTicket {
    let secret = partitions.node().health.secret(keeper(partitions, keys));
    let seal = secret.map_or(Vec::new(), |secret| seal_of(secret, keys, ticket));
    SealedTicket { ticket, seal }
}

/// The ticket within, if the service gave it out for these keys.
pub async fn open(
    partitions: &Partitions,
    keys: &[Key],
    sealed: &SealedTicket,
) -> Result<Option<Ticket>, Refusal> {
    let keeper = keeper(partitions, keys);
    if partitions.node().health.secret(keeper).is_none() {
        partitions.read_any_key(keeper).await?;
    }
    let expected = seal(partitions, keys, sealed.ticket).seal;
    let is_genuine = !expected.is_empty() && bool::from(expected.ct_eq(&sealed.seal));
    Ok(is_genuine.then_some(sealed.ticket))
}

/// The partition whose secret counts. The request needs it anyway, whatever the order of its keys.
fn keeper(partitions: &Partitions, keys: &[Key]) -> usize {
    partitions.partition_of(keys.iter().min().expect("a request has a key"))
}

fn seal_of(secret: Secret, keys: &[Key], ticket: Ticket) -> Vec<u8> {
    let mut keys: Vec<_> = keys.iter().collect();
    keys.sort_unstable();
    let message = postcard::to_stdvec(&(ticket, keys)).expect("keys always encode");
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &secret.0), &message);
    tag.as_ref()[..SEAL_BYTES].to_vec()
}

impl fmt::Display for SealedTicket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.ticket.0, hex::encode(&self.seal))
    }
}

impl FromStr for SealedTicket {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (number, seal) = text.split_once('-').unwrap_or((text, ""));
        match (number.parse().map(Ticket), hex::decode(seal)) {
            (Ok(ticket), Ok(seal)) if ticket >= EARLIEST => Ok(Self { ticket, seal }),
            _ => Err(Invalid(
                "`ticket` must be one from a 409 or a 503; leave it out on a first try".into(),
            )),
        }
    }
}

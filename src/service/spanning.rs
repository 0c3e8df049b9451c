//! Key sets that span partitions, as on Redis Cluster, where no one commit can cover them.
//!
//! The set first stands by in every partition, holding its place but no key, until it could have
//! them all. Then it reserves each part tentatively, and confirms them once it has every one.
//! Only a tentative hold is ever undone, and no caller is told of one, so an undo cannot take a
//! key from a caller who got the same lease through another node.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};

use super::{
    Service,
    call::Call,
    request::{Acquire, Answer, Grant, Keys, Op, Outage, Refusal, Reply, RequestId, Step, Ticket},
};
use crate::lock::{Lease, Micros, Ttl};

/// The keys of a set that fall in one partition.
pub type Part = (usize, Keys);

impl Service {
    /// Runs apart from its caller, who may hang up at any point.
    pub(super) async fn acquire_spanning(
        &self,
        parts: Vec<Part>,
        acquire: Acquire,
    ) -> Result<Grant, Refusal> {
        let (mut reply, answer) = tokio::sync::oneshot::channel();
        let service = self.clone();
        tokio::spawn(async move {
            let arrived = service.node.now();
            let outcome = service
                .gather(&parts, &acquire, arrived, reply.closed())
                .await;
            let Some(outcome) = outcome else { return };
            let may_hold = matches!(outcome, Err(Refusal::Unavailable(..)));
            if (matches!(reply.send(outcome), Err(Ok(_))) || may_hold) && !acquire.named {
                service
                    .each(&parts, || Op::Release {
                        lease: acquire.claim.lease.clone(),
                        lift: true,
                    })
                    .await
                    .ok();
            }
        });
        answer.await.unwrap_or(Err(Refusal::ShuttingDown(None)))
    }

    /// Returns `None` if the caller `left` while nothing was held.
    async fn gather(
        &self,
        parts: &[Part],
        acquire: &Acquire,
        arrived: Micros,
        left: impl Future<Output = ()>,
    ) -> Option<Result<Grant, Refusal>> {
        let mut left = std::pin::pin!(left);
        let ask = |id: RequestId, step, wait, ticket| -> Vec<Call> {
            let op = || {
                Op::Acquire(
                    Acquire {
                        wait,
                        ticket,
                        ..acquire.clone()
                    },
                    step,
                )
            };
            parts
                .iter()
                .map(|(partition, keys)| self.call_as(id, *partition, keys.clone(), op()))
                .collect()
        };
        let mut found = survey(
            parts,
            join_all(ask(self.node.next_id(), Step::Survey, 0, acquire.ticket)).await,
        );
        let ticket = found.ticket;
        let repeat = loop {
            // Reserving goes by the lower id, and so just ahead of the set's own standby.
            let (reserve_id, standby_id) = (self.node.next_id(), self.node.next_id());
            let wait = (arrived + acquire.wait).saturating_sub(self.node.now());
            let mut standbys = Vec::new();
            if wait > 0 && matches!(found.obstacle, Some(Refusal::Locked(..))) {
                standbys = ask(standby_id, Step::Standby, wait, ticket);
                found.obstacle = tokio::select! {
                    biased;
                    () = &mut left => return None,
                    standing = try_join_all(standbys.iter_mut()) => standing.err(),
                };
            }
            if found.obstacle.is_none() && !found.repeat {
                found = survey(
                    parts,
                    join_all(ask(reserve_id, Step::Reserve, 0, ticket)).await,
                );
                if found.obstacle.is_some() {
                    // What this misses runs out by itself.
                    let undo = self.each(parts, || Op::Undo(acquire.claim.lease.clone()));
                    tokio::time::timeout(Duration::from_millis(200), undo)
                        .await
                        .ok();
                }
            }
            drop(standbys);
            match found.obstacle {
                None => break found.repeat,
                Some(Refusal::Locked(..)) if self.node.now() < arrived + acquire.wait => {}
                Some(refusal) => return Some(Err(refusal.with_ticket(ticket))),
            }
        };
        let waited = self.node.now() - arrived;
        Some(
            match self
                .each(parts, || Op::Confirm(acquire.claim.clone()))
                .await
            {
                Ok(replies) => Ok(Grant {
                    waited,
                    repeat,
                    ..combine(replies)
                }),
                Err(Refusal::NotHeld(_)) => Err(Refusal::Unavailable(
                    Outage::reachable("part of the set ended before it was confirmed"),
                    ticket,
                )),
                Err(refusal) => Err(refusal.with_ticket(ticket)),
            },
        )
    }

    /// Renews no part unless the lease was just seen to hold them all.
    pub(super) async fn renew_spanning(
        &self,
        parts: &[Part],
        lease: Lease,
        ttl: Option<Ttl>,
    ) -> Result<Grant, Refusal> {
        for reply in self.each(parts, || Op::Inspect).await? {
            for state in reply.into_states() {
                if !state
                    .holders
                    .iter()
                    .any(|holder| holder.lease == lease && !holder.ended)
                {
                    return Err(Refusal::NotHeld(state.key));
                }
            }
        }
        Ok(combine(
            self.each(parts, || Op::Renew(lease.clone(), ttl)).await?,
        ))
    }

    /// Sends an operation to every part. An unknown outcome outranks any other refusal.
    pub(super) async fn each(
        &self,
        parts: &[Part],
        op: impl Fn() -> Op,
    ) -> Result<Vec<Reply>, Refusal> {
        let calls = parts
            .iter()
            .map(|(partition, keys)| self.call(*partition, keys.clone(), op()));
        let mut answers = join_all(calls.collect::<Vec<_>>()).await;
        answers.sort_by_key(|answer| !matches!(answer, Err(Refusal::Unavailable(..))));
        answers.into_iter().collect()
    }
}

/// What the parts of a set said, taken together.
struct Survey {
    obstacle: Option<Refusal>,
    /// The lease has been granted the set already.
    repeat: bool,
    /// A place behind everyone who was counted on any key.
    ticket: Option<Ticket>,
}

fn survey(parts: &[Part], answers: Vec<Answer>) -> Survey {
    let (mut own, mut foreign, mut ticket, mut obstacle) = (None, false, None, None);
    for ((_, keys), answer) in parts.iter().zip(answers) {
        match answer {
            Ok(Reply::Ready {
                ticket: place,
                repeat,
                fresh,
            }) => {
                own = own.or(repeat.then(|| keys[0].clone()));
                foreign |= fresh;
                ticket = ticket.max(Some(place));
            }
            Ok(_) => unreachable!("a step of an acquire is answered with `Ready`"),
            Err(Refusal::Locked(state, place)) => {
                (foreign, ticket) = (true, ticket.max(place));
                obstacle.get_or_insert(Refusal::Locked(state, place));
            }
            Err(refusal) => obstacle = Some(refusal),
        }
    }
    if let Some(key) = own.clone().filter(|_| foreign) {
        obstacle = Some(Refusal::LeaseMismatch(key));
    }
    Survey {
        obstacle,
        repeat: own.is_some(),
        ticket,
    }
}

fn combine(replies: Vec<Reply>) -> Grant {
    let grants = replies.into_iter().map(Reply::into_grant);
    let whole = grants.reduce(|mut whole, part| {
        whole.holders.extend(part.holders);
        Grant {
            left: whole.left.min(part.left),
            waited: whole.waited.min(part.waited),
            ..whole
        }
    });
    whole.expect("a set has parts")
}

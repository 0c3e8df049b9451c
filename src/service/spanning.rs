//! Key sets that span partitions, as on Redis Cluster, where no one commit can cover them.
//!
//! The set first stands by in every partition, holding its place but no key, until it could have
//! them all. Then it holds each part tentatively, and confirms them once it has every one.
//! Only a tentative hold is ever undone, and no caller is told of one, so an undo cannot take a
//! key from a caller who got the same lease through another node.

use std::{sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use tokio::{sync::oneshot, time::timeout};

use super::{
    answer::{Answer, Grant, Refusal, Success},
    partition::Call,
    partitions::{Part, Partitions},
    request::{Acquire, Operation, RequestId, Stage},
};
use crate::lock::{Lease, NodeTime, Ticket, Ttl, Verdict};

/// A tentative hold that an undo misses runs out by itself.
const UNDO_TIMEOUT: Duration = Duration::from_millis(200);

/// Takes every part, or none. The work goes on in its own task, as the caller can hang up at any point.
pub async fn acquire(
    partitions: &Arc<Partitions>,
    parts: Vec<Part>,
    acquire: Acquire,
) -> Result<Grant, Refusal> {
    let (mut caller, answer) = oneshot::channel();
    let partitions = partitions.clone();
    tokio::spawn(async move {
        let set = SpanningSet {
            partitions: &partitions,
            parts: &parts,
            acquire: &acquire,
            arrived: partitions.node().now(),
        };
        let result = set.take(caller.closed()).await;
        let is_unknown = matches!(result, Err(Refusal::Unavailable(..)));
        let is_uncollected = caller.send(result).is_err_and(|unsent| unsent.is_ok());
        if (is_unknown || is_uncollected) && !acquire.named {
            let release = Operation::Release {
                lease: acquire.claim.lease,
                lift: true,
            };
            partitions.call_each(&parts, release).await.ok();
        }
    });
    answer.await.unwrap_or(Err(Refusal::ShuttingDown(None)))
}

/// Renews no part unless every part has just said that it can be renewed.
pub async fn renew(
    partitions: &Partitions,
    parts: &[Part],
    lease: Lease,
    ttl: Option<Ttl>,
) -> Result<Grant, Refusal> {
    partitions
        .call_each(parts, Operation::CheckRenewal(lease.clone()))
        .await?;
    partitions
        .call_each(parts, Operation::Renew(lease, ttl))
        .await
        .map(join_grants)
}

struct SpanningSet<'a> {
    partitions: &'a Partitions,
    parts: &'a [Part],
    acquire: &'a Acquire,
    arrived: NodeTime,
}

impl SpanningSet<'_> {
    /// `hang_up` ends the wait, but only while nothing is held.
    async fn take(&self, hang_up: impl Future<Output = ()>) -> Result<Grant, Refusal> {
        let surveys = self.ask(
            self.partitions.next_id(),
            Stage::Survey,
            self.acquire.ticket,
        );
        let answers = join_all(surveys).await;
        let ticket = answers.iter().filter_map(ticket_in).max();
        let with_ticket = |refusal: Refusal| refusal.with_ticket(ticket);

        let mut hang_up = std::pin::pin!(hang_up);
        let mut found = self.judge(answers);
        if found
            .as_ref()
            .is_ok_and(|verdict| *verdict != Verdict::Repeat)
        {
            found = self.hold(self.partitions.next_id(), ticket).await;
        }
        while matches!(found, Err(Refusal::Locked(..))) && !self.wait_left().is_zero() {
            // The hold has the lower id, and so goes just ahead of the set's own place.
            let hold_id = self.partitions.next_id();
            let mut places = self.ask(self.partitions.next_id(), Stage::StandBy, ticket);
            tokio::select! {
                biased;
                () = &mut hang_up => break,
                standing = try_join_all(&mut places) => standing.map_err(with_ticket)?,
            };
            found = self.hold(hold_id, ticket).await;
        }
        let repeat = found.map_err(with_ticket)? == Verdict::Repeat;
        self.confirm(repeat).await.map_err(with_ticket)
    }

    async fn hold(&self, id: RequestId, ticket: Option<Ticket>) -> Result<Verdict, Refusal> {
        let found = self.judge(join_all(self.ask(id, Stage::Hold, ticket)).await);
        if found.is_err() {
            let undo = Operation::Undo(self.acquire.claim.lease.clone());
            timeout(UNDO_TIMEOUT, self.partitions.call_each(self.parts, undo))
                .await
                .ok();
        }
        found
    }

    async fn confirm(&self, repeat: bool) -> Result<Grant, Refusal> {
        let waited = self.partitions.node().now().since(self.arrived);
        let confirm = Operation::Confirm(self.acquire.claim.clone());
        match self.partitions.call_each(self.parts, confirm).await {
            Ok(grants) => Ok(Grant {
                waited,
                repeat,
                ..join_grants(grants)
            }),
            Err(Refusal::NotHeld(_)) => Err(Refusal::busy(
                "part of the set ended before it was confirmed",
            )),
            Err(refusal) => Err(refusal),
        }
    }

    fn ask(&self, id: RequestId, stage: Stage, ticket: Option<Ticket>) -> Vec<Call<'_>> {
        let wait = if stage == Stage::StandBy {
            self.wait_left()
        } else {
            Duration::ZERO
        };
        let operation = Operation::Acquire(
            Acquire {
                wait,
                ticket,
                ..self.acquire.clone()
            },
            stage,
        );
        let call = |part: &Part| self.partitions.call_as(id, part.clone(), operation.clone());
        self.parts.iter().map(call).collect()
    }

    fn wait_left(&self) -> Duration {
        (self.arrived + self.acquire.wait).since(self.partitions.node().now())
    }

    /// What the answers of the parts come to for the whole set.
    fn judge(&self, mut answers: Vec<Answer>) -> Result<Verdict, Refusal> {
        let verdict_in = |answer: &Answer| match answer {
            Ok(Success::Clear(verdict, _)) => Ok(*verdict),
            Ok(_) => unreachable!("a stage of an acquire is answered with `Clear`"),
            Err(Refusal::Locked(..)) => Ok(Verdict::Taken),
            Err(refusal) => Err(refusal.clone()),
        };
        let verdicts = answers
            .iter()
            .map(verdict_in)
            .collect::<Result<Vec<_>, _>>()?;
        match Verdict::of_set(verdicts.into_iter().enumerate()) {
            (part, Verdict::Mismatch) => {
                Err(Refusal::LeaseMismatch(self.parts[part].keys[0].clone()))
            }
            (part, verdict) => answers.swap_remove(part).map(|_| verdict),
        }
    }
}

fn ticket_in(answer: &Answer) -> Option<Ticket> {
    match answer {
        Ok(Success::Clear(_, ticket)) => Some(*ticket),
        Err(Refusal::Locked(_, ticket)) => *ticket,
        _ => None,
    }
}

fn join_grants(parts: Vec<Success>) -> Grant {
    let join = |mut whole: Grant, part: Grant| {
        whole.holders.extend(part.holders);
        whole.left = whole.left.min(part.left);
        whole.waited = whole.waited.min(part.waited);
        whole
    };
    parts
        .into_iter()
        .map(Success::into_grant)
        .reduce(join)
        .expect("a set has parts")
}

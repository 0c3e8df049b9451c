//! Key sets that span partitions, as on Redis Cluster, where no one commit can cover them.
//!
//! The set first surveys its keys. While it cannot have them, it stands by in every partition,
//! holding its place but no key. Then it holds each part tentatively, and confirms them once it has
//! every one. Only a tentative hold is ever undone, and no caller is told of one, so an undo cannot
//! take a key from a caller who got the same lease through another node.

use std::{pin::pin, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::future::{join_all, select_all, try_join_all};
use tokio::{sync::oneshot, time::timeout};

use super::{
    answer::{Answer, Grant, Refusal, Success},
    partition::Call,
    partitions::{Part, Partitions, all_of},
    request::{Acquire, Operation, RequestId, Stage},
};
use crate::{
    lock::{Claim, Key, Keys, Lease, NodeTime, Ticket, Ttl, Verdict},
    timing::{KEPT_PLACE, PATIENCE, POST_LIFE},
};

/// A tentative hold that an undo misses runs out by itself.
const UNDO_TIMEOUT: Duration = Duration::from_millis(200);
/// A part that has had its turn cannot tell of being superseded or withdrawn, so the set looks for
/// itself while the post is still there.
const RESURVEY: Duration = POST_LIFE.saturating_sub(Duration::from_secs(1));

/// Takes the keys, or none. The work goes on in its own task, as the caller can hang up at any point.
pub async fn acquire(
    partitions: &Arc<Partitions>,
    keys: Keys,
    acquire: Acquire,
) -> Result<Grant, Refusal> {
    let (mut caller, answer) = oneshot::channel();
    let partitions = partitions.clone();
    tokio::spawn(async move {
        let mut set = SpanningSet {
            partitions: &partitions,
            parts: partitions.split(keys.clone()),
            keys,
            ticket: acquire.ticket,
            acquire: &acquire,
            stand_by_id: partitions.next_id(),
            arrived: partitions.node().now(),
        };
        let result = set.take(caller.closed()).await;
        let result = result.map_err(|refusal| refusal.with_ticket(set.ticket));
        let is_unknown = matches!(result, Err(Refusal::Unavailable(..)));
        let is_uncollected = caller.send(result).is_err_and(|unsent| unsent.is_ok());
        if (is_unknown || is_uncollected) && !acquire.named {
            let release = Operation::Release {
                lease: acquire.claim.lease.clone(),
                lift: true,
            };
            partitions.call_each(&set.parts, release).await.ok();
        }
    });
    answer.await.unwrap_or(Err(Refusal::ShuttingDown(None)))
}

/// Renews no part unless every part has just said that it can be renewed.
pub async fn renew(
    partitions: &Partitions,
    keys: Keys,
    lease: Lease,
    ttl: Option<Ttl>,
) -> Result<Grant, Refusal> {
    let parts = partitions.split(keys);
    partitions
        .call_each(&parts, Operation::CheckRenewal(lease.clone()))
        .await?;
    partitions
        .call_each(&parts, Operation::Renew(lease, ttl))
        .await
        .map(join_grants)
}

struct SpanningSet<'a> {
    partitions: &'a Partitions,
    keys: Keys,
    parts: Vec<Part>,
    acquire: &'a Acquire,
    /// The same in every partition, once it has one.
    ticket: Option<Ticket>,
    /// Each stand-by has this id, and so takes the place of the last with no gap.
    stand_by_id: RequestId,
    arrived: NodeTime,
}

/// For each part, the verdict on each of its keys.
type Survey = Vec<Vec<Verdict>>;

/// What came of one try.
enum Try {
    Held {
        parts: Vec<Part>,
        repeat: bool,
    },
    StoppedBy(Key),
    /// The keys were free, but another request got this one first.
    BeatenTo(Key),
}

impl<'a> SpanningSet<'a> {
    /// `hang_up` ends the wait, but only while nothing is held.
    async fn take(&mut self, hang_up: impl Future<Output = ()>) -> Result<Grant, Refusal> {
        let mut hang_up = pin!(hang_up);
        // It stands by for as long as it has these.
        let mut places = match self.ticket {
            Some(_) => self.stand_by(Stage::Resume, |_| None),
            None => Vec::new(),
        };
        loop {
            let survey = self.survey().await?;
            let key = match self.try_to_hold(&survey).await? {
                Try::Held { parts, repeat } => return self.confirm(&parts, repeat).await,
                // A pool may well have others.
                Try::BeatenTo(_) if self.acquire.claim.pick.is_some() && !self.is_overdue() => {
                    continue;
                }
                Try::StoppedBy(key) | Try::BeatenTo(key) => key,
            };
            let wait_left = self.wait_left();
            if wait_left.is_zero() {
                return Err(self.give_up(key).await);
            }
            // A pool can be had only once some part has more free keys than it has now.
            let free_in = |part: usize| {
                survey[part]
                    .iter()
                    .filter(|verdict| verdict.is_clear())
                    .count()
            };
            let enough = |part: usize| self.acquire.claim.pick.map(|_| free_in(part) + 1);
            places.into_iter().for_each(Call::leave_place);
            places = self.stand_by(Stage::StandBy, enough);
            let can_gain: Vec<_> = (0..survey.len())
                .map(|part| free_in(part) < survey[part].len())
                .collect();
            let turn = turn(&mut places, self.acquire.claim.pick.map(|_| can_gain));
            tokio::select! {
                biased;
                () = &mut hang_up => return Err(Refusal::Withdrawn(key)),
                turn = timeout(wait_left.min(RESURVEY), turn) => turn.unwrap_or(Ok(()))?,
            }
        }
    }

    async fn survey(&mut self) -> Result<Survey, Refusal> {
        let calls = self.ask(&self.parts, Stage::Survey, Duration::ZERO, |_| {
            self.acquire.claim.pick
        });
        let found = all_of(join_all(calls).await)?
            .into_iter()
            .map(|success| match success {
                Success::Surveyed(verdicts, ticket) => (verdicts, ticket),
                _ => unreachable!("a survey is answered with verdicts"),
            });
        let (survey, tickets): (Survey, Vec<_>) = found.unzip();
        self.ticket = self.ticket.or(tickets.into_iter().max());
        Ok(survey)
    }

    async fn try_to_hold(&self, survey: &Survey) -> Result<Try, Refusal> {
        let keys = self.parts.iter().flat_map(|part| &part.keys);
        let verdicts: HashMap<_, _> = keys.zip(survey.iter().flatten()).collect();
        let mut chosen = self.keys.iter().map(|key| (key, *verdicts[key])).collect();
        Verdict::choose(&mut chosen, self.acquire.claim.pick);
        let parts = self
            .partitions
            .split(chosen.iter().map(|(key, _)| (*key).clone()).collect());
        let (mut key, mut verdict) = Verdict::of_set(chosen);
        let was_clear = verdict.is_clear();
        if was_clear {
            (key, verdict) = self.hold(&parts).await?;
        }
        match Refusal::for_verdict(verdict, key) {
            Some(refusal) => Err(refusal),
            None if verdict == Verdict::Taken && was_clear => Ok(Try::BeatenTo(key.clone())),
            None if verdict == Verdict::Taken => Ok(Try::StoppedBy(key.clone())),
            None => Ok(Try::Held {
                parts,
                repeat: verdict == Verdict::Repeat,
            }),
        }
    }

    /// Holds all of `parts` tentatively, or none.
    async fn hold<'b>(&self, parts: &'b [Part]) -> Result<(&'b Key, Verdict), Refusal> {
        let verdict_in = |(part, answer): (&'b Part, Answer)| match answer {
            Ok(Success::Clear(verdict)) => Ok((&part.keys[0], verdict)),
            Ok(_) => unreachable!("a hold is answered with `Clear`"),
            Err(Refusal::Locked(state, _)) => {
                let key = part.keys.iter().find(|key| **key == state.key);
                Ok((
                    key.expect("a part is stopped by a key of its own"),
                    Verdict::Taken,
                ))
            }
            Err(refusal) => Err(refusal),
        };
        let answers = join_all(self.ask(parts, Stage::Hold, Duration::ZERO, |_| None)).await;
        let verdicts: Result<Vec<_>, _> = parts.iter().zip(answers).map(verdict_in).collect();
        let found = verdicts.map(Verdict::of_set);
        if !found
            .as_ref()
            .is_ok_and(|(_, verdict)| verdict.is_clear() || *verdict == Verdict::Repeat)
        {
            let undo = Operation::Undo(self.acquire.claim.lease.clone());
            timeout(UNDO_TIMEOUT, self.partitions.call_each(parts, undo))
                .await
                .ok();
        }
        found
    }

    async fn confirm(&self, parts: &[Part], repeat: bool) -> Result<Grant, Refusal> {
        let waited = self.partitions.node().now().since(self.arrived);
        let confirm = Operation::Confirm(self.acquire.claim.clone());
        match self.partitions.call_each(parts, confirm).await {
            Ok(grants) => Ok(Grant {
                waited,
                repeat,
                ..join_grants(grants)
            }),
            Err(Refusal::NotHeld(..)) => Err(Refusal::busy(
                "part of the set ended before it was confirmed",
            )),
            Err(refusal) => Err(refusal),
        }
    }

    async fn give_up(&self, in_the_way: Key) -> Refusal {
        if self.acquire.keep_place {
            join_all(self.ask(&self.parts, Stage::Keep, KEPT_PLACE, |_| None)).await;
        }
        match self.partitions.inspect(in_the_way).await {
            Ok(state) => Refusal::Locked(Box::new(state), None),
            Err(refusal) => refusal,
        }
    }

    /// Each is answered once its part has as many free keys as are `enough`, or else all.
    fn stand_by(&self, stage: Stage, enough: impl Fn(usize) -> Option<usize>) -> Vec<Call<'a>> {
        self.ask(&self.parts, stage, self.wait_left() + PATIENCE, enough)
    }

    /// The calls share one id, so that the set has the same place in every partition.
    fn ask(
        &self,
        parts: &[Part],
        stage: Stage,
        wait: Duration,
        pick: impl Fn(usize) -> Option<usize>,
    ) -> Vec<Call<'a>> {
        let id = if stage.stands_by() {
            self.stand_by_id
        } else {
            self.partitions.next_id()
        };
        let call = |(number, part): (usize, &Part)| {
            let acquire = Acquire {
                claim: Claim {
                    pick: pick(number),
                    // The set is one waiter to its account, however many partitions it waits in.
                    account: self
                        .acquire
                        .claim
                        .account
                        .filter(|_| number == 0 || stage == Stage::Hold),

                    ..self.acquire.claim.clone()
                },
                wait,
                ticket: self.ticket,
                ..*self.acquire
            };
            self.partitions
                .call_as(id, part.clone(), Operation::Acquire(acquire, stage))
        };
        parts.iter().enumerate().map(call).collect()
    }

    fn is_overdue(&self) -> bool {
        self.partitions.node().now() >= self.arrived + self.acquire.wait + PATIENCE
    }

    fn wait_left(&self) -> Duration {
        (self.arrived + self.acquire.wait).since(self.partitions.node().now())
    }
}

/// Waits for all of a set's `places` to be answered, or for any of those of a pool that `can_gain`.
async fn turn(places: &mut [Call<'_>], can_gain: Option<Vec<bool>>) -> Result<(), Refusal> {
    let mut gaining = Vec::new();
    for (place, can_gain) in places.iter_mut().zip(can_gain.unwrap_or_default()) {
        gaining.extend(can_gain.then_some(place));
    }
    if gaining.is_empty() {
        try_join_all(places).await.map(drop)
    } else {
        select_all(gaining).await.0.map(drop)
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

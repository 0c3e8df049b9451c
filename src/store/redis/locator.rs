//! Finds each partition's primary: the one that a majority of Sentinels, or of Cluster primaries, names.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use redis::{AsyncConnectionConfig, RedisError, Value, aio::MultiplexedConnection};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    dial::{Dialer, Role},
    url::{Address, Kind},
};
use crate::{store::contract::StoreError, timing::VOTE_LIFE};

const POLL: Duration = Duration::from_millis(100);
/// How long to wait for votes that are on their way.
const PATIENCE: Duration = Duration::from_millis(500);

type Votes = BTreeMap<Address, Result<Vote, StoreError>>;

pub struct Locator {
    dialer: Arc<Dialer>,
    /// Each partition's slot.
    slots: Vec<u16>,
    votes: watch::Sender<Votes>,
}

struct Vote {
    asked_at: Instant,
    /// Who votes, since one Cluster node can be known under two addresses. `None` for a replica.
    voter: Option<String>,
    /// Everyone who has a vote.
    electorate: Vec<Address>,
    /// For each partition.
    primaries: Vec<Option<Address>>,
}

impl Locator {
    pub fn start(dialer: Arc<Dialer>, slots: Vec<u16>) -> Arc<Self> {
        let locator = Arc::new(Self {
            dialer,
            slots,
            votes: watch::Sender::default(),
        });
        if locator.dialer.url.kind != Kind::Single {
            locator.canvass(&locator.dialer.url.hosts);
        }
        locator
    }

    /// The primary that a majority names now. A plain URL has nobody to ask.
    pub fn primary(&self, partition: usize) -> Option<Address> {
        (self.dialer.url.kind != Kind::Single)
            .then(|| elected(&self.votes.borrow(), partition, None))?
    }

    /// The primary to connect to. While there is no majority, that is still the `last` one.
    pub async fn find(
        &self,
        partition: usize,
        last: Option<Address>,
    ) -> Result<Address, StoreError> {
        if self.dialer.url.kind == Kind::Single {
            return Ok(self.dialer.url.hosts[0].clone());
        }
        if last.is_none() {
            self.wait_for(|votes| elected(votes, partition, None).is_some())
                .await;
        }
        self.primary(partition).or(last).ok_or_else(|| {
            let votes = self.votes.borrow();
            let errors: Vec<_> = votes
                .values()
                .filter_map(|vote| vote.as_ref().err())
                .collect();
            match (
                errors
                    .iter()
                    .find(|error| matches!(error, StoreError::Unusable(_))),
                errors.first(),
            ) {
                (Some(error), _) => (*error).clone(),
                (None, Some(error)) => {
                    StoreError::Unreached(format!("no majority names a Redis primary: {error}"))
                }
                (None, None) => {
                    StoreError::Unreached("no majority names the same Redis primary".into())
                }
            }
        })
    }

    /// Succeeds once a majority, asked after `since`, names `primary`.
    pub async fn confirm(
        &self,
        partition: usize,
        primary: &Address,
        since: Instant,
    ) -> Result<(), StoreError> {
        let confirmed =
            |votes: &Votes| elected(votes, partition, Some(since)).as_ref() == Some(primary);
        if self.dialer.url.kind == Kind::Single || self.wait_for(confirmed).await {
            return Ok(());
        }
        Err(StoreError::Unknown(format!(
            "Redis at {primary} lacks replicas, and no majority names it the primary"
        )))
    }

    async fn wait_for(&self, condition: impl Fn(&Votes) -> bool) -> bool {
        let holds = condition(&self.votes.borrow());
        holds
            || timeout(PATIENCE, self.votes.subscribe().wait_for(condition))
                .await
                .is_ok()
    }

    /// Starts polling those of `voters` that are new.
    fn canvass(self: &Arc<Self>, voters: &[Address]) {
        self.votes.send_modify(|votes| {
            for voter in voters {
                votes.entry(voter.clone()).or_insert_with(|| {
                    tokio::spawn(poll(Arc::downgrade(self), voter.clone()));
                    Err(StoreError::Unreached(format!(
                        "{voter} has not answered yet"
                    )))
                });
            }
        });
    }

    /// Whether `voter` has left the Cluster, as far as those who answer know.
    fn has_left(&self, voter: &Address) -> bool {
        let votes = self.votes.borrow();
        let mut others = votes.values().flatten().peekable();
        others.peek().is_some()
            && others.all(|vote| !vote.electorate.contains(voter))
            && !self.dialer.url.hosts.contains(voter)
    }

    async fn ask(
        &self,
        voter: &Address,
        kept: &mut Option<MultiplexedConnection>,
    ) -> Result<Vote, StoreError> {
        let url = &self.dialer.url;
        let role = if url.kind == Kind::Cluster {
            Role::Cluster
        } else {
            Role::Sentinel
        };
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => {
                self.dialer
                    .dial(voter, role, AsyncConnectionConfig::new())
                    .await?
            }
        };
        let asked_at = Instant::now();
        let failed = |error: RedisError| {
            StoreError::Unreached(format!("{voter} did not name a primary: {error}"))
        };
        let vote = if let Kind::Sentinel(name) = &url.kind {
            let question = redis::cmd("SENTINEL")
                .arg("GET-MASTER-ADDR-BY-NAME")
                .arg(name)
                .clone();
            let primary: Option<(String, u16)> = question
                .query_async(&mut connection)
                .await
                .map_err(failed)?;
            let unknown = || {
                StoreError::Unusable(format!(
                    "the Sentinel at {voter} knows no primary named `{name}`"
                ))
            };
            let (host, port) = primary.ok_or_else(unknown)?;
            let primaries = vec![Some(Address(host, port))];
            Vote {
                asked_at,
                voter: Some(voter.to_string()),
                electorate: url.hosts.clone(),
                primaries,
            }
        } else {
            let question = redis::pipe()
                .cmd("CLUSTER")
                .arg("MYID")
                .cmd("CLUSTER")
                .arg("SLOTS")
                .clone();
            let (id, ranges): (String, Vec<Value>) = question
                .query_async(&mut connection)
                .await
                .map_err(failed)?;
            let ranges: Vec<_> = ranges
                .iter()
                .filter_map(|range| SlotRange::parse(range, voter))
                .collect();
            let mut electorate: Vec<_> = ranges.iter().map(|range| range.primary.clone()).collect();
            electorate.sort();
            electorate.dedup();
            let owner = |slot| {
                ranges
                    .iter()
                    .find(|range| range.slots.contains(slot))
                    .map(|range| range.primary.clone())
            };
            let voter = ranges.iter().any(|range| range.id == id).then_some(id);
            Vote {
                asked_at,
                voter,
                electorate,
                primaries: self.slots.iter().map(owner).collect(),
            }
        };
        *kept = Some(connection);
        Ok(vote)
    }
}

async fn poll(locator: Weak<Locator>, voter: Address) {
    let mut connection = None;
    while let Some(locator) = locator.upgrade() {
        let vote = locator.ask(&voter, &mut connection).await;
        if locator.has_left(&voter) {
            return locator
                .votes
                .send_modify(|votes| drop(votes.remove(&voter)));
        }
        vote.iter()
            .for_each(|vote| locator.canvass(&vote.electorate));
        locator
            .votes
            .send_modify(|votes| drop(votes.insert(voter.clone(), vote)));
        drop(locator);
        sleep(POLL).await;
    }
}

fn elected(votes: &Votes, partition: usize, since: Option<Instant>) -> Option<Address> {
    let now = Instant::now();
    let counts = |vote: &&Vote| {
        vote.voter.is_some() && now - vote.asked_at < VOTE_LIFE && Some(vote.asked_at) >= since
    };
    let valid = || votes.values().flatten().filter(counts);
    valid().find_map(|vote| {
        let primary = &vote.primaries[partition];
        let mut backers: Vec<_> = valid()
            .filter(|other| other.primaries[partition] == *primary)
            .map(|other| &other.voter)
            .collect();
        backers.sort();
        backers.dedup();
        primary
            .clone()
            .filter(|_| 2 * backers.len() > vote.electorate.len())
    })
}

/// One entry of `CLUSTER SLOTS`.
struct SlotRange {
    slots: std::ops::RangeInclusive<u16>,
    primary: Address,
    id: String,
}

impl SlotRange {
    fn parse(entry: &Value, asked: &Address) -> Option<Self> {
        let [first, last, primary, ..] = entry.as_sequence()? else {
            return None;
        };
        let [host, port, id, ..] = primary.as_sequence()? else {
            return None;
        };
        let number = |value| redis::from_redis_value_ref::<u16>(value).ok();
        let text = |value| redis::from_redis_value_ref::<String>(value).ok();
        // A node that does not know its own address leaves it out.
        let host = text(host)
            .filter(|host| !host.is_empty())
            .unwrap_or_else(|| asked.0.clone());
        Some(Self {
            slots: number(first)?..=number(last)?,
            primary: Address(host, number(port)?),
            id: text(id)?,
        })
    }
}

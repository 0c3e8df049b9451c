//! The keys of one `run`: under a lease of its own, under those of outer `run`s, or both.

use std::{collections::BTreeMap, process::Command};

use futures_util::future::select_all;

use super::{nesting::OuterRuns, schedule::Schedule};
use crate::{
    cli::{exit::Exit, take::take},
    client::{Client, Error, Guard, Held, Loss, Moment, Options},
    lock::Key,
};

/// It has at least one guard.
pub struct Hold {
    own: Option<Guard>,
    borrowed: Vec<Guard>,
    /// For `run`s inside the command.
    outer_runs: OuterRuns,
    /// All of the keys as one grant.
    held: Held,
}

impl Hold {
    pub async fn take(client: &Client, keys: &[Key], mut options: Options) -> Result<Self, Exit> {
        let give_up = options.wait.map(|wait| Moment::now() + wait);
        let mut outer_runs = OuterRuns::inherited();
        let mut missing = keys.to_vec();
        let borrowed = outer_runs
            .borrow(client, &mut missing, &mut options)
            .await?;

        let mut own = None;
        if !missing.is_empty() {
            options.wait = give_up.map(Moment::remaining);
            let held = take(client, &missing, options.clone()).await?;
            let guard = client.guard(held, options.ttl).await?;
            if !guard.held().term.degraded {
                outer_runs.push(&guard, &options);
            }
            own = Some(guard);
        }
        let grants: Vec<&Held> = own.iter().chain(&borrowed).map(Guard::held).collect();
        let held = merge(keys, &grants);
        Ok(Self {
            own,
            borrowed,
            outer_runs,
            held,
        })
    }

    pub fn held(&self) -> &Held {
        &self.held
    }

    /// Tells the command what it holds. Keys and fences go one to a line, as no key has a line end.
    pub fn pass_to(&self, command: &mut Command) {
        let keys: Vec<&str> = self.held.keys.iter().map(|key| &**key).collect();
        let fence = |fence: &Option<u64>| fence.map(|n| n.to_string()).unwrap_or_default();
        let fences: Vec<String> = self.held.fences.iter().map(fence).collect();
        command
            .env("LATCHD_KEY", keys.join("\n"))
            .env("LATCHD_FENCE", fences.join("\n").trim_end())
            .env("LATCHD_LEASE", &*self.held.term.lease);
        self.outer_runs.pass_to(command);
    }

    /// Fails once any of the leases is lost.
    pub fn check(&self) -> Result<(), Loss> {
        self.guards().find_map(Guard::loss).map_or(Ok(()), Err)
    }

    /// The cause of a loss, as exactly as it is known.
    pub fn explain(&self, loss: Loss) -> String {
        match self.guards().find_map(Guard::ending) {
            Some(ending) => ending.to_string(),
            None if loss == Loss::MaxHold => "it has reached its --max-hold".into(),
            None => loss.to_string(),
        }
    }

    pub fn schedule(&self) -> Schedule {
        self.guards()
            .map(Schedule::of)
            .fold(Schedule::NEVER, Schedule::earliest)
    }

    /// Resolves when any of the leases is renewed or lost.
    pub async fn changed(&self) {
        let renewals = self
            .guards()
            .map(|guard| Box::pin(guard.renewed(guard.deadline())));
        _ = select_all(renewals).await;
    }

    /// Releases its own lease.
    pub async fn release(self) -> Result<(), Error> {
        match self.own {
            Some(guard) => guard.release().await,
            None => Ok(()),
        }
    }

    /// Releases its own lease when nothing has run, so that `--min-hold` has no rerun to prevent.
    pub async fn release_unused(self, client: &Client) {
        if let Some(held) = self.own.as_ref().map(Guard::held) {
            client
                .release(&held.keys, &held.term.lease, true)
                .await
                .ok();
        }
        self.release().await.ok();
    }

    fn guards(&self) -> impl Iterator<Item = &Guard> {
        self.own.iter().chain(&self.borrowed)
    }
}

/// One grant of `keys`, in their order, with the lease and the term of the first of `grants`.
fn merge(keys: &[Key], grants: &[&Held]) -> Held {
    let mut fences = BTreeMap::new();
    for grant in grants {
        fences.extend(grant.keys.iter().zip(&grant.fences));
    }
    let (keys, fences) = keys
        .iter()
        .filter_map(|key| Some((key.clone(), *fences.remove(key)?)))
        .unzip();
    Held {
        keys,
        fences,
        ..grants[0].clone()
    }
}

//! Waiting for a lock, as `run` and `acquire` both do.

use std::time::Duration;

use nix::unistd::{User, gethostname, getuid};

use super::{
    exit::{self, Exit},
    output,
    parse::duration,
    progress::Progress,
};
use crate::{
    api::Code,
    client::{Client, Held, Options},
    lock::{Key, Mode, Owner},
};

/// What to take, and how long to wait for it.
#[derive(clap::Args)]
pub struct TakeOptions {
    /// The keys. Several are taken together or not at all, unless --pick is given
    #[arg(required = true, value_name = "KEY")]
    pub keys: Vec<Key>,
    /// Fail at once if the lock is busy
    #[arg(short, long, visible_aliases = ["nb", "nonblocking"], conflicts_with = "wait")]
    nonblock: bool,
    /// Fail if the lock is still busy, or the service still down, after this long [default: wait for ever]
    #[arg(short, long, visible_alias = "timeout", value_parser = duration, value_name = "DURATION")]
    wait: Option<Duration>,
    /// Share the lock with other shared holders
    #[arg(short, long, overrides_with = "exclusive")]
    shared: bool,
    /// Hold the lock alone, which is the default
    #[arg(
        short = 'x',
        short_alias = 'e',
        long,
        overrides_with = "shared",
        conflicts_with = "limit"
    )]
    exclusive: bool,
    /// Exit with this status if the lock is busy
    #[arg(short = 'E', long, default_value_t = exit::BUSY, value_name = "STATUS")]
    conflict_exit_code: u8,
    /// Make it a semaphore with at most this many holders
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// With --limit: count as this many holders
    #[arg(long, requires = "limit", value_name = "N")]
    weight: Option<u32>,
    /// Take any this many of the keys, the earliest that are free
    #[arg(long, value_name = "N")]
    pub pick: Option<u32>,
    /// Go before waiters with a lower one: -1000 to 1000 [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    priority: Option<i32>,
    /// Take the place of the earlier waiters that have this flag too, which then exit as busy
    #[arg(long)]
    supersede: bool,
    /// End the lock this long after the grant, however it is renewed
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    max_hold: Option<Duration>,
    /// Who or why, for others to read [default: user@host:pid]
    #[arg(long, value_name = "TEXT")]
    owner: Option<Owner>,
    /// Keep the lock taken this long after the grant, even if released sooner. Implies -n, unless -w is given
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    min_hold: Option<Duration>,
    /// Go ahead without the lock if the service cannot reach its store
    #[arg(long)]
    fail_open: bool,
}

impl TakeOptions {
    /// What these flags ask of the client.
    pub fn options(&self) -> Options {
        let fails_at_once = self.nonblock || self.min_hold.is_some();
        Options {
            wait: self.wait.or(fails_at_once.then_some(Duration::ZERO)),
            owner: self.owner.clone().or_else(default_owner),
            mode: self.shared.then_some(Mode::Shared),
            limit: self.limit,
            min_hold: self.min_hold,
            fail_open: self.fail_open,
            pick: self.pick,
            priority: self.priority,
            supersede: self.supersede,
            weight: self.weight,
            max_hold: self.max_hold,
            ..Options::default()
        }
    }

    /// Whether a lock that was not taken for this reason is a surprise, to a caller that counts it as a failure.
    pub fn is_surprised_by(&self, code: Code) -> bool {
        let was_ready_to_wait = self.wait.is_some_and(|wait| !wait.is_zero());
        match code {
            Code::Locked => was_ready_to_wait && self.conflict_exit_code != 0,
            Code::Superseded => self.conflict_exit_code != 0,
            _ => true,
        }
    }

    /// Gives a busy lock the status that `-E` asks for.
    pub fn with_conflict_status(&self, mut exit: Exit) -> Exit {
        if exit.status == exit::BUSY {
            exit.status = self.conflict_exit_code;
        }
        exit
    }
}

/// Waits for `keys`, and shows on a terminal who has them and who is ahead.
pub async fn take(client: &Client, keys: &[Key], mut options: Options) -> Result<Held, Exit> {
    // A pool may happen to have one key.
    options.pick.take_if(|pick| *pick == 1 && keys.len() == 1);
    let progress = Progress::start(options.owner.clone());
    let keys = keys.iter().map(|key| &**key);
    let held = tokio::select! {
        held = client.acquire(keys, options, |key, holders| progress.waits_for(key, holders)) => held?,
        never = progress.follow(client) => match never {},
    };
    drop(progress);
    if held.term.degraded {
        output::warn(
            "the service cannot reach its store; going ahead without the lock, as --fail-open asks",
        );
    }
    Ok(held)
}

fn default_owner() -> Option<Owner> {
    let user = match User::from_uid(getuid()) {
        Ok(Some(user)) => user.name,
        _ => getuid().to_string(),
    };
    let host = gethostname().unwrap_or_default();
    let owner = format!("{user}@{}:{}", host.display(), std::process::id());
    owner.parse().ok()
}

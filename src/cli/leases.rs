//! `acquire`, `renew` and `release`, for a job that locks in one step and frees in another.

use std::time::Duration;

use serde_json::json;

use super::{
    exit::Exit,
    output,
    parse::{self, duration},
    service::ServiceOptions,
    signals::Signals,
    take::{TakeOptions, take},
};
use crate::{
    api::Code,
    client::{Client, Error, Options},
    lock::{Key, Lease},
};

#[derive(clap::Args)]
#[command(after_help = "Example:
  lease=$(latchd acquire deploy --ttl 20m -w 10m)
  ./deploy.sh
  latchd release deploy --lease \"$lease\"")]
pub struct Acquire {
    #[command(flatten)]
    take: TakeOptions,
    /// How long the lock lasts. Nothing renews it, so allow for the whole job
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    ttl: Duration,
    /// Use this lease id, so that a step that is run again gets the same lock back
    #[arg(long, allow_hyphen_values = true, value_name = "ID")]
    lease: Option<String>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Acquire {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let options = Options {
            ttl: Some(self.ttl),
            lease: self.lease.as_deref().map(parse::lease).transpose()?,
            ..self.take.options()
        };
        let held = Signals::ending()?
            .unless_signalled(take(&client, &self.take.keys, options))
            .await
            .map_err(|exit| self.take.with_conflict_status(exit))?;
        let picked = self.take.pick.is_some();
        let printed = if self.service.json {
            output::json(&output::grant(&held, picked))
        } else {
            if picked {
                output::warn(&format!("picked {:?}", held.keys));
            }
            output::line(&held.term.lease)
        };
        if printed.is_err() && self.lease.is_none() {
            client.release(&held.keys, &held.term.lease, true).await?;
            return Err(Exit::failure(
                "the lease could not be printed, so the lock was given back",
            ));
        }
        Ok(printed?)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  latchd renew deploy --lease \"$lease\" --ttl 20m")]
pub struct Renew {
    /// The keys
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<Key>,
    /// The lease that `acquire` printed
    #[arg(
        long,
        env = "LATCHD_LEASE",
        hide_env_values = true,
        allow_hyphen_values = true,
        value_name = "ID"
    )]
    lease: String,
    /// The least time to leave [default: the lease's last --ttl]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    ttl: Option<Duration>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Renew {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let lease = parse::lease(&self.lease)?;
        let held = client.renew(&self.keys, &lease, self.ttl).await?;
        if self.service.json {
            output::json(&output::grant(&held, false))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  latchd release deploy --lease \"$lease\" --if-held
  latchd release deploy --force --fence 1798872471000123 --reason 'the runner is gone'")]
pub struct Release {
    /// The keys
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<Key>,
    /// The lease that `acquire` printed [env: LATCHD_LEASE]
    #[arg(
        long,
        conflicts_with = "force",
        allow_hyphen_values = true,
        value_name = "ID"
    )]
    lease: Option<String>,
    /// Succeed even if the lease has already ended
    #[arg(long)]
    if_held: bool,
    /// Lift what is left of the lock's --min-hold. Only 0 is taken
    #[arg(long, value_parser = duration, value_name = "0")]
    min_hold: Option<Duration>,
    /// End other people's leases: the one with --fence, or else all present ones
    #[arg(long)]
    force: bool,
    /// The fence of the holder to force, from `latchd status`
    #[arg(long, requires = "force", value_name = "N")]
    fence: Option<u64>,
    /// Why it is forced, for the holder and the history
    #[arg(long, requires = "force", value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Release {
    pub async fn run(self) -> Result<(), Exit> {
        if self.min_hold.is_some_and(|hold| !hold.is_zero()) {
            return Err(Exit::usage(
                "--min-hold can only be 0 here, which lifts it; set it when acquiring",
            ));
        }
        let client = self.service.client()?;
        let outcome = match (self.force, self.fence, &self.keys[..]) {
            (true, Some(_), [_, _, ..]) => {
                return Err(Exit::usage(
                    "a fence belongs to one key; force the keys one by one",
                ));
            }
            (true, _, _) => self.force(&client).await,
            (false, _, keys) => {
                let lift_min_hold = self.min_hold.is_some();
                client.release(keys, &self.lease()?, lift_min_hold).await
            }
        };
        let released = match outcome {
            Ok(()) => true,
            Err(error) if self.if_held && error.code() == Some(Code::NotHeld) => false,
            Err(error) => return Err(error.into()),
        };
        if self.service.json {
            output::json(&json!({ "keys": self.keys, "released": released }))?;
        }
        Ok(())
    }

    async fn force(&self, client: &Client) -> Result<(), Error> {
        for key in &self.keys {
            client
                .force_with(key, self.fence, self.reason.as_deref())
                .await?;
        }
        Ok(())
    }

    /// The variable is read here, since clap would count it as a conflict with `--force`.
    fn lease(&self) -> Result<Lease, Exit> {
        let inherited = std::env::var("LATCHD_LEASE")
            .ok()
            .filter(|text| !text.is_empty());
        match self.lease.as_ref().or(inherited.as_ref()) {
            Some(text) => parse::lease(text),
            None => Err(Exit::usage(
                "give the --lease that `acquire` printed, or --force",
            )),
        }
    }
}

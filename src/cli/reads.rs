//! `status`, `list` and `watch`.

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, SystemTime},
};

use futures_util::future::try_join_all;
use serde_json::json;

use super::{
    exit::Exit,
    output::{self, brief, cell, printable},
    service::ServiceOptions,
};
use crate::{
    api::{EventParams, Holder, InspectParams, ListParams, LockState, Timestamp},
    client::Event,
    lock::Key,
};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  latchd status deploy\n  latchd status deploy --json | jq .holders"
)]
pub struct Status {
    /// The keys
    #[arg(required = true, value_name = "KEY")]
    keys: Vec<Key>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Status {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let params = InspectParams {
            waiters: Some(true),
        };
        let states = try_join_all(
            self.keys
                .iter()
                .map(|key| client.inspect_with(key, &params)),
        )
        .await?;
        if self.service.json {
            states.iter().try_for_each(output::json)?;
        } else {
            print_table(&states)?;
            print_waiters(&states)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  latchd list\n  latchd list orders/ --contended")]
pub struct List {
    /// Only keys that start with this
    #[arg(conflicts_with = "prefix_option")]
    prefix: Option<String>,
    #[arg(long = "prefix", hide = true)]
    prefix_option: Option<String>,
    /// Only keys that have this text anywhere, whatever its case
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// Only keys that have waiters
    #[arg(long)]
    contended: bool,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl List {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let mut params = ListParams {
            prefix: self.prefix.or(self.prefix_option),
            contains: self.contains,
            contended: Some(self.contended),
            page_size: Some(1000),
            ..ListParams::default()
        };
        // Sorted, and without the repeats that paging can bring.
        let mut locks = BTreeMap::new();
        loop {
            let page = client.list(&params).await?;
            locks.extend(page.locks.into_iter().map(|lock| (lock.key.clone(), lock)));
            params.cursor = page.cursor;
            if params.cursor.is_none() {
                break;
            }
        }
        let locks: Vec<_> = locks.into_values().collect();
        if self.service.json {
            output::json(&json!({ "locks": locks }))?;
        } else {
            print_table(&locks)?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  latchd watch leader\n  latchd watch --prefix orders/ --json")]
pub struct Watch {
    /// Follow one key, starting with its state [default: all keys]
    #[arg(conflicts_with = "prefix")]
    key: Option<Key>,
    /// Follow the keys that start with this
    #[arg(long)]
    prefix: Option<String>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Watch {
    pub async fn run(self) -> Result<(), Exit> {
        let params = EventParams {
            key: self.key,
            prefix: self.prefix,
        };
        let mut events = self.service.client()?.watch(params).await?;
        loop {
            let event = events.next().await?;
            if self.service.json {
                output::json(&json!({ "event": event.name, "data": event.data }))?;
            } else {
                let time = event
                    .change()
                    .and_then(|change| change.at)
                    .unwrap_or(Timestamp(SystemTime::now()));
                let line = format!("{time}  {:10}  {}", event.name, describe(&event));
                output::line(line.trim_end())?;
            }
        }
    }
}

fn describe(event: &Event) -> String {
    match (event.change(), event.state()) {
        (Some(change), _) => format!(
            "{}  {}  {}",
            change.key,
            change.fence,
            cell(change.owner.as_deref())
        ),
        (_, Some(state)) if state.locked => {
            format!("{}  {}", state.key, output::who(&state.holders))
        }
        (_, Some(state)) => format!("{}  free", state.key),
        _ if event.name == "lagged" => "some events may have been missed".into(),
        _ => printable(event.data["detail"].as_str().unwrap_or_default()),
    }
}

fn print_table(locks: &[LockState]) -> io::Result<()> {
    let heading = ["KEY", "MODE", "FENCE", "AGE", "LEFT", "WAITING", "OWNER"];
    let mut rows = vec![heading.map(String::from)];
    for lock in locks {
        if lock.holders.is_empty() {
            let waiting = lock.waiting.to_string();
            rows.push([&lock.key, "free", "-", "-", "-", &waiting, "-"].map(String::from));
        }
        rows.extend(lock.holders.iter().map(|holder| holder_row(lock, holder)));
    }
    output::table(&rows)
}

fn holder_row(lock: &LockState, holder: &Holder) -> [String; 7] {
    // The age comes from the store's times alone, so this machine's clock need not be right.
    let left = Duration::from_millis(holder.ttl_ms);
    let whole = holder.expires_at.0.duration_since(holder.acquired_at.0);
    let age = whole.unwrap_or_default().saturating_sub(left);
    [
        lock.key.to_string(),
        if holder.ended {
            "min-hold".into()
        } else {
            holder.mode.to_string()
        },
        holder.fence.to_string(),
        brief(age),
        brief(left),
        lock.waiting.to_string(),
        cell(holder.owner.as_deref()),
    ]
}

fn print_waiters(locks: &[LockState]) -> io::Result<()> {
    let heading = [
        "WAITING FOR",
        "PLACE",
        "MODE",
        "PRIORITY",
        "WAITED",
        "OWNER",
    ];
    let mut rows = vec![heading.map(String::from)];
    for lock in locks {
        rows.extend(
            lock.waiters
                .iter()
                .flatten()
                .zip(1..)
                .map(|(waiter, place): (_, u32)| {
                    [
                        lock.key.to_string(),
                        place.to_string(),
                        waiter.mode.to_string(),
                        waiter.priority.to_string(),
                        brief(Duration::from_millis(waiter.waited_ms)),
                        cell(waiter.owner.as_deref()),
                    ]
                }),
        );
    }
    if rows.len() == 1 {
        return Ok(());
    }
    output::line("")?;
    output::table(&rows)
}

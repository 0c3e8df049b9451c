//! `status`, `list` and `watch`.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::{
    Exit,
    options::ServiceOptions,
    output::{self, brief, printable},
};
use crate::{
    api::{EventParams, Holder, ListParams, LockState},
    client::Event,
    lock::{Key, Owner},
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
        let states =
            futures_util::future::try_join_all(self.keys.iter().map(|key| client.inspect(key)))
                .await?;
        if self.service.json {
            states.iter().try_for_each(output::json)
        } else {
            print_table(&states)
        }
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
    /// Only keys that have waiters
    #[arg(long)]
    contended: bool,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl List {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let (prefix, contended) = (self.prefix.or(self.prefix_option), Some(self.contended));
        let mut params = ListParams {
            prefix,
            contended,
            page_size: Some(1000),
            cursor: None,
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
            output::json(&json!({ "locks": locks }))
        } else {
            print_table(&locks)
        }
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
        let mut events = self
            .service
            .client()?
            .watch(EventParams {
                key: self.key,
                prefix: self.prefix,
            })
            .await?;
        loop {
            let event = events.next().await?;
            if self.service.json {
                output::json(&json!({ "event": event.name, "data": event.data }))?;
            } else {
                let time = humantime::format_rfc3339_millis(SystemTime::now());
                output::line(
                    format!("{time}  {:10}  {}", event.name, describe(&event)).trim_end(),
                )?;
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
            owner(change.owner.as_ref())
        ),
        (_, Some(state)) if state.locked => {
            format!("{}  {}", state.key, output::who(&state.holders))
        }
        (_, Some(state)) => format!("{}  free", state.key),
        _ if event.name == "lagged" => "some events may have been missed".into(),
        _ => printable(event.data["detail"].as_str().unwrap_or_default()),
    }
}

fn print_table(locks: &[LockState]) -> Result<(), Exit> {
    let mut rows =
        vec![["KEY", "MODE", "FENCE", "AGE", "LEFT", "WAITING", "OWNER"].map(String::from)];
    for LockState {
        key,
        holders,
        waiting,
        ..
    } in locks
    {
        if holders.is_empty() {
            rows.push([key, "free", "-", "-", "-", &waiting.to_string(), "-"].map(String::from));
        }
        for Holder {
            owner: who,
            mode,
            fence,
            ttl_ms,
            acquired_at,
            expires_at,
            ..
        } in holders
        {
            // Both ends are on the store's clock, so this machine's need not be right.
            let left = Duration::from_millis(*ttl_ms);
            let age = expires_at
                .0
                .duration_since(acquired_at.0)
                .unwrap_or_default()
                .saturating_sub(left);
            rows.push([
                key.to_string(),
                mode.to_string(),
                fence.to_string(),
                brief(age),
                brief(left),
                waiting.to_string(),
                owner(who.as_ref()),
            ]);
        }
    }
    output::table(&rows)
}

fn owner(owner: Option<&Owner>) -> String {
    owner.map_or("-".into(), |owner| printable(owner))
}

//! `history`.

use serde_json::json;

use super::{
    exit::Exit,
    output::{self, brief, cell},
    service::ServiceOptions,
};
use crate::{
    api::{HistoryParams, PastLease, Timestamp},
    lock::Key,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  latchd history deploy/prod
  latchd history --prefix deploy/ --at 2027-01-02T14:02:00Z")]
pub struct History {
    /// Only the leases of this key [default: all keys]
    #[arg(conflicts_with = "prefix")]
    key: Option<Key>,
    /// Only those of the keys that start with this
    #[arg(long)]
    prefix: Option<String>,
    /// Only those that were held at this moment, in RFC 3339 form
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl History {
    pub async fn run(self) -> Result<(), Exit> {
        let client = self.service.client()?;
        let mut params = HistoryParams {
            key: self.key,
            prefix: self.prefix,
            at: self.at,
            page_size: Some(1000),
            cursor: None,
        };
        let mut leases = Vec::new();
        loop {
            let page = client.history(&params).await?;
            leases.extend(page.leases);
            params.cursor = page.cursor;
            if params.cursor.is_none() {
                break;
            }
        }
        if self.service.json {
            return Ok(output::json(&json!({ "leases": leases }))?);
        }
        let heading = [
            "KEY", "FENCE", "ACQUIRED", "HELD", "END", "BY", "OWNER", "REASON",
        ];
        let rows = std::iter::once(heading.map(String::from)).chain(leases.iter().map(row));
        Ok(output::table(&rows.collect::<Vec<_>>())?)
    }
}

fn row(lease: &PastLease) -> [String; 8] {
    let held = lease.ended_at.0.duration_since(lease.acquired_at.0);
    [
        lease.key.to_string(),
        lease.fence.to_string(),
        lease.acquired_at.to_string(),
        brief(held.unwrap_or_default()),
        lease.end.to_string(),
        cell(lease.by.as_deref()),
        cell(lease.owner.as_deref()),
        cell(lease.reason.as_deref()),
    ]
}

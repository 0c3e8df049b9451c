//! Sends the commits. Those that pile up during a call share the next one, and its flush.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};
use tokio_postgres::{Statement, error::SqlState, types::Type};

use super::{
    call::{self, Request},
    connection::Connection,
    errors::{FULL, Fault},
};
use crate::{
    awake::Lookout,
    store::{
        contract::{Commit, Receipt, StoreError},
        net::Address,
    },
};

/// A call that takes longer is more likely far away than flushing, so the next need not wait for it.
const LONGEST_HOLD: Duration = Duration::from_millis(10);
/// After a shorter call, waiting for more commits costs more than it saves.
const SLOW_FLUSH: Duration = Duration::from_millis(2);

/// A call to a server on this machine, with a fast disk.
const NEAR: Duration = Duration::from_micros(600);

pub type Job = (Commit, oneshot::Sender<Result<Receipt, StoreError>>);

pub struct Writer {
    pub host: Address,
    pub connection: Connection,
    pub call: Call,
    pub channel: String,
    pub lookout: Lookout,
}

pub enum Call {
    /// The session is this node's own.
    Prepared(Statement),
    /// A pooler lends sessions out, so they keep no statement and no setting, and bring no notice.
    Pooled { text: String, argument: Type },
}

impl Writer {
    pub async fn run(self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let (writer, mut jobs) = (Arc::new(self), Vec::new());
        while !jobs.is_empty() || queue.recv_many(&mut jobs, usize::MAX).await > 0 {
            let (sent, changes) = (Instant::now(), count_changes(&jobs));
            let mut call = Box::pin(writer.clone().answer(std::mem::take(&mut jobs)));
            if timeout(LONGEST_HOLD, &mut call).await.is_err() {
                tokio::spawn(call);
            } else if sent.elapsed() > SLOW_FLUSH {
                let gathering = gather(&mut queue, &mut jobs, changes);
                timeout(sent.elapsed() / 4, gathering).await.ok();
            }
        }
    }

    async fn answer(self: Arc<Self>, jobs: Vec<Job>) {
        let (commits, senders): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let outcome = self
            .lookout
            .watch_for(NEAR, pin!(self.call(&commits)))
            .await;
        match outcome {
            Ok(receipts) => {
                for (sender, receipt) in senders.into_iter().zip(receipts) {
                    sender.send(Ok(receipt)).ok();
                }
            }
            Err(fault) if fault.code() == Some(&SqlState::DISK_FULL) => {
                for (sender, commit) in senders.into_iter().zip(commits) {
                    sender
                        .send(Box::pin(self.on_a_full_disk(commit)).await)
                        .ok();
                }
            }
            Err(fault) => {
                let error = fault.in_commit(&self.host);
                for sender in senders {
                    sender.send(Err(error.clone())).ok();
                }
            }
        }
    }

    /// Without their history, renewals and releases need no more room.
    async fn on_a_full_disk(&self, mut commit: Commit) -> Result<Receipt, StoreError> {
        if commit.grants > 0 {
            return Err(StoreError::Full(FULL));
        }
        commit.history.clear();
        let receipts = self.call(&[commit]).await;
        let mut receipt = receipts
            .map_err(|fault| fault.in_commit(&self.host))?
            .remove(0);
        receipt.full = Some(FULL);
        Ok(receipt)
    }

    /// Returns a receipt for each.
    async fn call(&self, commits: &[Commit]) -> Result<Vec<Receipt>, Fault> {
        let channel = &self.channel;
        let requests: Vec<_> = commits
            .iter()
            .map(|commit| Request { commit, channel })
            .collect();
        let rows = match &self.call {
            Call::Prepared(statement) => {
                self.connection.prepared_rows(statement, &requests).await?
            }
            Call::Pooled { text, argument } => {
                self.connection
                    .rows(text, &[(&requests, argument.clone())])
                    .await?
            }
        };
        let replies: Vec<&[u8]> = rows.first().ok_or(Fault::Garbled)?.try_get(0)?;
        let receipt = |(position, commit)| {
            Some(Receipt {
                without_notices: matches!(self.call, Call::Pooled { .. }),
                ..call::receipt(replies.get::<usize>(position)?, commit)?
            })
        };
        let receipts = commits.iter().enumerate().map(receipt);
        receipts.collect::<Option<_>>().ok_or(Fault::Garbled)
    }
}

/// Callers that have just been answered tend to come straight back. Waiting for most of them puts
/// everyone into one flush, where two halves would otherwise take turns.
async fn gather(queue: &mut mpsc::UnboundedReceiver<Job>, jobs: &mut Vec<Job>, answered: usize) {
    jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    let expected = count_changes(jobs) + answered * 3 / 4;
    while count_changes(jobs) < expected && queue.recv_many(jobs, usize::MAX).await > 0 {}
}

fn count_changes(jobs: &[Job]) -> usize {
    jobs.iter().map(|(commit, _)| commit.changes.len()).sum()
}

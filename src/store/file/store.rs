//! Runs each commit on the model, and hands its writes to the log's thread.

use std::{
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard,
        mpsc::{self, RecvTimeoutError},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use futures_util::future::{BoxFuture, ready};
use tokio::sync::oneshot;

use super::{
    log::{Append, Appended, Log},
    rewrite::Rewrite,
    row,
};
use crate::{
    awake::give_way,
    lock::Stamp,
    store::{
        clock::SteadyClock,
        contract::{Commit, HistoryPage, Page, Receipt, SHELVES, Store, StoreError},
        host,
        model::Model,
    },
};

/// The log is rewritten once it is this much longer than twice the live records.
const LOG_SLACK_BYTES: usize = 1 << 20;

/// How long the log's thread stays awake for the next job.
const EAGERNESS: Duration = Duration::from_micros(150);

/// How often an idle log's thread looks whether its files are still there.
const WATCH_PERIOD: Duration = Duration::from_millis(100);

pub struct FileStore {
    state: Arc<Mutex<State>>,
    jobs: mpsc::Sender<Job>,
    /// Declared after `jobs`, whose drop closes the channel that this thread waits on.
    _writer: Joined,
}

struct State {
    model: Model,
    clock: SteadyClock,
    last_stamp: Stamp,
    log_bytes: usize,
    rewrite: Option<Rewrite>,
    /// After a failed write the table is ahead of the disk, so it must never answer again.
    failure: Option<String>,
}

struct Job {
    append: Append,
    done: oneshot::Sender<Result<(), String>>,
}

impl FileStore {
    pub fn open(folder: &Path) -> Result<Self, String> {
        let (log, model, log_bytes) = Log::open(folder)?;
        let state = Arc::new(Mutex::new(State {
            model,
            clock: log.clock(),
            last_stamp: Stamp::ZERO,
            log_bytes,
            rewrite: None,
            failure: None,
        }));
        let ((jobs, queue), shared) = (mpsc::channel(), state.clone());
        let writer = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || write_jobs(log, &queue, &shared));
        let writer = writer.map_err(|error| format!("cannot start the log's thread: {error}"))?;
        Ok(Self {
            state,
            jobs,
            _writer: Joined(Some(writer)),
        })
    }

    fn state(&self) -> Result<MutexGuard<'_, State>, StoreError> {
        let state = lock(&self.state);
        match &state.failure {
            Some(failure) => Err(StoreError::Unusable(failure.clone())),
            None => Ok(state),
        }
    }
}

impl Store for FileStore {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        let applied = self
            .state()
            .map(|mut state| state.apply(&commit, &self.jobs));
        Box::pin(async move {
            let (receipt, synced) = applied?;
            let Some(synced) = synced else {
                return Ok(receipt);
            };
            let outcome = synced.await.expect("the log's thread answers every job");
            outcome.map(|()| receipt).map_err(StoreError::Unknown)
        })
    }

    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>> {
        Box::pin(ready(
            self.state()
                .map(|state| state.model.table().scan(&prefix, &cursor, limit)),
        ))
    }

    fn history(
        &self,
        after: [u64; SHELVES],
        limit: usize,
    ) -> BoxFuture<'_, Result<HistoryPage, StoreError>> {
        Box::pin(ready(
            self.state()
                .map(|state| state.model.history().page(after, limit)),
        ))
    }
}

impl State {
    /// Changes the table, and queues the same changes for the log.
    ///
    /// A mere compare needs no sync: the service has one commit at a time on any key, so what it
    /// compares with is on disk. A probe does queue, so that it notices a disk that hangs.
    fn apply(
        &mut self,
        commit: &Commit,
        jobs: &mpsc::Sender<Job>,
    ) -> (Receipt, Option<oneshot::Receiver<Result<(), String>>>) {
        let mut append = Append::default();
        let known = self.model.history().last();
        let log_write =
            |key: &_, stored: Option<&_>| row::put_change(&mut append.entries, key, stored);
        let receipt = host::commit(&mut self.model, &self.clock, commit, log_write);
        let history = self.model.history();
        for entry in history.after(known) {
            row::put_history(&mut append.entries, entry, history.shelf_size());
        }
        if append.entries.is_empty() && !commit.changes.is_empty() {
            return (receipt, None);
        }
        self.last_stamp = receipt.header.last_stamp;
        append.last_stamp = self.last_stamp;
        // Copy faster than the log grows, in steps too small to delay a reply.
        let step = if commit.changes.is_empty() {
            2000
        } else {
            2 * (commit.changes.len() + commit.history.len())
        };
        self.rewrite(&mut append, step);
        self.log_bytes +=
            append.entries.len() + row::OVERHEAD_BYTES * usize::from(!append.entries.is_empty());
        let (done, synced) = oneshot::channel();
        jobs.send(Job { append, done })
            .expect("the log's thread outlives the store");
        (receipt, Some(synced))
    }

    /// Copies some live records to the end of the log. After the last, what came before can go.
    fn rewrite(&mut self, append: &mut Append, step: usize) {
        if self.rewrite.is_none() && self.log_bytes > 2 * self.model.bytes() + LOG_SLACK_BYTES {
            (self.rewrite, self.log_bytes, append.starts_rewrite) =
                (Some(Rewrite::start(&self.model)), 0, true);
        }
        let is_done = |rewrite: &mut Rewrite| rewrite.step(&self.model, step, &mut append.entries);
        append.ends_rewrite = self.rewrite.take_if(is_done).is_some();
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state
        .lock()
        .expect("nothing panics while it holds the state")
}

/// Syncs everything that is waiting with one write.
fn write_jobs(mut log: Log, queue: &mpsc::Receiver<Job>, state: &Mutex<State>) {
    let mut outcome = Ok(());
    let mut eager = false;
    loop {
        let (mut append, mut waiting) = match next_job(queue, &mut eager) {
            Ok(first) => (first.append, vec![first.done]),
            Err(RecvTimeoutError::Timeout) => Default::default(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        while !append.ends_rewrite
            && let Ok(job) = queue.try_recv()
        {
            append.extend(job.append);
            waiting.push(job.done);
        }
        outcome = outcome.and_then(|()| {
            if log.append(&append)? == Appended::Synced {
                return Ok(());
            }
            let mut state = lock(state);
            // The table has the changes of every queued job, and of any rewrite under way.
            waiting.extend(queue.try_iter().map(|job| job.done));
            let (model, last_stamp) = (state.model.clone(), state.last_stamp);
            (state.rewrite, state.log_bytes) = (None, model.bytes());
            drop(state);
            log.rebuild(&model, last_stamp)
        });
        if let Err(failure) = &outcome {
            lock(state).failure = Some(failure.clone());
        }
        for done in waiting {
            done.send(outcome.clone()).ok();
        }
    }
}

/// While jobs come close together, the thread stays awake between them.
fn next_job(queue: &mpsc::Receiver<Job>, eager: &mut bool) -> Result<Job, RecvTimeoutError> {
    let idle_since = Instant::now();
    while *eager && idle_since.elapsed() < EAGERNESS {
        match queue.try_recv() {
            Ok(job) => return Ok(job),
            Err(_) if give_way() => {}
            Err(_) => break,
        }
    }
    let job = queue.recv_timeout(WATCH_PERIOD);
    *eager = idle_since.elapsed() < EAGERNESS;
    job
}

/// Waits for a thread when dropped, so that the folder is free again once the store is gone.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

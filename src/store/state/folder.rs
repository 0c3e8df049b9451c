//! A state folder on disk. Each node has a log in it, and a lock file that shows it to be running.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};

use super::{
    journal::{Entry, Journal, Saved},
    log::{self, UnknownVersion},
};
use crate::{lock::NodeId, store::host::open_private};

/// How soon what was appended is synced. Replies do not wait for that.
const SYNC_PERIOD: Duration = Duration::from_millis(50);
/// The log is rewritten once it is this much longer than twice what it was after the last rewrite.
const SLACK_BYTES: u64 = 4 << 20;
/// How long to leave a folder that takes no writes before trying it again.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// This node's log in the state folder.
pub struct StateFolder {
    path: PathBuf,
    partitions: usize,
    log: Mutex<Log>,
}

struct Log {
    file: Arc<File>,
    length: u64,
    rewrite_at: u64,
    synced: bool,
    /// Frames that the file has not taken. A rewrite gives them another try.
    unwritten: Vec<u8>,
    /// Held for as long as this node runs.
    lock: Arc<File>,
}

impl StateFolder {
    /// Starts a log for `node` with all that dead nodes of the same `store` have left, and returns that too.
    ///
    /// With nowhere to write there is no log. It fails only if what was left cannot be understood.
    pub fn open(
        root: &Path,
        store: &str,
        node: NodeId,
        partitions: usize,
    ) -> Result<(Option<Arc<Self>>, Vec<Saved>), String> {
        let folder = root.join(hex::encode(
            &digest(&SHA256, store.as_bytes()).as_ref()[..8],
        ));
        let mut inherited = vec![Saved::default(); partitions];
        let mut dead = Vec::new();
        for path in fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
        {
            let Some((lock, bytes)) = read_if_dead(&path) else {
                continue;
            };
            let saved = log::read(&bytes, partitions).map_err(|UnknownVersion(version)| {
                format!("{} has format version {version}; run a newer latchd, or give another `--state`", path.display())
            })?;
            if saved.iter().any(|partition| partition.damaged) {
                tracing::warn!(
                    "{} is damaged, so some of its copies may be missing",
                    path.display()
                );
            }
            inherited
                .iter_mut()
                .zip(saved)
                .for_each(|(all, one)| all.merge(one));
            dead.push((path, lock));
        }

        let path = folder.join(format!("{:016x}.log", node.0));
        let started = lock(&path).and_then(|lock| Log::create(&path, &inherited, Arc::new(lock)));
        let log = match started.and_then(|log| publish(&path).and(sync_folder(&path)).map(|()| log))
        {
            Ok(log) => Mutex::new(log),
            Err(error) => {
                warn_unwritable(&path, &error);
                return Ok((None, inherited));
            }
        };
        for (path, _lock) in dead {
            for extension in ["log", "new", "lock"] {
                fs::remove_file(path.with_extension(extension)).ok();
            }
        }
        let state = Arc::new(Self {
            path,
            partitions,
            log,
        });
        let weak = Arc::downgrade(&state);
        std::thread::spawn(move || look_after(&weak));
        Ok((Some(state), inherited))
    }

    /// Waits until all that was appended is on disk.
    pub fn sync(&self) -> io::Result<()> {
        let file = {
            let mut log = self.log();
            log.synced = true;
            log.file.clone()
        };
        file.sync_data()
    }

    fn log(&self) -> MutexGuard<'_, Log> {
        self.log
            .lock()
            .expect("nothing panics while it holds the log")
    }

    fn tend(&self) -> io::Result<()> {
        let is_gone = !self.path.exists();
        let log = self.log();
        let (needs_rewrite, synced) = (
            is_gone || log.length > log.rewrite_at || !log.unwritten.is_empty(),
            log.synced,
        );
        drop(log);
        if needs_rewrite {
            self.rewrite()?;
        }
        if needs_rewrite || !synced {
            self.sync()
        } else {
            Ok(())
        }
    }

    /// Replaces the log with what it comes to. Appends go on until the last moment.
    fn rewrite(&self) -> io::Result<()> {
        let (file, length, mut held) = {
            let log = self.log();
            (log.file.clone(), log.length, log.lock.clone())
        };
        if !self.path.with_extension("lock").exists() {
            held = Arc::new(lock(&self.path)?);
        }
        let saved = log::read(&read_range(&file, 0, length)?, self.partitions)
            .or(Err(io::ErrorKind::InvalidData))?;
        let mut new = Log::create(&self.path, &saved, held)?;

        let mut log = self.log();
        new.write(&read_range(&file, length, log.length)?)?;
        new.write(&log.unwritten)?;
        publish(&self.path)?;
        *log = new;
        drop(log);
        sync_folder(&self.path)
    }
}

impl Journal for StateFolder {
    fn append(&self, partition: usize, entries: &[Entry]) {
        let frame = log::frame(partition, entries);
        let mut log = self.log();
        let is_written = log.unwritten.is_empty() && log.write(&frame).is_ok();
        if !is_written && (log.unwritten.len() as u64) < SLACK_BYTES {
            log.unwritten.extend(frame);
        }
    }
}

impl Log {
    /// Writes a new log beside `path`, for [`publish`] to put in its place.
    fn create(path: &Path, saved: &[Saved], lock: Arc<File>) -> io::Result<Self> {
        let bytes = log::write(saved);
        let mut file = open_private(&path.with_extension("new"))?;
        file.set_len(0)?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        let length = bytes.len() as u64;
        Ok(Self {
            file: Arc::new(file),
            length,
            rewrite_at: 2 * length + SLACK_BYTES,
            synced: true,
            unwritten: Vec::new(),
            lock,
        })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.length)?;
        self.length += bytes.len() as u64;
        self.synced = false;
        Ok(())
    }
}

fn look_after(state: &Weak<StateFolder>) {
    let mut was_failing = false;
    while let Some(state) = state.upgrade() {
        let result = state.tend();
        if let (Err(error), false) = (&result, was_failing) {
            warn_unwritable(&state.path, error);
        }
        was_failing = result.is_err();
        drop(state);
        std::thread::sleep(if was_failing {
            RETRY_PAUSE
        } else {
            SYNC_PERIOD
        });
    }
}

fn warn_unwritable(path: &Path, error: &io::Error) {
    tracing::warn!(
        "cannot write {}: {error}; if this node and the store fail together, only other nodes can \
         restore its leases, so give it a folder with `--state`",
        path.display()
    );
}

/// The log at `path` and its lock, if it is a log and its node no longer runs.
fn read_if_dead(path: &Path) -> Option<(File, Vec<u8>)> {
    path.extension().filter(|extension| *extension == "log")?;
    let lock_path = path.with_extension("lock");
    let lock = File::open(&lock_path)
        .or_else(|_| open_private(&lock_path))
        .ok()?;
    lock.try_lock().ok()?;
    Some((lock, fs::read(path).ok()?))
}

/// Shows that the node of the log at `path` is running, for as long as the result is kept.
fn lock(path: &Path) -> io::Result<File> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder_of(path))?;
    let lock = open_private(&path.with_extension("lock"))?;
    lock.try_lock()?;
    Ok(lock)
}

fn publish(path: &Path) -> io::Result<()> {
    fs::rename(path.with_extension("new"), path)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().expect("a log is in a folder")
}

fn read_range(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start)?;
    Ok(bytes)
}

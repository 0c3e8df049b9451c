//! The log on disk: one SQLite row for each sync.
//!
//! SQLite reuses its write-ahead file, so a sync changes no file metadata and costs about as
//! much as on a preallocated log.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use rusqlite::{Connection, config::DbConfig};

use super::{
    claim::Claim,
    fault::Fault,
    folder::Folder,
    marker::Marker,
    rewrite::Rewrite,
    row::{self, Head, LOG_VERSION, Replayed},
};
use crate::{
    lock::Stamp,
    store::{
        clock::SteadyClock,
        contract::{Header, StoreId},
        history::History,
        host::random_id,
        model::Model,
    },
};

/// A write that comes sooner than this after the last does not look for changed files first.
const BUSY: Duration = Duration::from_millis(2);
/// A move of the wall clock by more microseconds than this is saved even with nothing to write.
const WALL_TOLERANCE: u64 = 50_000;
/// How many records go into one row when the whole table is written.
const RECORDS_PER_ROW: usize = 100;
/// An `rm -r` that is still at work can spoil a rebuild, so it gets several tries.
const REBUILD_TRIES: u32 = 5;
const REBUILD_PAUSE: Duration = Duration::from_millis(50);

/// What to add to the log.
#[derive(Default)]
pub struct Append {
    pub entries: Vec<u8>,
    pub last_stamp: Stamp,
    pub starts_rewrite: bool,
    pub ends_rewrite: bool,
}

impl Append {
    pub fn extend(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.last_stamp = self.last_stamp.max(later.last_stamp);
        self.starts_rewrite |= later.starts_rewrite;
        self.ends_rewrite = later.ends_rewrite;
    }
}

/// How an append went.
#[derive(PartialEq)]
pub enum Appended {
    Synced,
    /// The files were deleted or replaced. Nothing is safe until [`Log::rebuild`].
    FilesGone,
}

pub struct Log {
    database: Connection,
    folder: Folder,
    claim: Claim,
    clock: SteadyClock,
    head: Head,
    last_row: i64,
    rewrite_row: i64,
    last_write: Instant,
}

impl Log {
    /// Opens or creates the log. Also returns its records, and its length in bytes.
    pub fn open(folder: &Path) -> Result<(Self, Model, usize), String> {
        Self::load(folder).map_err(|fault| format!("the store in {} {fault}", folder.display()))
    }

    /// The store's clock, which goes on from the last run.
    pub fn clock(&self) -> SteadyClock {
        self.clock
    }

    /// Adds a row if there is anything to save, and returns once it is on disk.
    pub fn append(&mut self, append: &Append) -> Result<Appended, String> {
        self.head.last_stamp = self.head.last_stamp.max(append.last_stamp);
        let is_busy = self.last_write.elapsed() <= BUSY;
        if !is_busy && !self.folder.is_as_left() {
            return Ok(Appended::FilesGone);
        }
        let has_news = !append.entries.is_empty() || append.starts_rewrite || append.ends_rewrite;
        if !has_news && !self.wall_clock_has_moved() {
            return Ok(Appended::Synced);
        }
        let written = self.write(append);
        let is_in_place = if is_busy {
            self.folder.took_one_of_many_writes()
        } else {
            self.folder.took_the_write()
        };
        if !is_in_place {
            return Ok(Appended::FilesGone);
        }
        self.last_write = Instant::now();
        written.map_err(|fault| self.explain(&fault))?;
        Ok(Appended::Synced)
    }

    /// Writes a new log with what `model` has, in place of whatever the folder has now.
    pub fn rebuild(&mut self, model: &Model, last_stamp: Stamp) -> Result<(), String> {
        self.head.last_stamp = self.head.last_stamp.max(last_stamp);
        let mut outcome = self.start_over(model);
        for _ in 1..REBUILD_TRIES {
            if matches!(outcome, Ok(()) | Err(Fault::TakenOver)) {
                break;
            }
            std::thread::sleep(REBUILD_PAUSE);
            outcome = self.start_over(model);
        }
        outcome.map_err(|fault| self.explain(&fault))?;
        tracing::warn!(
            folder = %self.claim.path().display(),
            "the store's files were deleted or replaced; rebuilt them from memory"
        );
        Ok(())
    }

    fn explain(&self, fault: &Fault) -> String {
        let advice = match fault {
            Fault::TakenOver => "",
            _ => "; see that the disk has room and works, then restart latchd",
        };
        let folder = self.claim.path().display();
        format!("the store in {folder} {fault}{advice}")
    }

    fn load(path: &Path) -> Result<(Self, Model, usize), Fault> {
        let claim = Claim::stake(path)?;
        let (folder, marker) = Folder::open(claim.path())?;
        let (database, version) = connect(&folder, marker.synced_row == 0)?;
        let mut log = Self {
            database,
            folder,
            claim,
            clock: SteadyClock::new(),
            head: Head::first(random_id()),
            last_row: 0,
            rewrite_row: 1,
            last_write: Instant::now(),
        };
        let mut replayed = Replayed::default();
        let mut bytes = log.replay(version, &mut replayed)?;
        log.check_against(&marker)?;
        if let Some(last) = &log.head.clocks {
            log.clock = SteadyClock::resume(last);
        }
        let header = Header {
            store_id: StoreId(log.head.store_id),
            secret: log.head.secret,
            last_stamp: log.head.last_stamp,
            ..Header::default()
        };
        let history = History::restored(replayed.history, replayed.shelf_size);
        let model = Model::restored(header, replayed.table, history);

        log.head.marked_row = marker.synced_row;
        if version == LOG_VERSION {
            // Saves a new store's id, and shows now rather than later whether the disk takes writes.
            log.write(&Append::default())?;
        } else {
            log.write_whole(&model)?;
            bytes = model.bytes();
        }
        log.folder.sync()?;
        log.folder.watch()?;
        Ok((log, model, bytes))
    }

    fn replay(&mut self, version: u32, replayed: &mut Replayed) -> Result<usize, Fault> {
        let mut statement = self
            .database
            .prepare("SELECT number, bytes FROM log ORDER BY number")?;
        let mut rows = statement.query([])?;
        let (mut bytes, mut unbroken_from) = (0, 1);
        while let Some(found) = rows.next()? {
            let (number, row) = (
                found.get(0)?,
                found.get_ref(1)?.as_blob().unwrap_or_default(),
            );
            let damaged = || Fault::Damaged(format!("write {number} fails its checksum"));
            self.head = row::replay(version, row, replayed).ok_or_else(damaged)?;
            if number != self.last_row + 1 {
                unbroken_from = number;
            }
            self.last_row = number;
            bytes += row.len();
        }
        if unbroken_from != self.head.first_row {
            return Err(Fault::Damaged(format!(
                "writes before {unbroken_from} are missing"
            )));
        }
        Ok(bytes)
    }

    fn check_against(&self, marker: &Marker) -> Result<(), Fault> {
        let (last_row, synced_row) = (self.last_row, marker.synced_row);
        // The marker is not synced with each write, so a power cut can set it back. Nothing else can.
        let clocks = self.head.clocks;
        let is_same_boot = clocks.is_some_and(|then| then.age_in_this_boot().is_some());
        let damage = if last_row < synced_row {
            format!("it ends at write {last_row} of {synced_row}")
        } else if marker.contradicts(self.head.store_id) {
            "its marker is that of another store".into()
        } else if is_same_boot && synced_row < self.head.marked_row {
            "its marker is older than its log".into()
        } else {
            return Ok(());
        };
        Err(Fault::Damaged(damage))
    }

    /// After a reboot, a move that no row has seen would count as time that the store was down.
    fn wall_clock_has_moved(&self) -> bool {
        let saved = self.head.clocks.map_or(0, |then| then.ahead_of_wall());
        saved.abs_diff(self.clock.ahead_of_wall()) > WALL_TOLERANCE
    }

    fn start_over(&mut self, model: &Model) -> Result<(), Fault> {
        self.claim.remake_folder()?;
        let ahead = self.marker_at(self.last_row + 1);
        self.folder.start_over(self.head.store_id, &ahead)?;
        self.database = connect(&self.folder, true)?.0;
        self.folder.watch()?;
        self.write_whole(model)?;
        self.folder.sync()?;
        match self.folder.took_the_write() {
            true => Ok(()),
            false => Err(Fault::Damaged("its files keep being deleted".into())),
        }
    }

    fn write(&mut self, append: &Append) -> Result<(), Fault> {
        if append.starts_rewrite {
            self.rewrite_row = self.last_row + 1;
        }
        if append.ends_rewrite {
            self.begin_without_rows_before(self.rewrite_row)?;
        }
        self.insert(&append.entries)?;
        if append.ends_rewrite {
            self.database.execute_batch("COMMIT")?;
            self.shrink()?;
        }
        self.mark()
    }

    /// Replaces every row by what `model` has, in today's format. A crash leaves the old log or the new.
    fn write_whole(&mut self, model: &Model) -> Result<(), Fault> {
        self.begin_without_rows_before(self.last_row + 1)?;
        let (mut rewrite, mut is_done) = (Rewrite::start(model), false);
        while !is_done {
            let mut entries = Vec::new();
            is_done = rewrite.step(model, RECORDS_PER_ROW, &mut entries);
            self.insert(&entries)?;
        }
        self.database
            .execute_batch(&format!("PRAGMA user_version = {LOG_VERSION}; COMMIT"))?;
        self.mark()
    }

    fn begin_without_rows_before(&mut self, first_row: i64) -> rusqlite::Result<()> {
        self.head.first_row = first_row;
        self.database.execute_batch("BEGIN")?;
        self.database
            .execute("DELETE FROM log WHERE number < ?", [first_row])?;
        Ok(())
    }

    fn insert(&mut self, entries: &[u8]) -> rusqlite::Result<()> {
        self.last_row += 1;
        self.head.clocks = Some(self.clock.reading());
        self.database
            .prepare_cached("INSERT INTO log VALUES (?, ?)")?
            .execute((self.last_row, row::encode(&self.head, entries)))?;
        Ok(())
    }

    /// Written after the sync, so it is never ahead of the log, and needs no sync of its own.
    fn mark(&mut self) -> Result<(), Fault> {
        self.folder.mark(&self.marker_at(self.last_row))?;
        self.head.marked_row = self.last_row;
        Ok(())
    }

    fn marker_at(&self, synced_row: i64) -> Marker {
        Marker {
            synced_row,
            store_id: Some(self.head.store_id),
        }
    }

    /// Gives space back once the log needs far less than it did.
    fn shrink(&self) -> rusqlite::Result<()> {
        let pages = |name| {
            self.database
                .pragma_query_value(None, name, |row| row.get::<_, i64>(0))
        };
        let (all, free) = (pages("page_count")?, pages("freelist_count")?);
        if free > 1000 + 4 * (all - free) {
            self.database
                .execute_batch("VACUUM; PRAGMA wal_checkpoint(truncate);")?;
        }
        Ok(())
    }
}

/// Opens the database, and says which format its rows have.
fn connect(folder: &Folder, may_be_new: bool) -> Result<(Connection, u32), Fault> {
    let database = Connection::open(folder.database()?)?;
    // Closing must not fold a damaged write-ahead file into the database, nor delete a newer one.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    database.pragma_update(None, "locking_mode", "exclusive")?;
    let version = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version > LOG_VERSION {
        return Err(Fault::Version(version));
    }
    if version == 0 && !may_be_new {
        return Err(Fault::Damaged("its log is gone".into()));
    }
    database.execute_batch(
        "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA fullfsync = on;
         PRAGMA journal_size_limit = 8000000; PRAGMA temp_store = memory;",
    )?;
    if version > 0 {
        return Ok((database, version));
    }
    database.execute_batch(&format!(
        "BEGIN; CREATE TABLE log (number INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
         PRAGMA user_version = {LOG_VERSION}; COMMIT;"
    ))?;
    Ok((database, LOG_VERSION))
}

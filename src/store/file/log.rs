//! The log on disk: one SQLite row for each sync.
//!
//! SQLite reuses its write-ahead file, so a sync changes no file metadata and costs about as
//! much as on a preallocated log. But it takes a damaged or missing write-ahead file for a crash,
//! and silently opens an older state. The *marker* file catches that: it holds the number of the
//! last row synced, beside the format version. It is also what locks the folder.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use rusqlite::{Connection, ErrorCode};

use super::row::{self, Head};
use crate::{
    lock::Stamp,
    store::{
        contract::{FORMAT_VERSION, StoreId},
        host::random_id,
        model::Model,
        table::Table,
    },
};

const MARKER: &str = "marker";
const DATABASE: &str = "locks.db";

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
        self.last_stamp = later.last_stamp;
        self.starts_rewrite |= later.starts_rewrite;
        self.ends_rewrite = later.ends_rewrite;
    }
}

pub struct Log {
    database: Connection,
    marker: File,
    folder: PathBuf,
    head: Head,
    last_row: i64,
    rewrite_row: i64,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(
        "is in use by another latchd; stop it, or choose another folder with `--store file:DIR`"
    )]
    InUse,
    #[error(
        "has format version {0}, and this latchd reads only {FORMAT_VERSION}; run a newer latchd"
    )]
    Version(u32),
    #[error(
        "is damaged ({0}); restore it from a copy, or wait until its leases have ended and move the folder away"
    )]
    Damaged(String),
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("cannot be used: {0}")]
    Database(rusqlite::Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => {
                Self::Damaged(error.to_string())
            }
            Some(_) => Self::Database(error),
        }
    }
}

impl Log {
    /// Opens or creates the log. Also returns its records, and its length in bytes.
    pub fn open(folder: &Path) -> Result<(Self, Model, usize), String> {
        Self::load(folder).map_err(|fault| format!("the store in {} {fault}", folder.display()))
    }

    /// Adds a row, and returns once it is on disk.
    pub fn append(&mut self, append: &Append) -> Result<(), String> {
        if append.entries.is_empty() && !append.starts_rewrite && !append.ends_rewrite {
            return Ok(());
        }
        self.write(append).map_err(|fault| self.explain(&fault))
    }

    /// Notes how far the log reaches. Replies need not wait for this.
    pub fn mark(&self) -> Result<(), String> {
        self.write_marker().map_err(|fault| self.explain(&fault))
    }

    fn explain(&self, fault: &Fault) -> String {
        format!(
            "the store in {} {fault}; see that the disk has room and works, then restart latchd",
            self.folder.display()
        )
    }

    fn load(folder: &Path) -> Result<(Self, Model, usize), Fault> {
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let marker = open_private(&folder.join(MARKER))?;
        marker.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Fault::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let synced_row = read_marker(&marker)?;

        let path = folder.join(DATABASE);
        // SQLite would make a new database, and delete the write-ahead file of the old one.
        if synced_row > 0 && !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Err(Fault::Damaged(format!("{DATABASE} is missing or empty")));
        }
        // SQLite gives its other files the permissions of this one.
        open_private(&path)?;
        let database = Connection::open(&path)?;
        // Closing must not fold a damaged write-ahead file into the database.
        database.set_db_config(
            rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
            true,
        )?;
        database.pragma_update(None, "locking_mode", "exclusive")?;
        let version = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if ![0, FORMAT_VERSION].contains(&version) {
            return Err(Fault::Version(version));
        }
        database.execute_batch(
            "PRAGMA journal_mode = wal; PRAGMA synchronous = full; PRAGMA fullfsync = on;
             PRAGMA journal_size_limit = 8000000; PRAGMA temp_store = memory;",
        )?;
        if version == 0 && synced_row == 0 {
            database.execute_batch(&format!(
                "BEGIN; CREATE TABLE log (number INTEGER PRIMARY KEY, bytes BLOB NOT NULL);
                 PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
            ))?;
        } else if version == 0 {
            return Err(Fault::Damaged("its log is gone".into()));
        }

        let head = Head {
            store_id: random_id(),
            last_stamp: Stamp::ZERO,
            first_row: 1,
        };
        let mut table = Table::default();
        let mut log = Self {
            database,
            marker,
            folder: folder.into(),
            head,
            last_row: 0,
            rewrite_row: 1,
        };
        let bytes = log.replay(&mut table)?;
        if log.last_row < synced_row {
            return Err(Fault::Damaged(format!(
                "it ends at write {} of {synced_row}",
                log.last_row
            )));
        }
        // Saves a new store's id, and shows now rather than later whether the disk takes writes.
        log.write(&Append {
            last_stamp: log.head.last_stamp,
            ..Append::default()
        })?;
        log.write_marker()?;
        log.marker.sync_all()?;
        File::open(folder)?.sync_all()?;
        let model = Model::restored(StoreId(log.head.store_id), log.head.last_stamp, table);
        Ok((log, model, bytes))
    }

    fn replay(&mut self, table: &mut Table) -> Result<usize, Fault> {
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
            self.head = row::replay(row, table).ok_or_else(damaged)?;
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

    fn write(&mut self, append: &Append) -> Result<(), Fault> {
        self.last_row += 1;
        self.head.last_stamp = append.last_stamp;
        if append.starts_rewrite {
            self.rewrite_row = self.last_row;
        }
        if append.ends_rewrite {
            self.head.first_row = self.rewrite_row;
            self.database.execute_batch("BEGIN")?;
            self.database
                .execute("DELETE FROM log WHERE number < ?", [self.head.first_row])?;
        }
        let row = row::encode(&self.head, &append.entries);
        self.database
            .prepare_cached("INSERT INTO log VALUES (?, ?)")?
            .execute((self.last_row, row))?;
        if append.ends_rewrite {
            self.database.execute_batch("COMMIT")?;
            self.shrink()?;
        }
        Ok(())
    }

    /// Written after the sync, so it is never ahead of the log, and needs no sync of its own.
    fn write_marker(&self) -> Result<(), Fault> {
        let marker = format!("latchd {FORMAT_VERSION} {:020}\n", self.last_row);
        Ok(self.marker.write_all_at(marker.as_bytes(), 0)?)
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

fn open_private(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
}

/// The number of the last row that is known to have been synced.
fn read_marker(marker: &File) -> Result<i64, Fault> {
    let damaged = || Fault::Damaged(format!("the file `{MARKER}` is unreadable"));
    let text = io::read_to_string(marker).map_err(|_| damaged())?;
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [] => Ok(0),
        ["latchd", version, ref rest @ ..] => match (version.parse().map_err(|_| damaged())?, rest)
        {
            (FORMAT_VERSION, [row]) => row.parse().map_err(|_| damaged()),
            (FORMAT_VERSION, _) => Err(damaged()),
            (other, _) => Err(Fault::Version(other)),
        },
        _ => Err(damaged()),
    }
}

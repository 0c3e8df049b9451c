//! The text of the marker file, which says how far the log reaches.
//!
//! SQLite takes a damaged or missing write-ahead file for a crash, and silently opens an older
//! state. The marker catches that.

use std::{fmt, str::FromStr};

use super::{fault::Fault, row::LOG_VERSION};

pub struct Marker {
    /// The last row that is known to have been synced. 0 while the store is being created.
    pub synced_row: i64,
    /// Version 1 did not have it.
    pub store_id: Option<u64>,
}

impl Marker {
    pub fn contradicts(&self, store_id: u64) -> bool {
        self.store_id.is_some_and(|own| own != store_id)
    }
}

/// Always of one length, so that it can be written over the last.
impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (row, id) = (self.synced_row, self.store_id.unwrap_or(0));
        writeln!(f, "latchd {LOG_VERSION} {row:020} {id:020}")
    }
}

impl FromStr for Marker {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let words: Vec<_> = text.split_whitespace().collect();
        let ["latchd", version, ref rest @ ..] = words[..] else {
            return Err(unreadable());
        };
        let (row, id) = match (number(version)?, rest) {
            (1, [row]) => (row, 0),
            (LOG_VERSION, [row, id]) => (row, number(id)?),
            (1 | LOG_VERSION, _) => return Err(unreadable()),
            (other, _) => return Err(Fault::Version(other)),
        };
        Ok(Self {
            synced_row: number(row)?,
            store_id: Some(id).filter(|id| *id != 0),
        })
    }
}

fn number<T: FromStr>(word: &str) -> Result<T, Fault> {
    word.parse().map_err(|_| unreadable())
}

fn unreadable() -> Fault {
    Fault::Damaged("its marker is unreadable".into())
}

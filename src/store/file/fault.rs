//! Why a folder cannot be used. Each text goes on from "the store in FOLDER".

use std::{fs::TryLockError, io};

use rusqlite::ErrorCode;

use super::row::LOG_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "is in use by another latchd; stop it, or choose another folder with `--store file:DIR`"
    )]
    InUse,
    #[error(
        "has been taken over by another latchd or its files; wait until this node's leases have ended, then keep only one of the two"
    )]
    TakenOver,
    #[error(
        "has format version {0}, and this latchd reads only up to {LOG_VERSION}; run a newer latchd"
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

impl From<TryLockError> for Fault {
    fn from(error: TryLockError) -> Self {
        match error {
            TryLockError::WouldBlock => Self::InUse,
            TryLockError::Error(error) => error.into(),
        }
    }
}

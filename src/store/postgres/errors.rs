//! What can go wrong with PostgreSQL, and what to tell the operator.

use std::{error::Error, io};

use tokio_postgres::error::SqlState;

use crate::store::{
    contract::{FORMAT_VERSION, StoreError},
    net::{Address, objection},
};

pub const FULL: &str =
    "the store's disk is full, so it takes no new locks; give PostgreSQL more room";
pub const OLDEST_VERSION: i32 = 14;

const MEND_SCHEMA: &str =
    "let its restore finish, or drop the schema, which latchd then makes anew";

/// Each text goes on from "PostgreSQL at HOST".
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("did not answer in time")]
    Silent,
    #[error("cannot be reached: {0}")]
    Io(#[from] io::Error),
    #[error("{}", describe(.0))]
    Client(#[from] tokio_postgres::Error),
    #[error("sent a reply that is no receipt")]
    Garbled,
    #[error(
        "takes no writes; name the primary in the URL, beside any replicas that may take its place"
    )]
    ReadOnly,
    #[error("has had its tables replaced")]
    Replaced,
    #[error("is too old; latchd needs PostgreSQL {OLDEST_VERSION} or later")]
    TooOld,
    #[error(
        "holds locks in format version {0}, and this latchd reads only {FORMAT_VERSION}; run a newer latchd, or choose another `--postgres-schema`"
    )]
    Version(i32),
    #[error(
        "has other data under the names of latchd's tables; choose another `--postgres-schema`"
    )]
    Foreign,
    #[error("has only part of latchd's schema; {MEND_SCHEMA}")]
    Incomplete,
    #[error(
        "denies this user a right ({0}); grant it CONNECT and CREATE on the database, or make it the owner of latchd's schema and tables"
    )]
    NoRight(String),
    #[error("cannot be logged in to: {0}; check `--postgres-password-file`")]
    PasswordFile(String),
}

impl Fault {
    pub fn code(&self) -> Option<&SqlState> {
        match self {
            Self::Client(error) => error.code(),
            _ => None,
        }
    }

    /// Whether the server would have the connection made the other way: with TLS, or without.
    pub fn is_about_tls(&self) -> bool {
        let is_refused = self.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
        is_refused
            || matches!(self, Self::Client(error) if describe(error).contains("TLS") || describe(error).contains("SSL"))
    }

    /// For something that wrote no record.
    pub fn before_commit(self, host: &Address) -> StoreError {
        let text = format!("PostgreSQL at {host} {self}");
        match self {
            Self::Client(error) => match error.as_db_error() {
                Some(denial) if *denial.code() == SqlState::INSUFFICIENT_PRIVILEGE => {
                    Self::NoRight(denial.message().into()).before_commit(host)
                }
                _ => match advice(&error) {
                    Some(fix) => StoreError::Unusable(format!("{text}; {fix}")),
                    None => StoreError::Unreached(text),
                },
            },
            Self::Silent | Self::Io(_) | Self::Garbled | Self::ReadOnly | Self::Replaced => {
                StoreError::Unreached(text)
            }
            _ => StoreError::Unusable(text),
        }
    }

    /// For a commit. An error can also come after the procedure's `COMMIT`, or from a pooler.
    pub fn in_commit(self, host: &Address) -> StoreError {
        match self.code() {
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => Self::ReadOnly.before_commit(host),
            Some(
                &SqlState::LOCK_NOT_AVAILABLE
                | &SqlState::DISK_FULL
                | &SqlState::INSUFFICIENT_PRIVILEGE
                | &SqlState::INVALID_SCHEMA_NAME
                | &SqlState::UNDEFINED_TABLE,
            ) => self.before_commit(host),
            _ => StoreError::Unknown(format!("PostgreSQL at {host} {self}")),
        }
    }
}

/// The crate's own text names only the kind of error.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => format!("answered: {}", refusal.message()),
        (None, Some(cause)) => format!("cannot be used: {error}: {cause}"),
        (None, None) => format!("cannot be used: {error}"),
    }
}

/// The fix, if waiting is none.
fn advice(error: &tokio_postgres::Error) -> Option<&'static str> {
    const LOGIN: &str = "check the user and the password in the URL, or `--postgres-password-file`";
    const DATABASE: &str = "create that database, or name another in the URL";
    let tls = error
        .source()
        .and_then(|cause| objection(cause.downcast_ref()?));
    // PgBouncer has one code for all its errors, and the crate has none for its own.
    let text = describe(error);
    let says = |words: &[&str]| words.iter().any(|words| text.contains(words));
    Some(match (error.code(), tls) {
        (Some(&SqlState::INVALID_PASSWORD), _) => LOGIN,
        (Some(&SqlState::INVALID_CATALOG_NAME), _) => DATABASE,
        (Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION), _) => {
            "check the user, `sslmode` and `sslcert` in the URL against the server's pg_hba.conf"
        }
        (_, Some(rustls::Error::InvalidCertificate(_))) => {
            "give its authority as `sslrootcert`, and its certified name as the host"
        }
        (_, Some(rustls::Error::AlertReceived(_))) => {
            "give a client certificate that it trusts as `sslcert` and `sslkey`"
        }
        _ if says(&["authentication failed", "password missing", "no such user"]) => LOGIN,
        _ if says(&["no such database"]) => DATABASE,
        _ if says(&["does not support TLS", "SSL required", "channel binding"]) => {
            "change `sslmode` or `channel_binding` in the URL, or the server's settings for TLS"
        }
        _ if says(&["unsupported startup parameter"]) => "take it out of the URL",
        _ => return None,
    })
}

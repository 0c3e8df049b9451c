//! latchd's own schema: makes it at the first start, and checks it at every connect.

use std::{fmt, str::FromStr, time::Duration};

use tokio_postgres::error::SqlState;

use super::{connection::Connection, errors::Fault};
use crate::{
    store::contract::{FORMAT_VERSION, SHELVES},
    timing::{CLOCK_MARGIN, COMMIT_LIFE, HEARTBEAT, LONGEST_RESERVATION, WATCH_LIFE},
};

/// The upper half of the advisory lock's key. The lower half comes of the schema's name.
const LOCK_CLASS: i64 = i32::from_be_bytes(*b"ltch") as i64;
const INSTALL_TIMEOUT: Duration = Duration::from_secs(10);

/// What the nodes get that lose the race to make the schema, once the winner has committed.
const TAKEN: [SqlState; 5] = [
    SqlState::UNIQUE_VIOLATION,
    SqlState::DUPLICATE_SCHEMA,
    SqlState::DUPLICATE_TABLE,
    SqlState::DUPLICATE_OBJECT,
    SqlState::DUPLICATE_FUNCTION,
];

/// A restore makes the primary keys last, so with them the data is all there.
const IS_WHOLE_AND_WRITABLE: &str = "
    SELECT to_regclass('latchd.records_pkey') IS NOT NULL AND to_regclass('latchd.history_pkey') IS NOT NULL
            AND to_regclass('latchd.shelves') IS NOT NULL AND to_regproc('latchd.commit') IS NOT NULL,
        bool_and(has_table_privilege(to_regclass(name), privilege))
    FROM unnest(ARRAY['latchd.records', 'latchd.history']) AS name,
        unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege";

/// The name of a schema, which is safe to put into SQL.
#[derive(Debug, Clone)]
pub struct Schema(String);

impl FromStr for Schema {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
        if !(1..=63).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with("pg_")
        {
            return Err(
                "a schema's name is 1 to 63 letters, digits, `_` or `-`, and does not start with `pg_`",
            );
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.0)
    }
}

impl Schema {
    /// `text` is written for a schema named `latchd`.
    pub fn sql(&self, text: &str) -> String {
        text.replace("latchd.", &format!("{self}."))
    }

    /// Makes the schema if there is none. Returns the channel for notices.
    pub async fn prepare(&self, connection: &Connection) -> Result<String, Fault> {
        let (has_schema, has_format) = self.look(connection).await?;
        if !has_format {
            self.install(connection, has_schema).await?;
        }
        let channel = self.channel(connection).await?;
        let row = connection.row(&self.sql(IS_WHOLE_AND_WRITABLE)).await?;
        if !row.try_get::<_, bool>(0)? {
            return Err(Fault::Incomplete);
        }
        match row.try_get(1)? {
            true => Ok(channel),
            false => Err(Fault::NoRight("its tables are not writable".into())),
        }
    }

    /// The channel for notices, provided that the format is this one.
    pub async fn channel(&self, connection: &Connection) -> Result<String, Fault> {
        let rows = connection
            .rows(&self.sql("SELECT * FROM latchd.format"), &[])
            .await?;
        let row = rows.first().ok_or(Fault::Incomplete)?;
        match row
            .try_get::<_, i32>("version")
            .map_err(|_| Fault::Foreign)?
        {
            version if version.cast_unsigned() == FORMAT_VERSION => Ok(row.try_get("channel")?),
            version => Err(Fault::Version(version)),
        }
    }

    async fn look(&self, connection: &Connection) -> Result<(bool, bool), Fault> {
        let query = format!(
            "SELECT to_regnamespace('{self}') IS NOT NULL, to_regclass('{self}.format') IS NOT NULL"
        );
        let row = connection.row(&query).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }

    /// It is sent as one message, and so runs as one transaction that waits for nothing from here.
    async fn install(&self, connection: &Connection, has_schema: bool) -> Result<(), Fault> {
        // Even `IF NOT EXISTS` would ask for a right that the owner of a ready-made schema may lack.
        let create = match has_schema {
            true => String::new(),
            false => format!("CREATE SCHEMA {self};"),
        };
        let script = create + &self.sql(&self.objects());
        match connection.run_within(INSTALL_TIMEOUT, &script).await {
            Ok(()) => tracing::info!(schema = self.0, "made latchd's tables in PostgreSQL"),
            Err(fault) if fault.code().is_some_and(|code| TAKEN.contains(code)) => {
                let (_, has_format) = self.look(connection).await?;
                return has_format.then_some(()).ok_or(Fault::Foreign);
            }
            Err(fault) => return Err(fault),
        }
        Ok(())
    }

    fn objects(&self) -> String {
        let micros = |span: Duration| span.as_micros() as i64;
        let constants = [
            ("__version", FORMAT_VERSION.into()),
            ("__shelves", SHELVES as i64),
            (
                "__lock",
                LOCK_CLASS << 32 | i64::from(crc32fast::hash(self.0.as_bytes())),
            ),
            ("__clock_margin", micros(CLOCK_MARGIN)),
            ("__commit_life", micros(COMMIT_LIFE)),
            ("__heartbeat", micros(HEARTBEAT)),
            ("__longest_reservation", micros(LONGEST_RESERVATION)),
            ("__watch_life", micros(WATCH_LIFE)),
        ];
        let text = [include_str!("schema.sql"), include_str!("commit.sql")].concat();
        constants.iter().fold(text, |text, (name, value)| {
            text.replace(name, &value.to_string())
        })
    }
}

//! Trims the history and vacuums the tables.
//!
//! Autovacuum comes by once a minute, and a busy node leaves hundreds of megabytes in that time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{connection::Connection, dial::Dialer, errors::Fault, schema::Schema};
use crate::store::net::Address;

/// How many written rows call for a round at once. Fewer wait for [`LONGEST_PAUSE`].
const MANY_ROWS: usize = 50_000;
const LOOK_PERIOD: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// While another transaction holds vacuum back, rounds get slow and free nothing. So each is
/// followed by a rest this many times as long.
const REST: u32 = 20;
const ROUND_TIMEOUT: Duration = Duration::from_secs(600);

const TRIM: &str = "
    DELETE FROM latchd.history WHERE ctid = ANY(ARRAY(
        SELECT h.ctid FROM latchd.shelves AS s, LATERAL (
            SELECT ctid FROM latchd.history
            WHERE shelf = s.shelf AND last_number <= s.last_dropped FOR UPDATE SKIP LOCKED
        ) AS h))";
/// Cutting a table's end off would lock commits out. Autovacuum does that once things are quiet.
const VACUUM: &str = "VACUUM (SKIP_LOCKED, TRUNCATE false) latchd.records, latchd.history";

pub struct Janitor {
    pub dialer: Arc<Dialer>,
    pub host: Address,
    pub schema: Schema,
    /// How many rows this node has written since the last round.
    pub written: Arc<AtomicUsize>,
}

impl Janitor {
    pub async fn run(self) {
        // Kept only while the rounds come close together.
        let mut connection = None;
        let mut last_round = Instant::now();
        loop {
            sleep(LOOK_PERIOD).await;
            let (written, is_late) = (
                self.written.load(Relaxed),
                last_round.elapsed() > LONGEST_PAUSE,
            );
            if written >= MANY_ROWS || (is_late && written > 0) {
                self.written.store(0, Relaxed);
                last_round = Instant::now();
                let outcome = self.round(connection.take()).await;
                connection = outcome
                    .inspect_err(|fault| {
                        tracing::warn!("cannot vacuum: PostgreSQL at {} {fault}", self.host)
                    })
                    .ok();
                sleep(REST * last_round.elapsed()).await;
            }
            connection.take_if(|_| is_late);
        }
    }

    async fn round(&self, connection: Option<Connection>) -> Result<Connection, Fault> {
        let connection = match connection {
            Some(connection) => connection,
            None => self.dialer.dial(&self.host).await?.0,
        };
        for chore in [TRIM, VACUUM] {
            connection
                .run_within(ROUND_TIMEOUT, &self.schema.sql(chore))
                .await?;
        }
        Ok(connection)
    }
}

//! One line on the terminal that says what a wait is for, and how far it has come.

use std::{
    cell::RefCell,
    convert::Infallible,
    io::{IsTerminal, Write, stderr},
    time::{Duration, Instant},
};

use tokio::sync::Notify;

use super::output;
use crate::{
    api::{Holder, InspectParams, LockState},
    client::Client,
    lock::{Key, Owner},
};

const CLEAR_LINE: &str = "\r\x1b[K";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// The line is cleared when this is dropped.
pub struct Progress {
    since: Instant,
    owner: Option<Owner>,
    /// Nothing until the line is first shown.
    obstacle: RefCell<Option<Obstacle>>,
    changed: Notify,
}

struct Obstacle {
    key: Key,
    holders: String,
    place: String,
}

impl Progress {
    /// The wait of `owner` begins now.
    pub fn start(owner: Option<Owner>) -> Self {
        Self {
            since: Instant::now(),
            owner,
            obstacle: RefCell::default(),
            changed: Notify::new(),
        }
    }

    pub fn waits_for(&self, key: &Key, holders: &[Holder]) {
        if stderr().is_terminal() {
            let place = self
                .obstacle
                .take()
                .map(|old| old.place)
                .unwrap_or_default();
            self.show(Obstacle {
                key: key.clone(),
                holders: output::who(holders),
                place,
            });
            self.changed.notify_one();
        }
    }

    /// Looks up the place in line, each time that the wait is heard of.
    pub async fn follow(&self, client: &Client) -> Infallible {
        let params = InspectParams {
            waiters: Some(true),
        };
        loop {
            self.changed.notified().await;
            let key = self
                .obstacle
                .borrow()
                .as_ref()
                .map(|obstacle| obstacle.key.clone());
            if let Some(key) = key
                && let Ok(state) = client.inspect_with(&key, &params).await
            {
                self.show(Obstacle {
                    key,
                    holders: output::who(&state.holders),
                    place: self.place_in(&state),
                });
            }
        }
    }

    /// Waiters show no lease, so this goes by the owner and by how long each has waited.
    fn place_in(&self, state: &LockState) -> String {
        let (waiters, waited) = (
            state.waiters.as_deref().unwrap_or_default(),
            self.since.elapsed(),
        );
        let own = waiters
            .iter()
            .enumerate()
            .filter(|(_, waiter)| waiter.owner == self.owner);
        match own.min_by_key(|(_, waiter)| waited.abs_diff(Duration::from_millis(waiter.waited_ms)))
        {
            Some((position, _)) => {
                format!("; number {} of {} in line", position + 1, state.waiting)
            }
            None if state.waiting > waiters.len() as u64 => {
                format!(
                    "; past number {} of {} in line",
                    waiters.len(),
                    state.waiting
                )
            }
            None => String::new(),
        }
    }

    fn show(&self, obstacle: Obstacle) {
        let Obstacle {
            key,
            holders,
            place,
        } = &obstacle;
        let waited = output::brief(Duration::from_secs(self.since.elapsed().as_secs()));
        let line = format!("latchd: waiting {waited} for {key:?}, {holders}{place}");
        // Only the last row of a wrapped line could be cleared.
        write!(stderr(), "{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}").ok();
        self.obstacle.replace(Some(obstacle));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.obstacle.get_mut().is_some() {
            write!(stderr(), "{CLEAR_LINE}").ok();
        }
    }
}

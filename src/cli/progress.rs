//! One line on the terminal that says what a wait is for.

use std::{
    io::{IsTerminal, Write, stderr},
    time::{Duration, Instant},
};

use super::output;
use crate::{api::Holder, lock::Key};

const CLEAR_LINE: &str = "\r\x1b[K";
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

/// The line is cleared when this is dropped.
pub struct Progress {
    since: Instant,
    shown: bool,
}

impl Progress {
    pub fn start() -> Self {
        Self {
            since: Instant::now(),
            shown: false,
        }
    }

    pub fn show(&mut self, key: &Key, holders: &[Holder]) {
        if !stderr().is_terminal() {
            return;
        }
        self.shown = true;
        let waited = output::brief(Duration::from_secs(self.since.elapsed().as_secs()));
        let line = format!(
            "latchd: waiting {waited} for {key:?}, {}",
            output::who(holders)
        );
        // Only the last row of a wrapped line could be cleared.
        write!(stderr(), "{CLEAR_LINE}{WRAP_OFF}{line}{WRAP_ON}").ok();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            write!(stderr(), "{CLEAR_LINE}").ok();
        }
    }
}

//! What is particular to the store in PostgreSQL, on real servers.

mod faults;
mod space;
mod start;
mod tls;

use crate::support::{latchd, postgres::PASSWORD, run};

/// Asserts that a node stops at start, says `words`, and shows no password.
async fn assert_refused(url: &str, flags: &[&str], words: &[&str]) {
    let mut command = latchd(&["serve", "--listen", "127.0.0.1:0", "--store", url]);
    let state = tempfile::TempDir::new().unwrap();
    let ended = run(command.args(flags).env("LATCHD_STATE", state.path())).await;
    words.iter().for_each(|words| ended.fails(1, words));
    assert!(!ended.stderr.contains(PASSWORD), "{}", ended.stderr);
}

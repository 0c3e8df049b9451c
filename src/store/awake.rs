//! Staying awake for a moment. Waking a thread takes a third as long as a sync or a near round trip.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

/// A yield that takes longer than this has handed a busy process a whole time slice.
const LOST_SLICE: Duration = Duration::from_micros(500);

thread_local!(static BUSY_UNTIL: Cell<Instant> = Cell::new(Instant::now()));

/// Lets other threads run, and says whether it pays to stay awake.
///
/// On a busy machine it does not: a thread that sleeps is woken ahead of the busy ones, and one
/// that yields is put behind them. So after a lost slice the answer is no for a hundred times as long.
pub fn give_way() -> bool {
    let before = Instant::now();
    if before < BUSY_UNTIL.get() {
        return false;
    }
    std::thread::yield_now();
    let away = before.elapsed();
    if away > LOST_SLICE {
        BUSY_UNTIL.set(before + 100 * away.min(20 * LOST_SLICE));
    }
    true
}

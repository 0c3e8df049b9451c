//! The lengths of time that safety and order depend on, and how they must relate.

use std::time::Duration;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How long after it was drawn up a commit may still run. One can sit in a socket for longer.
pub const COMMIT_LIFE: Duration = ms(1000);
/// How long a shared store has to reply before the outcome counts as unknown.
pub const REPLY_TIMEOUT: Duration = ms(1200);
/// A commit that takes longer than this is an outage, although its receipt may still come.
pub const STALL: Duration = ms(1800);
/// A shorter outage, such as a reconnect, fails no request that can be tried again.
pub const BLIP: Duration = ms(700);
/// How long past its `wait` a request can go unanswered.
pub const PATIENCE: Duration = ms(2700);
/// How often a partition looks for overdue requests.
pub const TICK: Duration = ms(100);
/// How far a node's idea of the store's clock can trail it.
pub const CLOCK_LAG: Duration = ms(2000);

/// How far a node's time stays behind a shared store's. Twice as far, and it pulls the store's back.
pub const CLOCK_MARGIN: Duration = ms(2);

/// How much further it stays behind while the store's clock runs fast, which sets nodes apart.
pub const SLEW_MARGIN: Duration = ms(100);
/// How often a node asks for the store's state while it is waiting for something there.
pub const PROBE_PERIOD: Duration = ms(100);
/// How often it does so otherwise, which shows the other nodes that it is alive.
pub const HEARTBEAT: Duration = ms(500);
/// After this long without a heartbeat, the others retire a node and take over its leases.
pub const SILENCE: Duration = ms(3000);
/// A node that cannot be sure that it knows the whole roll keeps a roll call going for this long.
pub const LATECOMERS: Duration = ms(2000);
/// In a roll call, a node that has made no commit for this long is reported as missing.
pub const MISSING: Duration = ms(1000);
/// A lease of up to this long is covered by waiting it out. A longer one is covered by copies.
pub const SHORT_TERM: Duration = ms(30_000);
/// How long a roll call waits for a missing node.
pub const WAIT_OUT: Duration = ms(33_000);
/// How long a grave stays once the roll call is over.
pub const GRAVE_LIFE: Duration = ms(5000);
/// How long it counts that a majority has named a primary.
pub const VOTE_LIFE: Duration = ms(1000);
/// How long a node that is stopping waits for the others to take over its leases.
pub const HAND_OVER: Duration = ms(1500);
/// How long the store remembers that some node has event streams open.
pub const WATCH_LIFE: Duration = ms(3000);

/// How long a node's waiters keep their places without a heartbeat.
pub const DELEGATE_LIFE: Duration = ms(2000);
/// How long a waiter's place is kept between two of its tries.
pub const KEPT_PLACE: Duration = ms(1000);
/// How long a record goes on telling of a withdrawal, or of a place that has moved to another node.
pub const POST_LIFE: Duration = ms(4000);
/// How long it tells that its earlier waiters are superseded, should one come back with its ticket.
pub const SUPERSEDE_LIFE: Duration = ms(60_000);
/// How long nodes go on showing their waiters in a record after someone has asked.
pub const SHOW_LIFE: Duration = ms(500);
/// The longest that the next write of a record is kept for a node that keeps losing its compare.
pub const LONGEST_RESERVATION: Duration = ms(500);
/// A tentative hold outlasts the confirmed parts of its set, so that a repeat can finish the set.
/// But nobody may come to repeat it, so it outlasts no more than a failover.
pub const LONGEST_TENTATIVE_HOLD: Duration = ms(30_000);

/// Whether `parts` together are shorter than `whole`.
const fn fit(parts: &[Duration], whole: Duration) -> bool {
    match parts {
        [] => !whole.is_zero(),
        [first, rest @ ..] => fit(rest, whole.saturating_sub(*first)),
    }
}

// A commit that has timed out can no longer run.
const _: () = assert!(fit(&[COMMIT_LIFE], REPLY_TIMEOUT));
// A store that has its own timeout gets to name the cause.
const _: () = assert!(fit(&[REPLY_TIMEOUT], STALL));
// A clock that was read through the slowest reply is still within the lag.
const _: () = assert!(fit(&[REPLY_TIMEOUT, SLEW_MARGIN], CLOCK_LAG));
// It covers what a clock that is 8% fast gains during the slowest reply.
const _: () = assert!(fit(
    &[REPLY_TIMEOUT],
    SLEW_MARGIN.saturating_mul(25).checked_div(2).unwrap()
));
// The API promises a 503 within three seconds.
const _: () = assert!(fit(&[PATIENCE, TICK], ms(3000)));
// A request that meets a roll call is answered after it, if no node is missing.
const _: () = assert!(fit(&[HEARTBEAT, LATECOMERS, PROBE_PERIOD], PATIENCE));
// Every short lease of a missing node is waited out, even one that it got from a replaced primary.
const _: () = assert!(fit(&[SHORT_TERM, VOTE_LIFE, REPLY_TIMEOUT], WAIT_OUT));
// The API promises that locking resumes within 40 seconds.
const _: () = assert!(fit(&[HEARTBEAT, WAIT_OUT, LATECOMERS], ms(40_000)));
// A node that is merely idle is not missing.
const _: () = assert!(fit(&[HEARTBEAT, PROBE_PERIOD], MISSING));
// One commit that times out costs a node neither its leases nor its places.
const _: () = assert!(fit(&[HEARTBEAT, REPLY_TIMEOUT], SILENCE));
const _: () = assert!(fit(&[HEARTBEAT, REPLY_TIMEOUT], DELEGATE_LIFE));
// The API promises that a dead node's waiters cost the others 2.5 seconds.
const _: () = assert!(fit(&[DELEGATE_LIFE, HEARTBEAT], ms(2501)));
// Every node with waiters reads a post, and so does a waiter that was between two tries then.
const _: () = assert!(fit(&[DELEGATE_LIFE, HEARTBEAT, KEPT_PLACE], POST_LIFE));

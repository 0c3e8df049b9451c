//! The client's clock.

use std::time::Duration;

use tokio::time::Instant;

/// `duration` from now, or a time too far off to matter.
pub fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(100 * 365 * 86_400))
}

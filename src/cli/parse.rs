//! Values that the command line reads in its own way.

use std::time::Duration;

use super::exit::Exit;
use crate::{api::Span, lock::Lease};

/// A bare number is seconds, as it is for flock(1).
pub fn duration(text: &str) -> Result<Duration, String> {
    if let Ok(seconds) = text.trim().parse() {
        return Duration::try_from_secs_f64(seconds)
            .map_err(|_| "that many seconds is out of range".into());
    }
    let span = text.parse::<Span>().map_err(|error| error.to_string())?;
    Ok(span.0)
}

/// Parsed after clap is done, since its error would repeat a mistyped secret.
pub fn lease(text: &str) -> Result<Lease, Exit> {
    text.trim()
        .parse()
        .map_err(|error| Exit::usage(format!("--lease: {error}")))
}

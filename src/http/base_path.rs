//! The path that everything is served under.

use std::{ops::Deref, str::FromStr};

/// Empty for the root. Otherwise it starts with a slash and does not end with one.
#[derive(Debug, Clone)]
pub struct BasePath(String);

impl FromStr for BasePath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let inner = text.trim().trim_matches('/');
        if inner.is_empty() {
            Ok(Self(String::new()))
        } else if inner.split('/').all(is_plain) {
            Ok(Self(format!("/{inner}")))
        } else {
            Err(
                "it is a path such as `/latchd`, whose parts are names of letters, digits and `-._~`",
            )
        }
    }
}

impl Deref for BasePath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// Whether every client and proxy passes `segment` on as it is.
fn is_plain(segment: &str) -> bool {
    let unreserved = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    !matches!(segment, "" | "." | "..") && segment.chars().all(unreserved)
}

//! Moments, as they are written in parameters and replies.

use std::{fmt, str::FromStr, time::SystemTime};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};

use crate::lock::{Invalid, deserialize_parsed};

/// A moment in RFC 3339 form, to the millisecond.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub SystemTime);

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_millis(self.0).fmt(f)
    }
}

impl FromStr for Timestamp {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parse = |text: &str| OffsetDateTime::parse(text, &Rfc3339).ok();
        // In a URL, the `+` of an offset has become a space.
        let with_plus = || {
            text.trim()
                .rsplit_once(' ')
                .and_then(|(time, offset)| parse(&format!("{time}+{offset}")))
        };
        let moment = parse(text.trim()).or_else(with_plus);
        match moment.filter(|moment| (1970..9999).contains(&moment.year()) && moment.unix_timestamp() >= 0) {
            Some(moment) => Ok(Self(moment.into())),
            None => Err(Invalid(
                "a moment needs a date from 1970 on, seconds and a zone, as in `2027-01-02T14:02:00Z` or `2027-01-02T15:02:00+01:00`".into(),
            )),
        }
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize_parsed(input)
    }
}

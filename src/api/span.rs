//! A length of time, as people write it.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lock::{Invalid, deserialize_parsed};

/// A duration with a unit, such as `500ms`, `1.5s`, `2m` or `1h30m`. Only `0` needs none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        // Each check starts with a cheap test that spares a usual duration the rest of it.
        if !text.ends_with(['s', 'm', 'h'])
            && let Ok(number) = text.parse::<f64>()
        {
            let unitless = "a duration needs a unit, as in `500ms`, `30s` or `2m`";
            return if number == 0.0 {
                Ok(Self(Duration::ZERO))
            } else {
                Err(Invalid(unitless.into()))
            };
        }
        let mut units = text.split(|c: char| !c.is_alphabetic());
        if text.contains('M') && units.any(|unit| unit == "M") {
            return Err(Invalid(
                "the unit `M` could mean minutes or months; write `m` or `d`".into(),
            ));
        }
        // humantime panics if the parts add up to exactly 2^64 seconds, which within these lengths they cannot.
        let out_of_range =
            || Invalid("that duration is far out of range, or finer than a nanosecond".into());
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
        if text.len() > 64 || (text.len() > 11 && numbers.any(|digits| digits.len() > 11)) {
            return Err(out_of_range());
        }
        let parsed = humantime::parse_duration(text)
            .or_else(|_| humantime::parse_duration(&text.to_lowercase()));
        parsed.map(Self).map_err(|error| match error {
            humantime::DurationError::NumberOverflow => out_of_range(),
            _ => Invalid(
                "a duration is a positive number and a unit (`ms`, `s`, `m`, `h` or `d`), such as `1.5s`"
                    .into(),
            ),
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}ms", self.0.as_millis())
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        deserialize_parsed(input)
    }
}

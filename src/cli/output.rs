//! Printing that survives a closed pipe, and keeps users' text from steering the terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use serde::Serialize;

use crate::{
    api::{Grant, Holder, SetGrant},
    client::Held,
};

/// One long cell must not push a whole column off the screen.
const WIDEST_PADDING: usize = 60;

pub fn line(text: impl Display) -> io::Result<()> {
    io::stdout().write_all(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string(value).expect("replies always encode"))
}

pub fn to_stderr(text: impl Display) {
    io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}

pub fn warn(message: &str) {
    to_stderr(format_args!("latchd: {}", printable(message)));
}

/// The grant, as the service sends it. What was `picked` is a set, even of one key.
pub fn grant(held: &Held, picked: bool) -> serde_json::Value {
    let (keys, term) = (held.keys.clone(), held.term.clone());
    match &keys[..] {
        [key] if !picked => serde_json::json!(Grant {
            key: key.clone(),
            fence: held.fences[0],
            term
        }),
        _ => serde_json::json!(SetGrant {
            fences: keys.iter().cloned().zip(held.fences.clone()).collect(),
            keys,
            term
        }),
    }
}

/// `text`, with its control characters escaped.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c.is_control() {
                c.escape_default().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

/// Text that a user may have given, for a cell of a table.
pub fn cell(text: Option<&str>) -> String {
    text.map_or("-".into(), printable)
}

/// Completes "the key is …".
pub fn who(holders: &[Holder]) -> String {
    let name = |holder: &Holder| printable(holder.owner.as_deref().unwrap_or("an unnamed owner"));
    match holders {
        [] => "promised to earlier waiters".into(),
        [only] => format!("held by {}", name(only)),
        [first, rest @ ..] => format!("held by {} and {} more", name(first), rest.len()),
    }
}

/// The two largest units of a duration.
pub fn brief(duration: Duration) -> String {
    let rounded = if duration.as_secs() > 0 {
        Duration::from_secs(duration.as_secs())
    } else {
        Duration::from_millis(duration.as_millis() as u64)
    };
    humantime::format_duration(rounded)
        .to_string()
        .split(' ')
        .take(2)
        .collect()
}

/// Prints `rows` in columns.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> io::Result<()> {
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        let widest = rows.iter().map(|row| row[column].chars().count()).max();
        widest.unwrap_or(0).min(WIDEST_PADDING)
    });
    let render = |row: &[String; COLUMNS]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.join("  ").trim_end().to_string()
    };
    line(rows.iter().map(render).collect::<Vec<_>>().join("\n"))
}

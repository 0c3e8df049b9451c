//! Pages of a bounded size out of `HSCAN`, which takes `COUNT` as a hint and returns empty pages.

use super::{link::Link, value};
use crate::{
    lock::Key,
    store::contract::{Page, StoreError, Stored},
};

/// The most fields to make Redis look at in one command.
const MAX_COUNT: usize = 4000;

/// A name and a value.
type Field = (Vec<u8>, Vec<u8>);

/// A cursor is Redis's own, or `cursor next key` while one reply spans several pages: after
/// `key`, provided that the same call still ends at `next`.
pub async fn page(
    link: &Link,
    hash: &str,
    prefix: &str,
    cursor: &str,
    limit: usize,
) -> Result<Page, StoreError> {
    let mut parts = cursor.splitn(3, ' ');
    let mut number = || {
        parts
            .next()
            .filter(|part| !part.is_empty())
            .map(str::parse::<u64>)
            .transpose()
    };
    let (from, end) = (number(), number());
    let (Ok(from), Ok(end)) = (from, end) else {
        return Err(StoreError::BadCursor);
    };
    let (mut from, resume) = (from.unwrap_or(0), end.zip(parts.next()));

    let mut count = if resume.is_some() {
        1
    } else {
        (limit * 3).div_ceil(4)
    };
    let mut may_grow = resume.is_none();
    let pattern: String = prefix
        .chars()
        .flat_map(|c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]))
        .collect();
    for _ in 0..16 {
        let (next, mut records) = hscan(link, hash, from, &pattern, count).await?;
        if let Some((_, after)) = resume.filter(|(end, _)| *end == next) {
            records.retain(|(key, _)| **key > *after);
        }
        if records.len() > limit && count > 1 {
            (count, may_grow) = (count.div_ceil(4), false);
        } else if records.len() > limit {
            records.sort_by(|a, b| a.0.cmp(&b.0));
            records.truncate(limit);
            let cursor = records
                .last()
                .map(|(key, _)| format!("{from} {next} {key}"));
            return Ok(Page { records, cursor });
        } else if records.is_empty() && next != 0 && may_grow {
            (from, count) = (next, MAX_COUNT.min(count * 4));
        } else {
            return Ok(Page {
                records,
                cursor: (next != 0).then(|| next.to_string()),
            });
        }
    }
    Ok(Page {
        records: Vec::new(),
        cursor: Some(from.to_string()),
    })
}

async fn hscan(
    link: &Link,
    hash: &str,
    from: u64,
    pattern: &str,
    count: usize,
) -> Result<(u64, Vec<(Key, Stored)>), StoreError> {
    let mut command = redis::cmd("HSCAN");
    command
        .arg(hash)
        .arg(from)
        .arg("MATCH")
        .arg(format!("{pattern}*"))
        .arg("COUNT")
        .arg(count);
    let reply = link
        .send(command, None)
        .await
        .map_err(|fault| fault.error)?;
    let (next, fields): (u64, Vec<Field>) =
        redis::from_redis_value(reply).map_err(|error| StoreError::Unreached(error.to_string()))?;
    // The header's field is no key, and drops out here.
    let record = |(field, value): Field| {
        let key: Key = str::from_utf8(&field).ok()?.parse().ok()?;
        let stored = value::open(&key, &value);
        Some((key, stored))
    };
    Ok((next, fields.into_iter().filter_map(record).collect()))
}

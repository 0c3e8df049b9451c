//! Pages of a bounded size out of `HSCAN`, which takes `COUNT` as a hint and returns empty pages.

use redis::Value;

use super::{
    link::Link,
    script::{Names, Script},
    value,
};
use crate::{
    lock::Key,
    store::contract::{PAGE_BYTES, Page, StoreError, Stored},
};

/// The most fields to make Redis look at in one command, which takes it about a millisecond.
const MAX_COUNT: usize = 2000;
const MAX_COMMANDS: usize = 8;

pub struct Scanner<'a> {
    pub link: &'a Link,
    pub names: &'a Names,
    pub records: &'a Script,
}

/// A key, and the last value of its record.
type Field = (Key, Bytes);
type Bytes = Vec<u8>;

impl Scanner<'_> {
    /// A cursor is Redis's own, or `cursor next key` while one reply spans several pages: after
    /// `key`, provided that the same call still ends at `next`.
    pub async fn page(&self, prefix: &str, cursor: &str, limit: usize) -> Result<Page, StoreError> {
        let mut parts = cursor.splitn(3, ' ');
        let mut number = || {
            let part = parts.next().filter(|part| !part.is_empty());
            part.map(str::parse::<u64>).transpose()
        };
        let (Ok(from), Ok(end)) = (number(), number()) else {
            return Err(StoreError::BadCursor);
        };
        let (mut from, resume) = (from.unwrap_or(0), end.zip(parts.next()));
        // `COUNT` is passed by the rest of a bucket, which seldom has more than a few fields.
        let mut count = limit.saturating_sub(3.max(limit / 20)).clamp(1, MAX_COUNT);
        let mut may_grow = resume.is_none();
        if resume.is_some() {
            count = 1;
        }

        let (pattern, mut commands) = (pattern(prefix), 0);
        let (fields, cursor) = loop {
            let (next, mut fields) = self.hscan(from, &pattern, count).await?;
            commands += 1;
            if let Some((_, after)) = resume.filter(|(end, _)| *end == next) {
                fields.retain(|(key, _)| **key > *after);
            }
            let is_too_much = fitting(&fields, limit) < fields.len();
            if is_too_much && count > 1 {
                (count, may_grow) = (count.div_ceil(4), false);
            } else if is_too_much {
                fields.sort_by(|a, b| a.0.cmp(&b.0));
                fields.truncate(fitting(&fields, limit));
                let cursor = fields.last().map(|(key, _)| format!("{from} {next} {key}"));
                break (fields, cursor);
            } else if fields.is_empty() && next != 0 && may_grow && commands < MAX_COMMANDS {
                (from, count) = (next, MAX_COUNT.min(count * 4));
            } else {
                break (fields, (next != 0).then(|| next.to_string()));
            }
        };
        let records = self.open(fields).await?;
        Ok(Page { records, cursor })
    }

    async fn hscan(
        &self,
        from: u64,
        pattern: &str,
        count: usize,
    ) -> Result<(u64, Vec<Field>), StoreError> {
        let mut command = redis::cmd("HSCAN");
        command.arg(&self.names.hash).arg(from);
        command.arg("MATCH").arg(pattern).arg("COUNT").arg(count);
        let (next, fields): (u64, Vec<(Bytes, Bytes)>) = self.ask(command).await?;
        let field =
            |(name, value): (Bytes, _)| Some((str::from_utf8(&name).ok()?.parse().ok()?, value));
        Ok((next, fields.into_iter().filter_map(field).collect()))
    }

    /// Fetches the rest of the records that have more than one value.
    async fn open(&self, fields: Vec<Field>) -> Result<Vec<(Key, Stored)>, StoreError> {
        let (partial, whole): (Vec<_>, Vec<_>) = fields
            .into_iter()
            .partition(|(_, last)| value::measure(last).1);
        let keys: Vec<&str> = partial.iter().map(|(key, _)| &**key).collect();
        let fetched: Vec<Value> = match keys[..] {
            [] => Vec::new(),
            _ => {
                self.ask(self.records.call_records(self.names, &keys))
                    .await?
            }
        };
        let whole = whole
            .into_iter()
            .map(|(key, only)| (key, Value::BulkString(only)));
        let fetched = partial.into_iter().map(|(key, _)| key).zip(fetched);
        let open = |(key, values)| value::open(&key, &values).map(|stored| (key, stored));
        Ok(whole.chain(fetched).filter_map(open).collect())
    }

    async fn ask<T: redis::FromRedisValue>(&self, command: redis::Cmd) -> Result<T, StoreError> {
        let reply = self
            .link
            .send(command, None)
            .await
            .map_err(|fault| fault.error)?;
        redis::from_redis_value(reply).map_err(|error| StoreError::Unreached(error.to_string()))
    }
}

/// The header and the earlier values of records are in fields that start with a control character.
fn pattern(prefix: &str) -> String {
    let escaped = |c| "*?[]\\".contains(c).then_some('\\').into_iter().chain([c]);
    match prefix {
        "" => "[^\x01\x02]*".into(),
        _ => prefix.chars().flat_map(escaped).chain(['*']).collect(),
    }
}

/// How many of `fields` go into a page.
fn fitting(fields: &[Field], limit: usize) -> usize {
    let mut bytes = 0;
    let fits = |(_, last): &&Field| {
        let has_room = bytes < PAGE_BYTES;
        bytes += value::measure(last).0;
        has_room
    };
    fields.iter().take(limit).take_while(fits).count()
}

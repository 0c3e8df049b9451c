//! Pages of records and of the history. Each is one query, which takes no lock.

use tokio_postgres::{Row, types::Type};

use super::{connection::Connection, errors::Fault, schema::Schema};
use crate::{
    lock::{Stamp, StoreTime},
    store::contract::{HistoryPage, PAGE_BYTES, Page, SHELVES, Stored},
};

/// No text has the byte 255. The header's empty key is not after any cursor.
/// A row for which the page has no room comes without its body.
const SCAN: &str = r"
    SELECT stamp, written_at, CASE
        WHEN number > $3 OR bytes_before >= $4 THEN NULL
        WHEN appended IS NULL THEN body
        ELSE body || latchd.appended_to(key, appended)
    END, key
    FROM (
        SELECT *, row_number() OVER so_far AS number, sum(size) OVER so_far - size AS bytes_before
        FROM (
            SELECT *, length(body) + coalesce(appended, 0) AS size FROM latchd.records
            WHERE key > $2 AND key >= $1 AND key < $1 || '\xff'::bytea
            ORDER BY key LIMIT $3 + 1
        ) AS found WINDOW so_far AS (ORDER BY key ROWS UNBOUNDED PRECEDING)
    ) AS counted ORDER BY key";

/// The last number of each shelf, in a row with no entry, and then the entries.
const HISTORY: &str = "
    SELECT 0::bigint, 0::bigint, NULL::bytea, shelf, last_number FROM latchd.shelves
    UNION ALL (
        SELECT e.stamp, e.written_at, e.bytes, s.shelf, e.number
        FROM latchd.shelves AS s, greatest(s.last_dropped, $1[s.shelf + 1]) AS known, LATERAL (
            SELECT h.stamp, h.written_at, e.bytes, e.number
            FROM (
                SELECT * FROM latchd.history AS h WHERE h.shelf = s.shelf AND h.last_number > known
                ORDER BY h.last_number
            ) AS h, LATERAL (
                SELECT unnest(h.entries) AS bytes,
                    generate_series(h.last_number - cardinality(h.entries) + 1, h.last_number) AS number
            ) AS e
            WHERE e.number > known LIMIT $2
        ) AS e
        LIMIT $2
    )";

pub async fn scan(
    connection: &Connection,
    schema: &Schema,
    prefix: &str,
    cursor: &str,
    limit: usize,
) -> Result<Page, Fault> {
    let (prefix, cursor) = (prefix.as_bytes(), cursor.as_bytes());
    let (limit, bytes) = (bigint(limit.min(1 << 30)), bigint(PAGE_BYTES));
    let parameters = [
        (&prefix as _, Type::BYTEA),
        (&cursor as _, Type::BYTEA),
        (&limit as _, Type::INT8),
        (&bytes as _, Type::INT8),
    ];
    let rows = connection.rows(&schema.sql(SCAN), &parameters).await?;
    let (mut page, mut last_key) = (Page::default(), None);
    for row in &rows {
        let Some(stored) = stored(row)? else {
            page.cursor = last_key.map(String::from);
            break;
        };
        let key = last_key.insert(String::from_utf8_lossy(row.try_get(3)?));
        page.records
            .extend(key.parse().ok().map(|key| (key, stored)));
    }
    Ok(page)
}

pub async fn history(
    connection: &Connection,
    schema: &Schema,
    after: [u64; SHELVES],
    limit: usize,
) -> Result<HistoryPage, Fault> {
    let (after, limit) = (after.map(bigint).to_vec(), bigint(limit));
    let parameters = [(&after as _, Type::INT8_ARRAY), (&limit as _, Type::INT8)];
    let mut page = HistoryPage::default();
    for row in connection.rows(&schema.sql(HISTORY), &parameters).await? {
        let shelf = row.try_get::<_, i16>(3)? as u8;
        let number = row.try_get::<_, i64>(4)?.cast_unsigned();
        match stored(&row)? {
            Some(entry) => page.entries.push((shelf, number, entry)),
            None => page.last[usize::from(shelf)] = number,
        }
    }
    Ok(page)
}

fn stored(row: &Row) -> Result<Option<Stored>, Fault> {
    let (stamp, at): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
    let body: Option<&[u8]> = row.try_get(2)?;
    Ok(body.map(|body| Stored {
        stamp: Stamp(stamp.cast_unsigned()),
        at: StoreTime::from_micros(at.cast_unsigned()),
        body: body.into(),
    }))
}

fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

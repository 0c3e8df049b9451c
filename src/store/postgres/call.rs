//! Speaks to the procedure in `commit.sql`: packs its argument, and unpacks its reply.

use std::{error::Error, time::Duration};

use bytes::{Buf, BufMut, BytesMut};
use tokio_postgres::types::{FromSql, IsNull, Kind, ToSql, Type, to_sql_checked};

use crate::{
    lock::{NodeId, Stamp, StoreTime},
    store::{
        contract::{
            Change, ClockSetting, Commit, Epoch, Header, HistoryEntry, LostCompare, Mark, Receipt,
            RollState, SHELVES, Secret, StoreId, Stored, Write,
        },
        host::{random_id, random_secret},
        wire::numbers,
    },
};

pub const CALL: &str = "CALL latchd.commit($1, NULL)";

/// A value of the type `latchd.request`.
#[derive(Debug)]
pub struct Request<'a> {
    pub commit: &'a Commit,
    pub channel: &'a str,
}

/// Writes a composite value: the count of its fields, and each one's type, length and bytes.
struct Fields<'a> {
    out: &'a mut BytesMut,
    start: usize,
    count: u32,
}

impl Request<'_> {
    /// An array of the type with this number. The server works out that of the array itself.
    pub fn array_type(number: u32) -> Type {
        let unnamed = |number, kind| Type::new(String::new(), number, kind, String::new());
        unnamed(0, Kind::Array(unnamed(number, Kind::Simple)))
    }

    fn put_beliefs(&self, fields: &mut Fields) {
        let commit = self.commit;
        fields.put(Type::INT8, commit.node.0.cast_signed());
        fields.number(commit.store_id.0);
        fields.put(Type::BYTEA, &commit.secret.or_else(random_secret).0[..]);
        fields.number(commit.epoch.0);
        fields.number(commit.roll_version.0);
        fields.number(commit.seen.0);
        fields.number(commit.mark.0);
        fields.put(Type::BOOL, commit.restart);
        fields.put(Type::BOOL, commit.answers);
        fields.number(commit.not_before.as_micros());
        fields.number(commit.not_after.as_micros());
        fields.put(Type::INT8, commit.clock.offset);
        fields.number(commit.clock.lag.as_micros());
        fields.number(commit.pull_back.as_micros());
        fields.number(commit.grants);
        fields.put(Type::BOOL, commit.watching);
        fields.put(Type::BOOL, commit.with_events);
        fields.number(commit.reserve_for.as_micros());
        fields.number(random_id());
        fields.put(Type::TEXT, self.channel);
        fields.put(Type::BYTEA, &commit.notes);
    }

    fn put_roll(&self, fields: &mut Fields) {
        let roll = self.commit.roll.as_ref();
        let members = roll.iter().flat_map(|roll| &roll.members);
        fields.put(Type::BYTEA, roll.map(|roll| &roll.bytes));
        fields.array(Type::INT8_ARRAY, members.map(|node| node.0.cast_signed()));
        fields.put(Type::BOOL, roll.map(|roll| roll.open));
        fields.number(roll.map_or(0, |roll| roll.stamp_floor.0));
    }

    fn put_changes(&self, fields: &mut Fields) {
        let all = self.commit.changes.iter();
        let stamp = |change: &Change| change.expected.map_or(-1, |stamp| stamp.0.cast_signed());
        fields.array(Type::BYTEA_ARRAY, all.clone().map(key));
        fields.array(Type::INT8_ARRAY, all.clone().map(stamp));
        fields.array(Type::INT4_ARRAY, all.clone().map(group));
        fields.array(Type::BOOL_ARRAY, all.clone().map(writes));
        fields.array(Type::BOOL_ARRAY, all.clone().map(replaces));
        fields.array(Type::BOOL_ARRAY, all.clone().map(|change| change.reserve));

        let old = all.clone().filter(|change| change.write == Write::Delete);
        fields.array(Type::BYTEA_ARRAY, old.clone().map(key));
        fields.array(Type::INT4_ARRAY, old.map(group));

        let new = all.clone().filter(|change| body(change).is_some());
        fields.array(Type::BYTEA_ARRAY, new.clone().map(key));
        fields.array(Type::INT4_ARRAY, new.map(group));
        fields.array(Type::BYTEA_ARRAY, all.clone().filter_map(body));

        let growing = all.clone().filter(|change| piece(change).is_some());
        fields.array(Type::BYTEA_ARRAY, growing.clone().map(key));
        fields.array(Type::INT4_ARRAY, growing.map(group));
        fields.array(Type::BYTEA_ARRAY, all.filter_map(piece));
    }

    fn put_history(&self, fields: &mut Fields) {
        let entries = self.commit.history.iter();
        let groups = entries.clone().map(|entry| entry.group.cast_signed());
        let shelves = entries
            .clone()
            .map(|entry: &HistoryEntry| i16::from(entry.shelf));
        let is_used = |shelf: &i16| shelves.clone().any(|used| used == *shelf);
        fields.array(Type::BYTEA_ARRAY, entries.map(|entry| &*entry.bytes));
        fields.array(Type::INT4_ARRAY, groups.clone());
        fields.array(Type::INT2_ARRAY, shelves.clone());
        fields.array(Type::INT2_ARRAY, (0..SHELVES as i16).filter(is_used));
        fields.put(Type::INT4, i32::from(self.commit.kept_on_a_shelf()));

        let writing = self.commit.changes.iter().filter(|change| writes(change));
        fields.array(Type::INT4_ARRAY, writing.map(group).chain(groups));
    }
}

fn key(change: &Change) -> &[u8] {
    change.key.as_bytes()
}

fn group(change: &Change) -> i32 {
    change.group.cast_signed()
}

fn writes(change: &Change) -> bool {
    change.write != Write::Nothing
}

fn body(change: &Change) -> Option<&[u8]> {
    match &change.write {
        Write::Put(body) => Some(body),
        _ => None,
    }
}

fn replaces(change: &Change) -> bool {
    matches!(change.write, Write::Put(_) | Write::Delete)
}

fn piece(change: &Change) -> Option<&[u8]> {
    match &change.write {
        Write::Append(piece) => Some(piece),
        _ => None,
    }
}

impl ToSql for Request<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let mut fields = Fields::new(out);
        self.put_beliefs(&mut fields);
        self.put_roll(&mut fields);
        self.put_changes(&mut fields);
        self.put_history(&mut fields);
        Ok(IsNull::No)
    }

    /// The server checks the type of every field.
    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> Fields<'a> {
    fn new(out: &'a mut BytesMut) -> Self {
        let start = out.len();
        out.put_u32(0);
        Self {
            out,
            start,
            count: 0,
        }
    }

    fn put(&mut self, kind: Type, value: impl ToSql) {
        self.count += 1;
        self.out[self.start..][..4].copy_from_slice(&self.count.to_be_bytes());
        self.out.put_u32(kind.oid());
        self.out.put_i32(-1);
        let from = self.out.len();
        if let IsNull::No = value
            .to_sql_checked(&kind, self.out)
            .expect("a field has its type")
        {
            let length = (self.out.len() - from) as u32;
            self.out[from - 4..from].copy_from_slice(&length.to_be_bytes());
        }
    }

    /// One that is too high stands for "never", and so does the highest that PostgreSQL has.
    fn number(&mut self, number: impl TryInto<i64>) {
        self.put(Type::INT8, number.try_into().unwrap_or(i64::MAX));
    }

    fn array(&mut self, kind: Type, items: impl Iterator<Item = impl ToSql>) {
        self.put(kind, items.collect::<Vec<_>>());
    }
}

pub fn receipt(reply: &[u8], commit: &Commit) -> Option<Receipt> {
    let fields = &mut reply.get(size_of::<u32>()..)?;
    let numbers: [i64; 11] = field::<Vec<_>>(fields)?.try_into().ok()?;
    let secret: &[u8] = field(fields)?;
    let marks: Option<Vec<i64>> = field(fields)?;
    let roll: Option<Vec<u8>> = field(fields)?;
    let losses: Option<Vec<&[u8]>> = field(fields)?;
    let [
        store_id,
        epoch,
        open,
        roll_version,
        last_stamp,
        offset,
        lag,
        now,
        stamp,
        mark,
        watched,
    ] = numbers.map(i64::cast_unsigned);
    let roll = marks.zip(roll).map(|(marks, bytes)| RollState {
        bytes,
        marks: unpack_marks(&marks),
    });
    let lost = losses
        .into_iter()
        .flatten()
        .map(|loss| lost_compare(loss, commit));
    Some(Receipt {
        header: Header {
            store_id: StoreId(store_id),
            secret: Secret(secret.try_into().ok()?),
            epoch: Epoch(epoch),
            open: open == 1,
            roll_version: Stamp(roll_version),
            last_stamp: Stamp(last_stamp),
            clock: ClockSetting {
                offset: offset.cast_signed(),
                lag: Duration::from_micros(lag),
            },
        },
        now: StoreTime::from_micros(now),
        stamp: (stamp != 0).then_some(Stamp(stamp)),
        mark: Stamp(mark),
        roll,
        lost: lost.collect::<Option<_>>()?,
        watched: watched == 1,
        ..Receipt::default()
    })
}

/// Takes one field of a composite value off the front.
fn field<'a, T: FromSql<'a>>(fields: &mut &'a [u8]) -> Option<T> {
    let kind = Type::from_oid(fields.try_get_u32().ok()?)?;
    let bytes = match usize::try_from(fields.try_get_i32().ok()?) {
        Ok(length) => Some(fields.split_off(..length)?),
        Err(_null) => None,
    };
    T::accepts(&kind).then(|| T::from_sql_nullable(&kind, bytes).ok())?
}

/// All the nodes, then all their stamps, and then all their answers.
fn unpack_marks(numbers: &[i64]) -> Vec<Mark> {
    let count = numbers.len() / 3;
    let mark = |seat: usize| {
        let [node, stamp, answered] =
            [0, 1, 2].map(|part| numbers[part * count + seat].cast_unsigned());
        Mark {
            node: NodeId(node),
            stamp: Stamp(stamp),
            answered: Epoch(answered),
        }
    };
    (0..count).map(mark).collect()
}

fn lost_compare(mut packed: &[u8], commit: &Commit) -> Option<LostCompare> {
    let [change, reserved_until] = numbers(&mut packed)?;
    let change = usize::try_from(change)
        .ok()
        .filter(|change| *change < commit.changes.len())?;
    Some(LostCompare {
        change,
        current: numbers(&mut packed).map(|[stamp, at]| Stored {
            stamp: Stamp(stamp),
            at: StoreTime::from_micros(at),
            body: packed.into(),
        }),
        reserved_until: (reserved_until != 0).then_some(StoreTime::from_micros(reserved_until)),
    })
}

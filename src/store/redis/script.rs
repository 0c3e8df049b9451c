//! Speaks to `commit.lua`: packs its arguments, and unpacks its replies and notices.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use redis::{Cmd, Script, Value};

use crate::{
    lock::{Stamp, StoreTime},
    store::contract::{
        Commit, Epoch, FORMAT_VERSION, Header, LostCompare, Notice, Receipt, StoreId, Stored, Write,
    },
    timing::{GRACE, GRACE_CAP, GRACE_STEP, HEARTBEAT, LONGEST_RESERVATION, WATCH_LIFE},
};

/// The header's field. No key has a control character, so none can collide with it.
const HEADER_FIELD: &str = "\x01header";

/// The script under one of two first lines. Either makes a demoted primary refuse it.
pub struct Variant {
    pub source: String,
    hash: String,
}

/// Refused by a Redis that is out of memory.
pub static STRICT: LazyLock<Variant> = LazyLock::new(|| Variant::new("#!lua"));
/// Runs on a full Redis too, so that holders can still renew and release.
pub static LENIENT: LazyLock<Variant> = LazyLock::new(|| Variant::new("#!lua flags=allow-oom"));

/// The Redis names of one partition.
pub struct Names {
    pub hash: String,
    pub channel: String,
}

impl Variant {
    fn new(first_line: &str) -> Self {
        let mut source = format!("{first_line}\nlocal VERSION = '{FORMAT_VERSION}'\n");
        let spans = [
            ("GRACE", GRACE),
            ("GRACE_STEP", GRACE_STEP),
            ("GRACE_CAP", GRACE_CAP),
            ("HEARTBEAT", HEARTBEAT),
            ("LONGEST_RESERVATION", LONGEST_RESERVATION),
            ("WATCH_LIFE", WATCH_LIFE),
        ];
        for (name, span) in spans {
            source += &format!("local {name} = {}\n", span.as_micros());
        }
        source += include_str!("commit.lua");
        Self {
            hash: Script::new(&source).get_hash().into(),
            source,
        }
    }

    /// `nonce` is random. It names a new epoch if one begins, and comes back in the receipt.
    pub fn call(&self, names: &Names, identity: &str, commit: &Commit, nonce: u64) -> Cmd {
        let mut beliefs = Vec::with_capacity(68);
        for number in [
            commit.node.0,
            commit.store_id.0,
            commit.epoch.0,
            nonce,
            commit.seen.0,
            commit.not_before.as_micros(),
            commit.not_after.as_micros(),
        ] {
            beliefs.put_u64(number);
        }
        beliefs.put_u32(commit.grants);
        beliefs.put_u32(commit.reserve_for.as_micros() as u32);
        beliefs.extend([
            commit.phase as u8,
            commit.restart.into(),
            commit.watching.into(),
            commit.with_events.into(),
        ]);

        let changes = &commit.changes;
        let mut groups = Vec::with_capacity(5 * changes.len());
        for change in changes {
            groups.put_u32(change.group);
            groups.put_u8(change.reserve.into());
        }

        let mut call = Cmd::with_capacity(
            10 + 3 * changes.len(),
            256 + 160 * changes.len() + commit.notes.len(),
        );
        call.arg("EVALSHA")
            .arg(&self.hash)
            .arg("1")
            .arg(&names.hash)
            .arg(&beliefs[..])
            .arg(identity);
        call.arg(&names.channel)
            .arg(&commit.notes[..])
            .arg(&groups[..])
            .arg(HEADER_FIELD);
        for change in changes {
            call.arg(&*change.key);
        }
        for change in changes {
            call.arg(
                change
                    .expected
                    .map(|stamp| stamp.0.to_be_bytes())
                    .as_ref()
                    .map_or(&[][..], |stamp| stamp),
            );
        }
        for change in changes {
            call.arg::<&[u8]>(match &change.write {
                Write::Nothing => b"",
                Write::Delete => b"-",
                Write::Put(body) => body,
            });
        }
        call
    }
}

/// Replies are matched to calls only by their order, and the wrong receipt could grant a taken key.
pub fn receipt(reply: Value, nonce: u64) -> Option<Receipt> {
    let Value::Array(parts) = reply else {
        return None;
    };
    let [Value::BulkString(packed), losses @ ..] = &parts[..] else {
        return None;
    };
    let mut packed = packed.strip_prefix(&nonce.to_be_bytes())?;
    let [
        store_id,
        epoch,
        previous_epoch,
        survived,
        last_stamp,
        now,
        grace_until,
        stamp,
    ] = numbers(&mut packed)?;
    let &[watched, unheard] = packed else {
        return None;
    };
    Some(Receipt {
        header: Header {
            store_id: StoreId(store_id),
            epoch: Epoch(epoch),
            previous_epoch: Epoch(previous_epoch),
            survived: Stamp(survived),
            last_stamp: Stamp(last_stamp),
            grace_until: StoreTime::from_micros(grace_until),
        },
        now: StoreTime::from_micros(now),
        stamp: (stamp != 0).then_some(Stamp(stamp)),
        lost: losses.chunks(2).map(lost_compare).collect::<Option<_>>()?,
        watched: watched == 1,
        without_notices: unheard == 1,
        full: None,
    })
}

fn lost_compare(pair: &[Value]) -> Option<LostCompare> {
    let [Value::BulkString(packed), value] = pair else {
        return None;
    };
    let [change, reserved_until] = numbers(&mut &packed[..])?;
    let current = match value {
        Value::BulkString(value) => Some(stored(value)),
        Value::Nil | Value::Boolean(false) => None,
        _ => return None,
    };
    Some(LostCompare {
        change: change as usize,
        current,
        reserved_until: (reserved_until != 0).then_some(StoreTime::from_micros(reserved_until)),
    })
}

/// A value of the hash. One that is too short gets an empty body, which no record has.
pub fn stored(value: &[u8]) -> Stored {
    let mut value = if value.starts_with(b"R") {
        value.get(17..).unwrap_or_default()
    } else {
        value
    };
    let [stamp, at] = numbers(&mut value).unwrap_or_else(|| {
        value = &[];
        [0, 0]
    });
    Stored {
        stamp: Stamp(stamp),
        at: StoreTime::from_micros(at),
        body: value.into(),
    }
}

pub fn notice(mut message: &[u8]) -> Option<Notice> {
    let [epoch, stamp, at] = numbers(&mut message)?;
    let lost = message.try_get_u32().ok()?;
    let lost_groups = (0..lost)
        .map(|_| message.try_get_u32().ok())
        .collect::<Option<_>>()?;
    Some(Notice {
        epoch: Epoch(epoch),
        stamp: Stamp(stamp),
        at: StoreTime::from_micros(at),
        lost_groups,
        notes: message.into(),
    })
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    (bytes.len() >= 8 * N).then(|| std::array::from_fn(|_| bytes.get_u64()))
}

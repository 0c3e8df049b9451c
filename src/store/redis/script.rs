//! Speaks to `commit.lua`: packs its arguments, and unpacks its replies and notices.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use redis::{Cmd, Script, Value};

use crate::store::{Commit, Header, Notice, Receipt, Stored, Write};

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
        let source = format!("{first_line}\n{}", include_str!("commit.lua"));
        Self {
            hash: Script::new(&source).get_hash().into(),
            source,
        }
    }

    /// `nonce` is random. It names a new epoch if one begins, and comes back in the receipt.
    pub fn call(&self, names: &Names, identity: &str, commit: &Commit, nonce: u64) -> Cmd {
        let mut beliefs = Vec::with_capacity(68);
        let Commit {
            node,
            store_id,
            epoch,
            seen,
            not_before,
            not_after,
            ..
        } = *commit;
        for number in [node, store_id, epoch, nonce, seen, not_before, not_after] {
            beliefs.put_u64(number);
        }
        beliefs.put_u32(commit.grants);
        beliefs.put_u32(commit.reserve_for.try_into().unwrap_or(u32::MAX));
        beliefs.extend([
            commit.phase as u8,
            commit.restart.into(),
            commit.watching.into(),
            commit.with_events.into(),
        ]);

        let changes = &commit.changes;
        let mut fates = Vec::with_capacity(5 * changes.len());
        for change in changes {
            fates.put_u32(change.group);
            fates.put_u8(change.reserve.into());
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
            .arg(&fates[..])
            .arg(HEADER_FIELD);
        for change in changes {
            call.arg(&*change.key);
        }
        for change in changes {
            call.arg(
                change
                    .expected
                    .map(u64::to_be_bytes)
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
    let &[watched, mute] = packed else {
        return None;
    };
    let (watched, mute) = (watched == 1, mute == 1);
    let header = Header {
        store_id,
        epoch,
        previous_epoch,
        survived,
        last_stamp,
        now,
        grace_until,
        watched,
        mute,
        full: false,
    };
    let lost = losses.chunks(2).map(|loss| match loss {
        [Value::Int(index), Value::BulkString(value)] => {
            Some((usize::try_from(*index).ok()?, Some(stored(value))))
        }
        [Value::Int(index), Value::Nil | Value::Boolean(false)] => {
            Some((usize::try_from(*index).ok()?, None))
        }
        _ => None,
    });
    Some(Receipt {
        header,
        stamp: (stamp != 0).then_some(stamp),
        lost: lost.collect::<Option<_>>()?,
    })
}

/// A value of the hash. One that is too short gets an empty body, which no record has.
pub fn stored(value: &[u8]) -> Stored {
    let mut value = if value.starts_with(b"R") {
        value.get(17..).unwrap_or_default()
    } else {
        value
    };
    match numbers(&mut value) {
        Some([stamp, at]) => Stored {
            stamp,
            at,
            body: value.into(),
        },
        None => Stored {
            stamp: 0,
            at: 0,
            body: [].into(),
        },
    }
}

pub fn notice(mut message: &[u8]) -> Option<Notice> {
    let [epoch, stamp, at] = numbers(&mut message)?;
    let lost = message.try_get_u32().ok()?;
    let lost_groups = (0..lost)
        .map(|_| message.try_get_u32().ok())
        .collect::<Option<_>>()?;
    Some(Notice {
        epoch,
        stamp,
        at,
        lost_groups,
        notes: message.into(),
    })
}

fn numbers<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    (bytes.len() >= 8 * N).then(|| std::array::from_fn(|_| bytes.get_u64()))
}

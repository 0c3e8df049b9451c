//! The bytes of a node's log: a line with the version, and then frames.
//!
//! A frame is a length, a CRC-32, and the entries of one partition.

use bytes::Buf;

use super::journal::{Entry, Saved};
use crate::store::contract::FORMAT_VERSION;

const FRAME_HEAD_BYTES: usize = 8;
const ENTRIES_PER_FRAME: usize = 1000;

/// The log is of this format version, which is not ours.
pub struct UnknownVersion(pub u32);

pub fn frame(partition: usize, entries: &[Entry]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(256 * entries.len());
    frame.resize(FRAME_HEAD_BYTES, 0);
    let mut frame =
        postcard::to_extend(&(partition, entries), frame).expect("an entry always encodes");
    let (head, body) = frame.split_at_mut(FRAME_HEAD_BYTES);
    head[..4].copy_from_slice(&(body.len() as u32).to_be_bytes());
    head[4..].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
    frame
}

/// A whole log that comes to `partitions`.
pub fn write(partitions: &[Saved]) -> Vec<u8> {
    let mut log = format!("latchd {FORMAT_VERSION}\n").into_bytes();
    for (partition, saved) in partitions.iter().enumerate() {
        let entries: Vec<_> = saved.entries().collect();
        for chunk in entries.chunks(ENTRIES_PER_FRAME) {
            log.extend(frame(partition, chunk));
        }
    }
    log
}

/// Reads all that it can. A last frame that is cut short was never finished, and is no damage.
pub fn read(log: &[u8], partitions: usize) -> Result<Vec<Saved>, UnknownVersion> {
    let (first_line, mut rest) = log.split_at(
        log.iter()
            .position(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1),
    );
    let version = str::from_utf8(first_line)
        .ok()
        .and_then(|line| line.strip_prefix("latchd ")?.trim().parse().ok());
    if let Some(other) = version.filter(|version| *version != FORMAT_VERSION) {
        return Err(UnknownVersion(other));
    }
    let mut saved = vec![Saved::default(); partitions];
    let mut damaged = version.is_none();
    while let (Ok(length), Ok(crc)) = (rest.try_get_u32(), rest.try_get_u32()) {
        let Some(body) = rest.split_off(..length as usize) else {
            break;
        };
        let frame = postcard::from_bytes::<(usize, Vec<Entry>)>(body).ok();
        match frame.filter(|(partition, _)| crc32fast::hash(body) == crc && *partition < partitions)
        {
            Some((partition, entries)) => entries
                .into_iter()
                .for_each(|entry| saved[partition].apply(entry)),
            None => damaged = true,
        }
    }
    for partition in &mut saved {
        partition.damaged = damaged;
    }
    Ok(saved)
}

//! The bytes of a node's log: a line with the version, and then frames.
//!
//! A frame is a length, its CRC-32, the CRC-32 of the body, and the body: the entries of one partition.

use bytes::Buf;

use super::journal::{Entry, Saved};
use crate::store::contract::FORMAT_VERSION;

const FRAME_HEAD_BYTES: usize = 12;
const ENTRIES_PER_FRAME: usize = 1000;

/// The log is of this format version, which is not ours.
pub struct UnknownVersion(pub u32);

pub fn frame(partition: usize, entries: &[Entry]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(256 * entries.len());
    frame.resize(FRAME_HEAD_BYTES, 0);
    let mut frame =
        postcard::to_extend(&(partition, entries), frame).expect("an entry always encodes");
    let (head, body) = frame.split_at_mut(FRAME_HEAD_BYTES);
    let length = (body.len() as u32).to_be_bytes();
    head[..4].copy_from_slice(&length);
    head[4..8].copy_from_slice(&crc32fast::hash(&length).to_be_bytes());
    head[8..].copy_from_slice(&crc32fast::hash(body).to_be_bytes());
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
    while let Some(mut head) = rest.get(..FRAME_HEAD_BYTES) {
        let [length, crc_of_length, crc] = [(); 3].map(|()| head.get_u32());
        if crc32fast::hash(&length.to_be_bytes()) != crc_of_length {
            // The next frame can start anywhere.
            damaged = true;
            rest.advance(1);
            continue;
        }
        rest.advance(FRAME_HEAD_BYTES);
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
        partition.damaged |= damaged;
    }
    Ok(saved)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lock::NodeId;

    fn log_of_three_frames() -> Vec<u8> {
        let frame = |node| frame(0, &[Entry::Standing(NodeId(node), Some(vec![7; 5]))]);
        [write(&[]), frame(1), frame(2), frame(3)].concat()
    }

    #[test]
    fn a_flipped_bit_is_noticed_and_costs_only_its_frame() {
        let sound = log_of_three_frames();
        for bit in 8 * write(&[]).len()..8 * sound.len() {
            let mut log = sound.clone();
            log[bit / 8] ^= 1 << (bit % 8);
            let saved = &read(&log, 1).ok().unwrap()[0];
            assert!(saved.damaged && saved.standings.len() == 2, "bit {bit}");
        }
    }

    #[test]
    fn a_log_that_is_cut_short_is_not_damaged() {
        let log = log_of_three_frames();
        for length in write(&[]).len()..log.len() {
            assert!(!read(&log[..length], 1).ok().unwrap()[0].damaged);
        }
    }
}

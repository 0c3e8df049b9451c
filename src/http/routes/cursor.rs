//! Ties a cursor to the list that gave it out. In any other list it would skip keys unnoticed.

use serde::Serialize;

use crate::service::Refusal;

/// Everything that decides which keys a list has.
#[derive(Serialize)]
pub struct Filter {
    pub prefix: String,
    /// The parts of `prefix` that the caller's token can see.
    pub visible: Vec<String>,
    pub contended: bool,
}

impl Filter {
    /// The cursor that a client gets for the service's `position`.
    pub fn cursor(&self, position: &str) -> String {
        format!("{position}.{}", self.checksum(position))
    }

    /// The service's position in a client's `cursor`.
    pub fn position<'a>(&self, cursor: &'a str) -> Result<&'a str, Refusal> {
        match cursor.rsplit_once('.') {
            Some((position, checksum)) if checksum == self.checksum(position) => Ok(position),
            _ => Err(Refusal::BadCursor),
        }
    }

    /// It catches mistakes and guards nothing, so it needs no secret and is the same on every node.
    fn checksum(&self, position: &str) -> String {
        let json = serde_json::to_vec(&(self, position)).expect("a filter always encodes");
        format!("{:08x}", crc32fast::hash(&json))
    }
}

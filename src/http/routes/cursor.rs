//! Ties a cursor to the list that gave it out. In any other list it would skip keys unnoticed.

use serde::Serialize;

use super::checks;
use crate::service::Refusal;

/// Stands for everything that decides what a list has.
pub struct Filter(crc32fast::Hasher);

impl Filter {
    pub fn of(parameters: &impl Serialize) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&serde_json::to_vec(parameters).expect("parameters always encode"));
        Self(hasher)
    }

    /// The cursor that a client gets for the service's `position`.
    pub fn cursor(&self, position: &str) -> String {
        format!("{position}.{}", self.checksum(position))
    }

    /// The service's position in a client's `cursor`, if it has sent one.
    pub fn position(&self, cursor: Option<&str>) -> Result<Option<String>, Refusal> {
        match checks::unless_blank(cursor).map(|cursor| cursor.rsplit_once('.')) {
            None => Ok(None),
            Some(Some((position, checksum))) if checksum == self.checksum(position) => {
                Ok(Some(position.into()))
            }
            Some(_) => Err(Refusal::BadCursor),
        }
    }

    /// It catches mistakes and guards nothing, so it needs no secret and is the same on every node.
    fn checksum(&self, position: &str) -> String {
        let mut hasher = self.0.clone();
        hasher.update(position.as_bytes());
        format!("{:08x}", hasher.finalize())
    }
}

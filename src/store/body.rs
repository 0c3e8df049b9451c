//! The bytes of a stored record. Appending to them copies nothing.

use std::{
    borrow::Cow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::lock::Stamp;

/// Two are equal if their bytes are, in whatever pieces those came.
#[derive(Clone, Default)]
pub struct Body {
    last: Arc<[u8]>,
    earlier: Option<Arc<Earlier>>,
}

/// What the last piece was appended to.
struct Earlier {
    stamp: Stamp,
    body: Body,
    len: usize,
}

impl Body {
    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.last.len() + self.earlier.as_ref().map_or(0, |earlier| earlier.len)
    }

    /// All of them.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        if self.earlier.is_none() {
            return Cow::Borrowed(&self.last);
        }
        let bodies = std::iter::successors(Some(self), |body| Some(&body.earlier.as_ref()?.body));
        let mut pieces: Vec<_> = bodies.map(|body| &*body.last).collect();
        pieces.reverse();
        Cow::Owned(pieces.concat())
    }

    /// If it was made by appending: the stamp of what that was done to, and the piece.
    pub fn last_append(&self) -> Option<(Stamp, &Arc<[u8]>)> {
        Some((self.earlier.as_ref()?.stamp, &self.last))
    }

    /// This body, which has `stamp`, and then `piece`.
    pub(super) fn followed_by(&self, stamp: Stamp, piece: Arc<[u8]>) -> Self {
        let (body, len) = (self.clone(), self.size());
        Self {
            last: piece,
            earlier: Some(Arc::new(Earlier { stamp, body, len })),
        }
    }
}

/// In a loop, since recursion over many pieces would overflow the stack.
impl Drop for Earlier {
    fn drop(&mut self) {
        let mut next = self.body.earlier.take();
        while let Some(mut earlier) = next.and_then(Arc::into_inner) {
            next = earlier.body.earlier.take();
        }
    }
}

impl<Bytes: Into<Arc<[u8]>>> From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self {
            last: bytes.into(),
            earlier: None,
        }
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Body {}

impl Hash for Body {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.bytes().hash(hasher);
    }
}

impl std::fmt::Debug for Body {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.bytes().fmt(f)
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_bytes(&self.bytes())
    }
}

impl<'de> Deserialize<'de> for Body {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(input).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_pieces_are_joined_in_order_and_dropped() {
        let append = |body: Body, number: u32| body.followed_by(Stamp(1), [number as u8].into());
        let body = (1..1_000_000).fold(Body::from([0]), append);
        assert_eq!(
            (body.size(), &body.bytes()[..3]),
            (1_000_000, &[0, 1, 2][..])
        );
    }
}

//! The names of things. Those that come from users are checked once, on the way in.

use std::{fmt, num::NonZeroU32, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, de};
use smallvec::SmallVec;

/// A value that a type of this module cannot hold. The text names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Tells one run of a server from every other that shares its store.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct NodeId(pub u64);

/// Whose quota a lease or a waiter counts against. A token has the same one on every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Account(pub NonZeroU32);

/// One key, or a set without duplicates.
pub type Keys = SmallVec<[Key; 1]>;

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        pub struct $name(Arc<str>);

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                $check(text).map_err(Invalid)?;
                Ok(Self(text.into()))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                deserialize_parsed(input)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self)
            }
        }
    };
}

checked_text!(
    /// The name of a lock: 1 to 512 bytes of UTF-8, compared byte for byte.
    Key,
    check_key
);
checked_text!(
    /// A holder's secret: 16 to 128 of `A-Za-z0-9_-`. `Debug` does not show it.
    Lease,
    check_lease
);
checked_text!(
    /// Free text of up to 1 KiB that says who holds a lock, or why.
    Owner,
    check_owner
);

fn check_key(text: &str) -> Result<(), String> {
    if !(1..=512).contains(&text.len()) {
        Err(format!("a key is 1 to 512 bytes long, not {}", text.len()))
    } else if let Some(control) = text.chars().find(|c| c.is_control()) {
        Err(format!(
            "a key cannot hold the control character {control:?}; remove it"
        ))
    } else if text == "." || text == ".." {
        Err("`.` and `..` are not keys, since URLs give them a meaning; pick another name".into())
    } else {
        Ok(())
    }
}

fn check_lease(text: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() | (byte == b'_') | (byte == b'-');
    // No early exit, so that the loop vectorises: every record that is read comes through here.
    if (16..=128).contains(&text.len()) && text.bytes().fold(true, |all, byte| all & allowed(byte))
    {
        return Ok(());
    }
    Err("a lease is 16 to 128 characters from A-Z, a-z, 0-9, `_` and `-`; a UUID will do".into())
}

fn check_owner(text: &str) -> Result<(), String> {
    match text.len() {
        ..=1024 => Ok(()),
        length => Err(format!("an owner is at most 1024 bytes long, not {length}")),
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Lease(secret)")
    }
}

impl std::borrow::Borrow<str> for Key {
    fn borrow(&self) -> &str {
        self
    }
}

impl Lease {
    /// A version 4 UUID, from bytes that nobody can guess.
    pub fn from_random(bytes: [u8; 16]) -> Self {
        let id = uuid::Builder::from_random_bytes(bytes).into_uuid();
        Self(
            (&*id
                .hyphenated()
                .encode_lower(&mut uuid::Uuid::encode_buffer()))
                .into(),
        )
    }
}

/// Deserialises through `FromStr` without first copying the text.
pub fn deserialize_parsed<'de, T: FromStr<Err = Invalid>, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    input.deserialize_str(Parse(std::marker::PhantomData))
}

struct Parse<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = Invalid>> de::Visitor<'_> for Parse<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

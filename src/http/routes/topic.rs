//! The keys that a stream or the history is asked about.

use std::slice;

use crate::{
    http::{
        failure::Failure,
        tokens::{Role, Token},
    },
    lock::Key,
    service::Topic,
};

/// One `key`, or the keys under `prefix` that `token` can see.
pub fn topic(key: Option<Key>, prefix: Option<String>, token: &Token) -> Result<Topic, Failure> {
    match (key, prefix) {
        (Some(_), Some(_)) => Err(Failure::invalid(
            "there is both a `key` and a `prefix`; give only one",
        )),
        (Some(key), None) => {
            token.allow(Role::Read, slice::from_ref(&key))?;
            Ok(Topic::Key(key))
        }
        (None, prefix) => Ok(Topic::Prefixes(token.visible(&prefix.unwrap_or_default()))),
    }
}

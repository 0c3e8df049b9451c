//! How a key is written in a URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::lock::Key;

/// What a URL cannot carry as it is.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Appends the path of `key`. Slashes stay readable unless a client or a proxy would tidy them away.
pub fn push_lock_path(path: &mut String, key: &Key) {
    const KEEPING_SLASHES: &AsciiSet = &RESERVED.remove(b'/');
    let fragile = key
        .split('/')
        .any(|segment| matches!(segment, "" | "." | ".."));
    path.push_str("/locks/");
    path.extend(utf8_percent_encode(
        key,
        if fragile { RESERVED } else { KEEPING_SLASHES },
    ));
}

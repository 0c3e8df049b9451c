//! Any query and body give parameters or an error. The first line is the query.
#![no_main]

use latchd::{
    api::{AcquireParams, EventParams, ListParams, ReleaseParams, RenewParams, Span},
    http::RawParams,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (query, body) = bytes.split_at(
        bytes
            .iter()
            .position(|byte| *byte == b'\n')
            .unwrap_or(bytes.len()),
    );
    let Ok(query) = str::from_utf8(query) else {
        return;
    };
    let _ = query.parse::<Span>();
    let Ok(mut params) = RawParams::gather(query, body) else {
        return;
    };
    let _ = params.take_keys();
    let _ = (
        params.parse::<AcquireParams>(),
        params.parse::<RenewParams>(),
        params.parse::<ReleaseParams>(),
    );
    let _ = (params.parse::<ListParams>(), params.parse::<EventParams>());
});

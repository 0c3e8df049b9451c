//! Where keys and parameters go in a request, so that proxies pass them on as they are.
//!
//! nginx decodes a path, merges its slashes and resolves its dots. Others cut it at `;`, or turn
//! `\` round. None of them rewrites a body or a query.

use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use super::node::Node;
use crate::{
    api::{self, WithKeys},
    lock::Key,
};

/// Whether `keys` go to the route for one key, which is the faster one. Otherwise they go as a set.
pub fn go_in_path(keys: &[Key]) -> bool {
    matches!(keys, [key] if survives_in_path(key))
}

pub fn survives_in_path(key: &Key) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~:".contains(&byte);
    key.split('/')
        .all(|segment| !matches!(segment, "" | "." | "..") && segment.bytes().all(is_plain))
}

pub fn lock_path(key: &Key) -> String {
    let mut path = String::new();
    api::push_lock_path(&mut path, key);
    path
}

/// A body keeps the lease out of proxies' logs, but some drop the body of a DELETE. So that has one
/// only for several keys, which may be too long for a URL.
pub fn request(
    node: &Node,
    method: Method,
    keys: &[Key],
    params: &impl Serialize,
) -> RequestBuilder {
    let in_query = method == Method::DELETE && keys.len() == 1;
    match (go_in_path(keys), in_query) {
        (true, true) => node.request(method, &lock_path(&keys[0])).query(params),
        (true, false) => node.request(method, &lock_path(&keys[0])).json(params),
        (false, true) => {
            let keys = serde_json::to_string(keys).expect("keys always encode");
            node.request(method, "/locks")
                .query(&[("keys", keys)])
                .query(params)
        }
        (false, false) => {
            let keys = keys.to_vec();
            node.request(method, "/locks")
                .json(&WithKeys { keys, params })
        }
    }
}

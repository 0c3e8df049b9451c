//! Where keys and parameters go in a request, so that proxies pass them on as they are.
//!
//! nginx decodes a path, merges its slashes and resolves its dots. Others cut it at `;`, or turn
//! `\` round. None of them rewrites a body or a query.

use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use super::node::Node;
use crate::{
    api::{self, Call, Op, Target, WithKeys},
    lock::Key,
};

/// The route for one key is the faster one, but it has the key in its path.
pub fn target(keys: &[Key]) -> Target {
    match keys {
        [key] if survives_in_path(key) => Target::Key(key.clone()),
        _ => Target::Keys(keys.to_vec()),
    }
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

/// A call as a request of its own.
pub fn request(node: &Node, Call { op, target }: &Call) -> RequestBuilder {
    match op {
        Op::Acquire(params) => place(node, Method::POST, target, params),
        Op::Renew(params) => place(node, Method::PATCH, target, params),
        Op::Release(params) => place(node, Method::DELETE, target, params),
    }
}

/// A body keeps the lease out of proxies' logs, but some drop the body of a DELETE. So that has one
/// only for several keys, which may be too long for a URL.
fn place(node: &Node, method: Method, target: &Target, params: &impl Serialize) -> RequestBuilder {
    let deletes = method == Method::DELETE;
    match target {
        Target::Key(key) if deletes => node.request(method, &lock_path(key)).query(params),
        Target::Key(key) => node.request(method, &lock_path(key)).json(params),
        Target::Keys(keys) if deletes && keys.len() == 1 => {
            let keys = serde_json::to_string(keys).expect("keys always encode");
            node.request(method, "/locks")
                .query(&[("keys", keys)])
                .query(params)
        }
        Target::Keys(keys) => {
            let keys = keys.clone();
            node.request(method, "/locks")
                .json(&WithKeys { keys, params })
        }
    }
}

//! The API's routes, each as one call: where its keys and parameters go, and what its reply means.

use std::time::Duration;

use reqwest::Method;
use serde::Serialize;

use super::{
    error::Error,
    held::Held,
    node::Node,
    reply::Reply,
    transport::{Patience, Transport},
};
use crate::{
    api::{
        self, AcquireParams, Code, Grant, ListParams, LockPage, LockState, ReleaseParams,
        RenewParams, SetGrant, Span, WithKeys,
    },
    lock::{Key, Lease},
};

pub async fn acquire(
    transport: &Transport,
    keys: &[Key],
    params: &AcquireParams,
    patience: Patience,
) -> Result<Held, Error> {
    let reply = send(transport, Method::POST, keys, params, patience).await?;
    read_grant(keys, &reply)
}

pub async fn renew(
    transport: &Transport,
    keys: &[Key],
    lease: &Lease,
    ttl: Option<Duration>,
    patience: Patience,
) -> Result<Held, Error> {
    let params = RenewParams {
        lease: lease.clone(),
        ttl: ttl.map(Span),
    };
    let reply = send(transport, Method::PATCH, keys, &params, patience).await?;
    read_grant(keys, &reply)
}

pub async fn release(
    transport: &Transport,
    keys: &[Key],
    lease: &Lease,
    lift_min_hold: bool,
) -> Result<(), Error> {
    let params = ReleaseParams {
        lease: Some(lease.clone()),
        min_hold: lift_min_hold.then_some(Span(Duration::ZERO)),
        ..ReleaseParams::default()
    };
    delete(transport, keys, &params).await
}

pub async fn force(transport: &Transport, key: &Key, fence: u64) -> Result<(), Error> {
    let params = ReleaseParams {
        force: Some(true),
        fence: Some(fence),
        ..ReleaseParams::default()
    };
    delete(transport, std::slice::from_ref(key), &params).await
}

pub async fn inspect(transport: &Transport, key: &Key) -> Result<LockState, Error> {
    let path = lock_path(key);
    let request = |node: &Node| node.request(Method::GET, &path);
    transport.send(Patience::default(), request).await?.json()
}

pub async fn list(transport: &Transport, params: &ListParams) -> Result<LockPage, Error> {
    let request = |node: &Node| node.request(Method::GET, "/locks").query(params);
    transport.send(Patience::default(), request).await?.json()
}

async fn delete(transport: &Transport, keys: &[Key], params: &ReleaseParams) -> Result<(), Error> {
    let reply = send(transport, Method::DELETE, keys, params, Patience::default()).await?;
    match reply.check() {
        // An earlier try, whose reply was lost, has done it.
        Err(error) if reply.repeated && error.code() == Some(Code::NotHeld) => Ok(()),
        outcome => outcome,
    }
}

/// Sends `params` to the route for one key, or to that for a set.
async fn send(
    transport: &Transport,
    method: Method,
    keys: &[Key],
    params: &impl Serialize,
    patience: Patience,
) -> Result<Reply, Error> {
    let [key] = keys else {
        let keys = keys.to_vec();
        let body = WithKeys { keys, params };
        let request = |node: &Node| node.request(method.clone(), "/locks").json(&body);
        return transport.send(patience, request).await;
    };
    let path = lock_path(key);
    let request = |node: &Node| {
        let request = node.request(method.clone(), &path);
        // A body keeps the lease out of proxies' logs, but some drop the body of a DELETE.
        if method == Method::DELETE {
            request.query(params)
        } else {
            request.json(params)
        }
    };
    transport.send(patience, request).await
}

fn lock_path(key: &Key) -> String {
    let mut path = String::new();
    api::push_lock_path(&mut path, key);
    path
}

fn read_grant(asked: &[Key], reply: &Reply) -> Result<Held, Error> {
    let (keys, fences, term) = if asked.len() == 1 {
        let Grant { key, fence, term } = reply.json()?;
        (vec![key], vec![fence], term)
    } else {
        let SetGrant { keys, fences, term } = reply.json()?;
        let fence_of = |key| fences.get(key).copied().flatten();
        let fences = keys.iter().map(fence_of).collect();
        (keys, fences, term)
    };
    let deadline = reply.sent + Duration::from_millis(term.waited_ms + term.ttl_ms);
    Ok(Held {
        keys,
        fences,
        term,
        deadline,
    })
}

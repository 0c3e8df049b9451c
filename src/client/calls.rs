//! The API's routes, each as one call.

use std::{collections::BTreeSet, slice, time::Duration};

use reqwest::Method;

use super::{
    error::Error,
    held::{AnyGrant, Held},
    node::Node,
    placement::{self, lock_path},
    transport::{Patience, Transport},
};
use crate::{
    api::{
        AcquireParams, Call, Code, HistoryPage, HistoryParams, InspectParams, ListParams, LockPage,
        LockState, Op, Problem, ReleaseParams, RenewParams, Span, Target,
    },
    lock::{End, Key, Lease},
};

pub async fn acquire(
    transport: &Transport,
    keys: &[Key],
    params: AcquireParams,
    patience: Patience,
) -> Result<Held, Error> {
    let max_hold = params.max_hold.map(|Span(length)| length);
    let held = obtain_grant(transport, keys, Op::Acquire(params), patience).await?;
    Ok(Held { max_hold, ..held })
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
    obtain_grant(transport, keys, Op::Renew(params), patience).await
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
    delete(transport, keys, params).await
}

pub async fn force(
    transport: &Transport,
    key: &Key,
    fence: u64,
    reason: Option<&str>,
) -> Result<(), Error> {
    let params = ReleaseParams {
        force: Some(true),
        fence: Some(fence),
        reason: reason.map(Into::into),
        ..ReleaseParams::default()
    };
    delete(transport, slice::from_ref(key), params).await
}

pub async fn inspect(
    transport: &Transport,
    key: &Key,
    params: &InspectParams,
) -> Result<LockState, Error> {
    let path = lock_path(key);
    let request = |node: &Node| node.request(Method::GET, &path).query(params);
    let state: LockState = transport.send(Patience::default(), request).await?.json()?;
    check_keys(slice::from_ref(key), slice::from_ref(&state.key))?;
    Ok(state)
}

pub async fn list(transport: &Transport, params: &ListParams) -> Result<LockPage, Error> {
    let request = |node: &Node| node.request(Method::GET, "/locks").query(params);
    transport.send(Patience::default(), request).await?.json()
}

pub async fn history(transport: &Transport, params: &HistoryParams) -> Result<HistoryPage, Error> {
    let request = |node: &Node| node.request(Method::GET, "/history").query(params);
    transport.send(Patience::default(), request).await?.json()
}

async fn delete(transport: &Transport, keys: &[Key], params: ReleaseParams) -> Result<(), Error> {
    let forces = params.force == Some(true);
    let meant = if forces { End::Forced } else { End::Released };
    let call = Call {
        op: Op::Release(params),
        target: placement::target(keys),
    };
    let reply = transport.call(Patience::default(), call).await?;
    match reply.check() {
        Err(Error::Refused(problem)) if reply.repeated && may_have_ended(&problem, meant) => Ok(()),
        outcome => outcome,
    }
}

/// Whether an earlier try, whose reply was lost, can be what ended the lease.
fn may_have_ended(problem: &Problem, meant: End) -> bool {
    problem.code == Code::NotHeld && problem.end.is_none_or(|end| end == meant)
}

async fn obtain_grant(
    transport: &Transport,
    asked: &[Key],
    op: Op,
    patience: Patience,
) -> Result<Held, Error> {
    let picks = matches!(&op, Op::Acquire(params) if params.pick.is_some());
    let target = if picks {
        Target::Keys(asked.to_vec())
    } else {
        placement::target(asked)
    };
    let reply = transport.call(patience, Call { op, target }).await?;
    let held = reply.json::<AnyGrant>()?.into_held(reply.sent);
    if !(picks && is_choice_among(asked, &held.keys)) {
        check_keys(asked, &held.keys)?;
    }
    Ok(held)
}

fn is_choice_among(sent: &[Key], answered: &[Key]) -> bool {
    !answered.is_empty() && answered.iter().all(|key| sent.contains(key))
}

/// Fails unless the reply is about the keys that were sent, duplicates aside.
fn check_keys(sent: &[Key], answered: &[Key]) -> Result<(), Error> {
    if sent == answered || BTreeSet::from_iter(sent) == BTreeSet::from_iter(answered) {
        return Ok(());
    }
    Err(Error::Rewritten {
        sent: sent.to_vec(),
        answered: answered.to_vec(),
    })
}

//! The life of one lock: waited for, held, and released.

use std::sync::Arc;

use latchd::{
    api::Code,
    client::{Client, Ending, Guard, Loss},
};

use crate::{
    failure::Failure,
    job::{Order, Orders, loss_of},
    mailbox::Address,
    request::LockRequest,
    service::Service,
};

pub async fn run(service: &Service, request: LockRequest, reply: &Address, mut orders: Orders) {
    let options = request.options.with_default_owner(service.owner.clone());
    let granted = tokio::select! {
        biased;
        _ = orders.next() => return,
        granted = Box::pin(service.client.lock(request.keys, options)) => granted,
    };
    let guard = match granted {
        Ok(guard) => Arc::new(guard),
        Err(error) => return reply.fail(error),
    };
    orders.lend(&guard);
    let held = guard.held();
    reply.ok((&held.keys, &held.fences, &held.term.lease));

    let order = tokio::select! {
        biased;
        order = orders.next() => order,
        loss = guard.lost(), if request.watch => {
            reply.report_loss(Failure::lost(&held.keys[0], loss, guard.ending()));
            orders.next().await
        }
    };
    orders.take_back();
    let guard = Arc::into_inner(guard).expect("it has been taken back");
    match order {
        Some(Order::Advance(reply)) => reply.answer(release(guard).await),
        Some(Order::Cancel) => Box::pin(release_unused(&service.client, guard)).await,
        None => {}
    }
}

async fn release(guard: Guard) -> Result<(), Failure> {
    // The host hears of a loss at once. Dropping the guard frees what may be left of the lease.
    if let Some(failure) = loss_of(&guard) {
        return Err(failure);
    }
    let key = guard.held().keys[0].clone();
    match Box::pin(guard.release()).await {
        Err(error) if error.code() == Some(Code::NotHeld) => {
            Err(Failure::lost(&key, Loss::Ended, Ending::of(&error)))
        }
        outcome => Ok(outcome?),
    }
}

async fn release_unused(client: &Client, guard: Guard) {
    let held = guard.held();
    client
        .release(&held.keys, &held.term.lease, true)
        .await
        .ok();
}

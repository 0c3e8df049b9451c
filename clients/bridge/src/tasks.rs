//! Carries out a job on the engine's thread.

use latchd::{
    api::{EventParams, InspectParams},
    client::Client,
};
use tokio::sync::watch;

use crate::{
    job::{Order, Orders},
    lock,
    mailbox::Address,
    request::Request,
    service::Service,
};

pub async fn run(
    service: Service,
    request: String,
    reply: Address,
    orders: Orders,
    mut closing: watch::Receiver<bool>,
) {
    tokio::select! {
        biased;
        () = carry_out(&service, &request, &reply, orders) => {}
        _ = closing.wait_for(|closing| *closing) => {}
    }
    service.client.flush().await;
}

async fn carry_out(service: &Service, request: &str, reply: &Address, orders: Orders) {
    let client = &service.client;
    // The rare kinds are boxed, so that a lock does not carry room for them.
    match Request::parse(request) {
        Ok(Request::Lock(request)) => lock::run(service, request, reply, orders).await,
        Ok(Request::Inspect { key, waiters }) => {
            let params = InspectParams {
                waiters: waiters.filter(|wanted| *wanted),
            };
            reply.answer(Box::pin(client.inspect_with(&key, &params)).await);
        }
        Ok(Request::List(params)) => reply.answer(Box::pin(client.list(&params)).await),
        Ok(Request::History(params)) => reply.answer(Box::pin(client.history(&params)).await),
        Ok(Request::Force { key, fence, reason }) => {
            reply.answer(Box::pin(client.force_with(&key, fence, reason.as_deref())).await);
        }
        Ok(Request::Events(params)) => Box::pin(follow(client, params, reply, orders)).await,
        Err(invalid) => reply.fail(invalid),
    }
}

/// The first answer says that the stream is open. Each step after it gets one event.
async fn follow(client: &Client, params: EventParams, reply: &Address, mut orders: Orders) {
    let mut events = match client.watch(params).await {
        Ok(events) => events,
        Err(error) => return reply.fail(error),
    };
    reply.ok(());
    let mut order = orders.next().await;
    while let Some(Order::Advance(reply)) = order {
        order = tokio::select! {
            order = orders.next() => {
                // The stream was closed from elsewhere, and its reader must not wait for ever.
                reply.ok(());
                order
            }
            event = events.next() => {
                reply.answer(event.map(|event| (event.name, event.data)));
                orders.next().await
            }
        };
    }
}

//! The two ends of a piece of work: the host's, and the engine's.

use std::sync::{Arc, Mutex, MutexGuard};

use latchd::client::Guard;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{failure::Failure, mailbox::Address, outbox::Outbox};

/// A lock, a call or a stream. Dropping it ends it at whatever point it has reached, and leaves
/// neither a lease nor a waiter.
pub struct Job {
    orders: UnboundedSender<Order>,
    outbox: Arc<Outbox>,
    slot: Slot,
}

pub enum Order {
    Advance(Address),
    Cancel,
}

/// The engine's end.
pub struct Orders {
    orders: UnboundedReceiver<Order>,
    slot: Slot,
}

/// Has the guard while the lock is held, so that the host can ask it without waiting for anyone.
#[derive(Clone, Default)]
struct Slot(Arc<Mutex<Option<Arc<Guard>>>>);

impl Job {
    pub(crate) fn new(outbox: Arc<Outbox>) -> (Self, Orders) {
        let (sender, receiver) = unbounded_channel();
        let slot = Slot::default();
        let orders = Orders {
            orders: receiver,
            slot: slot.clone(),
        };
        let job = Self {
            orders: sender,
            outbox,
            slot,
        };
        (job, orders)
    }

    /// Takes the next step, when the engine is next sent its steps: releases a lock, or reads an event.
    pub fn advance(&self, reply: Address) {
        let orders = self.orders.clone();
        self.outbox
            .push(move || _ = orders.send(Order::Advance(reply)));
    }

    /// Ends a lock that the host has not used, so that its `min_hold` has no rerun to prevent.
    pub fn cancel(self) {
        self.orders.send(Order::Cancel).ok();
    }

    /// The failure in JSON, if the lock is lost.
    pub fn loss(&self) -> Option<String> {
        let failure = loss_of(self.slot.get().as_ref()?)?;
        Some(serde_json::to_string(&failure).expect("failures always encode"))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // The host may have been interrupted before it could send a step.
        if !self.orders.is_closed() {
            self.outbox.send();
        }
    }
}

impl Orders {
    /// `None` once the host has dropped the job.
    pub async fn next(&mut self) -> Option<Order> {
        self.orders.recv().await
    }

    /// Shows `guard` to the host, until it is taken back or this is dropped.
    pub fn lend(&self, guard: &Arc<Guard>) {
        *self.slot.get() = Some(guard.clone());
    }

    pub fn take_back(&self) {
        self.slot.get().take();
    }
}

impl Drop for Orders {
    fn drop(&mut self) {
        self.take_back();
    }
}

impl Slot {
    fn get(&self) -> MutexGuard<'_, Option<Arc<Guard>>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

pub fn loss_of(guard: &Guard) -> Option<Failure> {
    Some(Failure::lost(
        &guard.held().keys[0],
        guard.loss()?,
        guard.ending(),
    ))
}

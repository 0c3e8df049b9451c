//! A lock that looks after itself.

use std::time::Duration;

use tokio::{
    runtime::{Builder, Handle},
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use super::{Client, Error, Held, Options, transport::Patience};
use crate::{
    api::Code,
    lock::{Key, Lease, Ttl},
};

/// A force shows only in a renewal, so even a long lease is renewed this often.
const LONGEST_RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// The most notice that an owner gets before an unrenewed term ends.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);
/// How long a release can hold up a program that is ending.
const LAST_RELEASE_TIMEOUT: Duration = Duration::from_millis(500);

/// A held lock. It renews itself in the background, and is released when dropped.
pub struct Guard {
    held: Held,
    ttl: Duration,
    /// The end of the term, or why there is none.
    term: watch::Receiver<Result<Instant, Loss>>,
    renewals: JoinHandle<()>,
    releaser: Option<Releaser>,
}

/// Why a guard can no longer be relied on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Loss {
    /// The service says that the lease has ended. Someone else may hold the lock already.
    #[error("the lease was forced or has expired")]
    Ended,
    /// No renewal got through, and the term is nearly over: stop by [`Guard::deadline`].
    #[error("no renewal got through in time")]
    Unrenewed,
}

impl Client {
    /// Takes every one of `keys`, and keeps them until the guard is released or dropped.
    pub async fn lock(
        &self,
        keys: impl IntoIterator<Item: AsRef<str>>,
        options: Options,
    ) -> Result<Guard, Error> {
        let ttl = options.ttl;
        self.guard(self.acquire(keys, options, |_, _| {}).await?, ttl)
            .await
    }

    /// Looks after a lease from [`Client::acquire`], renewing it for `ttl` at a time.
    pub async fn guard(&self, mut held: Held, ttl: Option<Duration>) -> Result<Guard, Error> {
        let ttl = ttl.unwrap_or(Duration::from_micros(Ttl::DEFAULT.micros()));
        let releaser =
            (!held.term.degraded).then(|| Releaser::new(self, &held.keys, &held.term.lease, false));
        if held.term.degraded {
            // It excludes nobody, so there is nothing to renew and nothing to lose.
            held.deadline = super::after(Duration::MAX);
        } else if held.deadline < Instant::now() + ttl / 2 {
            // A grant that was collected late, or by a retry, can have little of its term left.
            held = self.renew(&held.keys, &held.term.lease, Some(ttl)).await?;
        }
        let (report, term) = watch::channel(Ok(held.deadline));
        let renewals = tokio::spawn(self.clone().keep_renewing(held.clone(), ttl, report));
        Ok(Guard {
            held,
            ttl,
            term,
            renewals,
            releaser,
        })
    }

    async fn keep_renewing(
        self,
        mut held: Held,
        ttl: Duration,
        report: watch::Sender<Result<Instant, Loss>>,
    ) {
        while !held.term.degraded {
            tokio::time::sleep(LONGEST_RENEWAL_PAUSE.min(ttl / 5)).await;
            let give_up = held.deadline - notice(ttl);
            // Short enough tries that a silent node leaves time for the next.
            let left = give_up - Instant::now();
            let patience = Patience {
                each: Patience::default().each.min(left / 3),
                overall: left,
            };
            let renewal = self.renew_within(&held.keys, &held.term.lease, Some(ttl), patience);
            match tokio::time::timeout_at(give_up, renewal).await {
                // Once the owner may have been told of a loss, it stays one.
                _ if Instant::now() >= give_up => return,
                Ok(Ok(renewed)) => held.deadline = renewed.deadline,
                Ok(Err(error)) if error.code() == Some(Code::NotHeld) => {
                    report.send(Err(Loss::Ended)).ok();
                    return;
                }
                // Perhaps only this node says no, as when its auth file is behind the others.
                _ => self.transport.move_on(),
            }
            report.send(Ok(held.deadline)).ok();
        }
    }
}

/// How long before the end of an unrenewed term its owner is told.
fn notice(ttl: Duration) -> Duration {
    LONGEST_NOTICE.min(ttl / 4)
}

impl Guard {
    /// The grant.
    pub fn held(&self) -> &Held {
        &self.held
    }

    /// The fence of the first key. `None` if the grant is degraded.
    pub fn fence(&self) -> Option<u64> {
        self.held.fences[0]
    }

    /// The lock is held at least until then, unless it is forced.
    pub fn deadline(&self) -> Instant {
        self.term.borrow().unwrap_or_else(|_| Instant::now())
    }

    /// How long before its deadline an unrenewed lock counts as lost: a quarter of the term, 5 s at most.
    pub fn notice(&self) -> Duration {
        notice(self.ttl)
    }

    /// Why the lock is lost, if it is. It goes by the monotonic clock, so it needs no answer from anyone.
    pub fn loss(&self) -> Option<Loss> {
        match *self.term.borrow() {
            Ok(deadline) => (Instant::now() + self.notice() >= deadline).then_some(Loss::Unrenewed),
            Err(loss) => Some(loss),
        }
    }

    /// Resolves once the lock is lost.
    pub async fn lost(&self) -> Loss {
        loop {
            if let Err(loss) = self.renewed(self.deadline()).await {
                return loss;
            }
        }
    }

    /// Resolves with the new deadline once there is a later one than `known`, or else with the loss.
    pub async fn renewed(&self, known: Instant) -> Result<Instant, Loss> {
        let mut term = self.term.clone();
        if self.loss().is_none() {
            tokio::select! {
                true = async { term.wait_for(|term| *term != Ok(known)).await.is_ok() } => {}
                () = sleep_until(known - self.notice()) => {}
            }
        }
        self.loss().map_or_else(|| Ok(self.deadline()), Err)
    }

    /// Releases the lock, and waits for the answer. It is `not_held` if the lock had been lost.
    pub async fn release(mut self) -> Result<(), Error> {
        self.renewals.abort();
        let Some(target) = self
            .releaser
            .as_ref()
            .and_then(|releaser| releaser.0.clone())
        else {
            return Ok(());
        };
        let outcome = target.release().await;
        self.releaser.take().into_iter().for_each(Releaser::disarm);
        outcome
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

/// Releases a lease when dropped.
pub(super) struct Releaser(Option<Target>);

#[derive(Clone)]
struct Target {
    client: Client,
    keys: Vec<Key>,
    lease: Lease,
    lift_min_hold: bool,
}

/// A release that was left to the runtime, which drops it unfinished if the program is ending.
struct Unfinished(Option<Target>);

impl Releaser {
    pub fn new(client: &Client, keys: &[Key], lease: &Lease, lift_min_hold: bool) -> Self {
        Self(Some(Target {
            client: client.clone(),
            keys: keys.to_vec(),
            lease: lease.clone(),
            lift_min_hold,
        }))
    }

    pub fn disarm(mut self) {
        self.0 = None;
    }
}

impl Target {
    async fn release(&self) -> Result<(), Error> {
        self.client
            .release(&self.keys, &self.lease, self.lift_min_hold)
            .await
    }
}

impl Drop for Releaser {
    fn drop(&mut self) {
        let Some(target) = self.0.take() else { return };
        let mut unfinished = Unfinished(Some(target.clone()));
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                target.release().await.ok();
                unfinished.finish();
            });
        }
    }
}

impl Unfinished {
    fn finish(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        let Some(mut target) = self.0.take() else {
            return;
        };
        // The client's connections belong to the runtime that is gone.
        let last_try = std::thread::spawn(move || {
            target.client = Client::with_config(target.client.transport.config.clone()).ok()?;
            let runtime = Builder::new_current_thread().enable_all().build().ok()?;
            let outcome = runtime
                .block_on(async { timeout(LAST_RELEASE_TIMEOUT, target.release()).await.ok() });
            runtime.shutdown_background();
            outcome
        });
        last_try.join().ok();
    }
}

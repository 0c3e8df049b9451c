//! A lock that renews and releases itself.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinHandle, time::sleep};

use super::{
    calls,
    clock::Moment,
    error::Error,
    held::Held,
    releaser::Releaser,
    transport::{Patience, Transport},
};
use crate::api::Code;

/// The term that the service gives by default.
const DEFAULT_TTL: Duration = Duration::from_secs(30);
/// A force shows only in a renewal, so even a long lease is renewed this often.
const LONGEST_RENEWAL_PAUSE: Duration = Duration::from_secs(1);
/// The most notice that a holder gets before an unrenewed term ends.
const LONGEST_NOTICE: Duration = Duration::from_secs(5);

/// The end of the term, or why there is none.
type Deadline = Result<Moment, Loss>;

/// A held lock. It renews itself in the background, and is released when dropped.
pub struct Guard {
    held: Held,
    ttl: Duration,
    deadline: watch::Receiver<Deadline>,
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

impl Guard {
    pub(super) async fn new(
        transport: &Arc<Transport>,
        mut held: Held,
        ttl: Option<Duration>,
    ) -> Result<Self, Error> {
        let ttl = ttl.unwrap_or(DEFAULT_TTL);
        if held.term.degraded {
            // It excludes nobody, so there is nothing to renew and nothing to lose.
            held.deadline = Moment::NEVER;
            return Ok(Self::start(transport, held, ttl, None));
        }
        let releaser = Releaser::new(transport, &held.keys, &held.term.lease);
        // A grant that was collected late, or by a retry, can have little of its term left.
        if held.deadline.remaining() < ttl / 2 {
            held = Box::pin(renew(transport, &held, ttl, Patience::default())).await?;
        }
        Ok(Self::start(transport, held, ttl, Some(releaser)))
    }

    /// A guard for a lease that another process will release.
    #[cfg(feature = "server")]
    pub(super) async fn borrowed(
        transport: &Arc<Transport>,
        keys: &[crate::lock::Key],
        lease: &crate::lock::Lease,
        ttl: Duration,
    ) -> Result<Self, Error> {
        let held = calls::renew(transport, keys, lease, Some(ttl), Patience::default()).await?;
        Ok(Self::start(transport, held, ttl, None))
    }

    fn start(
        transport: &Arc<Transport>,
        held: Held,
        ttl: Duration,
        releaser: Option<Releaser>,
    ) -> Self {
        let (report, deadline) = watch::channel(Ok(held.deadline));
        let renewals = tokio::spawn(keep_renewing(transport.clone(), held.clone(), ttl, report));
        Self {
            held,
            ttl,
            deadline,
            renewals,
            releaser,
        }
    }

    /// The grant.
    pub fn held(&self) -> &Held {
        &self.held
    }

    /// The fence of the first key. `None` if the grant is degraded.
    pub fn fence(&self) -> Option<u64> {
        self.held.fences[0]
    }

    /// The term that each renewal asks for.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// The lock is held at least until then, unless it is forced.
    pub fn deadline(&self) -> Moment {
        self.deadline.borrow().unwrap_or_else(|_| Moment::now())
    }

    /// How long before its deadline an unrenewed lock counts as lost: a quarter of the term, 5 s at most.
    pub fn notice(&self) -> Duration {
        notice(self.ttl)
    }

    /// Why the lock is lost, if it is. It goes by this machine's clock, so it needs no answer from anyone.
    pub fn loss(&self) -> Option<Loss> {
        match *self.deadline.borrow() {
            Ok(deadline) => (deadline.remaining() <= self.notice()).then_some(Loss::Unrenewed),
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
    pub async fn renewed(&self, known: Moment) -> Result<Moment, Loss> {
        if let Some(loss) = self.loss() {
            return Err(loss);
        }
        let mut deadline = self.deadline.clone();
        let changed = async {
            deadline
                .wait_for(|latest| *latest != Ok(known))
                .await
                .is_ok()
        };
        tokio::select! {
            // It is false if the renewals have stopped, and then only the time is left to wait for.
            true = changed => {}
            () = (known - self.notice()).passed() => {}
        }
        match self.loss() {
            Some(loss) => Err(loss),
            None => Ok(self.deadline()),
        }
    }

    /// Releases the lock, and waits for the answer. It is `not_held` if the lock had been lost.
    pub async fn release(mut self) -> Result<(), Error> {
        self.renewals.abort();
        match self.releaser.take() {
            Some(releaser) => releaser.release().await,
            None => Ok(()),
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.renewals.abort();
    }
}

async fn keep_renewing(
    transport: Arc<Transport>,
    mut held: Held,
    ttl: Duration,
    report: watch::Sender<Deadline>,
) {
    if held.term.degraded {
        return;
    }
    loop {
        sleep(transport.until_next_beat(LONGEST_RENEWAL_PAUSE.min(ttl / 5))).await;
        let give_up = held.deadline - notice(ttl);
        let left = give_up.remaining();
        let patience = Patience {
            // Short enough that a silent node leaves time to try the next.
            each: Patience::default().each.min(left / 3),
            overall: left,
        };
        // Boxed, as most locks are released before their first renewal.
        let renewal = Box::pin(renew(&transport, &held, ttl, patience));
        let outcome = tokio::select! {
            biased;
            () = give_up.passed() => return,
            outcome = renewal => outcome,
        };
        match outcome {
            // By now the holder may have been told of a loss, which a late renewal must not undo.
            _ if give_up.has_passed() => return,
            Ok(renewed) => {
                held.deadline = renewed.deadline;
                report.send(Ok(held.deadline)).ok();
            }
            Err(error) if error.code() == Some(Code::NotHeld) => {
                report.send(Err(Loss::Ended)).ok();
                return;
            }
            // Perhaps only this node says no, as when its auth file is behind the others.
            Err(_) => transport.skip_node(),
        }
    }
}

async fn renew(
    transport: &Transport,
    held: &Held,
    ttl: Duration,
    patience: Patience,
) -> Result<Held, Error> {
    calls::renew(transport, &held.keys, &held.term.lease, Some(ttl), patience).await
}

/// How long before the end of an unrenewed term its holder is told.
fn notice(ttl: Duration) -> Duration {
    LONGEST_NOTICE.min(ttl / 4)
}

//! A lock that renews and releases itself.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::JoinHandle};

use super::{
    clock::Moment,
    error::Error,
    held::Held,
    loss::{Ending, Loss},
    releaser::Releaser,
    renewals::{Standing, keep_renewing, notice, renew},
    transport::{Patience, Transport},
};

/// The term that the service gives by default.
const DEFAULT_TTL: Duration = Duration::from_secs(30);

/// A held lock. It renews itself in the background, and is released when dropped.
pub struct Guard {
    held: Held,
    ttl: Duration,
    standing: watch::Receiver<Standing>,
    renewals: JoinHandle<()>,
    releaser: Option<Releaser>,
}

impl Guard {
    pub(super) async fn new(
        transport: &Arc<Transport>,
        mut held: Held,
        ttl: Option<Duration>,
    ) -> Result<Self, Error> {
        let longest = held.max_hold.unwrap_or(Duration::MAX);
        let ttl = ttl.unwrap_or(DEFAULT_TTL).min(longest);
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
        let held =
            super::calls::renew(transport, keys, lease, Some(ttl), Patience::default()).await?;
        Ok(Self::start(transport, held, ttl, None))
    }

    fn start(
        transport: &Arc<Transport>,
        held: Held,
        ttl: Duration,
        releaser: Option<Releaser>,
    ) -> Self {
        let (report, standing) = watch::channel(Standing::Until(held.deadline, Loss::Unrenewed));
        let renewals = tokio::spawn(keep_renewing(transport.clone(), held.clone(), ttl, report));
        Self {
            held,
            ttl,
            standing,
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
        match *self.standing.borrow() {
            Standing::Until(deadline, _) => deadline,
            Standing::Ended(_) => Moment::now(),
        }
    }

    /// How long before its deadline an unrenewed lock counts as lost: a quarter of the term, 5 s at most.
    pub fn notice(&self) -> Duration {
        notice(self.ttl)
    }

    /// Why the lock is lost, if it is. It goes by this machine's clock, so it needs no answer from anyone.
    pub fn loss(&self) -> Option<Loss> {
        match *self.standing.borrow() {
            Standing::Until(deadline, loss) => {
                (deadline - self.notice()).has_passed().then_some(loss)
            }
            Standing::Ended(_) => Some(Loss::Ended),
        }
    }

    /// After [`Loss::Ended`]: how, by whom and why, if the service has said.
    pub fn ending(&self) -> Option<Ending> {
        match &*self.standing.borrow() {
            Standing::Until(..) => None,
            Standing::Ended(ending) => ending.as_deref().cloned(),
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
        let mut standing = self.standing.clone();
        let is_new =
            |latest: &Standing| !matches!(latest, Standing::Until(end, _) if *end == known);
        let changed = async { standing.wait_for(is_new).await.is_ok() };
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

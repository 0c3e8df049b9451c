//! Keeps looking host names up, since some failovers are no more than a change in DNS.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    net::lookup_host,
    sync::watch,
    time::{Instant, sleep},
};

const LOOKUP_PERIOD: Duration = Duration::from_millis(500);
/// A name with no connection is dropped once nobody has asked for it for this long.
const UNUSED_LIFE: Duration = Duration::from_secs(60);

/// A host's latest addresses, in order, or why it never had any. `None` until the first lookup ends.
type Answer = Option<Result<Vec<IpAddr>, String>>;

/// One lookup at a time for each name, however many connections use it.
#[derive(Clone, Default)]
pub struct Resolver(Arc<Mutex<HashMap<String, Followed>>>);

struct Followed {
    answer: watch::Sender<Answer>,
    last_asked: Instant,
}

/// Where one host is, as time goes on.
pub struct Whereabouts(watch::Receiver<Answer>);

impl Resolver {
    pub fn follow(&self, host: &str) -> Whereabouts {
        if let Ok(address) = host.parse() {
            return Whereabouts(watch::channel(Some(Ok(vec![address]))).1);
        }
        let mut names = self.names();
        let followed = names.entry(host.into()).or_insert_with(|| {
            let answer = watch::Sender::default();
            tokio::spawn(self.clone().keep_looking(host.into(), answer.clone()));
            Followed {
                answer,
                last_asked: Instant::now(),
            }
        });
        followed.last_asked = Instant::now();
        Whereabouts(followed.answer.subscribe())
    }

    async fn keep_looking(self, host: String, answer: watch::Sender<Answer>) {
        while !self.drop_if_unused(&host) {
            let found = look_up(&host).await;
            // The server has not moved just because DNS is down.
            if found.is_ok() || !matches!(*answer.borrow(), Some(Ok(_))) {
                answer.send_replace(Some(found));
            }
            sleep(LOOKUP_PERIOD).await;
        }
    }

    fn drop_if_unused(&self, host: &str) -> bool {
        let mut names = self.names();
        let Followed { answer, last_asked } = &names[host];
        let is_unused = answer.is_closed() && last_asked.elapsed() > UNUSED_LIFE;
        is_unused && names.remove(host).is_some()
    }

    fn names(&self) -> MutexGuard<'_, HashMap<String, Followed>> {
        self.0
            .lock()
            .expect("nothing panics while it holds the names")
    }
}

impl Whereabouts {
    /// At least one address. Only a name's first lookup is waited for.
    pub async fn addresses(&mut self) -> Result<Vec<IpAddr>, String> {
        let answer = self.0.wait_for(Option::is_some).await.ok();
        let answer = answer.and_then(|answer| answer.clone());
        answer.unwrap_or_else(|| Err("the node is stopping".into()))
    }

    /// Resolves once `address` is no longer among the host's.
    pub async fn leaves(mut self, address: IpAddr) {
        let has_left = |answer: &Answer| matches!(answer, Some(Ok(all)) if !all.contains(&address));
        if self.0.wait_for(has_left).await.is_err() {
            std::future::pending().await
        }
    }
}

async fn look_up(host: &str) -> Result<Vec<IpAddr>, String> {
    let found = lookup_host((host, 0))
        .await
        .map_err(|error| error.to_string())?;
    let mut addresses: Vec<_> = found.map(|address| address.ip()).collect();
    // So that every node tries them in the same order.
    addresses.sort();
    addresses.dedup();
    match addresses.is_empty() {
        true => Err(format!("{host} has no address")),
        false => Ok(addresses),
    }
}

//! Clients that mix every kind of lock, send each request to a random node, and sometimes vanish.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use fastrand::Rng;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};

use super::{Answer, Ask, Call, History, Inspection, System, Tenure, Time};

/// Only a long lease lasts longer than this without a renewal.
pub const USUAL_TERM: Duration = Duration::from_secs(5);

pub struct Clients<'a, S> {
    system: &'a S,
    keys: usize,
    started: Instant,
    last_id: Cell<u64>,
    pub stopping: Cell<bool>,
    /// Some terms are too long to be waited out.
    pub takes_long_leases: bool,
    /// Each lease that was sent to be ended, with the node and its run.
    endings: RefCell<Vec<(u64, usize, u64)>>,
    history: RefCell<History>,
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

impl<'a, S: System> Clients<'a, S> {
    pub fn new(system: &'a S, keys: usize) -> Self {
        let (last_id, stopping, endings, history) = Default::default();
        Self {
            system,
            keys,
            started: Instant::now(),
            last_id,
            stopping,
            takes_long_leases: false,
            endings,
            history,
        }
    }

    pub fn finish(&self) -> History {
        let mut history = self.history.take();
        let endings = self.endings.take().into_iter();
        let forgotten = endings.filter(|(_, node, run)| self.system.run_of(*node) != *run);
        history.uncertain.extend(forgotten.map(|(id, ..)| id));
        history
    }

    /// One client, which holds a lock for up to `pace` at a time. A `pace` of seconds carries
    /// leases across faults; one of milliseconds keeps commits in flight during them.
    pub async fn work(&self, mut rng: Rng, pace: Duration) {
        while !self.stopping.get() {
            if rng.u8(..5) == 0 {
                self.inspect(&format!("key-{}", rng.usize(..self.keys)), &mut rng)
                    .await;
            } else {
                let ask = self.invent(&mut rng, pace);
                if let Some(tenure) = self.acquire(ask, &mut rng).await {
                    self.hold(tenure, &mut rng, pace).await;
                }
            }
            sleep(pace.mul_f64(rng.f64() / 4.0)).await;
        }
    }

    /// Queues waiters one by one on random nodes, each once the last is counted, and notes who overtook whom.
    pub async fn form_lines(&self, mut rng: Rng) {
        while !self.stopping.get() {
            sleep(ms(rng.u64(1..1000))).await;
            let key = format!("line-{}", self.last_id.get());
            let plain = |shared| Ask {
                keys: vec![key.clone()],
                shared,
                wait: 4 * USUAL_TERM,
                ..self.blank()
            };
            let Some(gate) = self.acquire(plain(false), &mut rng).await else {
                continue;
            };
            let (mut waiters, mut outcomes) = (FuturesUnordered::new(), Vec::new());
            while outcomes.is_empty() && waiters.len() < 5 {
                let (ask, mut rng) = (plain(rng.u8(..3) == 0), rng.fork());
                waiters.push(async move {
                    let tenure = self.acquire(ask, &mut rng).await?;
                    self.release(tenure.clone(), &mut rng).await;
                    Some(tenure)
                });
                let (expected, mut rng) =
                    (waiters.len() as u64, Rng::with_seed(self.last_id.get()));
                let counted = async {
                    while self.inspect(&key, &mut rng).await != Some(expected) {
                        sleep(ms(20)).await;
                    }
                };
                tokio::select! {
                    biased;
                    outcome = waiters.next() => outcomes.extend(outcome),
                    () = counted => {}
                }
            }
            // If a waiter ended early, the count says nothing about who had been counted.
            let formed = outcomes.is_empty();
            let ((), rest) =
                tokio::join!(self.release(gate, &mut rng), waiters.collect::<Vec<_>>());
            if formed && let Some(line) = rest.into_iter().collect::<Option<Vec<_>>>() {
                self.note_order(&line);
            }
        }
    }

    fn note_order(&self, line: &[Tenure]) {
        let mut history = self.history.borrow_mut();
        // A waiter that got a 503 has been out of the queue for a while.
        if line
            .iter()
            .any(|tenure| history.uncertain.contains(&tenure.ask.id))
        {
            return;
        }
        history.ordered += line.len() as u64;
        for (earlier, later) in line.iter().flat_map(|a| line.iter().map(move |b| (a, b))) {
            if earlier.ask.id < later.ask.id
                && earlier.fences > later.fences
                && !(earlier.ask.shared && later.ask.shared)
            {
                history.overtaken.push((earlier.ask.id, later.ask.id));
            }
        }
    }

    fn blank(&self) -> Ask {
        self.last_id.set(self.last_id.get() + 1);
        let (id, zero) = (self.last_id.get(), Duration::ZERO);
        Ask {
            id,
            named: true,
            keys: Vec::new(),
            shared: false,
            limit: None,
            ttl: USUAL_TERM,
            wait: zero,
            min_hold: zero,
        }
    }

    fn invent(&self, rng: &mut Rng, pace: Duration) -> Ask {
        let count = if rng.u8(..4) == 0 {
            rng.usize(2..=3)
        } else {
            1
        };
        let mut keys: Vec<_> = rng
            .choose_multiple(0..self.keys, count)
            .iter()
            .map(|key| format!("key-{key}"))
            .collect();
        rng.shuffle(&mut keys);
        let (shared, limit) = [
            (false, None),
            (false, None),
            (true, None),
            (true, Some(2)),
            (true, Some(3)),
        ][rng.usize(..5)];
        let ttl = match rng.u8(..8) {
            0 | 1 => ms(rng.u64(100..500)),
            2 if self.takes_long_leases && pace > ms(1000) => ms(rng.u64(25_000..50_000)),
            _ => ms(rng.u64(3000..=5000)),
        };
        let wait = if rng.bool() {
            Duration::ZERO
        } else {
            pace.mul_f64(rng.f64() * 8.0).min(USUAL_TERM) + ms(1)
        };
        let min_hold = if rng.u8(..16) == 0 {
            pace.mul_f64(rng.f64() * 2.0).min(ms(4000))
        } else {
            Duration::ZERO
        };
        Ask {
            named: rng.u8(..4) > 0,
            keys,
            shared,
            limit,
            ttl,
            wait: ms(wait.as_millis() as u64),
            min_hold: ms(min_hold.as_millis() as u64),
            ..self.blank()
        }
    }

    async fn call(&self, call: Call<'_>, rng: &mut Rng) -> (Time, Answer, Time) {
        let sent = self.started.elapsed();
        let node = rng.usize(..self.system.nodes());
        if let Call::Release(ask) | Call::Force(ask, _) = call {
            self.endings
                .borrow_mut()
                .push((ask.id, node, self.system.run_of(node)));
        }
        let answer = self.system.call(node, call).await;
        let received = self.started.elapsed();
        self.history.borrow_mut().operations += 1;
        if matches!(answer, Answer::Unknown(_)) {
            self.history.borrow_mut().unknown += 1;
            sleep(ms(50)).await;
        }
        (sent, answer, received)
    }

    async fn acquire(&self, ask: Ask, rng: &mut Rng) -> Option<Tenure> {
        let (first_sent, mut ticket) = (self.started.elapsed(), None);
        let doubt = || self.history.borrow_mut().uncertain.insert(ask.id);
        if ask.keys.len() > 1 && self.system.is_partitioned() {
            doubt();
        }
        let hangs_up = ask.wait < USUAL_TERM && rng.u8(..16) == 0;
        let patience = if hangs_up {
            ask.wait.mul_f64(rng.f64())
        } else {
            Duration::from_secs(3600)
        };
        loop {
            match timeout(patience, self.call(Call::Acquire(&ask, ticket), rng)).await {
                Ok((sent, Answer::Granted(fences, term), received)) => {
                    let (acquiring, promised) = ((first_sent, received), sent + term);
                    let (renewals, releasing, told_lost) = Default::default();
                    return Some(Tenure {
                        ask,
                        fences,
                        acquiring,
                        promised,
                        renewals,
                        releasing,
                        told_lost,
                    });
                }
                Ok((_, Answer::Unknown(place), _)) => {
                    doubt();
                    ask.named.then_some(())?;
                    ticket = place.or(ticket);
                }
                Ok(_) => return None,
                Err(_) => {
                    doubt();
                    if ask.named {
                        self.call(Call::Release(&ask), rng).await;
                    }
                    return None;
                }
            }
        }
    }

    async fn hold(&self, mut tenure: Tenure, rng: &mut Rng, pace: Duration) {
        for _ in 0..rng.u8(..3) {
            sleep(pace.mul_f64(rng.f64())).await;
            match self.call(Call::Renew(&tenure.ask), rng).await {
                (sent, Answer::Granted(fences, term), received) if fences == tenure.fences => {
                    tenure.promised = tenure.promised.max(sent + term);
                    tenure.renewals.push((sent, received, true));
                }
                (_, Answer::Unknown(_), _) => {}
                // With another fence, an earlier try of the acquire was granted after this lease had ended.
                (sent, _, received) => {
                    tenure.told_lost.get_or_insert(received);
                    tenure.renewals.push((sent, received, false));
                }
            }
        }
        sleep(pace.mul_f64(rng.f64())).await;
        // A lease that is left to run out is there to be lost for the longest time.
        if rng.u8(..16) == 0 && tenure.ask.ttl < ms(500)
            || tenure.ask.ttl > USUAL_TERM && rng.bool()
        {
            return self.history.borrow_mut().tenures.push(tenure);
        }
        self.release(tenure, rng).await;
    }

    async fn release(&self, mut tenure: Tenure, rng: &mut Rng) {
        let by_force =
            tenure.ask.keys.len() == 1 && tenure.ask.min_hold.is_zero() && rng.u8(..16) == 0;
        let first_sent = self.started.elapsed();
        for tries in 1.. {
            let call = if by_force {
                Call::Force(&tenure.ask, tenure.fences[0])
            } else {
                Call::Release(&tenure.ask)
            };
            let (_, answer, received) = self.call(call, rng).await;
            if matches!(answer, Answer::Refused) && tries == 1 {
                tenure.told_lost.get_or_insert(received);
            }
            if !matches!(answer, Answer::Unknown(_)) {
                tenure.releasing = Some((first_sent, received));
                break;
            }
        }
        self.history.borrow_mut().tenures.push(tenure);
    }

    async fn inspect(&self, key: &str, rng: &mut Rng) -> Option<u64> {
        let (sent, Answer::State(holders, waiting), received) =
            self.call(Call::Inspect(key), rng).await
        else {
            return None;
        };
        self.history.borrow_mut().inspections.push(Inspection {
            key: key.into(),
            during: (sent, received),
            holders,
        });
        Some(waiting)
    }
}

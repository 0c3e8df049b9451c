//! Clients that mix every kind of lock, send each request to a random node, and sometimes vanish.

use std::{
    cell::{Cell, RefCell},
    time::Duration,
};

use fastrand::Rng;

use tokio::time::{Instant, sleep, timeout};

use super::{Answer, Ask, Call, History, Inspection, System, Tenure, Time};

/// Only a long lease lasts longer than this without a renewal.
pub const USUAL_TERM: Duration = Duration::from_secs(5);

pub struct Clients<'a, S> {
    pub(super) system: &'a S,
    keys: usize,
    started: Instant,
    last_id: Cell<u64>,
    pub stopping: Cell<bool>,
    /// Some terms are too long to be waited out.
    pub takes_long_leases: bool,
    /// Each lease that was sent to be ended, with the node and its run.
    endings: RefCell<Vec<(u64, usize, u64)>>,
    pub(super) history: RefCell<History>,
}

/// An acquire is smooth if it got no 503, and no try of it was held up.
pub(super) struct Won {
    pub tenure: Tenure,
    pub is_smooth: bool,
}

pub(super) struct Lost {
    pub is_smooth: bool,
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

    pub(super) fn now(&self) -> Time {
        self.started.elapsed()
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
                if ask.named && rng.u8(..32) == 0 {
                    self.withdraw(ask, &mut rng).await;
                } else if let Ok(Won { tenure, .. }) = self.acquire(ask, Time::ZERO, &mut rng).await
                {
                    self.hold(tenure, &mut rng, pace).await;
                }
            }
            sleep(pace.mul_f64(rng.f64() / 4.0)).await;
        }
    }

    pub(super) fn blank(&self) -> Ask {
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
            pick: None,
            priority: 0,
            supersede: false,
            weight: 1,
            max_hold: None,
            keep_place: false,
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
        let ask = Ask {
            named: rng.u8(..4) > 0,
            keys,
            shared,
            limit,
            ttl,
            wait: ms(wait.as_millis() as u64),
            min_hold: ms(min_hold.as_millis() as u64),
            ..self.blank()
        };
        if self.system.has_old_nodes() {
            return ask;
        }
        Ask {
            pick: (count > 1 && rng.bool()).then(|| rng.usize(1..count)),
            priority: if rng.u8(..4) == 0 { rng.i16(-2..=2) } else { 0 },
            supersede: rng.u8(..8) == 0,
            weight: rng.u32(1..=limit.unwrap_or(1)),
            max_hold: (rng.u8(..8) == 0).then(|| ttl + ms(rng.u64(..500))),
            keep_place: rng.u8(..32) == 0,
            ..ask
        }
    }

    pub(super) async fn call(&self, call: Call<'_>, rng: &mut Rng) -> (Time, Answer, Time) {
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

    /// Tries until the answer is definite. If it has `keep_place`, it goes on waiting until `give_up`.
    pub(super) async fn acquire(
        &self,
        mut ask: Ask,
        give_up: Time,
        rng: &mut Rng,
    ) -> Result<Won, Lost> {
        let (first_sent, mut ticket, mut is_smooth) = (self.now(), None, true);
        let doubt = |id| self.history.borrow_mut().uncertain.insert(id);
        // Part of it can be seen before the whole is granted.
        if ask.keys.len() > 1 && self.system.is_partitioned() {
            doubt(ask.id);
        }
        let hangs_up = give_up.is_zero() && ask.wait < USUAL_TERM && rng.u8(..16) == 0;
        let patience = if hangs_up {
            ask.wait.mul_f64(rng.f64())
        } else {
            Duration::from_secs(3600)
        };
        loop {
            let call = self.call(Call::Acquire(&ask, ticket.as_deref()), rng);
            let outcome = timeout(patience, call).await;
            // A try that was long on its way has missed its kept place.
            is_smooth &= outcome
                .as_ref()
                .is_ok_and(|(sent, _, received)| *received < *sent + ask.wait + ms(400));
            match outcome {
                Ok((sent, Answer::Granted(fences, term), received)) => {
                    assert_eq!(fences.len(), ask.pick.unwrap_or(ask.keys.len()), "{ask:?}");
                    ask.keys = fences.keys().cloned().collect();
                    let tenure = Tenure {
                        ask,
                        fences: fences.into_values().collect(),
                        acquiring: (first_sent, received),
                        promised: sent + term,
                        renewals: Vec::new(),
                        releasing: None,
                        told_lost: None,
                    };
                    return Ok(Won { tenure, is_smooth });
                }
                Ok((_, Answer::Unknown(place), _)) if ask.named => {
                    doubt(ask.id);
                    (ticket, is_smooth) = (place.or(ticket), false);
                }
                Ok((_, Answer::Refused(place), received)) => {
                    if received >= give_up || place.is_none() {
                        return Err(Lost { is_smooth });
                    }
                    ticket = place;
                }
                _ => {
                    doubt(ask.id);
                    if ask.named {
                        self.call(Call::Release(&ask), rng).await;
                    }
                    return Err(Lost { is_smooth: false });
                }
            }
        }
    }

    /// Releases a lease while its acquire may still be waiting, on whichever node.
    async fn withdraw(&self, ask: Ask, rng: &mut Rng) {
        self.history.borrow_mut().uncertain.insert(ask.id);
        let (pause, mut other) = (ask.wait.mul_f64(rng.f64()), rng.fork());
        tokio::join!(self.call(Call::Acquire(&ask, None), &mut other), async {
            sleep(pause).await;
            self.call(Call::Release(&ask), rng).await
        });
        self.call(Call::Release(&ask), rng).await;
    }

    async fn hold(&self, mut tenure: Tenure, rng: &mut Rng, pace: Duration) {
        for _ in 0..rng.u8(..3) {
            sleep(pace.mul_f64(rng.f64())).await;
            match self.call(Call::Renew(&tenure.ask), rng).await {
                (sent, Answer::Granted(fences, term), received)
                    if fences.values().eq(&tenure.fences) =>
                {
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

    pub(super) async fn release(&self, mut tenure: Tenure, rng: &mut Rng) {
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
            if matches!(answer, Answer::Refused(_)) && tries == 1 {
                tenure.told_lost.get_or_insert(received);
            }
            if !matches!(answer, Answer::Unknown(_)) {
                tenure.releasing = Some((first_sent, received));
                break;
            }
        }
        self.history.borrow_mut().tenures.push(tenure);
    }

    async fn inspect(&self, key: &str, rng: &mut Rng) {
        if let (sent, Answer::Ids(holders), received) = self.call(Call::Inspect(key), rng).await {
            let inspection = Inspection {
                key: key.into(),
                during: (sent, received),
                holders,
            };
            self.history.borrow_mut().inspections.push(inspection);
        }
    }
}

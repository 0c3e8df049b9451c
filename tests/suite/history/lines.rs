//! Forms queues in a known order, and checks that all in them are served, each in its turn.

use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;

use super::{
    Answer, Ask, Call, Clients, System, Tenure, Time, USUAL_TERM,
    workload::{Lost, Won},
};

/// Far longer than five waiters take, unless they are in each other's way.
const WAIT: Duration = Duration::from_secs(30);

pub async fn form_lines(clients: &Clients<'_, impl System>, mut rng: Rng) {
    while !clients.stopping.get() && !clients.system.has_old_nodes() {
        sleep(Duration::from_millis(rng.u64(1..1000))).await;
        form_line(clients, &mut rng).await;
    }
}

/// Holds two keys, queues waiters for them on random nodes, each once the last is shown, and lets go.
async fn form_line(clients: &Clients<'_, impl System>, rng: &mut Rng) {
    let mut gate = clients.blank();
    gate.keys = ["a", "b"]
        .map(|name| format!("line-{}{name}", gate.id))
        .into();
    let keys = gate.keys.clone();
    let Ok(Won { tenure: gate, .. }) = clients.acquire(gate, Time::ZERO, rng).await else {
        return;
    };
    let (mut waiters, mut outcomes) = (FuturesUnordered::new(), Vec::new());
    while outcomes.is_empty() && waiters.len() < 5 {
        let ask = invent(clients.blank(), &keys, rng);
        let shown = is_shown(clients, ask.clone(), rng.fork());
        waiters.push(wait(clients, ask, rng.fork()));
        tokio::select! {
            biased;
            outcome = waiters.next() => outcomes.extend(outcome),
            () = shown => {}
        }
    }
    let is_formed = outcomes.is_empty() && clients.now() < gate.promised;
    let ((), outcomes) = tokio::join!(clients.release(gate, rng), waiters.collect::<Vec<_>>());

    // A waiter that got a 503 has been out of the queue for a while.
    let is_smooth = |outcome: &Result<Won, Lost>| match outcome {
        Ok(Won { is_smooth, .. }) | Err(Lost { is_smooth }) => *is_smooth,
    };
    if is_formed && outcomes.iter().all(is_smooth) {
        let mut history = clients.history.borrow_mut();
        let line: Vec<_> = outcomes
            .into_iter()
            .flatten()
            .map(|won| won.tenure)
            .collect();
        history.ordered += line.len() as u64;
        if line.len() < 5 {
            history
                .unfairness
                .push(format!("a waiter for {keys:?} was never served"));
        }
        let pairs = line
            .iter()
            .flat_map(|one| line.iter().map(move |other| (one, other)));
        let overtaken = pairs.filter(|(one, other)| has_overtaken(one, other));
        history
            .unfairness
            .extend(overtaken.map(|pair| format!("the first has overtaken: {pair:?}")));
    }
}

/// One key, both, or either; some at another priority, and some in short tries.
fn invent(blank: Ask, keys: &[String], rng: &mut Rng) -> Ask {
    let mut keys = keys.to_vec();
    rng.shuffle(&mut keys);
    keys.truncate(rng.usize(1..=2));
    let keep_place = rng.u8(..3) == 0;
    Ask {
        pick: (keys.len() == 2 && rng.bool()).then_some(1),
        keys,
        shared: rng.u8(..3) == 0,
        priority: [0, 0, 0, 1, -1][rng.usize(..5)],
        wait: if keep_place { USUAL_TERM / 100 } else { WAIT },
        keep_place,
        ..blank
    }
}

async fn wait(clients: &Clients<'_, impl System>, ask: Ask, mut rng: Rng) -> Result<Won, Lost> {
    let won = clients.acquire(ask, clients.now() + WAIT, &mut rng).await?;
    clients.release(won.tenure.clone(), &mut rng).await;
    Ok(won)
}

async fn is_shown(clients: &Clients<'_, impl System>, ask: Ask, mut rng: Rng) {
    for key in &ask.keys {
        loop {
            match clients.call(Call::ListWaiters(key), &mut rng).await {
                (_, Answer::Ids(waiters), _) if waiters.contains(&ask.id) => break,
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    }
}

/// Whether `one` had some key before `other`, which ranks ahead of it. Readers can go together.
fn has_overtaken(one: &Tenure, other: &Tenure) -> bool {
    let rank = |tenure: &Tenure| (-tenure.ask.priority, tenure.ask.id);
    let was_first = one.ask.keys.iter().zip(&one.fences).any(|(key, fence)| {
        let position = other.ask.keys.iter().position(|other| other == key);
        position.is_some_and(|position| *fence < other.fences[position])
    });
    was_first && rank(other) < rank(one) && !(one.ask.shared && other.ask.shared)
}

//! Checks that what clients saw of one key fits a single lock that does one thing at a time.
//!
//! A request that got a 503 counts as either outcome: its operation spans all its tries, and a
//! lease that such a try may have stored is allowed, but not required, to show in an inspection.

use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation};

use super::{History, Tenure, Time, USUAL_TERM};

#[derive(Clone)]
struct Lock;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct State {
    holders: Vec<Holder>,
    grants: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Holder {
    id: u64,
    weight: usize,
    tolerance: usize,
}

#[derive(Debug, Clone)]
enum Step {
    /// `rank` is the position of its fence among all on the key.
    Grant {
        holder: Holder,
        rank: usize,
    },
    /// By release or by expiry.
    End(u64),
    Renew {
        id: u64,
        held: bool,
    },
    Inspect {
        certain: Vec<u64>,
        uncertain: Vec<u64>,
    },
}

impl Model for Lock {
    type State = State;
    type Op = Step;
    type Metadata = ();

    fn init() -> State {
        State::default()
    }

    fn step(state: &State, step: &Step) -> (bool, State) {
        let holds = |id: &u64| state.holders.iter().any(|holder| holder.id == *id);
        let mut next = state.clone();
        let possible = match step {
            Step::Grant { holder, rank } => {
                next.holders.push(*holder);
                next.grants += 1;
                let weight: usize = next.holders.iter().map(|holder| holder.weight).sum();
                *rank == state.grants
                    && next.holders.iter().all(|holder| weight <= holder.tolerance)
            }
            Step::End(id) => {
                next.holders.retain(|holder| holder.id != *id);
                holds(id)
            }
            Step::Renew { id, held } => holds(id) == *held,
            Step::Inspect { certain, uncertain } => {
                certain.iter().all(holds)
                    && state
                        .holders
                        .iter()
                        .all(|Holder { id, .. }| certain.contains(id) || uncertain.contains(id))
            }
        };
        (possible, next)
    }
}

/// What is wrong with the history of `key`, if anything.
pub fn explain(key: &str, by_fence: &[(u64, &Tenure)], history: &History) -> Option<String> {
    let mut steps = Vec::<((Time, Time), Step)>::new();
    for (rank, (_, tenure)) in by_fence.iter().enumerate() {
        let (id, min_hold) = (tenure.ask.id, tenure.ask.min_hold);
        steps.push((
            tenure.acquiring,
            Step::Grant {
                holder: Holder {
                    id,
                    weight: tenure.ask.weight as usize,
                    tolerance: tenure.ask.tolerance(),
                },
                rank,
            },
        ));
        // An ended lease can still be listed for its `min_hold`, and a set can end key by key.
        let is_plain = min_hold.is_zero() && tenure.ask.keys.len() == 1;
        let renewals = tenure
            .renewals
            .iter()
            .filter(|(.., held)| *held || is_plain);
        steps.extend(
            renewals.map(|&(sent, received, held)| ((sent, received), Step::Renew { id, held })),
        );
        let latest = match tenure.releasing {
            Some((_, released)) if min_hold.is_zero() => released,
            // A recovery can stretch a term a little, never much.
            releasing => {
                releasing.map_or(tenure.promised, |(_, released)| released)
                    + 4 * tenure.ask.ttl.max(USUAL_TERM)
            }
        };
        steps.push(((tenure.trusted_until().min(latest), latest), Step::End(id)));
    }
    for inspection in history
        .inspections
        .iter()
        .filter(|inspection| inspection.key == key)
    {
        let (uncertain, certain) = inspection
            .holders
            .iter()
            .partition(|id| history.uncertain.contains(id));
        steps.push((inspection.during, Step::Inspect { certain, uncertain }));
    }
    steps.sort_by_key(|((sent, _), _)| *sent);

    let micros = |time: &Time| time.as_micros() as i64;
    let operation = |((sent, received), step): &((Time, Time), Step)| Operation::<Lock> {
        client_id: None,
        call_time: micros(sent),
        return_time: micros(received) + 1,
        op: step.clone(),
        metadata: None,
    };
    let operations: Vec<_> = steps.iter().map(operation).collect();
    let result = porcupine_rs::check_operations_timeout(&operations, Duration::from_secs(120));
    (result != CheckResult::Ok).then(|| {
        let (_, progress) =
            porcupine_rs::check_operations_info_timeout(&operations, Duration::from_secs(10));
        let reached = progress
            .partial_linearizations
            .iter()
            .flatten()
            .map(Vec::len)
            .max()
            .unwrap_or(0);
        let near: Vec<_> = steps
            .iter()
            .skip(reached.saturating_sub(12))
            .take(24)
            .map(|step| format!("{step:?}"))
            .collect();
        format!(
            "{key} is not linearizable ({result:?}) past step {reached}, near:\n  {}",
            near.join("\n  ")
        )
    })
}

//! One verdict on an acquire from the verdicts on its keys, and what follows from it.

use super::{
    batch::{Batch, Edits, Outcome, Ruling},
    engine::Engine,
    plan::granted,
    request::{Limit, Outage, Refusal, Request, Step},
};
use crate::{lock::Verdict, store::StoreError};

/// What the rules make of an acquire on all of its keys.
pub enum Judgement {
    /// It can have them all. `fresh` if some are not its own yet.
    Free {
        fresh: bool,
    },
    /// Its lease has been granted them.
    Repeat,
    /// The edit at this position is in the way.
    Taken(usize),
    Refused(Refusal),
}

impl Judgement {
    pub fn store_is_full() -> Self {
        Self::Refused(Refusal::Unavailable(
            Outage::reachable(&StoreError::Full.to_string()),
            None,
        ))
    }
}

impl Engine {
    pub fn judge(&self, batch: &Batch, request: &Request, edits: &[usize]) -> Judgement {
        let (acquire, step) = request.acquire().expect("only acquires are judged");
        let arrival = request
            .place
            .expect("an acquire is placed before it is judged");
        let mismatch =
            |edit: usize| Judgement::Refused(Refusal::LeaseMismatch(batch.edits[edit].key.clone()));
        let (mut own, mut fresh, mut obstacle) = (None, false, None);
        for &edit in edits {
            match batch.edits[edit].draft.judge(
                &acquire.claim,
                arrival,
                self.node.limits.max_holders,
            ) {
                Verdict::Mismatch => return mismatch(edit),
                Verdict::Tentative if step == Step::Whole => return mismatch(edit),
                Verdict::Tentative => {}
                Verdict::Repeat => own = Some(edit),
                Verdict::Free => fresh = true,
                Verdict::Taken => obstacle = obstacle.or(Some(Judgement::Taken(edit))),
                Verdict::Crowded => {
                    obstacle = Some(Judgement::Refused(Refusal::LimitReached(Limit::Holders)))
                }
            }
        }
        match (own, obstacle) {
            (Some(edit), obstacle) if fresh || obstacle.is_some() => mismatch(edit),
            (Some(_), _) => Judgement::Repeat,
            (None, obstacle) => obstacle.unwrap_or(Judgement::Free { fresh }),
        }
    }
}

/// Carries a judgement out on the drafts, and notes the answer.
pub fn conclude(batch: &mut Batch, request: Box<Request>, edits: Edits, judgement: Judgement) {
    let (acquire, step) = request.acquire().expect("only acquires are concluded");
    let claim = &acquire.claim;
    let ruling = match (judgement, step) {
        (Judgement::Taken(edit), _) => Ruling::Locked(edit),
        (Judgement::Refused(refusal), _) => Ruling::Refused(refusal),
        (Judgement::Repeat, Step::Whole) => {
            granted(batch, &edits, true, |draft| draft.confirm(claim))
        }
        (Judgement::Repeat, _) => Ruling::Ready {
            repeat: true,
            fresh: false,
        },
        (Judgement::Free { .. }, Step::Whole) => {
            batch.granted += edits.len();
            granted(batch, &edits, false, |draft| Some(draft.grant(claim)))
        }
        (Judgement::Free { fresh }, _) => {
            if step == Step::Reserve {
                edits
                    .iter()
                    .for_each(|edit| batch.draft(*edit).reserve(claim));
            }
            Ruling::Ready {
                repeat: false,
                fresh,
            }
        }
    };
    batch.decide(edits, Outcome::Final(request, ruling));
}

//! Puts every request but an acquire to the rules.

use super::{
    batch::{Batch, Decision, Provisional},
    parts::Parts,
};
use crate::{
    lock::{NotHeld, Positions, Withdrawal},
    service::{
        answer::Success,
        lane::Lane,
        request::{Operation, Request},
    },
};

/// Decides a request whose keys are at `positions`.
pub fn carry_out(
    parts: &mut Parts,
    mut request: Box<Request>,
    positions: Positions,
    batch: &mut Batch,
) {
    let Parts {
        session, waiters, ..
    } = parts;
    let mut set = batch.set(&positions);
    let is_known = |lease| set.is_known(lease, |writer| session.can_rely_on(writer));
    if !session.is_open() && !request.maintains().is_some_and(is_known) {
        return parts.inbox.park(request);
    }
    // Only a holder goes first. Any other may be about an acquire that it would pass.
    let is_holder = || {
        request
            .maintains()
            .is_some_and(|lease| set.check_renewal(lease).is_ok())
    };
    if request.lane.is_upkeep() && parts.inbox.is_passed_by(&request) && !is_holder() {
        request.lane = if request.lane.is_large() {
            Lane::Large
        } else {
            Lane::Plain
        };
        return parts.inbox.push(request);
    }
    let answer = match &request.operation {
        Operation::Renew(lease, ttl) => Provisional::repeat(set.renew(lease, *ttl)),
        Operation::Release { lease, lift } => match set.release(lease, *lift) {
            Ok(()) => done(Ok(())),
            not_held => match set.withdraw(lease, waiters.queue()) {
                Withdrawal::Done => Provisional::success(Success::Withdrawn),
                Withdrawal::Pending => Provisional::success(Success::Pending),
                Withdrawal::NotQueued => done(not_held),
            },
        },
        Operation::Force(force) => done(set.force(force)),
        Operation::Inspect {
            with_waiters: false,
        } => Provisional::State(None),
        Operation::Inspect { with_waiters: true } => {
            let draft = &mut batch.drafts[positions[0]];
            match draft.list_waiters(waiters.first_for(draft.key())) {
                None => Provisional::success(Success::Pending),
                all => Provisional::State(all),
            }
        }
        Operation::Confirm(claim) => Provisional::repeat(set.confirm(claim)),
        Operation::CheckRenewal(lease) => done(set.check_renewal(lease)),
        Operation::Undo(lease) => {
            set.undo(lease);
            done(Ok(()))
        }
        Operation::Acquire(..) => unreachable!("an acquire is admitted"),
    };
    batch.decide(positions, Decision::Answer(request, answer));
}

fn done(result: Result<(), NotHeld>) -> Provisional {
    match result {
        Ok(()) => Provisional::success(Success::Done),
        Err(not_held) => Provisional::refusal(not_held.into()),
    }
}

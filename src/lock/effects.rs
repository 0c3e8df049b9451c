//! What a change to a record means beyond that record: for streams, the history and recovery.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    claim::Mode,
    event::{Event, EventKind},
    holder::Holder,
    names::{Key, Lease, Owner},
    time::{Fence, Stamp, StoreTime},
};

/// A lease that is released goes into the history if it has lasted a second. A node's time trails a little.
const WORTH_KEEPING: Duration = Duration::from_millis(950);

/// All that a draft has done so far.
#[derive(Debug, Clone, Default)]
pub struct Effects {
    /// What streams should hear.
    pub events: SmallVec<[Event; 1]>,
    /// What the history should have.
    pub endings: Vec<Ending>,
    /// The holders that left before their time.
    pub removals: SmallVec<[Removal; 1]>,
}

/// A holder that left before its time, so an older copy of the record would still show it.
#[derive(Debug, Clone, Copy)]
pub struct Removal {
    /// Its fence.
    pub fence: Fence,
    /// Its last committed version.
    pub version: Option<Stamp>,
    /// When every older copy has run out.
    pub until: StoreTime,
    /// How long it had been held.
    pub age: Duration,
}

/// An order to end other people's leases.
#[derive(Debug, Clone, Default)]
pub struct Force {
    /// Whose. With none, everyone's.
    pub fence: Option<Fence>,
    /// Who gives the order.
    pub by: Option<Arc<str>>,
    /// Why.
    pub reason: Option<Arc<str>>,
}

/// Why a lease ends.
#[derive(Clone, Copy)]
pub(super) enum Cause<'a> {
    Expiry,
    /// `lift` ends its `min_hold` too.
    Release {
        lift: bool,
    },
    Force(&'a Force),
}

/// A lease as the history has it. Its encoding follows the fields, and can grow only at its end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Ending {
    pub key: Key,
    pub lease: Lease,
    pub fence: Fence,
    pub owner: Option<Owner>,
    pub mode: Mode,
    pub acquired_at: StoreTime,
    pub ended_at: StoreTime,
    pub end: End,
    /// Who forced it.
    pub by: Option<Arc<str>>,
    /// Why it was forced, or could be renewed no further.
    pub reason: Option<Arc<str>>,
}

/// How a lease ended.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display, utoipa::ToSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum End {
    /// Its holder gave it back.
    Released,
    /// Its term ran out.
    Expired,
    /// An admin ended it.
    Forced,
}

impl Effects {
    pub(super) fn note_grant(&mut self, holder: &Holder, now: StoreTime) {
        self.note_event(EventKind::Acquired, holder, now);
    }

    pub(super) fn note_end(&mut self, key: &Key, holder: &Holder, cause: Cause, now: StoreTime) {
        let (kind, end, ended_at) = match cause {
            Cause::Expiry => (EventKind::Expired, End::Expired, holder.expires_at),
            Cause::Release { .. } => (EventKind::Released, End::Released, now),
            Cause::Force(_) => (EventKind::Forced, End::Forced, now),
        };
        self.note_event(kind, holder, now);
        if end == End::Released && now.since(holder.acquired_at) < WORTH_KEEPING {
            return;
        }
        let (by, reason) = match cause {
            Cause::Force(force) => (force.by.clone(), force.reason.clone()),
            Cause::Expiry if ended_at >= holder.latest_end() => {
                (None, Some("it reached its max_hold".into()))
            }
            _ => (None, None),
        };
        self.endings.push(Ending {
            key: key.clone(),
            lease: holder.lease.clone(),
            fence: holder.fence,
            owner: holder.owner.clone(),
            mode: holder.mode,
            acquired_at: holder.acquired_at,
            ended_at: ended_at.max(holder.acquired_at),
            end,
            by,
            reason,
        });
    }

    pub(super) fn note_removal(&mut self, holder: &Holder, now: StoreTime) {
        let until = holder.expires_at.max(holder.held_until);
        if until > now && !holder.fence.is_offset() {
            self.removals.push(Removal {
                fence: holder.fence,
                version: holder.version,
                until,
                age: now.since(holder.acquired_at),
            });
        }
    }

    fn note_event(&mut self, kind: EventKind, holder: &Holder, now: StoreTime) {
        self.events.push(Event {
            kind,
            fence: holder.fence,
            owner: holder.owner.clone(),
            age_micros: now.since(holder.acquired_at).as_micros() as u64,
        });
    }
}

//! What travels over HTTP. The server, the client and the OpenAPI document share these types.

mod batch;
mod params;
mod path;
mod problem;
mod replies;
mod span;
mod timestamp;

pub use batch::{Call, CallBody, CallReply, MAX_CALLS, Op, Target};
pub use params::{
    AcquireParams, EventParams, HistoryParams, InspectParams, ListParams, ReleaseParams,
    RenewParams, WithKeys,
};
pub use path::{RESERVED, push_lock_path};
pub use problem::{Code, Problem};
pub use replies::{
    Grant, Health, HistoryPage, Holder, Identity, LockEvent, LockPage, LockState, PastLease,
    SetGrant, Term, Waiter,
};
pub use span::Span;
pub use timestamp::Timestamp;

//! What can happen to a partition.

use super::output::FlightId;
use crate::{
    lock::{Keys, Lease},
    service::request::{Request, RequestId},
    store::{Notice, Page, Receipt, StoreError},
};

pub enum Input {
    Request(Box<Request>),
    /// The caller of this acquire has gone.
    HangUp(RequestId),
    /// The caller never saw this grant, whose lease the server chose.
    Uncollected(Keys, Lease),
    Committed(FlightId, Result<Receipt, StoreError>),
    Scanned(Result<Page, StoreError>),
    Notice(Notice),
    /// The node is stopping. Acquires are sent elsewhere, and leases stay as they are.
    Close,
    /// It takes no more requests, and hands its leases over.
    Leave,
}

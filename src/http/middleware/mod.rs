//! What every request passes through on its way to the router, and back.

mod gate;
mod report;
mod request_id;
mod stack;

pub use self::{
    request_id::{REQUEST_ID, new_request_id},
    stack::{Stack, stack},
};

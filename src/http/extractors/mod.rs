//! The arguments of the handlers. axum fills them in from left to right, and the first that fails
//! gives the reply.

mod body;
mod caller;
mod calls;
mod given_id;
mod key;
mod params;

pub use self::{caller::Caller, calls::Calls, given_id::GivenId, key::KeyPath, params::Params};

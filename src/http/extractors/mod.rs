//! The arguments of the handlers. axum fills them in from left to right, and the first that fails
//! gives the reply.

mod body;
mod caller;
mod key;
mod params;

pub use self::{caller::Caller, key::KeyPath, params::Params};

//! A second process that ends the command if `run` cannot: because it was killed, or is stopped.

mod handle;
mod order;
mod process;

pub use self::{
    handle::Watchdog,
    process::{NAME, main},
};

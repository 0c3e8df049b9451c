//! Where records are kept: compare-and-swap of opaque bytes, and a clock. No lock logic.
//!
//! [`Store`] is the contract, and [`Model`] is the same contract as code.

mod awake;
mod contract;
mod file;
mod host;
mod location;
mod memory;
mod model;
mod redis;
mod table;

pub use self::{
    contract::{
        Backend, Capabilities, Change, Commit, Epoch, FORMAT_VERSION, Header, LostCompare, Notice,
        Page, Phase, Receipt, Store, StoreError, StoreId, Stored, Write,
    },
    location::Location,
    model::{Applied, Circumstances, Model},
    redis::{RedisOptions, RedisUrl},
};

//! Where records are kept: compare-and-swap of opaque bytes, and a clock. No lock logic.
//!
//! [`Store`] is the contract, and [`Model`] is the same contract as code.

mod body;
mod clock;
mod contract;
mod file;
mod history;
mod host;
mod location;
mod memory;
mod model;
mod net;
mod origin;
mod postgres;
mod redis;
mod state;
mod table;
mod wire;

pub use self::{
    body::Body,
    contract::{
        Backend, Capabilities, Change, ClockSetting, Commit, Epoch, FORMAT_VERSION, Header,
        HistoryEntry, HistoryPage, LostCompare, Mark, Notice, Page, Receipt, RollState, RollWrite,
        SHELVES, Secret, Store, StoreError, StoreId, Stored, Write,
    },
    history::History,
    location::{Location, StoreOptions},
    model::{Applied, Circumstances, Model},
    origin::{Origin, Uptime},
    postgres::PostgresUrl,
    redis::RedisUrl,
    state::{Entry, Journal, Saved, StateFolder},
};

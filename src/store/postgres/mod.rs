//! A durable store for many nodes: a row for each record, changed by one stored procedure.
//!
//! The header is a row of the same table, so whatever empties or restores that table takes both.

mod call;
mod connection;
mod dial;
mod errors;
mod janitor;
mod link;
mod notices;
mod options;
mod reads;
mod schema;
mod store;
mod url;
mod writer;

pub use self::{options::PostgresOptions, store::open, url::PostgresUrl};

//! The default store: a table in memory, and a log on disk that is synced before every reply.

mod claim;
mod fault;
mod folder;
mod log;
mod marker;
mod rewrite;
mod row;
mod store;

pub use store::FileStore;

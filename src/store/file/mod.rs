//! The default store: a table in memory, and a log on disk that is synced before every reply.

mod log;
mod row;
mod store;

pub use store::FileStore;

//! Every test, in one binary.

mod access;
mod behaviour;
mod chaos;
mod file_store;
mod history;
mod input;
mod recovery;
mod redis_store;
mod rules;
mod server;
mod simulation;
mod support;
mod transcripts;

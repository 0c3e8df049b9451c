//! Every test, in one binary.

mod access;
mod base_path;
mod batch;
mod behaviour;
mod chaos;
mod client;
mod commands;
mod conformance;
mod connections;
mod file_store;
mod formats;
mod history;
mod input;
mod postgres;
mod recipes;
mod recovery;
mod redis_store;
mod rules;
mod run;
mod server;
mod sets;
mod simulation;
mod spec;
mod support;
mod topology;
mod transcripts;

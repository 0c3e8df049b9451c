//! Every test, in one binary.

mod behaviour;
mod history;
mod input;
mod rules;
mod simulation;
mod support;
mod transcripts;

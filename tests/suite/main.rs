//! Every test, in one binary.

mod history;
mod simulation;

//! `latchd run`: a command that never outlives its lock.

mod command;
mod foreground;
mod hold;
mod job;
mod nesting;
mod proc;
mod schedule;
mod supervise;
mod tree;
pub mod watchdog;

pub use self::command::Run;

//! The command line.

mod commands;
mod disposition;
mod exit;
mod history;
mod leases;
mod output;
mod parse;
mod progress;
mod reads;
mod run;
mod serve;
mod service;
mod signals;
mod start;
mod take;
mod terminal;

pub use self::commands::main;

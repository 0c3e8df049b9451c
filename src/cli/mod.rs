//! The command line.

mod exit;
mod serve;

use std::{io::Write, process::ExitCode};

use clap::Parser;

use self::exit::Exit;

#[derive(Parser)]
#[command(name = "latchd", version, about)]
enum Command {
    /// Run the lock service
    Serve(serve::Serve),
    /// Print the OpenAPI document
    Openapi,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(serve) => serve.run(),
        Command::Openapi => {
            std::io::stdout().write_all(crate::http::document().as_bytes()).map_err(Exit::from)
        }
    };
    outcome.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

//! The command line.

mod exit;
mod leases;
mod options;
mod output;
mod reads;
mod run;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::exit::Exit;

#[derive(Parser)]
#[command(name = "latchd", version, about, max_term_width = 110)]
#[command(after_help = "Examples:
  latchd serve                              Start the service on localhost:7340
  latchd run deploy -- ./deploy.sh          Hold a lock while a command runs
  latchd status deploy                      See who has it

`latchd help COMMAND` has more.")]
enum Command {
    /// Run the lock service
    Serve(Box<serve::Serve>),
    /// Run a command while holding a lock, like flock(1) for a whole fleet
    Run(run::Run),
    /// Take a lock for one term, and print its lease
    Acquire(leases::Acquire),
    /// Extend a lease
    Renew(leases::Renew),
    /// Give a lock back, or break someone else's
    Release(leases::Release),
    /// Show who holds some keys, and how many wait
    Status(reads::Status),
    /// List the keys that are taken
    List(reads::List),
    /// Print events as they happen
    Watch(reads::Watch),
    /// Print the OpenAPI document
    #[command(after_help = "Example:\n  latchd openapi > openapi.json")]
    Openapi,
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(latchd completions bash)")]
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if std::env::args_os()
        .next()
        .is_some_and(|name| name == run::watchdog::NAME)
    {
        return run::watchdog::main();
    }
    let command = match Command::try_parse() {
        Ok(command) => command,
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() {
                exit::USAGE.into()
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let outcome = match command {
        Command::Serve(serve) => serve.run(),
        Command::Run(run) => block_on(run.json(), run.run()),
        Command::Acquire(acquire) => block_on(acquire.service.json, acquire.run()),
        Command::Renew(renew) => block_on(renew.service.json, renew.run()),
        Command::Release(release) => block_on(release.service.json, release.run()),
        Command::Status(status) => block_on(status.service.json, status.run()),
        Command::List(list) => block_on(list.service.json, list.run()),
        Command::Watch(watch) => block_on(watch.service.json, watch.run()),
        Command::Openapi => output::line(crate::http::document().trim_end()),
        Command::Completions { shell } => {
            // The generator panics on a closed pipe, so it writes to memory.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "latchd", &mut script);
            output::line(String::from_utf8_lossy(&script).trim_end())
        }
    };
    outcome.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

fn block_on(json: bool, command: impl Future<Output = Result<(), Exit>>) -> Result<(), Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map_err(|exit| Exit { json, ..exit })
}

//! The list of commands, and the way from `main` to each.

use std::process::ExitCode;

use clap::{Arg, CommandFactory, FromArgMatches, Parser};

use super::{
    exit::{self, Exit},
    history, leases, output, reads, run, serve,
};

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
    /// Show who holds some keys, and who waits
    Status(reads::Status),
    /// List the keys that are taken
    List(reads::List),
    /// Show the leases that have ended: who held what, when, and how it ended
    History(history::History),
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
    let name = std::env::args_os().next().unwrap_or_default();
    if name == run::watchdog::NAME {
        return run::watchdog::main();
    }
    let outcome = match Command::from_arguments() {
        Ok(command) => command.run(),
        Err(error) => {
            // To clap, `--help` and `--version` are errors too.
            let status = if error.use_stderr() { exit::USAGE } else { 0 };
            error.print().ok();
            Err(Exit::silent(status))
        }
    };
    outcome.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

impl Command {
    fn from_arguments() -> Result<Self, clap::Error> {
        let matches = Self::command()
            .mut_subcommands(|command| command.mut_args(without_empty_variable))
            .try_get_matches()?;
        Self::from_arg_matches(&matches)
    }

    fn run(self) -> Result<(), Exit> {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Run(run) => block_on(run.service.json, run.run()),
            Self::Acquire(acquire) => block_on(acquire.service.json, acquire.run()),
            Self::Renew(renew) => block_on(renew.service.json, renew.run()),
            Self::Release(release) => block_on(release.service.json, release.run()),
            Self::Status(status) => block_on(status.service.json, status.run()),
            Self::List(list) => block_on(list.service.json, list.run()),
            Self::History(history) => block_on(history.service.json, history.run()),
            Self::Watch(watch) => block_on(watch.service.json, watch.run()),
            Self::Openapi => Ok(output::line(crate::http::document().trim_end())?),
            Self::Completions { shell } => print_completions(shell),
        }
    }
}

/// An empty variable counts as unset, where clap would take it for a value.
fn without_empty_variable(flag: Arg) -> Arg {
    let value = flag.get_env().and_then(std::env::var_os);
    if value.is_some_and(|value| value.is_empty()) {
        flag.env(None)
    } else {
        flag
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Exit> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "latchd", &mut script);
    Ok(output::line(String::from_utf8_lossy(&script).trim_end())?)
}

/// Runs a client command. With `json`, its error is reported as JSON.
fn block_on(json: bool, command: impl Future<Output = Result<(), Exit>>) -> Result<(), Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome.map_err(|exit| Exit { json, ..exit })
}

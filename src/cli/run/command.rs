//! The flags of `latchd run`, and its steps: take the lock, run the command, release.

use std::{
    ffi::{OsStr, OsString},
    io::{self, ErrorKind, IsTerminal},
    process::Command,
    time::Duration,
};

use super::{hold::Hold, job::Job, supervise::Supervisor, watchdog::Watchdog};
use crate::{
    api::Code,
    cli::{
        exit::{self, Exit},
        output,
        parse::duration,
        service::ServiceOptions,
        signals::Signals,
        take::TakeOptions,
    },
    client::{Ending, Loss, Options},
    lock::Key,
};

#[derive(clap::Args)]
#[command(
    override_usage = "latchd run [OPTIONS] <KEY>... -- <COMMAND>...\n       latchd run [OPTIONS] <KEY>... -c <SCRIPT>"
)]
#[command(
    after_help = "The command gets LATCHD_KEY, LATCHD_LEASE and LATCHD_FENCE. If renewals fail, it is ended before \
the lock is. What it leaves running is ended after --grace, unless that is a daemon with a session of its own (setsid).

Exit status: the command's, or 75 busy, 76 the lock was lost, 69 no node answered, 77 not allowed, 64 bad usage.

Examples:
  latchd run deploy -- ./deploy.sh             Wait for the lock, then deploy
  latchd run -w 30 a b -- ./transfer.sh        Hold two keys, waiting 30 s at most
  latchd run --limit 4 builds -- make          At most four at a time
  latchd run --pick 1 qa/1 qa/2 -- ./test.sh   Whichever is free first, named in LATCHD_KEY
  latchd run --min-hold 5m -E 0 report -c 'report | mail ops'    Cron on many hosts, run once"
)]
pub struct Run {
    #[command(flatten)]
    take: TakeOptions,
    /// How long the lock lasts without a renewal [default: 30s]
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    ttl: Option<Duration>,
    /// How long the processes that the command leaves behind get to finish, under the lock
    #[arg(long, value_parser = duration, default_value = "10s", value_name = "DURATION")]
    grace: Duration,
    /// Run this with the shell, in place of a COMMAND
    #[arg(
        short = 'c',
        long = "command",
        conflicts_with = "command",
        value_name = "SCRIPT"
    )]
    script: Option<OsString>,
    /// The command and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    pub service: ServiceOptions,
}

impl Run {
    pub async fn run(self) -> Result<(), Exit> {
        let mut command = self.command()?;
        let client = self.service.client()?;
        let mut signals = Signals::ending()?;
        let watchdog = Watchdog::start()?;

        let options = Options {
            ttl: self.ttl,
            ..self.take.options()
        };
        let hold = signals
            .unless_signalled(Hold::take(&client, &self.take.keys, options))
            .await
            .map_err(|exit| self.not_taken(exit))?;
        hold.check()
            .map_err(|loss| lost(hold.explain(loss), "the command was not started"))?;
        hold.pass_to(&mut command);
        if self.service.json {
            report_grant(&hold, self.take.pick.is_some());
        }

        signals.add_job_control()?;
        let job = match Job::start(&mut command, watchdog, hold.schedule()) {
            Ok(job) => job,
            Err(error) => {
                hold.release_unused(&client).await;
                return Err(cannot_run(command.get_program(), &error));
            }
        };
        let supervisor = Supervisor {
            job,
            hold: &hold,
            signals: &mut signals,
            grace: self.grace,
        };
        let exit = supervisor.run().await.map_err(|loss| {
            lost(
                hold.explain(loss),
                "the command was stopped, so check what it left undone",
            )
        })?;
        release(hold).await?;
        Err(exit)
    }

    fn command(&self) -> Result<Command, Exit> {
        if let Some(script) = &self.script {
            return self.shell_command(script);
        }
        let Some((program, arguments)) = self.command.split_first() else {
            return Err(Exit::usage(
                "put the command after `--`: latchd run KEY -- COMMAND",
            ));
        };
        let mut command = Command::new(program);
        command.args(arguments);
        Ok(command)
    }

    fn shell_command(&self, script: &OsStr) -> Result<Command, Exit> {
        // flock(1) needs no `--`, so `latchd run KEY bash -c …` is a likely slip. It would lock the key `bash`.
        if let Some(key) = self.take.keys[1..].iter().find(|key| is_program(key)) {
            return Err(Exit::usage(format!(
                "{key:?} is a program, but stands among the keys; put the command after `--`"
            )));
        }
        let shell = std::env::var_os("SHELL").filter(|shell| !shell.is_empty());
        let mut command = Command::new(shell.unwrap_or("/bin/sh".into()));
        command.arg("-c").arg(script);
        Ok(command)
    }

    fn not_taken(&self, exit: Exit) -> Exit {
        let exit = self.take.with_conflict_status(exit);
        // Under cron a busy lock is the usual case, and any output would be mailed.
        let has_reader = self.service.json || io::stderr().is_terminal();
        if !has_reader
            && exit
                .code
                .is_some_and(|code| !self.take.is_surprised_by(code))
        {
            return Exit::silent(exit.status);
        }
        exit
    }
}

/// Standard output is the command's. Standard error goes to logs, so the lease stays out.
fn report_grant(hold: &Hold, picked: bool) {
    let mut grant = output::grant(hold.held(), picked);
    if let Some(fields) = grant.as_object_mut() {
        fields.remove("lease");
    }
    output::to_stderr(grant);
}

async fn release(hold: Hold) -> Result<(), Exit> {
    match hold.release().await {
        Ok(()) => {}
        Err(error) if error.code() == Some(Code::NotHeld) => {
            let cause =
                Ending::of(&error).map_or(Loss::Ended.to_string(), |ending| ending.to_string());
            return Err(lost(cause, "the command's last moments were unprotected"));
        }
        Err(error) => output::warn(&format!(
            "the lock stays taken until its term ends, as {error}"
        )),
    }
    Ok(())
}

fn is_program(key: &Key) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(&**key).is_file())
}

/// With the status that a shell would give.
fn cannot_run(program: &OsStr, error: &io::Error) -> Exit {
    let status = match error.kind() {
        ErrorKind::NotFound => 127,
        _ => 126,
    };
    Exit::new(status, format!("cannot run {program:?}: {error}"))
}

fn lost(cause: String, consequence: &str) -> Exit {
    Exit::new(
        exit::LOST,
        format!("the lock was lost: {cause}; {consequence}"),
    )
}

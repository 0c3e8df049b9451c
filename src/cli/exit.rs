//! How a command ends when it does not simply succeed.

use std::{io, process::ExitCode};

use serde_json::json;

use super::{
    output,
    terminal::{Interrupt, Terminal},
};
use crate::{
    api::{Code, Problem},
    client::Error,
};

pub const USAGE: u8 = 64;
pub const UNAVAILABLE: u8 = 69;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;
pub const NOT_ALLOWED: u8 = 77;

/// An exit status, and what to say first.
#[derive(Debug, Default)]
pub struct Exit {
    pub status: u8,
    pub message: Option<String>,
    /// The service's name for the error.
    pub code: Option<Code>,
    /// Say it as JSON.
    pub json: bool,
    /// Ctrl-C ended the command, so this process ends by SIGINT too.
    pub interrupt: Option<Interrupt>,
}

impl Exit {
    pub fn silent(status: u8) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub fn new(status: u8, message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            ..Self::silent(status)
        }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(USAGE, message)
    }

    pub fn failure(message: impl Into<String>) -> Self {
        Self::new(1, message)
    }

    pub fn report(self) -> ExitCode {
        match self.message {
            Some(detail) if self.json => output::to_stderr(json!({
                "code": self.code,
                "detail": detail,
                "exit_status": self.status,
            })),
            Some(message) => output::warn(&message),
            None => {}
        }
        if let Some(interrupt) = self.interrupt
            && let Some(terminal) = Terminal::open()
        {
            terminal.interrupt(interrupt);
        }
        self.status.into()
    }
}

impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as with `latchd list | head`.
            io::ErrorKind::BrokenPipe => Self::silent(0),
            _ => Self::failure(error.to_string()),
        }
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(invalid) => Self::usage(invalid.0),
            Error::Refused(problem) => Self::from(*problem),
            Error::Rewritten { .. } => Self::new(UNAVAILABLE, error.to_string()),
            Error::Unavailable { code: None, .. } => Self::new(
                UNAVAILABLE,
                format!("{error}; start one with `latchd serve`, or check --url or LATCHD_URL"),
            ),
            Error::Unavailable { code, .. } => Self {
                code,
                ..Self::new(UNAVAILABLE, error.to_string())
            },
        }
    }
}

impl From<Problem> for Exit {
    fn from(problem: Problem) -> Self {
        let exit = match (problem.code, &problem.key) {
            (Code::Locked, Some(key)) => {
                let holders = output::who(problem.holders.as_deref().unwrap_or_default());
                Self::new(
                    BUSY,
                    format!("{key:?} is {holders}; try again later, or wait longer with -w"),
                )
            }
            (Code::Superseded | Code::Withdrawn, _) => Self::new(BUSY, problem.detail),
            (Code::Unauthorized, _) => Self::new(
                NOT_ALLOWED,
                "the service needs a token that it knows; set --token or LATCHD_TOKEN",
            ),
            (Code::Forbidden, _) => Self::new(NOT_ALLOWED, problem.detail),
            (Code::NotHeld, _) => Self::new(LOST, problem.detail),
            _ => Self::usage(problem.detail),
        };
        Self {
            code: Some(problem.code),
            ..exit
        }
    }
}

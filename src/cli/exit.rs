//! How a command ends when it does not simply succeed.

use std::{
    io::{self, Write},
    process::ExitCode,
};

pub const USAGE: u8 = 64;

/// An exit status, and what to say first.
#[derive(Debug)]
pub struct Exit {
    pub status: u8,
    pub message: Option<String>,
}

impl Exit {
    pub fn new(status: u8, message: impl Into<String>) -> Self {
        Self { status, message: Some(message.into()) }
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(USAGE, message)
    }

    pub fn failure(message: impl Into<String>) -> Self {
        Self::new(1, message)
    }

    pub fn report(self) -> ExitCode {
        if let Some(message) = self.message {
            writeln!(io::stderr(), "latchd: {message}").ok();
        }
        self.status.into()
    }
}

impl From<io::Error> for Exit {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader has seen enough, as with `latchd list | head`.
            io::ErrorKind::BrokenPipe => Self { status: 0, message: None },
            _ => Self::failure(error.to_string()),
        }
    }
}

//! What `run` tells its watchdog, through a pipe. The end of the pipe means that `run` is dead.

use std::io::{self, PipeWriter, Read, Write};

use serde::{Deserialize, Serialize};

use crate::cli::run::schedule::Schedule;

/// Every order is padded to this, and a write so small is never split.
const ORDER_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// This child of `run` is not the command's. These orders come first.
    Spare(i32),
    /// This child of `run` is the command's.
    Watch { run: i32, process: i32 },
    /// This replaces the schedule before it.
    Follow(Schedule),
}

impl Order {
    /// It allocates nothing, so a child can call it between fork and exec.
    pub fn send(&self, mut pipe: &PipeWriter) -> io::Result<()> {
        let mut bytes = [0; ORDER_BYTES];
        postcard::to_slice(self, &mut bytes).expect("every order fits");
        pipe.write_all(&bytes)
    }

    /// `None` at the end of the pipe.
    pub fn receive(mut pipe: impl Read) -> Option<Self> {
        let mut bytes = [0; ORDER_BYTES];
        pipe.read_exact(&mut bytes).ok()?;
        postcard::from_bytes(&bytes).ok()
    }
}

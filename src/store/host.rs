//! What the stores take from the machine: randomness, the time and private files.

use std::{fs::File, io, os::unix::fs::OpenOptionsExt, path::Path};

use super::{
    clock::SteadyClock,
    contract::{Commit, Receipt, Secret, Stored},
    model::{Circumstances, Model},
};
use crate::lock::Key;

/// A random id for a store or an epoch: never 0, and small enough for Lua to keep exact.
pub fn random_id() -> u64 {
    rand::random_range(1..1 << 48)
}

/// A new secret. The thread's generator is a cryptographic one, seeded by the system.
pub fn random_secret() -> Secret {
    Secret(rand::random())
}

/// Opens a file to read and write, and makes it for this user alone if it is not there.
pub fn open_private(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)
}

/// Runs a commit of an embedded store, which is always on the same server and keeps its own steady time.
pub fn commit(
    model: &mut Model,
    clock: &SteadyClock,
    commit: &Commit,
    on_write: impl FnMut(&Key, Option<&Stored>),
) -> Receipt {
    let circumstances = Circumstances {
        now: clock.now(),
        server: 0,
        random: random_id(),
        secret: model.header().secret.or_else(random_secret),
    };
    let mut receipt = model.commit(commit, circumstances, on_write).receipt;
    receipt.header.clock.offset += clock.ahead_of_wall();
    receipt
}

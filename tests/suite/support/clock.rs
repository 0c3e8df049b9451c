//! A wall clock that a test can step under a running process, through libfaketime.

use std::process::Command;

use tempfile::TempDir;

pub struct FakeClock(TempDir);

impl FakeClock {
    pub fn new() -> Self {
        let clock = Self(TempDir::new().unwrap());
        clock.step_to("+0");
        clock
    }

    /// Sets its distance from the real time, such as `-1h`.
    pub fn step_to(&self, offset: &str) {
        let draft = self.0.path().join("draft");
        std::fs::write(&draft, offset).unwrap();
        std::fs::rename(draft, self.0.path().join("offset")).unwrap();
    }

    /// The monotonic clock stays real.
    pub fn install(&self, command: &mut Command) {
        let found = Command::new("faketime")
            .args(["-m", "now", "printenv", "LD_PRELOAD"])
            .output();
        let library =
            String::from_utf8(found.expect("faketime, which `make setup` installs").stdout)
                .unwrap();
        // The C library goes first for `malloc`'s sake: jemalloc reads the clock as it starts, and libfaketime allocates.
        command.env("LD_PRELOAD", format!("{} libc.so.6", library.trim()));
        command.env("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset"));
        command.envs([
            ("FAKETIME_NO_CACHE", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ]);
    }
}

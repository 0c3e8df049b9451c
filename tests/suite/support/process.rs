//! Child processes that end with their test.

use std::{
    fs::File,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};
use tempfile::NamedTempFile;

use super::until;

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// How a process ended.
#[derive(Debug)]
pub struct Ended {
    /// Negative for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, Stdio::null())
    }

    pub fn spawn_with_input(command: &mut Command, input: impl Into<Stdio>) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        // In a group of its own, so that a shell's children end with it.
        let child = command
            .process_group(0)
            .stdin(input)
            .stdout(append(&stdout))
            .stderr(append(&stderr))
            .spawn();
        let child = child.unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}, which `make setup` installs: {error}",
                command.get_program()
            )
        });
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into()
    }

    /// Waits for `text` on either stream.
    pub async fn says(&self, text: &str) {
        until(async || self.stdout().contains(text) || self.stderr().contains(text)).await;
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub async fn ended(&mut self) -> Ended {
        until(async || !self.is_running()).await;
        let status = self.child.wait().unwrap();
        Ended {
            status: status.code().unwrap_or_else(|| -status.signal().unwrap()),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    pub fn kill(&mut self) {
        if self.is_running() {
            killpg(self.pid(), Signal::SIGKILL).ok();
        }
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = self.stdout() + &self.stderr();
            let last: Vec<_> = output.lines().rev().take(8).collect();
            last.iter()
                .rev()
                .for_each(|line| println!("[{}] {line}", self.pid()));
        }
    }
}

impl Ended {
    /// Its standard output, provided that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails(&self, status: i32, message: &str) {
        assert!(
            self.status == status && self.stderr.contains(message),
            "expected {status} and {message:?}: {self:?}"
        );
    }
}

pub async fn run(command: &mut Command) -> Ended {
    Process::spawn(command).ended().await
}

/// Whether a process exists and is more than a zombie.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps")
        .args(["-o", "stat=", "-p", pid.trim()])
        .output()
        .unwrap()
        .stdout;
    state
        .trim_ascii()
        .first()
        .is_some_and(|state| *state != b'Z')
}

/// A port below those that the kernel hands out, so it stays free while its process restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || 10_000 + ((std::process::id() * 1009 + NEXT.fetch_add(1, Relaxed)) % 20_000) as u16;
    // Not tried with a bind, whose socket a child that another test is starting would hold for a moment.
    std::iter::repeat_with(candidate)
        .find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err())
        .unwrap()
}

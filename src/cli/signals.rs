//! The signals that the commands act on, as one stream.

use std::{future::poll_fn, io, task::Poll};

use nix::sys::signal::Signal;
use tokio::signal::unix::{self, SignalKind};

use super::{disposition, exit::Exit, terminal::Interrupt};

/// The signals that ask a process to end.
pub const ENDING: [Signal; 4] = [
    Signal::SIGINT,
    Signal::SIGTERM,
    Signal::SIGQUIT,
    Signal::SIGHUP,
];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches those of [`ENDING`].
    pub fn ending() -> io::Result<Self> {
        let mut signals = Self(Vec::new());
        for signal in ENDING {
            // Under nohup it stays ignored, here and in the command.
            if signal != Signal::SIGHUP || !disposition::is_ignored(signal) {
                signals.add(&[signal])?;
            }
        }
        Ok(signals)
    }

    /// Also catches what a parent needs to stand in for its child.
    pub fn add_job_control(&mut self) -> io::Result<()> {
        self.add(&[
            Signal::SIGUSR1,
            Signal::SIGUSR2,
            Signal::SIGALRM,
            Signal::SIGWINCH,
            Signal::SIGTSTP,
            Signal::SIGCHLD,
        ])
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Does `work`, unless a signal comes first.
    pub async fn unless_signalled<T>(
        &mut self,
        work: impl Future<Output = Result<T, Exit>>,
    ) -> Result<T, Exit> {
        let signal = tokio::select! {
            outcome = work => return outcome,
            signal = self.next() => signal,
        };
        Err(Exit {
            interrupt: (signal == Signal::SIGINT).then_some(Interrupt::ThisProcess),
            ..Exit::silent(128 + signal as u8)
        })
    }

    fn add(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            let stream = unix::signal(SignalKind::from_raw(signal as i32))?;
            self.0.push((signal, stream));
        }
        Ok(())
    }
}

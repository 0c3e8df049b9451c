//! The signals that the commands act on, as one stream.

use std::{future::poll_fn, io, task::Poll};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tokio::signal::unix::{self, SignalKind};

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches the signals that ask a process to end.
    pub fn ending() -> io::Result<Self> {
        let mut signals = Self(Vec::new());
        signals.add(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT])?;
        // Under nohup it stays ignored, here and in the command.
        if !with_handler(Signal::SIGHUP, SigHandler::SigIgn, |before| {
            matches!(before, SigHandler::SigIgn)
        }) {
            signals.add(&[Signal::SIGHUP])?;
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
            let caught = self.0.iter_mut().find_map(|(signal, stream)| {
                stream.poll_recv(context).is_ready().then_some(*signal)
            });
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn add(&mut self, signals: &[Signal]) -> io::Result<()> {
        for &signal in signals {
            self.0
                .push((signal, unix::signal(SignalKind::from_raw(signal as i32))?));
        }
        Ok(())
    }
}

/// Runs `action` with `signal` ignored or at its default. It is given the handler that was there.
#[expect(
    unsafe_code,
    reason = "there is no safe way to change a signal's disposition"
)]
pub fn with_handler<T>(
    signal: Signal,
    handler: SigHandler,
    action: impl FnOnce(SigHandler) -> T,
) -> T {
    debug_assert!(matches!(handler, SigHandler::SigIgn | SigHandler::SigDfl));
    // SAFETY: the only handlers installed are "ignore", "default" and the one that was there.
    let install = |action: &SigAction| {
        unsafe { sigaction(signal, action) }.expect("this signal can be caught")
    };
    let before = install(&SigAction::new(handler, SaFlags::empty(), SigSet::empty()));
    let result = action(before.handler());
    install(&before);
    result
}

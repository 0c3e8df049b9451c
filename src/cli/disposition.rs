//! Changing for a moment what a signal does to this process.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

pub fn is_ignored(signal: Signal) -> bool {
    // Only setting a disposition reveals the one before it.
    let before = install(signal, &plain(SigHandler::SigIgn));
    install(signal, &before);
    matches!(before.handler(), SigHandler::SigIgn)
}

/// Runs `action` with `signal` ignored.
pub fn while_ignored<T>(signal: Signal, action: impl FnOnce() -> T) -> T {
    with_handler(signal, SigHandler::SigIgn, action)
}

/// Runs `action` with `signal` doing what it does by default.
pub fn while_default<T>(signal: Signal, action: impl FnOnce() -> T) -> T {
    with_handler(signal, SigHandler::SigDfl, action)
}

fn with_handler<T>(signal: Signal, handler: SigHandler, action: impl FnOnce() -> T) -> T {
    let before = install(signal, &plain(handler));
    let result = action();
    install(signal, &before);
    result
}

fn plain(handler: SigHandler) -> SigAction {
    SigAction::new(handler, SaFlags::empty(), SigSet::empty())
}

/// Returns the action that it replaces.
#[expect(
    unsafe_code,
    reason = "there is no safe way to change a signal's disposition"
)]
fn install(signal: Signal, action: &SigAction) -> SigAction {
    // SAFETY: this file installs only "ignore", "default" and the handler that was there.
    unsafe { sigaction(signal, action) }.expect("this signal can be caught")
}

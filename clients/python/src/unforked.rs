//! What a forked child must leave alone.

use std::{ops::Deref, process};

/// A value that is dropped only by the process that made it.
///
/// A child has none of its parent's threads, and they may have held any lock when it was forked.
/// Nor must it release its parent's leases.
pub struct Unforked<T> {
    /// `None` only on its way out.
    value: Option<T>,
    process: u32,
}

impl<T> Unforked<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: Some(value),
            process: process::id(),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != process::id()
    }

    pub fn into_own(mut self) -> Option<T> {
        if self.is_inherited() {
            None
        } else {
            self.value.take()
        }
    }
}

impl<T> Deref for Unforked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
            .as_ref()
            .expect("it is there until it is dropped")
    }
}

impl<T> Drop for Unforked<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

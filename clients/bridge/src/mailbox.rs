//! Where answers wait for the host.

use std::sync::{Arc, Mutex, MutexGuard};

use serde::Serialize;

use crate::failure::Failure;

/// Answers, and a way to wake the host. It is woken once for all that arrive together.
pub struct Mailbox {
    /// A JSON array that has yet to be closed, or nothing.
    letters: Mutex<Vec<u8>>,
    ring: Box<dyn Fn() + Send + Sync>,
}

/// Where the answer to one step of a job goes.
pub struct Address {
    mailbox: Arc<Mailbox>,
    id: u64,
}

impl Mailbox {
    /// `ring` is called on the engine's thread, and must not block.
    pub fn new(ring: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            letters: Mutex::default(),
            ring: Box::new(ring),
        })
    }

    /// The host picks `id`, and finds it again on the answer.
    pub fn address(self: &Arc<Self>, id: u64) -> Address {
        let mailbox = self.clone();
        Address { mailbox, id }
    }

    /// Empties it, into a JSON array of `[id, kind, content]`. The kind is `ok`, `failed` or `lost`.
    pub fn take(&self) -> String {
        let mut letters = std::mem::take(&mut *self.letters());
        if letters.is_empty() {
            letters.push(b'[');
        }
        letters.push(b']');
        String::from_utf8(letters).expect("JSON is UTF-8")
    }

    fn letters(&self) -> MutexGuard<'_, Vec<u8>> {
        self.letters.lock().expect("nothing panics under this lock")
    }
}

impl Address {
    pub(crate) fn answer(&self, outcome: Result<impl Serialize, impl Into<Failure>>) {
        match outcome {
            Ok(value) => self.ok(value),
            Err(error) => self.fail(error),
        }
    }

    pub(crate) fn ok(&self, value: impl Serialize) {
        self.post("ok", value);
    }

    pub(crate) fn fail(&self, error: impl Into<Failure>) {
        self.post("failed", error.into());
    }

    /// Unlike an answer, nobody is waiting for this.
    pub(crate) fn report_loss(&self, failure: Failure) {
        self.post("lost", failure);
    }

    fn post(&self, kind: &str, content: impl Serialize) {
        let mut letters = self.mailbox.letters();
        let first = letters.is_empty();
        letters.push(if first { b'[' } else { b',' });
        let letter = (self.id, kind, content);
        serde_json::to_writer(&mut *letters, &letter).expect("answers always encode");
        drop(letters);
        if first {
            // A new task runs after those that are ready, which are the rest of the batch.
            let mailbox = self.mailbox.clone();
            tokio::spawn(async move { (mailbox.ring)() });
        }
    }
}

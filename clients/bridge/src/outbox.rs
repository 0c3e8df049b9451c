//! Where the host's steps wait for the engine.

use std::sync::{Arc, Mutex, MutexGuard};

use latchd::awake::Vigil;
use tokio::sync::Notify;

type Step = Box<dyn FnOnce() + Send>;

/// Waking the engine costs more than a step does, so the host sends many steps at once.
#[derive(Default)]
pub struct Outbox {
    steps: Mutex<Vec<Step>>,
    sent: Notify,
}

impl Outbox {
    pub fn push(&self, step: impl FnOnce() + Send + 'static) {
        self.steps().push(Box::new(step));
    }

    pub fn send(&self) {
        self.sent.notify_one();
    }

    /// The engine's end. It never returns.
    pub async fn serve(&self) {
        let vigil = Arc::new(Vigil::default());
        let kept = vigil.clone();
        tokio::spawn(async move { kept.keep().await });
        loop {
            self.sent.notified().await;
            vigil.note_work();
            let steps = std::mem::take(&mut *self.steps());
            steps.into_iter().for_each(|step| step());
        }
    }

    fn steps(&self) -> MutexGuard<'_, Vec<Step>> {
        self.steps.lock().expect("nothing panics under this lock")
    }
}

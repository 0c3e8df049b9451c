//! This process's engine. It starts at the first call, so that a server can fork before it.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, Once},
};

use latchd_bridge::Engine;

use crate::unforked::Unforked;

/// It is locked only under the GIL, which a fork holds too. So no child finds it locked.
static ENGINE: Mutex<Option<Unforked<Arc<Engine>>>> = Mutex::new(None);

pub fn engine() -> io::Result<Arc<Engine>> {
    let mut current = current();
    if let Some(engine) = current.as_ref().filter(|engine| !engine.is_inherited()) {
        return Ok(Arc::clone(engine));
    }
    let engine = Arc::new(Engine::new()?);
    *current = Some(Unforked::new(engine.clone()));
    close_at_exit();
    Ok(engine)
}

/// Unlike `atexit`, this comes when no daemon thread can run, and so none can still be using a lock.
#[expect(unsafe_code, reason = "PyO3 has no safe way to call this")]
fn close_at_exit() {
    extern "C" fn close() {
        current().take();
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the caller holds the GIL, and `close` calls nothing of Python's.
    REGISTERED.call_once(|| _ = unsafe { pyo3::ffi::Py_AtExit(Some(close)) });
}

fn current() -> MutexGuard<'static, Option<Unforked<Arc<Engine>>>> {
    ENGINE.lock().expect("nothing panics under this lock")
}

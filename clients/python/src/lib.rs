//! `latchd._native`. Nothing here blocks, and the engine's thread never needs the GIL.

mod engine;
mod unforked;

use pyo3::pymodule;

#[pymodule(gil_used = true)]
mod _native {
    use std::{
        io::Write,
        os::{
            fd::{IntoRawFd, RawFd},
            unix::net::UnixStream,
        },
        sync::Arc,
    };

    use pyo3::{exceptions::PyValueError, prelude::*};

    use crate::{engine::engine, unforked::Unforked};

    #[pyclass(frozen)]
    struct Mailbox(Arc<latchd_bridge::Mailbox>);

    /// A mailbox, and a socket that becomes readable when there is something in it.
    #[pyfunction]
    fn open_mailbox() -> PyResult<(Mailbox, RawFd)> {
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let mailbox = latchd_bridge::Mailbox::new(move || _ = (&bell).write(&[1]));
        Ok((Mailbox(mailbox), ear.into_raw_fd()))
    }

    /// Sets off the jobs that were started or advanced.
    #[pyfunction]
    fn send() -> PyResult<()> {
        engine()?.send();
        Ok(())
    }

    #[pymethods]
    impl Mailbox {
        fn take(&self) -> String {
            self.0.take()
        }
    }

    #[pyclass]
    struct Service(Unforked<latchd_bridge::Service>);

    #[pymethods]
    impl Service {
        #[new]
        fn new(url: &str, token: &str, ca: &str, host_name: &str) -> PyResult<Self> {
            let service = latchd_bridge::Service::new(url, token, ca, host_name);
            Ok(Self(Unforked::new(service.map_err(value_error)?)))
        }

        fn start(&mut self, request: String, mailbox: &Mailbox, id: u64) -> PyResult<Job> {
            if self.0.is_inherited() {
                self.0 = Unforked::new(self.0.reconnected().map_err(value_error)?);
            }
            let job = engine()?.start(&self.0, request, mailbox.0.address(id));
            Ok(Job(Some(Unforked::new(job))))
        }
    }

    /// Once it is closed, and in a forked child, its methods do nothing.
    #[pyclass]
    struct Job(Option<Unforked<latchd_bridge::Job>>);

    #[pymethods]
    impl Job {
        fn is_open(&self) -> bool {
            self.get().is_some()
        }

        fn advance(&self, mailbox: &Mailbox, id: u64) {
            if let Some(job) = self.get() {
                job.advance(mailbox.0.address(id));
            }
        }

        fn loss(&self) -> Option<String> {
            self.get()?.loss()
        }

        fn cancel(&mut self) {
            if let Some(job) = self.0.take().and_then(Unforked::into_own) {
                job.cancel();
            }
        }

        fn close(&mut self) {
            self.0 = None;
        }
    }

    impl Job {
        fn get(&self) -> Option<&latchd_bridge::Job> {
            let job = self.0.as_ref()?;
            (!job.is_inherited()).then_some(job)
        }
    }

    fn value_error(error: impl ToString) -> PyErr {
        PyValueError::new_err(error.to_string())
    }
}

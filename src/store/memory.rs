//! The store that forgets on restart.

use std::sync::{Mutex, MutexGuard};

use futures_util::future::{BoxFuture, ready};

use super::{
    clock::SteadyClock,
    contract::{Capabilities, Commit, HistoryPage, Page, Receipt, SHELVES, Store, StoreError},
    host,
    model::Model,
};

pub struct MemoryStore {
    model: Mutex<Model>,
    clock: SteadyClock,
}

impl MemoryStore {
    pub fn new() -> Self {
        Self {
            model: Mutex::new(Model::new(Capabilities::EMBEDDED)),
            clock: SteadyClock::new(),
        }
    }

    fn model(&self) -> MutexGuard<'_, Model> {
        self.model
            .lock()
            .expect("nothing panics while it holds the model")
    }
}

impl Store for MemoryStore {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        let receipt = host::commit(&mut self.model(), &self.clock, &commit, |_, _| {});
        Box::pin(ready(Ok(receipt)))
    }

    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>> {
        Box::pin(ready(Ok(self
            .model()
            .table()
            .scan(&prefix, &cursor, limit))))
    }

    fn history(
        &self,
        after: [u64; SHELVES],
        limit: usize,
    ) -> BoxFuture<'_, Result<HistoryPage, StoreError>> {
        Box::pin(ready(Ok(self.model().history().page(after, limit))))
    }
}

//! The store that forgets on restart.

use std::sync::{Mutex, MutexGuard};

use futures_util::future::{BoxFuture, ready};

use super::{
    contract::{Capabilities, Commit, Page, Receipt, Store, StoreError},
    host,
    model::Model,
};

pub struct MemoryStore(Mutex<Model>);

impl MemoryStore {
    pub fn new() -> Self {
        Self(Mutex::new(Model::new(Capabilities { shared: false })))
    }

    fn model(&self) -> MutexGuard<'_, Model> {
        self.0
            .lock()
            .expect("nothing panics while it holds the model")
    }
}

impl Store for MemoryStore {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        let applied = self
            .model()
            .commit(&commit, host::circumstances(), |_, _| {});
        Box::pin(ready(Ok(applied.receipt)))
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
}

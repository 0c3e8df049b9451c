//! The store that forgets on restart.

use std::sync::{Mutex, MutexGuard};

use futures_util::future::{BoxFuture, ready};

use super::{Commit, Page, Receipt, Store, StoreError, Table, random_id, wall_clock};

pub struct MemoryStore(Mutex<Table>);

impl MemoryStore {
    pub fn new() -> Self {
        Self(Mutex::new(Table::new(random_id(), random_id())))
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0
            .lock()
            .expect("nothing panics while it holds the table")
    }
}

impl Store for MemoryStore {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        Box::pin(ready(Ok(self.table().apply(
            &commit,
            wall_clock(),
            |_, _| {},
        ))))
    }

    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>> {
        Box::pin(ready(Ok(self.table().scan(&prefix, &cursor, limit))))
    }
}

//! Opens the store, and keeps it linked to the primary.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures_util::future::BoxFuture;
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    dial::Dialer, janitor::Janitor, link::Link, options::PostgresOptions, reads, schema::Schema,
    url::PostgresUrl,
};
use crate::store::contract::{
    Backend, Capabilities, Commit, HistoryPage, Notice, Page, Receipt, SHELVES, Store, StoreError,
};

struct PostgresStore {
    dialer: Arc<Dialer>,
    schema: Schema,
    notices: mpsc::UnboundedSender<Notice>,
    /// For the janitor.
    written: Arc<AtomicUsize>,
    /// With the janitor for its host.
    link: Mutex<Option<(Arc<Link>, JoinSet<()>)>>,
}

/// Fails only for what waiting cannot mend, such as a wrong password or a missing right.
pub async fn open(url: &PostgresUrl, options: &PostgresOptions) -> Result<Backend, String> {
    let (notices, receiver) = mpsc::unbounded_channel();
    let store = PostgresStore {
        dialer: Arc::new(Dialer::new(url, options.postgres_password_file.clone())?),
        schema: options.postgres_schema.clone(),
        notices,
        written: Arc::default(),
        link: Mutex::default(),
    };
    if let Err(StoreError::Unusable(cause)) = store.connect().await {
        return Err(cause);
    }
    Ok(Backend {
        store: Arc::new(store),
        capabilities: Capabilities::SHARED,
        notices: receiver,
    })
}

impl Store for PostgresStore {
    fn commit(&self, commit: Commit) -> BoxFuture<'_, Result<Receipt, StoreError>> {
        Box::pin(async move {
            let outcome = self.try_commit(commit).await;
            // The service hears of every lost link, and so of every gap in the notices.
            if !matches!(outcome, Ok(_) | Err(StoreError::Full(_))) {
                *self.state() = None;
            }
            outcome
        })
    }

    fn scan(
        &self,
        prefix: String,
        cursor: String,
        limit: usize,
    ) -> BoxFuture<'_, Result<Page, StoreError>> {
        Box::pin(async move {
            let link = self.link()?;
            let page = reads::scan(&link.reader, &self.schema, &prefix, &cursor, limit).await;
            page.map_err(|fault| fault.before_commit(&link.host))
        })
    }

    fn history(
        &self,
        after: [u64; SHELVES],
        limit: usize,
    ) -> BoxFuture<'_, Result<HistoryPage, StoreError>> {
        Box::pin(async move {
            let link = self.link()?;
            let page = reads::history(&link.reader, &self.schema, after, limit).await;
            page.map_err(|fault| fault.before_commit(&link.host))
        })
    }
}

impl PostgresStore {
    fn state(&self) -> MutexGuard<'_, Option<(Arc<Link>, JoinSet<()>)>> {
        self.link
            .lock()
            .expect("nothing panics while it holds the link")
    }

    fn link(&self) -> Result<Arc<Link>, StoreError> {
        let link = self.state().as_ref().map(|(link, _)| link.clone());
        link.ok_or_else(|| StoreError::Unreached("not connected to PostgreSQL".into()))
    }

    async fn try_commit(&self, commit: Commit) -> Result<Receipt, StoreError> {
        let link = match self.link() {
            Ok(link) => link,
            // Boxed, so that a plain commit does not carry room for it.
            Err(_) => Box::pin(self.connect()).await?,
        };
        self.written
            .fetch_add(commit.changes.len() + commit.history.len(), Relaxed);
        if !commit.is_probe() {
            return link.commit(commit).await;
        }
        // The check goes along with the probe. After it, a far node's would be too late to count.
        let (outcome, checked) = tokio::join!(link.commit(commit), link.check(&self.schema));
        let receipt = outcome?;
        checked.map_err(|fault| fault.in_commit(&link.host))?;
        Ok(receipt)
    }

    async fn connect(&self) -> Result<Arc<Link>, StoreError> {
        let primary = self.dialer.primary().await?;
        let host = primary.0.clone();
        let link = Link::open(&self.dialer, primary, &self.schema, self.notices.clone()).await;
        let link = Arc::new(link.map_err(|fault| fault.before_commit(&host))?);
        let janitor = Janitor {
            dialer: self.dialer.clone(),
            host,
            schema: self.schema.clone(),
            written: self.written.clone(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(janitor.run());
        *self.state() = Some((link.clone(), tasks));
        Ok(link)
    }
}

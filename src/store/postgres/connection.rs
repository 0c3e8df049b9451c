//! One session, in which nothing waits for ever and no statement is prepared unasked.

use std::time::Duration;

use futures_util::future::{BoxFuture, poll_fn};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};
use tokio_postgres::{
    AsyncMessage, Client, Notification, Row, Statement,
    types::{ToSql, Type},
};

use super::errors::Fault;
use crate::timing::REPLY_TIMEOUT;

pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);
pub type Notifications = mpsc::UnboundedReceiver<Notification>;

/// It closes when dropped, even if a reply is still owed.
pub struct Connection {
    client: Client,
    _driver: JoinSet<()>,
}

impl Connection {
    /// It breaks as soon as `outdated` resolves.
    pub fn drive<S, T>(
        (client, mut traffic): (Client, tokio_postgres::Connection<S, T>),
        outdated: BoxFuture<'static, ()>,
    ) -> (Self, Notifications)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let (sender, notifications) = mpsc::unbounded_channel();
        let traffic = async move {
            while let Some(Ok(message)) = poll_fn(|context| traffic.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    sender.send(notification).ok();
                }
            }
        };
        let mut driver = JoinSet::new();
        driver.spawn(async {
            tokio::select! { () = traffic => {}, () = outdated => {} }
        });
        let connection = Self {
            client,
            _driver: driver,
        };
        (connection, notifications)
    }

    pub async fn rows(&self, query: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>, Fault> {
        within(REPLY_TIMEOUT, self.client.query_typed(query, parameters)).await
    }

    pub async fn row(&self, query: &str) -> Result<Row, Fault> {
        self.rows(query, &[]).await?.pop().ok_or(Fault::Garbled)
    }

    pub async fn run(&self, script: &str) -> Result<(), Fault> {
        self.run_within(REPLY_TIMEOUT, script).await
    }

    pub async fn run_within(&self, limit: Duration, script: &str) -> Result<(), Fault> {
        within(limit, self.client.batch_execute(script)).await
    }

    /// Only for a session that no pooler shares.
    pub async fn prepare(&self, query: &str) -> Result<Statement, Fault> {
        // It takes round trips to look up the types.
        within(5 * REPLY_TIMEOUT, self.client.prepare(query)).await
    }

    pub async fn prepared_rows(
        &self,
        statement: &Statement,
        parameter: &(dyn ToSql + Sync),
    ) -> Result<Vec<Row>, Fault> {
        within(REPLY_TIMEOUT, self.client.query(statement, &[parameter])).await
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Fault> {
    Ok(timeout(limit, work).await.map_err(|_| Fault::Silent)??)
}

//! Two connections to the primary: one for the commits, and one for notices and reads.

use tokio::sync::{mpsc, oneshot};

use super::{
    call::{CALL, Request},
    connection::Connection,
    dial::Dialer,
    errors::Fault,
    notices,
    schema::Schema,
    writer::{Call, Job, Writer},
};
use crate::{
    awake::Lookout,
    store::{
        contract::{Commit, Notice, Receipt, StoreError},
        net::Address,
    },
};

pub struct Link {
    pub host: Address,
    pub reader: Connection,
    /// The writer ends when this is dropped, once it has sent what is queued.
    jobs: mpsc::UnboundedSender<Job>,
    channel: String,
}

impl Link {
    pub async fn open(
        dialer: &Dialer,
        (host, writer): (Address, Connection),
        schema: &Schema,
        notices: mpsc::UnboundedSender<Notice>,
    ) -> Result<Self, Fault> {
        let (channel, (reader, mut notifications)) =
            tokio::try_join!(schema.prepare(&writer), dialer.dial(&host))?;
        let call = schema.sql(CALL);
        let call = if notices::are_carried(&writer, &reader, &mut notifications).await? {
            tokio::spawn(notices::forward(notifications, notices));
            // A listener that has stopped reading would make the server keep every notification.
            let channel = channel.replace('"', "\"\"");
            let listen = format!("UNLISTEN *; LISTEN \"{channel}\"; SET tcp_user_timeout = '30s'");
            let settle = schema.sql("SELECT latchd.settle(false)");
            let ((), (), statement) = tokio::try_join!(
                reader.run(&listen),
                writer.run(&settle),
                writer.prepare(&call)
            )?;
            Call::Prepared(statement)
        } else {
            let number = writer
                .row(&schema.sql("SELECT 'latchd.request'::regtype::oid"))
                .await?;
            Call::Pooled {
                text: call,
                argument: Request::array_type(number.try_get(0)?),
            }
        };
        let writer = Writer {
            host: host.clone(),
            connection: writer,
            call,
            channel: channel.clone(),
            lookout: Lookout::default(),
        };
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(writer.run(queue));
        Ok(Self {
            host,
            reader,
            jobs,
            channel,
        })
    }

    /// A reader that has died, or that listens for a schema that is gone, would miss notices in silence.
    pub async fn check(&self, schema: &Schema) -> Result<(), Fault> {
        let is_same = schema.channel(&self.reader).await? == self.channel;
        is_same.then_some(()).ok_or(Fault::Replaced)
    }

    pub async fn commit(&self, commit: Commit) -> Result<Receipt, StoreError> {
        let (sender, outcome) = oneshot::channel();
        self.jobs.send((commit, sender)).ok();
        let stopped = |_| Err(StoreError::Unknown("the node is stopping".into()));
        outcome.await.unwrap_or_else(stopped)
    }
}

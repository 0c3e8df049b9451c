//! Two connections to the primary: one for the commits, and one for notices and reads.

use tokio::sync::mpsc;
use tokio_postgres::Statement;

use super::{
    call::{self, CALL, Request},
    connection::Connection,
    dial::Dialer,
    errors::Fault,
    notices,
    schema::Schema,
};
use crate::store::{
    contract::{Commit, Notice, Receipt},
    net::Address,
};

pub struct Link {
    pub host: Address,
    pub reader: Connection,
    writer: Connection,
    call: Call,
    channel: String,
}

enum Call {
    /// The sessions are this node's own.
    Prepared(Statement),
    /// A pooler lends them out, so they keep no statement and no setting, and bring no notice.
    Pooled(String),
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
            Call::Pooled(call)
        };
        Ok(Self {
            host,
            reader,
            writer,
            call,
            channel,
        })
    }

    /// A reader that has died, or that listens for a schema that is gone, would miss notices in silence.
    pub async fn check(&self, schema: &Schema) -> Result<(), Fault> {
        let is_same = schema.channel(&self.reader).await? == self.channel;
        is_same.then_some(()).ok_or(Fault::Replaced)
    }

    pub async fn commit(&self, commit: &Commit) -> Result<Receipt, Fault> {
        let request = Request {
            commit,
            channel: &self.channel,
        };
        let rows = match &self.call {
            Call::Prepared(statement) => self.writer.prepared_rows(statement, &request).await?,
            Call::Pooled(call) => {
                self.writer
                    .rows(call, &[(&request, Request::any_type())])
                    .await?
            }
        };
        let receipt = rows.first().and_then(|row| call::receipt(row, commit));
        Ok(Receipt {
            without_notices: matches!(self.call, Call::Pooled(_)),
            ..receipt.ok_or(Fault::Garbled)?
        })
    }
}

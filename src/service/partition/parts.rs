//! The parts of a partition that deciding on requests reads and changes.

use super::{
    cache::Cache, config::Config, flights::Flights, inbox::Inbox, output::Outbox,
    recovery::Recovery, session::Session, waiters::Waiters,
};
use crate::service::limits::Load;

pub struct Parts<'a> {
    pub config: &'a Config,
    pub session: &'a Session,
    pub cache: &'a mut Cache,
    pub inbox: &'a mut Inbox,
    pub waiters: &'a mut Waiters,
    pub flights: &'a mut Flights,
    pub recovery: &'a mut Recovery,
    pub outbox: &'a mut Outbox,
    /// The load of the node's other partitions.
    pub load_elsewhere: &'a Load,
}

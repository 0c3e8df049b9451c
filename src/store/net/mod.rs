//! How the shared stores reach their servers: names, sockets and TLS.

mod address;
mod resolver;
mod socket;
mod tls;
mod trust;

pub use self::{
    address::Address,
    resolver::Resolver,
    socket::Socket,
    tls::{Tls, objection},
    trust::Trust,
};

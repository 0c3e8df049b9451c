//! The Rust client for a program in another language, the *host*.
//!
//! The [`Engine`] runs the client on a thread of its own, which never waits for the host. So a lock
//! is renewed whatever the host's threads are doing. The host starts a [`Job`] with a request in
//! JSON, and reads the answers to its jobs, many at a time, from a [`Mailbox`].

mod engine;
mod failure;
mod job;
mod lock;
mod mailbox;
mod outbox;
mod request;
mod service;
mod tasks;

pub use self::{
    engine::Engine,
    job::Job,
    mailbox::{Address, Mailbox},
    service::Service,
};

//! A TCP connection to a host, which knows when the host's name has come to mean another server.

use std::{io, net::IpAddr, time::Duration};

use futures_util::future::{BoxFuture, select_ok};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};

use super::{address::Address, resolver::Resolver};

/// For one round trip. Short enough to notice a store that is back, and recover, within 3 s.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(900);
/// How long each of a host's addresses has before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// For a name's first lookup.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Socket {
    pub stream: TcpStream,
    /// Resolves once the name no longer leads to the other end.
    pub outdated: BoxFuture<'static, ()>,
}

impl Socket {
    pub async fn open(resolver: &Resolver, Address(host, port): &Address) -> io::Result<Self> {
        let mut whereabouts = resolver.follow(host);
        let addresses = timeout(LOOKUP_TIMEOUT, whereabouts.addresses()).await;
        let addresses = addresses
            .unwrap_or_else(|_| Err(format!("looking {host} up timed out")))
            .map_err(io::Error::other)?;
        let attempts = (0..)
            .zip(addresses)
            .map(|(turn, address)| Box::pin(connect(turn, address, *port)));
        let ((stream, address), _slower) = select_ok(attempts).await?;
        stream.set_nodelay(true)?;
        let host = host.clone();
        let outdated = Box::pin(async move {
            whereabouts.leaves(address).await;
            tracing::info!("{host} is no longer at {address}; following the name");
        });
        Ok(Self { stream, outdated })
    }
}

async fn connect(turn: u32, address: IpAddr, port: u16) -> io::Result<(TcpStream, IpAddr)> {
    sleep(turn * HEAD_START).await;
    let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((address, port))).await??;
    Ok((stream, address))
}

//! Gives a body to the errors that hyper sends by itself, for a request that it cannot parse.
//!
//! hyper has no hook for them, so they are swapped on their way to the socket. They are the only
//! 4xx replies that end with their headers and say `content-length: 0`.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::api::{Code, Problem};

pub struct WithProblems<Stream> {
    stream: Stream,
    /// How much of the replacement has been written.
    written: usize,
}

impl<Stream> WithProblems<Stream> {
    pub fn new(stream: Stream) -> Self {
        Self { stream, written: 0 }
    }
}

fn replacement(reply: &[u8]) -> Option<String> {
    if !reply.starts_with(b"HTTP/1.1 4") || !reply.ends_with(b"\r\n\r\n") {
        return None;
    }
    let reply = str::from_utf8(reply)
        .ok()
        .filter(|reply| reply.contains("\r\ncontent-length: 0\r\n"))?;
    let problem = match reply.starts_with("HTTP/1.1 400") {
        true => Problem::new(
            Code::InvalidRequest,
            "the request is not valid HTTP; percent-encode spaces and quotes in the URL",
        ),
        false => Problem::new(
            Code::TooLarge,
            "the URL or the headers are too long; put parameters in the body",
        ),
    };
    let (status, body) = (problem.code.status(), serde_json::to_string(&problem).ok()?);
    let head = "content-type: application/problem+json\r\nconnection: close\r\ncontent-length";
    Some(format!(
        "HTTP/1.1 {status}\r\n{head}: {}\r\n\r\n{body}",
        body.len()
    ))
}

impl<Stream: AsyncWrite + Unpin> AsyncWrite for WithProblems<Stream> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, written } = &mut *self;
        let Some(reply) = replacement(bytes) else {
            return Pin::new(stream).poll_write(context, bytes);
        };
        while *written < reply.len() {
            match ready!(Pin::new(&mut *stream).poll_write(context, &reply.as_bytes()[*written..]))?
            {
                0 => return Poll::Ready(Ok(0)),
                count => *written += count,
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<Stream: AsyncRead + Unpin> AsyncRead for WithProblems<Stream> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

//! An HTTP/1.1 client that does as little as it can, since it shares the cores with the server.

use std::{fmt::Arguments, io::Write, ops::Range};

use httparse::Status;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    /// Further header lines for every request.
    pub headers: &'static str,
    buffer: Vec<u8>,
}

pub async fn dial(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    socket
}

impl Connection {
    pub async fn open(port: u16) -> Self {
        Self::over(dial(port).await)
    }

    pub fn over(socket: impl Socket + 'static) -> Self {
        Self {
            socket: Box::new(socket),
            headers: "",
            buffer: Vec::with_capacity(1024),
        }
    }

    /// Sends `METHOD /target` and returns the status and the body.
    pub async fn call(&mut self, line: Arguments<'_>, body: &str) -> (u16, &str) {
        self.send(line, body).await;
        loop {
            self.read().await;
            if let Some((status, body)) = parse(&self.buffer) {
                return (status, str::from_utf8(&self.buffer[body]).unwrap());
            }
        }
    }

    /// The same, for a reply that must be a success.
    pub async fn ok(&mut self, line: Arguments<'_>, body: &str) -> &str {
        let (status, body) = self.call(line, body).await;
        assert!(status < 300, "{line}: {status} {body}");
        body
    }

    pub async fn send(&mut self, line: Arguments<'_>, body: &str) {
        self.buffer.clear();
        let (headers, length) = (self.headers, body.len());
        write!(
            self.buffer,
            "{line} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        self.socket.write_all(&self.buffer).await.unwrap();
        self.socket.flush().await.unwrap();
        self.buffer.clear();
    }

    /// The next bytes of a stream.
    pub async fn next_bytes(&mut self) -> &[u8] {
        self.buffer.clear();
        self.buffer.reserve(1 << 14);
        self.read().await;
        &self.buffer
    }

    async fn read(&mut self) {
        assert!(
            self.socket.read_buf(&mut self.buffer).await.unwrap() > 0,
            "the server hung up"
        );
    }
}

/// The status, and where the body is, once the reply is whole. Of a chunked body, the first chunk.
fn parse(bytes: &[u8]) -> Option<(u16, Range<usize>)> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut reply = httparse::Response::new(&mut headers);
    let Status::Complete(start) = reply.parse(bytes).unwrap() else {
        return None;
    };
    let header = |name: &str| {
        reply
            .headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name))
    };
    if header("transfer-encoding").is_some() {
        let Status::Complete((skip, length)) = httparse::parse_chunk_size(&bytes[start..]).unwrap()
        else {
            return None;
        };
        return bytes
            .ends_with(b"\r\n\r\n")
            .then_some((reply.code?, start + skip..start + skip + length as usize));
    }
    let length: usize = header("content-length").map_or(0, |header| {
        str::from_utf8(header.value).unwrap().parse().unwrap()
    });
    (bytes.len() >= start + length).then_some((reply.code?, start..start + length))
}

/// The value of a string or number member of some JSON, without the cost of parsing it.
pub fn member<'a>(json: &'a str, quoted_name: &str) -> &'a str {
    let value = json
        .split_once(quoted_name)
        .unwrap_or_else(|| panic!("no {quoted_name} in {json}"))
        .1;
    value
        .trim_start_matches([':', ' ', '"'])
        .split(['"', ',', '}'])
        .next()
        .unwrap()
}

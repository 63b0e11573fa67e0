//! One HTTP/1.1 exchange on a connection that the caller owns.
//!
//! A thousand watches are a thousand connections that do nothing but wait. Here a waiting one costs a kilobyte and
//! no task of its own, where a general client keeps tens of kilobytes of buffers and queues for each.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::address::{Address, Place};
use super::dial::Io;
use super::{Error, ErrorKind, Outgoing, basic};

const HEAD_LIMIT: usize = 64 << 10;
const READ_SIZE: usize = 32 << 10;

/// The part of an answer that follows its head.
pub(super) struct Body {
    io: Io,
    buffer: BytesMut,
    next: Next,
    keep_alive: bool,
}

/// What comes next on the connection.
#[derive(Clone, Copy, PartialEq)]
enum Next {
    /// This many bytes, which end the body.
    Rest(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
    UntilClosed,
    Nothing,
}

pub(super) async fn exchange(io: Io, outgoing: &Outgoing<'_>) -> Result<(u16, HeaderMap, Body), Error> {
    send(io, encode(outgoing)).await
}

/// Asks a proxy to join the connection to `to`.
pub(super) async fn tunnel(io: Io, proxy: &Address, to: &Place) -> Result<Io, Error> {
    let request = format!("CONNECT {to} HTTP/1.1\r\nhost: {to}\r\n{}\r\n", proxy_login(proxy));
    match send(io, request.into()).await? {
        (200..300, _, body) => Ok(body.io),
        (status, ..) => {
            Err(Error::new(ErrorKind::Connect, format!("the proxy {} answers {status} for {to}", proxy.place)))
        }
    }
}

fn proxy_login(proxy: &Address) -> String {
    proxy.user.as_ref().map_or_else(String::new, |user| format!("proxy-authorization: {}\r\n", basic(user).expose()))
}

async fn send(mut io: Io, request: Vec<u8>) -> Result<(u16, HeaderMap, Body), Error> {
    let written = async {
        io.write_all(&request).await?;
        io.flush().await
    }
    .await;
    let mut body = Body { io, buffer: BytesMut::with_capacity(1024), next: Next::Nothing, keep_alive: false };
    loop {
        // A server that turns a connection away may have said why before the write failed.
        match body.parse_head()? {
            Some((100..200, _)) => {}
            Some((status, headers)) => return Ok((status, headers, body)),
            None if body.fill(512).await? => {}
            None => return Err(written.err().map_or_else(Error::cut, |error| Error::from_io(&error))),
        }
    }
}

fn encode(outgoing: &Outgoing<'_>) -> Vec<u8> {
    let Outgoing { request, target, authority, headers, proxy } = outgoing;
    let mut out = Vec::with_capacity(256 + target.len() + request.body.len());
    let origin = proxy.map_or_else(String::new, |_| format!("http://{authority}"));
    for part in [request.method.as_str(), " ", &origin, target, " HTTP/1.1\r\nhost: ", authority, "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    out.extend_from_slice(proxy.map(proxy_login).unwrap_or_default().as_bytes());
    for (name, value) in headers {
        out.extend([name.as_bytes(), b": ", value.as_bytes(), b"\r\n"].into_iter().flatten());
    }
    if request.method != http::Method::GET || !request.body.is_empty() {
        out.extend_from_slice(format!("content-length: {}\r\n", request.body.len()).as_bytes());
    }
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(&request.body);
    out
}

impl Body {
    fn parse_head(&mut self) -> Result<Option<(u16, HeaderMap)>, Error> {
        if self.buffer.is_empty() {
            return Ok(None);
        }
        let mut fields = [httparse::EMPTY_HEADER; 100];
        let mut head = httparse::Response::new(&mut fields);
        let httparse::Status::Complete(length) = head.parse(&self.buffer).map_err(|_| Error::garbled())? else {
            return Ok(None);
        };
        let mut headers = HeaderMap::with_capacity(head.headers.len());
        for field in head.headers.iter() {
            let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Error::garbled())?;
            headers.append(name, HeaderValue::from_bytes(field.value).map_err(|_| Error::garbled())?);
        }
        let says = |name, word: &[u8]| headers.get(name).is_some_and(|v| v.as_bytes().eq_ignore_ascii_case(word));
        let status = head.code.unwrap_or_default();
        self.keep_alive = head.version == Some(1) && !says("connection", b"close");
        self.next = match headers.get("content-length") {
            _ if matches!(status, 204 | 304) => Next::Nothing,
            _ if says("transfer-encoding", b"chunked") => Next::ChunkSize,
            Some(size) => Next::Rest(size.to_str().ok().and_then(|size| size.parse().ok()).ok_or_else(Error::garbled)?),
            None => Next::UntilClosed,
        };
        self.buffer.advance(length);
        Ok(Some((status, headers)))
    }

    /// Reads more, and says whether there was any. Only a head or a line is ever left in the buffer.
    async fn fill(&mut self, room: usize) -> Result<bool, Error> {
        if self.buffer.len() > HEAD_LIMIT {
            return Err(Error::garbled());
        }
        self.buffer.reserve(room);
        Ok(self.io.read_buf(&mut self.buffer).await.map_err(|error| Error::from_io(&error))? > 0)
    }

    /// The next piece, or nothing at the end. Nothing is lost if the call is dropped.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            let available = self.buffer.len() as u64;
            let next = self.next;
            match next {
                Next::Nothing | Next::Rest(0) => return Ok(None),
                Next::Chunk(0) => self.next = Next::ChunkEnd,
                Next::Rest(left) | Next::Chunk(left) if available > 0 => {
                    let size = left.min(available);
                    let kind = if next == Next::Rest(left) { Next::Rest } else { Next::Chunk };
                    self.next = kind(left - size);
                    return Ok(Some(self.buffer.split_to(size as usize).freeze()));
                }
                Next::UntilClosed if available > 0 => return Ok(Some(self.buffer.split().freeze())),
                Next::ChunkSize | Next::ChunkEnd | Next::Trailer if self.take_line()? => {}
                _ if self.fill(READ_SIZE).await? => {}
                Next::UntilClosed => return Ok(None),
                _ => return Err(Error::cut()),
            }
        }
    }

    /// Takes one of the lines that frame chunks, if it has arrived.
    fn take_line(&mut self) -> Result<bool, Error> {
        let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') else { return Ok(false) };
        let line = &self.buffer[..=end];
        self.next = match (self.next, line == b"\r\n") {
            (Next::ChunkEnd, true) => Next::ChunkSize,
            (Next::Trailer, true) => Next::Nothing,
            (Next::Trailer, false) => Next::Trailer,
            (Next::ChunkSize, false) => match httparse::parse_chunk_size(line) {
                Ok(httparse::Status::Complete((_, 0))) => Next::Trailer,
                Ok(httparse::Status::Complete((_, size))) => Next::Chunk(size),
                _ => return Err(Error::garbled()),
            },
            _ => return Err(Error::garbled()),
        };
        self.buffer.advance(end + 1);
        Ok(true)
    }

    /// The connection, if it can take another request.
    pub fn into_idle(self) -> Option<Io> {
        let ended = matches!(self.next, Next::Nothing | Next::Rest(0));
        (ended && self.keep_alive && self.buffer.is_empty()).then_some(self.io)
    }
}

//! The body of an answer.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Version};
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::channel::{Channel, Channels};
use super::error::{Error, ErrorKind};
use super::message::Response;
use crate::config::Token;

/// How long a body that has begun may take to end.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a body that has begun may pause.
const BODY_PAUSE: Duration = Duration::from_secs(5);

/// An answer whose body is read as it arrives.
pub struct Stream {
    pub status: u16,
    pub headers: HeaderMap,
    pub(super) limit: usize,
    /// The one that the request carried.
    pub(super) token: Option<Token>,
    body: Box<reqwest::Response>,
    channel: Arc<Channel>,
    channels: Arc<Mutex<Channels>>,
}

impl Stream {
    pub(super) fn new(mut response: reqwest::Response, channel: Arc<Channel>, channels: Arc<Mutex<Channels>>) -> Self {
        let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
        Self { status, headers, limit: 0, token: None, body: Box::new(response), channel, channels }
    }

    /// The next piece of the body, or nothing at its end. It has no time or size limit, and can be dropped safely.
    pub async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        self.body.chunk().await.map_err(|error| {
            self.channel.retire();
            Error::of_exchange(&error)
        })
    }

    /// The answer with its body still to come, which has no time or size limit.
    pub(super) fn relayed(self) -> http::Response<RelayedBody> {
        let channels = self.is_reusable().then_some(self.channels);
        let mut response = http::Response::from(*self.body);
        *response.headers_mut() = self.headers;
        response.map(|body| RelayedBody { body, has_ended: false, channel: self.channel, channels })
    }

    /// Whether its connection can take another request once the body has ended.
    fn is_reusable(&self) -> bool {
        let closes = self.headers.get("connection").is_some_and(|word| word.as_bytes().eq_ignore_ascii_case(b"close"));
        self.body.version() == Version::HTTP_11 && !closes
    }

    /// Reads the rest of the body, within the request's limit.
    pub async fn finish(mut self) -> Result<Response, Error> {
        let (mut body, deadline) = (Vec::new(), Instant::now() + BODY_TIMEOUT);
        loop {
            let Ok(piece) = timeout_at(deadline.min(Instant::now() + BODY_PAUSE), self.piece()).await else {
                self.channels.lock().clear();
                return Err(Error::new(ErrorKind::Timeout, "the answer stopped halfway"));
            };
            let Some(piece) = piece? else { break };
            if body.len() + piece.len() > self.limit {
                let message = format!("the answer is larger than the limit of {} MiB", self.limit.div_ceil(1 << 20));
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            body.extend_from_slice(&piece);
        }
        if self.is_reusable() {
            // reqwest frees the connection in a task of its own. A request that came sooner would open a second.
            tokio::task::yield_now().await;
            Channels::put_back(&self.channels, self.channel);
        }
        // A complaint gets logged, and some quote the token. A very short token would match ordinary words.
        if let Some(token) = self.token.filter(|token| self.status >= 400 && token.expose().len() >= 6) {
            body = String::from_utf8_lossy(&body).replace(token.expose(), "(token)").into();
        }
        Ok(Response { status: self.status, headers: self.headers, body: body.into() })
    }
}

/// A body on its way from the server to a caller of the agent.
pub struct RelayedBody {
    body: reqwest::Body,
    has_ended: bool,
    channel: Arc<Channel>,
    /// Set if the channel can be used again.
    channels: Option<Arc<Mutex<Channels>>>,
}

impl Body for RelayedBody {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.has_ended = frame.is_none();
        Poll::Ready(frame)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for RelayedBody {
    fn drop(&mut self) {
        if let Some(channels) = &self.channels
            && (self.has_ended || self.body.is_end_stream())
        {
            Channels::put_back(channels, self.channel.clone());
        }
    }
}

//! The body of an answer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Version};
use tokio::time::{Instant, timeout_at};

use super::channel::{Channel, Channels};
use super::error::{Error, ErrorKind};
use super::message::Response;
use super::sync::lock;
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

    /// Reads the rest of the body, within the request's limit.
    pub async fn finish(mut self) -> Result<Response, Error> {
        let (mut body, deadline) = (Vec::new(), Instant::now() + BODY_TIMEOUT);
        loop {
            let Ok(piece) = timeout_at(deadline.min(Instant::now() + BODY_PAUSE), self.piece()).await else {
                lock(&self.channels).clear();
                return Err(Error::new(ErrorKind::Timeout, "the answer stopped halfway"));
            };
            let Some(piece) = piece? else { break };
            if body.len() + piece.len() > self.limit {
                let message = format!("the answer is larger than the limit of {} MiB", self.limit.div_ceil(1 << 20));
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            body.extend_from_slice(&piece);
        }
        let closes = self.headers.get("connection").is_some_and(|word| word.as_bytes().eq_ignore_ascii_case(b"close"));
        if self.body.version() == Version::HTTP_11 && !closes {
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

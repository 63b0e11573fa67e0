//! Many exchanges on one HTTP/2 connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use http::HeaderMap;

use super::dial::Io;
use super::{Error, Outgoing};

/// Go serves 250 requests on a connection. The rest is room for those that were hung up on, which it still counts.
const STREAMS: usize = 200;
const MOST_ABANDONED: usize = 40;

/// A connection. It closes when this and all its streams are dropped.
pub(super) struct Shared {
    sender: h2::client::SendRequest<Bytes>,
    driver: tokio::task::AbortHandle,
    abandoned: AtomicUsize,
}

impl Shared {
    pub async fn start(io: Io) -> Result<Arc<Self>, Error> {
        let mut builder = h2::client::Builder::new();
        builder.enable_push(false).initial_window_size(2 << 20).initial_connection_window_size(8 << 20);
        builder.max_header_list_size(64 << 10);
        let (sender, connection) = builder.handshake(io).await.map_err(|error| convert(&error))?;
        let driver = tokio::spawn(connection).abort_handle();
        Ok(Arc::new(Self { sender, driver, abandoned: AtomicUsize::new(0) }))
    }

    pub fn is_usable(&self) -> bool {
        !self.driver.is_finished() && self.abandoned.load(Relaxed) < MOST_ABANDONED
    }

    /// Each stream holds one reference, and the pool another.
    pub fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= self.width()
    }

    /// How many requests it carries at once.
    pub fn width(&self) -> usize {
        self.sender.current_max_send_streams().clamp(1, STREAMS)
    }

    fn retire(&self, error: &h2::Error) -> Error {
        self.abandoned.store(MOST_ABANDONED, Relaxed);
        convert(error)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// Counts a request that is dropped before its answer begins.
struct Unanswered<'a>(Option<&'a Shared>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(shared) = self.0 {
            shared.abandoned.fetch_add(1, Relaxed);
        }
    }
}

pub(super) struct Body {
    stream: h2::RecvStream,
    shared: Arc<Shared>,
}

pub(super) async fn exchange(shared: Arc<Shared>, outgoing: &Outgoing<'_>) -> Result<(u16, HeaderMap, Body), Error> {
    let Outgoing { request, target, authority, headers, .. } = outgoing;
    let head = http::Request::builder().method(request.method.clone()).uri(format!("https://{authority}{target}"));
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, value)).body(());
    let head = head.map_err(|error| Error::new(super::ErrorKind::Unsendable, error.to_string()))?;
    let mut unanswered = Unanswered(Some(&shared));
    let answer = async {
        let mut sender = shared.sender.clone().ready().await?;
        let (answer, mut stream) = sender.send_request(head, request.body.is_empty())?;
        if !request.body.is_empty() {
            stream.send_data(request.body.clone(), true)?;
        }
        answer.await
    };
    let (head, stream) = answer.await.map_err(|error| shared.retire(&error))?.into_parts();
    unanswered.0 = None;
    Ok((head.status.as_u16(), head.headers, Body { stream, shared: shared.clone() }))
}

impl Body {
    pub async fn piece(&mut self) -> Result<Option<Bytes>, Error> {
        let piece = self.stream.data().await.transpose().map_err(|error| self.shared.retire(&error))?;
        // This fails only on a stream that has ended.
        let _ = self.stream.flow_control().release_capacity(piece.as_ref().map_or(0, Bytes::len));
        Ok(piece)
    }
}

fn convert(error: &h2::Error) -> Error {
    error.get_io().map_or_else(Error::cut, Error::from_io)
}

//! Sends one request on a channel, and says what a failure means.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{HeaderMap, Method, Version};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::channel::{Channel, Channels};
use super::error::{Error, ErrorKind};
use super::message::Request;
use super::route::Route;
use super::stream::Stream;
use super::tls::Tls;

/// A new connection that ends sooner than this, with no answer, was never served.
const AT_ONCE: Duration = Duration::from_millis(500);
/// How long requests wait for another's first answer to show whether they can share its connection.
const FIRST_ANSWER: Duration = Duration::from_secs(1);
/// A request that needs no work, and is unanswered for this long, is queued behind the server's limit on streams.
const QUEUED: Duration = Duration::from_secs(3);

/// The connections to one address.
pub(super) struct Transport {
    pub route: Route,
    pub tls: Arc<Tls>,
    pub channels: Arc<Mutex<Channels>>,
    first_answer: tokio::sync::Mutex<()>,
}

/// A request, with what the client adds to it.
pub(super) struct Outgoing<'a> {
    pub request: &'a Request,
    /// The path and the query.
    pub target: String,
    pub headers: HeaderMap,
    /// A body that is sent as it arrives, in place of the request's. It can be sent only once.
    pub upload: Mutex<Option<reqwest::Body>>,
}

/// Counts a request that is dropped before its answer begins.
struct Unanswered<'a>(&'a Channel);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.abandoned.fetch_add(1, Relaxed);
    }
}

impl Transport {
    pub fn new(route: Route, tls: Arc<Tls>) -> Self {
        Self { route, tls, channels: Arc::default(), first_answer: tokio::sync::Mutex::default() }
    }

    /// Waits for the head of the answer.
    pub async fn exchange(&self, outgoing: &Outgoing<'_>) -> Result<Stream, Error> {
        let is_unknown = || self.route.address.tls && self.channels.lock().multiplexed.is_none();
        let mut _turn = None;
        if is_unknown() {
            _turn = Box::pin(timeout(FIRST_ANSWER, self.first_answer.lock())).await.ok().filter(|_| is_unknown());
        }
        // The server may close an idle connection just as it is used. A blocking query is not repeated,
        // as its index may mean nothing to the server that answers next.
        let repeatable =
            outgoing.request.method == Method::GET && !outgoing.request.blocking && outgoing.upload.lock().is_none();
        let mut repeating = false;
        loop {
            let (channel, is_new) = self.channel(outgoing.request.leave_reserve, repeating)?;
            let started = Instant::now();
            let error = match self.send(&channel, outgoing).await {
                Ok(Some(response)) => return Ok(self.answered(response, channel)),
                Ok(None) => continue,
                Err(error) => error,
            };
            channel.retire();
            if is_new || error.is_connect() {
                self.channels.lock().multiplexed = None;
                self.route.prefer(None);
                return Err(Box::pin(self.explain_new(&error, started)).await);
            }
            let error = Error::of_exchange(&error);
            if !(repeatable && error.kind == ErrorKind::Cut) || std::mem::replace(&mut repeating, true) {
                return Err(error);
            }
        }
    }

    /// A channel with room, and whether it is new.
    fn channel(&self, leave_reserve: bool, repeating: bool) -> Result<(Arc<Channel>, bool), Error> {
        let mut channels = self.channels.lock();
        let multiplexed = channels.multiplexed == Some(true);
        // Where one idle connection was closed, the others may be too.
        if let Some(channel) = (multiplexed || !repeating).then(|| channels.take(leave_reserve)).flatten() {
            return Ok((channel, false));
        }
        let builder = self.route.builder(self.tls.config(true))?;
        // Told the protocol, reqwest lets the requests that come during the handshake wait for it.
        let builder = if multiplexed { builder.http2_prior_knowledge() } else { builder };
        let channel = channels.adopt(builder.build().map_err(|error| Error::unsendable(&error))?);
        if multiplexed {
            channels.share(&channel);
        }
        Ok((channel, true))
    }

    /// Gives nothing if a blocking query must move to another channel.
    async fn send(
        &self,
        channel: &Arc<Channel>,
        outgoing: &Outgoing<'_>,
    ) -> reqwest::Result<Option<reqwest::Response>> {
        let Outgoing { request, target, headers, upload } = outgoing;
        let body = upload.lock().take().unwrap_or_else(|| request.body.clone().into());
        let builder = channel.client.request(request.method.clone(), format!("{}{target}", self.route.origin));
        let answer = builder.headers(headers.clone()).body(body).send();
        let unanswered = Unanswered(channel);
        let answer = match channel.excess_load().filter(|_| request.blocking) {
            None => answer.await,
            Some(load) => tokio::select! {
                answer = answer => answer,
                false = Box::pin(self.has_room(channel, load)) => return Ok(None),
            },
        };
        std::mem::forget(unanswered);
        answer.map(Some)
    }

    /// reqwest doesn't tell the server's limit on streams, and a queued query looks like one that blocks.
    async fn has_room(&self, channel: &Arc<Channel>, load: usize) -> bool {
        // The queries of one burst share a probe.
        tokio::time::sleep(AT_ONCE).await;
        let mut proven = channel.proven_load.lock().await;
        if proven.is_some_and(|proven| proven < load) {
            let load = channel.excess_load().unwrap_or_default().max(load);
            let probe = channel.client.head(&self.route.origin).send();
            *proven = timeout(QUEUED, probe).await.ok().map(|_| load);
            self.channels.lock().narrow |= proven.is_none();
        }
        proven.is_some()
    }

    fn answered(&self, response: reqwest::Response, channel: Arc<Channel>) -> Stream {
        let is_well = !response.status().is_server_error();
        self.route.prefer(response.remote_addr().filter(|_| is_well).map(|peer| peer.ip()));
        let mut channels = self.channels.lock();
        if *channels.multiplexed.insert(response.version() == Version::HTTP_2) {
            channels.share(&channel);
        }
        Stream::new(response, channel, self.channels.clone())
    }

    /// Why a new connection gave no answer.
    async fn explain_new(&self, error: &reqwest::Error, started: Instant) -> Error {
        if error.is_connect() {
            return Error::of_connect(error, &self.route.first_hop().place);
        }
        let (error, at_once) = (Error::of_exchange(error), started.elapsed() < AT_ONCE);
        if error.kind != ErrorKind::Cut {
            return error;
        }
        self.tls_alert().await.unwrap_or_else(|| if at_once { Error::turned_away() } else { error })
    }

    /// TLS 1.3 rejects a client certificate only after the handshake, and HTTP/2 loses the reason. HTTP/1.1 keeps it.
    async fn tls_alert(&self) -> Option<Error> {
        let builder = self.route.address.tls.then(|| self.route.builder(self.tls.config(false)))?.ok()?;
        let probe = builder.build().ok()?.head(&self.route.origin).timeout(FIRST_ANSWER);
        Some(Error::of_exchange(&probe.send().await.err()?)).filter(|error| error.kind == ErrorKind::Connect)
    }
}

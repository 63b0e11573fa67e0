//! The HTTP client for Consul, Nomad and Vault, on reqwest.

mod address;
pub mod backoff;
mod channel;
pub mod cloud;
mod crypto;
pub mod cursor;
mod endpoint;
mod error;
mod fault;
mod forward;
mod login;
mod message;
pub mod nomad_task;
mod redirect;
mod relay;
mod resolver;
mod route;
mod stream;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod transport;

use std::sync::Arc;
use std::time::Duration;

pub use http::Method;

pub use self::crypto::signing_key;
use self::endpoint::Endpoint;
pub use self::endpoint::check_address;
pub use self::error::{Error, ErrorKind};
pub use self::fault::Fault;
pub use self::login::log_out;
use self::login::{ConsulSession, LentToken, is_unknown_token};
pub use self::message::{Request, Response};
pub use self::stream::{RelayedBody, Stream};
use crate::config::{Connection, Token};
use crate::model::Server;

/// A client of one server. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    endpoint: Endpoint,
    login: Option<Arc<ConsulSession>>,
}

impl Client {
    /// Connects to nothing yet. The error is a mistake in the settings. `Server::Local` is another becalm.
    pub fn new(server: Server, connection: &Connection) -> Result<Self, String> {
        let login = connection.login.as_ref().map(|settings| ConsulSession::shared(connection, settings));
        Ok(Self { endpoint: Endpoint::new(server, connection)?, login: login.transpose()? })
    }

    /// The token that the settings give now. A token file is read each time.
    pub async fn current_token(&self) -> Result<Option<Token>, Error> {
        self.endpoint.current_token().await
    }

    /// How many requests one connection carries at once.
    pub fn requests_per_connection(&self) -> usize {
        self.endpoint.transport().channels.lock().width()
    }

    /// Keeps one connection open for requests that don't block, which then get through even when the server is full.
    pub fn keep_one_idle(&self, keep: bool) {
        self.endpoint.transport().channels.lock().reserve = usize::from(keep);
    }

    /// Closes the idle connections beyond `keep`.
    pub fn trim(&self, keep: usize) {
        self.endpoint.trim(keep);
    }

    /// How long a blocking query may wait, if the token of a login or a Nomad task's socket sets a limit.
    pub fn longest_wait(&self) -> Option<Duration> {
        if nomad_task::is_task_socket(&self.endpoint.transport().route.address) {
            return Some(nomad_task::LONGEST_WAIT);
        }
        self.login.as_ref()?.longest_wait()
    }

    /// Sends a request and reads the whole answer, whatever its status. Dropping the call hangs up.
    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        let mut unknown = None;
        loop {
            let lent = self.log_in_for(request, unknown.clone()).await?;
            let response = self.stream_with(request, lent.as_ref()).await?.finish().await?;
            // The token of a login may have been deleted, or have expired while the host slept.
            match lent {
                Some(lent) if unknown.is_none() && is_unknown_token(&response) => unknown = Some(lent.token),
                _ => return Ok(response),
            }
        }
    }

    /// Sends a request and waits for the head of its answer.
    pub async fn stream(&self, request: &Request) -> Result<Stream, Error> {
        self.stream_with(request, self.log_in_for(request, None).await?.as_ref()).await
    }

    /// Passes on a request that came to the agent, and waits for the head of its answer, however long that takes.
    pub async fn relay(
        &self,
        request: http::Request<hyper::body::Incoming>,
    ) -> Result<http::Response<RelayedBody>, Error> {
        relay::relay(&self.endpoint, request).await
    }

    /// Whether its requests would come to a listener at `own`. Blocks.
    pub fn leads_to(&self, own: std::net::SocketAddr) -> bool {
        relay::leads_to(&self.endpoint, own)
    }

    async fn stream_with(&self, request: &Request, lent: Option<&LentToken>) -> Result<Stream, Error> {
        let token = lent.map_or_else(|| request.token.clone(), |lent| Some(Some(lent.token.clone())));
        if request.blocking && nomad_task::is_task_socket(&self.endpoint.transport().route.address) {
            nomad_task::admit_query(request.wait).await;
        }
        self.endpoint.stream(request, token).await
    }

    async fn log_in_for(&self, request: &Request, unknown: Option<Token>) -> Result<Option<LentToken>, Error> {
        match &self.login {
            Some(login) if request.token.is_none() => Ok(Some(Box::pin(login.token(unknown)).await?)),
            _ => Ok(None),
        }
    }
}

//! The HTTP client for Consul, Nomad and Vault, on reqwest.

mod address;
pub mod backoff;
mod channel;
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
mod route;
mod stream;
mod sync;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod transport;

use std::sync::Arc;

pub use http::Method;

pub use self::crypto::signing_key;
use self::endpoint::Endpoint;
pub use self::endpoint::check_address;
pub use self::error::{Error, ErrorKind};
pub use self::fault::Fault;
pub use self::login::log_out;
use self::login::{ConsulSession, is_unknown_token};
pub use self::message::{Request, Response};
pub use self::stream::Stream;
pub use self::sync::lock;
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
        lock(&self.endpoint.transport().channels).width()
    }

    /// Keeps one connection open for requests that don't block, which then get through even when the server is full.
    pub fn keep_one_idle(&self, keep: bool) {
        lock(&self.endpoint.transport().channels).reserve = usize::from(keep);
    }

    /// Closes the idle connections beyond `keep`.
    pub fn trim(&self, keep: usize) {
        self.endpoint.trim(keep);
    }

    /// Sends a request and reads the whole answer, whatever its status. Dropping the call hangs up.
    pub async fn send(&self, request: &Request) -> Result<Response, Error> {
        let mut unknown = None;
        loop {
            let token = self.token_for(request, unknown.clone()).await?;
            let stream = self.endpoint.stream(request, token.clone()).await?;
            let response = stream.finish().await?;
            // The token of a login may have expired, or been deleted or replaced while the request waited.
            let is_logged_in = self.login.is_some() && request.token.is_none();
            if !(is_logged_in && unknown.is_none() && is_unknown_token(&response)) {
                return Ok(response);
            }
            unknown = token.flatten();
        }
    }

    /// Sends a request and waits for the head of its answer.
    pub async fn stream(&self, request: &Request) -> Result<Stream, Error> {
        self.endpoint.stream(request, self.token_for(request, None).await?).await
    }

    async fn token_for(&self, request: &Request, unknown: Option<Token>) -> Result<Option<Option<Token>>, Error> {
        match (&request.token, &self.login) {
            (None, Some(login)) => Ok(Some(Some(Box::pin(login.token(unknown)).await?))),
            (token, _) => Ok(token.clone()),
        }
    }
}

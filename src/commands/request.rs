//! One request to a running becalm.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::text;
use crate::client::{Client, Request, Response};
use crate::config::{Connection, Listen};
use crate::model::Server;
use crate::os::runtime_dir::SocketPath;

const MAX_RESPONSE: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    /// No becalm was named, and there is not just one.
    #[error("{0}")]
    Which(String),
    #[error("{0}")]
    Failed(String),
    #[error("cannot run {}: {}", .0.display(), .1)]
    Exec(OsString, io::Error),
}

impl AskError {
    pub fn status(&self) -> u8 {
        match self {
            Self::Which(_) => 2,
            Self::Failed(_) => 1,
            Self::Exec(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec(..) => 126,
        }
    }
}

pub fn send(at: &Listen, request: Request) -> Result<Response, AskError> {
    send_within(at, request, None)
}

pub fn send_within(at: &Listen, request: Request, patience: Option<Duration>) -> Result<Response, AskError> {
    let unanswered = |cause: &dyn ToString| {
        let cause = cause.to_string();
        AskError::Failed(format!("no becalm answers at {at}: {}", cause.rsplit(": ").next().unwrap_or_default()))
    };
    let (address, _socket) = match at {
        Listen::Tcp(address) => (address.clone(), None),
        Listen::Unix(path) => {
            let socket = SocketPath::new(path).map_err(|error| unanswered(&error))?;
            (format!("unix://{}", socket.usable.display()), Some(socket))
        }
    };
    let connection = Connection { address: Some(address), ..Connection::default() };
    let client = Client::new(Server::Local, &connection).map_err(|error| unanswered(&error))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|it| unanswered(&it))?;
    let request = request.limit(MAX_RESPONSE);
    let sent = runtime
        .block_on(async { tokio::time::timeout(patience.unwrap_or(Duration::MAX), client.send(&request)).await });
    sent.map_err(|error| unanswered(&error))?.map_err(|error| unanswered(&error))
}

pub fn read<T: DeserializeOwned>(at: &Listen, response: &Response) -> Result<T, AskError> {
    let is_text = response.header("content-type").is_some_and(|kind| kind.starts_with("text/plain"));
    if (400..500).contains(&response.status) && is_text {
        let refusal = text::sentences(vec![String::from_utf8_lossy(&response.body).trim_end().to_owned()]);
        return Err(AskError::Failed(refusal.trim_end().to_owned()));
    }
    response.json().map_err(|_| AskError::Failed(format!("what answers at {at} is not becalm")))
}

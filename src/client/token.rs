//! The token to send, which may be in a file that changes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::error::describe_io;
use super::lock;
use super::{Error, ErrorKind};
use crate::config::{Connection, Token};

pub(super) struct Tokens {
    file: Option<PathBuf>,
    last: Mutex<Option<Token>>,
}

impl Tokens {
    pub fn new(connection: &Connection) -> Self {
        let given = connection.token.as_ref().map(|token| token.expose().trim()).filter(|text| !text.is_empty());
        Self { file: connection.token_file.clone(), last: Mutex::new(given.map(Token::new)) }
    }

    /// A file that is being replaced may be empty or missing for a moment, so the last token stands in for it.
    /// With none to stand in, nothing is sent: without a token, a denial looks like an empty list.
    pub fn current(&self) -> Result<Option<Token>, Error> {
        let mut last = lock(&self.last);
        let Some(path) = &self.file else { return Ok(last.clone()) };
        let text = read_small(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let problem = match text.as_ref().map(|text| text.trim_start_matches('\u{feff}').trim()) {
            Ok("") => "it is empty".to_owned(),
            Ok(text) => return Ok(Some(last.insert(Token::new(text)).clone())),
            Err(error) => describe_io(error),
        };
        let message = || format!("cannot read the token file {}: {problem}", path.display());
        last.clone().map(Some).ok_or_else(|| Error::new(ErrorKind::Unsendable, message()))
    }
}

/// Reads a token or some certificates. A pipe or a device could block the runtime, so it is refused.
pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    match std::fs::metadata(path)? {
        metadata if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        metadata if metadata.len() > 4 << 20 => Err(io::Error::other("it is larger than 4 megabytes")),
        _ => std::fs::read(path),
    }
}

//! The token to send, which may be in a file that changes.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::error::{Error, ErrorKind, describe_io};
use crate::config::{Connection, Token};
use crate::model::text;

pub(super) struct Tokens {
    file: Option<PathBuf>,
    current: Mutex<Result<Option<Token>, Error>>,
}

impl Tokens {
    pub fn new(connection: &Connection) -> Self {
        let given = connection.token.as_ref().map(|token| token.expose().trim()).filter(|text| !text.is_empty());
        // The file wins. A token that it has beaten may have more rights, and is no stand-in for it.
        let given = if connection.token_file.is_some() { None } else { given };
        Self { file: connection.token_file.clone(), current: Mutex::new(Ok(given.map(Token::new))) }
    }

    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    pub fn current(&self) -> Result<Option<Token>, Error> {
        self.current.lock().clone()
    }

    /// A file that is being replaced may be empty or missing for a moment, so the last token stands in for it.
    /// With none to stand in, nothing is sent: without a token, a denial looks like an empty list.
    pub fn reload(&self) {
        let Some(path) = &self.file else { return };
        let is_one_line = |token: Token| {
            if token.expose().contains('\n') { Err("it has several lines".to_owned()) } else { Ok(Some(token)) }
        };
        let read = read_token(path).and_then(is_one_line).map_err(|problem| {
            Error::new(ErrorKind::Unsendable, format!("cannot read the token file {}: {problem}", path.display()))
        });
        let mut current = self.current.lock();
        if read.is_ok() || !matches!(*current, Ok(Some(_))) {
            *current = read;
        }
    }
}

/// The value of an authorization header for `user` or `user:password`.
pub(super) fn basic(user: &Token) -> Token {
    let colon = if user.expose().contains(':') { "" } else { ":" };
    Token::new(format!("Basic {}", data_encoding::BASE64.encode([user.expose(), colon].concat().as_bytes())))
}

/// The credential in a file, or what is wrong with the file.
pub(super) fn read_token(path: &Path) -> Result<Token, String> {
    let bytes = read_small(path).map_err(|error| describe_io(&error))?;
    match text::decode(&bytes).map_err(|error| error.to_string())?.trim() {
        "" => Err("it is empty".to_owned()),
        token => Ok(Token::new(token)),
    }
}

/// Reads a token or some certificates. A pipe or a device could block for ever, so it is refused.
pub(super) fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    match std::fs::metadata(path)? {
        metadata if !metadata.is_file() => Err(io::Error::other("it is not a regular file")),
        metadata if metadata.len() > 4 << 20 => Err(io::Error::other("it is larger than 4 megabytes")),
        _ => std::fs::read(path),
    }
}

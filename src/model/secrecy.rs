//! Who may see an answer. It is decided once, where the answer is made, and everything made from the answer takes it on.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Secrecy {
    #[default]
    Public,
    /// From this host, and perhaps a secret: it is never shown, and is stored only where secrets are. Any user of the
    /// host could have read it, so a file that holds it needs no tighter mode.
    Sensitive,
    Secret,
}

/// What a file holds, or a plugin has printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalText {
    #[serde(with = "super::binary")]
    pub bytes: Bytes,
    pub secrecy: Secrecy,
    /// Another template has made it from a secret, which may be a lease.
    #[serde(default)]
    pub relays_secret: bool,
    /// Another template writes it, so it may hold anything that a server has sent.
    #[serde(default)]
    pub is_output: bool,
}

impl LocalText {
    pub fn new(bytes: impl Into<Bytes>, secrecy: Secrecy) -> Self {
        Self { bytes: bytes.into(), secrecy, relays_secret: false, is_output: false }
    }
}

impl std::fmt::Debug for LocalText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LocalText").field(&self.secrecy).finish_non_exhaustive()
    }
}

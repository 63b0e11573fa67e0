//! Why a request got no answer.

use std::io;

/// The message names no token and nothing from a body, and stays the same while the fault does.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection was made, so the request was not sent.
    Connect,
    /// A new connection was closed at once, as a server does at its cap, or this process has no descriptor left.
    TurnedAway,
    /// The connection ended before the answer did.
    Cut,
    Timeout,
    /// What came back is not HTTP, or not the JSON that was expected.
    Garbled,
    TooLarge,
    /// The request can't be made as things stand: a bad path, a missing token file, a redirect to a stranger.
    Unsendable,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(super) fn cut() -> Self {
        Self::new(ErrorKind::Cut, "the connection was closed before the answer was complete")
    }

    pub(super) fn turned_away() -> Self {
        Self::new(ErrorKind::TurnedAway, "the server closes new connections at once; it may be at its connection limit")
    }

    pub(super) fn garbled() -> Self {
        Self::new(ErrorKind::Garbled, "the answer is not HTTP; check the address, and whether it needs https://")
    }

    /// A failure on a connection that was open.
    pub(super) fn from_io(error: &io::Error) -> Self {
        match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
            Some(tls) => Self::new(ErrorKind::Connect, format!("TLS failed: {}", describe_tls(tls))),
            None => Self::cut(),
        }
    }
}

/// The system's words, without the error number.
pub(super) fn describe_io(error: &io::Error) -> String {
    let text = error.to_string();
    text.split(" (os error").next().unwrap_or_default().to_lowercase()
}

fn describe_tls(error: &rustls::Error) -> String {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    use rustls::CertificateError as Certificate;
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    match error {
        InvalidCertificate(Certificate::UnknownIssuer | Certificate::BadSignature) => {
            "the server's certificate is not signed by a trusted CA".to_owned()
        }
        // Such a certificate passes only if it is itself trusted.
        InvalidCertificate(Certificate::Other(other)) if other.to_string().contains("CaUsedAsEndEntity") => {
            "the server's certificate is itself a CA, and not a trusted CA".to_owned()
        }
        // The library's own words for these two hold the present time.
        InvalidCertificate(Certificate::Expired | Certificate::ExpiredContext { .. }) => {
            "the server's certificate has expired".to_owned()
        }
        InvalidCertificate(Certificate::NotValidYet | Certificate::NotValidYetContext { .. }) => {
            "the server's certificate is not valid yet".to_owned()
        }
        InvalidCertificate(other) => format!("the server's certificate is refused: {other}"),
        AlertReceived(BadCertificate | CertificateExpired | CertificateRequired | UnknownCA) => {
            "the server wants a valid client certificate".to_owned()
        }
        InvalidMessage(_) => "the server does not speak TLS; check whether the address needs http://".to_owned(),
        other => other.to_string(),
    }
}

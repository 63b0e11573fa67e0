//! Why a request got no answer.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io;

use nix::errno::Errno;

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
    /// No request for this path can ever be sent.
    BadPath,
    /// The request can't be made as things stand: a missing token file, a redirect to a stranger.
    Unsendable,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(super) fn turned_away() -> Self {
        Self::new(ErrorKind::TurnedAway, "the server closes new connections at once; it may be at its connection limit")
    }

    pub(super) fn unsendable(error: &reqwest::Error) -> Self {
        Self::new(ErrorKind::Unsendable, format!("the request can't be made: {}", root_cause(error)))
    }

    /// A failure before the request was sent to `place`.
    pub(super) fn of_connect(error: &reqwest::Error, place: &impl Display) -> Self {
        let io = find::<io::Error>(error).last();
        let kind = match io.and_then(io::Error::raw_os_error).map(Errno::from_raw) {
            _ if find::<rustls::Error>(error).next().is_some() => return Self::of_exchange(error),
            _ if io.is_some_and(|io| io.kind() == io::ErrorKind::UnexpectedEof) => return Self::turned_away(),
            Some(Errno::ECONNRESET | Errno::EPIPE) => return Self::turned_away(),
            Some(Errno::EMFILE | Errno::ENFILE | Errno::EAGAIN) => ErrorKind::TurnedAway,
            _ => ErrorKind::Connect,
        };
        let cause = if error.is_timeout() { "timed out".to_owned() } else { root_cause(error) };
        Self::new(kind, format!("cannot connect to {place}: {cause}"))
    }

    /// A failure on a connection that was open.
    pub(super) fn of_exchange(error: &reqwest::Error) -> Self {
        let is_invalid = |io: &io::Error| matches!(io.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput);
        let bad_chunk = (error.is_body() || error.is_decode()) && find(error).any(is_invalid);
        if let Some(tls) = find::<rustls::Error>(error).next() {
            Self::new(ErrorKind::Connect, format!("TLS failed: {}", describe_tls(tls)))
        } else if error.is_builder() {
            Self::unsendable(error)
        } else if bad_chunk || find(error).any(hyper::Error::is_parse) {
            Self::new(ErrorKind::Garbled, "the answer is not HTTP; check the address, and whether it needs https://")
        } else {
            Self::new(ErrorKind::Cut, "the connection was closed before the answer was complete")
        }
    }
}

/// What lies beneath an error, outermost first. An `io::Error` leaves what it wraps out of its own sources.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    std::iter::successors(error.source(), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}

fn find<T: StdError + 'static>(error: &reqwest::Error) -> impl Iterator<Item = &T> {
    causes(error).filter_map(|cause| cause.downcast_ref())
}

/// reqwest's own message is left out, as it quotes the URL.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the address is no URL".to_owned(), describe_io)
}

/// The system's words, without the error number.
pub(super) fn describe_io(error: &(impl Display + ?Sized)) -> String {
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

//! Requests and responses.

use std::fmt::{Display, Write};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::error::{Error, ErrorKind};
use crate::config::Token;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Longer than the 7 s that a server waits for a leader before it says that there is none.
const TIMEOUT: Duration = Duration::from_secs(10);
const BODY_LIMIT: usize = 64 << 20;

/// A request. Only text that is written in the program goes into its URL unencoded.
#[derive(Clone)]
pub struct Request {
    pub(super) method: Method,
    path: String,
    query: String,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: Bytes,
    /// Set to replace the connection's own token.
    pub(super) token: Option<Option<Token>>,
    pub(super) timeout: Duration,
    pub(super) limit: usize,
    pub(super) blocking: bool,
    /// How long the server is asked to hold it.
    pub(super) wait: Duration,
    pub(super) leave_reserve: bool,
}

impl Request {
    pub fn get(path: &'static str) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn new(method: Method, path: &'static str) -> Self {
        Self {
            method,
            path: path.to_owned(),
            query: String::new(),
            headers: Vec::new(),
            body: Bytes::new(),
            token: None,
            timeout: TIMEOUT,
            limit: BODY_LIMIT,
            blocking: false,
            wait: Duration::ZERO,
            leave_reserve: false,
        }
    }

    /// Adds a slash and one segment. A slash within it is encoded.
    pub fn segment(mut self, segment: &str) -> Self {
        self.path.push('/');
        self.path.extend(utf8_percent_encode(segment, RESERVED));
        self
    }

    /// Adds a slash and a path, whose own slashes stay.
    pub fn path(self, path: &str) -> Self {
        path.split('/').fold(self, Self::segment)
    }

    pub fn flag(mut self, name: &'static str) -> Self {
        self.query.push(if self.query.is_empty() { '?' } else { '&' });
        self.query.push_str(name);
        self
    }

    pub fn query(self, name: &str, value: impl Display) -> Self {
        let mut request = self.flag("");
        let (name, value) = (utf8_percent_encode(name, RESERVED), value.to_string());
        let _ = write!(request.query, "{name}={}", utf8_percent_encode(&value, RESERVED));
        request
    }

    pub fn query_if(self, name: &str, value: Option<impl Display>) -> Self {
        match value {
            Some(value) => self.query(name, value),
            None => self,
        }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    pub fn json(mut self, body: &serde_json::Value) -> Self {
        self.body = body.to_string().into();
        self.header("content-type", "application/json")
    }

    /// Sends this token, or none, in place of the connection's.
    pub fn token(mut self, token: Option<Token>) -> Self {
        self.token = Some(token);
        self
    }

    /// How long the answer may take to begin. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The most bytes that the body may have. The default is 64 MiB.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = bytes;
        self
    }

    /// Asks the server to answer once its index passes `index`, or after `wait`, to which it adds up to a sixteenth.
    pub fn blocking(mut self, index: u64, wait: Duration) -> Self {
        self.blocking = true;
        self.wait = wait;
        self.timeout = wait + wait / 16 + Duration::from_secs(3);
        self.query("index", index).query("wait", format_args!("{}ms", wait.as_millis()))
    }

    /// Whether to open a connection rather than take the one that the client keeps idle.
    pub fn leave_reserve(mut self, leave: bool) -> Self {
        self.leave_reserve = leave;
        self
    }

    /// Servers and proxies resolve dot segments, even encoded ones, and would then answer for another path.
    pub(super) fn target(&self, prefix: &str) -> Result<String, Error> {
        let is_dots = |part: &str| matches!(part, "." | "..");
        if self.path.split('/').flat_map(|segment| segment.split("%2F")).any(is_dots) {
            return Err(Error::new(ErrorKind::BadPath, "a path may not hold \".\" or \"..\" between its slashes"));
        }
        Ok([prefix, &self.path, &self.query].concat())
    }
}

/// An answer of any status. It has no `Debug` form, as its body may be secret.
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Whether the start of the body holds these words, for the errors that a server tells apart in no other way.
    pub fn says(&self, words: &str) -> bool {
        memchr::memmem::find(&self.body[..self.body.len().min(1024)], words.as_bytes()).is_some()
    }

    /// The parser's own message is left out, as it quotes the body.
    pub fn json<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        let garbled = || Error::new(ErrorKind::Garbled, "the answer is not the JSON that was expected");
        // Checked once as a whole, which is faster than string by string.
        serde_json::from_str(str::from_utf8(&self.body).map_err(|_| garbled())?).map_err(|_| garbled())
    }

    /// The status, and the server's reason if it gives one in plain text, as in `403 Forbidden: ACL not found`.
    pub fn complaint(&self) -> String {
        let name = http::StatusCode::from_u16(self.status).ok().and_then(|code| code.canonical_reason());
        let status = name.map_or_else(|| self.status.to_string(), |name| format!("{} {name}", self.status));
        let text = String::from_utf8_lossy(&self.body[..self.body.len().min(1024)]);
        let line = text.trim().lines().next().unwrap_or_default();
        if self.status < 400 || line.is_empty() || line.starts_with(['<', '{', '[']) {
            return status;
        }
        // How many servers passed the call on, and from which port, differ from one try to the next.
        let line = line.replace("rpc error making call: ", "").replace("rpc error: ", "");
        let words: Vec<_> = line.split_whitespace().filter(|word| !word.contains("->")).collect();
        let reason: String = words.join(" ").chars().filter(|c| !c.is_control()).take(240).collect();
        format!("{status}: {reason}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, body: &'static str) -> Response {
        Response { status, headers: HeaderMap::new(), body: body.into() }
    }

    #[test]
    fn data_never_becomes_url_syntax() {
        let request = Request::get("/v1/kv").path("a b/c?d#é").segment("x/y").flag("recurse").query("dc", "a&b=c");
        assert_eq!(request.target("/p").unwrap(), "/p/v1/kv/a%20b/c%3Fd%23%C3%A9/x%2Fy?recurse&dc=a%26b%3Dc");
    }

    #[test]
    fn a_dot_segment_is_refused() {
        assert!(Request::get("/v1/kv").path("a/../b").target("").is_err());
        assert!(Request::get("/v1/kv").path(".").target("").is_err());
        assert!(Request::get("/v1/health/service").segment("../../kv/x").target("").is_err());
        assert!(Request::get("/v1/kv").path("a/..b/.c").target("").is_ok());
    }

    #[test]
    fn a_complaint_is_one_stable_line() {
        let relayed = response(500, "rpc error making call: read tcp 10.0.0.1:5123->10.0.0.2:8300: reset\nmore");
        assert_eq!(relayed.complaint(), "500 Internal Server Error: read tcp reset");
        assert_eq!(response(502, "<html>nginx</html>").complaint(), "502 Bad Gateway");
        assert_eq!(response(200, "hunter2").complaint(), "200 OK");
    }

    #[test]
    fn a_parse_failure_does_not_quote_the_body() {
        assert!(!response(200, "\"hunter2\"").json::<u8>().unwrap_err().to_string().contains("hunter2"));
    }
}

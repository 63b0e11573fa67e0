//! The forms of a server's address.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::config::Token;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub place: Place,
    pub tls: bool,
    /// Put before every path, for a server behind a reverse proxy. Empty, or starts with a slash.
    pub prefix: String,
    /// The `user:password` of a URL.
    pub user: Option<Token>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// An IPv6 host has no brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl Address {
    /// `tls` says what a missing scheme means. The error never repeats the text, which may hold a password.
    pub fn parse(text: &str, tls: bool) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let tls = match scheme.to_ascii_lowercase().as_str() {
            "" | "tcp" => tls,
            "http" => false,
            "https" => true,
            "unix" if rest.is_empty() => return Err("unix:// needs the path of a socket".to_owned()),
            "unix" => {
                return Ok(Self { place: Place::Unix(rest.into()), tls: false, prefix: String::new(), user: None });
            }
            _ => return Err("the scheme must be http://, https:// or unix://".to_owned()),
        };
        let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if !prefix.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte)) {
            return Err("only a plain path may follow the host".to_owned());
        }
        let (user, authority) = match authority.rsplit_once('@') {
            Some((user, host)) => (Some(Token::new(percent_decode_str(user).decode_utf8_lossy())), host),
            None => (None, authority),
        };
        let (host, port) = split_port(authority)?;
        let place = Place::Tcp { host, port: port.unwrap_or(if tls { 443 } else { 80 }) };
        Ok(Self { place, tls, prefix: prefix.trim_end_matches('/').to_owned(), user })
    }

    pub fn host(&self) -> &str {
        match &self.place {
            Place::Tcp { host, .. } => host,
            Place::Unix(_) => "localhost",
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }
}

pub(super) fn split_port(authority: &str) -> Result<(String, Option<u16>), String> {
    let (host, port) = match authority.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => (host, None),
        Some((host, rest)) => (host, Some(rest.strip_prefix(':').ok_or("a colon must come before the port")?)),
        None if authority.matches(':').count() > 1 => {
            return Err("an IPv6 address needs brackets, as in [::1]:8500".to_owned());
        }
        None => authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port))),
    };
    let number = |port: &str| port.parse().ok().filter(|port| *port > 0).ok_or("the port must be from 1 to 65535");
    let port = port.map(number).transpose()?;
    if !host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:%".contains(&byte)) {
        return Err("the host holds a character that no host name can".to_owned());
    }
    match (host, port) {
        ("", None) => Err("there is no host".to_owned()),
        ("", _) => Ok(("127.0.0.1".to_owned(), port)),
        _ => Ok((host.to_ascii_lowercase(), port)),
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_read() {
        for (text, place, tls, prefix) in [
            ("consul:8500", "consul:8500", false, ""),
            (" HTTPS://Consul.example/ \n", "consul.example:443", true, ""),
            ("http://[::1]:8500/behind/proxy/", "[::1]:8500", false, "/behind/proxy"),
            (":8500", "127.0.0.1:8500", false, ""),
            ("unix:///run/consul.sock", "unix:///run/consul.sock", false, ""),
        ] {
            let address = Address::parse(text, false).unwrap();
            assert_eq!(
                (address.place.to_string().as_str(), address.tls, address.prefix.as_str()),
                (place, tls, prefix)
            );
        }
        assert!(Address::parse("consul:8501", true).unwrap().tls);
        assert_eq!(Address::parse("http://me:p%40ss@host", false).unwrap().user, Some(Token::new("me:p@ss")));
    }

    #[test]
    fn a_bad_address_is_refused_without_its_password() {
        for text in ["", "ftp://h", "h:0", "h:99999", "::1", "a b:1", "unix://", "http://me:hunter2@h:x", "h/a?b"] {
            assert!(!Address::parse(text, false).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}

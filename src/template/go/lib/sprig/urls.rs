//! Takes URLs apart and puts them together by the rules of Go's `net/url`, which normalises far less than a browser.

use std::io::Write;
use std::net::Ipv6Addr;

use memchr::{memchr, memchr_iter, memrchr};
use percent_encoding::percent_decode;

use super::dicts::dict;
use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::{Args, Context, Function, GoFault, Map, Result, Str, Value};

pub const FUNCTIONS: &[Function] =
    &[Function::new("sprig_urlParse", 1, take_apart), Function::new("sprig_urlJoin", 1, put_together)];

/// What needs no escape in each part, beside letters, digits and `-_.~`.
const IN_HOST: &[u8] = b"!$&'()*+,;=:[]<>\"";
const IN_PATH: &[u8] = b"$&+,/:;=@";
const IN_USER: &[u8] = b"$&+,;=";
const IN_FRAGMENT: &[u8] = b"$&+,/:;=?@!()*";

/// What is wrong with a URL. It quotes none of it, as a URL may hold a password.
type Flaw = &'static str;

fn fault(flaw: Flaw) -> GoFault {
    GoFault::new(format!("this is not a valid URL: {flaw}"))
}

fn is_plain(byte: u8, allowed: &[u8]) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) || allowed.contains(&byte)
}

fn escape(out: &mut Vec<u8>, text: &[u8], allowed: &[u8]) {
    for byte in text {
        let _ = if is_plain(*byte, allowed) { out.write_all(&[*byte]) } else { write!(out, "%{byte:02X}") };
    }
}

fn unescape(text: &[u8]) -> Result<Vec<u8>, Flaw> {
    let is_escape = |at: usize| text.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    if memchr_iter(b'%', text).all(is_escape) {
        Ok(percent_decode(text).collect())
    } else {
        Err("a % starts no escape")
    }
}

fn cut(text: &[u8], mark: u8) -> (&[u8], &[u8]) {
    memchr(mark, text).map_or((text, &[]), |at| (&text[..at], &text[at + 1..]))
}

fn take_apart(_: &mut Context, args: Args) -> Result<Value> {
    let url = parse(args.str(0)?).map_err(fault)?;
    let name = without_port(&url.host);
    let parts = [
        ("scheme", &*url.scheme),
        ("userinfo", &url.user),
        ("host", &url.host),
        ("hostname", in_brackets(name).unwrap_or(name)),
        ("path", &url.path),
        ("query", url.query),
        ("opaque", url.opaque),
        ("fragment", &url.fragment),
    ];
    Ok(Map::new(parts.map(|(key, part)| (key, Value::str(part)))).into())
}

#[derive(Default)]
struct Url<'a> {
    scheme: Vec<u8>,
    user: Vec<u8>,
    host: Vec<u8>,
    path: Vec<u8>,
    query: &'a [u8],
    opaque: &'a [u8],
    fragment: Vec<u8>,
}

fn parse(text: &[u8]) -> Result<Url<'_>, Flaw> {
    let (text, fragment) = cut(text, b'#');
    if text.iter().any(u8::is_ascii_control) {
        return Err("it has a control character");
    }
    let (mut rest, query) = cut(text, b'?');
    let mut url = Url { query, fragment: unescape(fragment)?, ..Url::default() };
    if has_colon_first(rest) {
        let (scheme, after) = cut(rest, b':');
        let fits = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        if !scheme.first().is_some_and(u8::is_ascii_alphabetic) || !scheme.iter().all(fits) {
            return Err("what stands before its first colon is no scheme");
        }
        (url.scheme, rest) = (scheme.to_ascii_lowercase(), after);
        if !rest.starts_with(b"/") {
            return Ok(Url { opaque: rest, ..url });
        }
    }
    if let Some(after) = rest.strip_prefix(b"//").filter(|after| !url.scheme.is_empty() || !after.starts_with(b"/")) {
        let mut host;
        (host, rest) = after.split_at(memchr(b'/', after).unwrap_or(after.len()));
        if let Some(at) = memrchr(b'@', host) {
            (url.user, host) = (user(&host[..at])?, &host[at + 1..]);
        }
        url.host = read_host(host, &url.scheme)?;
    }
    Ok(Url { path: unescape(rest)?, ..url })
}

/// Whether there is a colon before any slash.
fn has_colon_first(text: &[u8]) -> bool {
    cut(text, b'/').0.contains(&b':')
}

/// A user and any password, with just the escapes that they need.
fn user(text: &[u8]) -> Result<Vec<u8>, Flaw> {
    if !text.iter().all(|byte| is_plain(*byte, b":!$&'()*+,;=%@")) {
        return Err("its user or password has a character that needs an escape");
    }
    let mut out = Vec::new();
    for part in text.splitn(2, |byte| *byte == b':') {
        escape(&mut out, &unescape(part)?, IN_USER);
        out.push(b':');
    }
    out.pop();
    Ok(out)
}

fn without_port(host: &[u8]) -> &[u8] {
    memrchr(b':', host).filter(|at| host[at + 1..].iter().all(u8::is_ascii_digit)).map_or(host, |at| &host[..at])
}

fn in_brackets(name: &[u8]) -> Option<&[u8]> {
    name.strip_prefix(b"[")?.strip_suffix(b"]")
}

fn read_host(host: &[u8], scheme: &[u8]) -> Result<Vec<u8>, Flaw> {
    let name = without_port(host);
    if name.contains(&b'[') {
        let inside = in_brackets(name).filter(|inside| !inside.contains(&b'[') && !inside.contains(&b']'));
        let address = inside.and_then(|inside| str::from_utf8(cut(inside, b'%').0).ok());
        address.and_then(|address| address.parse::<Ipv6Addr>().ok()).ok_or("its brackets hold no IPv6 address")?;
    } else if name.contains(&b':') && (name == host || matches!(scheme, b"http" | b"https")) {
        return Err("its port is not a number");
    }
    let escapes_ascii = |at: usize| !host[at..].starts_with(b"%25") && matches!(host.get(at + 1), Some(b'0'..=b'7'));
    let fits = |(at, byte): (usize, &u8)| match byte {
        b'%' => !escapes_ascii(at),
        _ => !byte.is_ascii() || is_plain(*byte, IN_HOST),
    };
    if host.iter().enumerate().all(fits) { unescape(host) } else { Err("its host has a character that no host can") }
}

fn put_together(_: &mut Context, args: Args) -> Result<Value> {
    let parts = dict(args, 0)?;
    let part = |key: &'static str| match parts.get(key) {
        None => Ok(Str::EMPTY),
        Some(value) => value.as_str().cloned().ok_or_else(|| GoFault::new(format!("the {key} must be a string"))),
    };
    let (scheme, host, path, opaque) = (part("scheme")?, part("host")?, part("path")?, part("opaque")?);
    let (user, query, fragment) = (user(&part("userinfo")?).map_err(fault)?, part("query")?, part("fragment")?);
    let mut out = scheme.to_vec();
    out.extend((!scheme.is_empty()).then_some(b':'));
    out.extend_from_slice(&opaque);
    if opaque.is_empty() {
        if !host.is_empty() || !user.is_empty() || (!scheme.is_empty() && !path.is_empty()) {
            out.extend_from_slice(b"//");
            out.extend_from_slice(&user);
            out.extend((!user.is_empty()).then_some(b'@'));
            escape(&mut out, &host, IN_HOST);
        }
        if !host.is_empty() && path.first().is_some_and(|first| *first != b'/') {
            out.push(b'/');
        } else if out.is_empty() && has_colon_first(&path) {
            out.extend_from_slice(b"./");
        }
        escape(&mut out, &path, if &*path == b"*" { b"*" } else { IN_PATH });
    }
    out.extend((!query.is_empty()).then_some(b'?'));
    out.extend_from_slice(&query);
    out.extend((!fragment.is_empty()).then_some(b'#'));
    escape(&mut out, &fragment, IN_FRAGMENT);
    check_bytes(out.len()).map(|()| out.into())
}

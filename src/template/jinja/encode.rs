//! Filters that encode, quote and hash text.

use std::borrow::Cow;

use data_encoding::{BASE64, BASE64_NOPAD, BASE64URL, HEXLOWER};
use hmac::{KeyInit, Mac, SimpleHmac};
use minijinja::Value;
use minijinja::value::ValueKind;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use sha2::digest::Digest;
use sha2::digest::common::BlockSizeUser;

use super::call::Args;
use super::convert::from_bytes;
use super::fault::{JinjaFault, not_text};
use super::fuel;
use super::values::pairs;
use crate::template::functions::shell_quote;

/// All that has a meaning in any part of a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub fn text(value: &Value) -> Result<Cow<'_, str>, JinjaFault> {
    match value.kind() {
        ValueKind::String => Ok(value.as_str().unwrap_or_default().into()),
        ValueKind::Number | ValueKind::Bool | ValueKind::Undefined => Ok(value.to_string().into()),
        ValueKind::Bytes => Err(not_text()),
        kind => Err(JinjaFault::new(format!("expected text, not a value of the kind \"{kind}\""))),
    }
}

pub fn bytes(value: &Value) -> Result<Cow<'_, [u8]>, JinjaFault> {
    fuel::spend(value.as_bytes().map_or(0, <[u8]>::len) / 64)?;
    value.as_bytes().map_or_else(|| Ok(text(value)?.into_owned().into_bytes().into()), |bytes| Ok(bytes.into()))
}

pub fn to_base64(value: &Value, url: bool) -> Result<Value, JinjaFault> {
    Ok(if url { BASE64URL } else { BASE64 }.encode(&bytes(value)?).into())
}

/// In either alphabet, with or without padding and line breaks.
pub fn from_base64(value: &Value) -> Result<Value, JinjaFault> {
    let mut plain = text(value)?.replace('-', "+").replace('_', "/");
    plain.retain(|c| !c.is_ascii_whitespace());
    let decoded = BASE64_NOPAD.decode(plain.trim_end_matches('=').as_bytes());
    Ok(from_bytes(&decoded.map_err(|error| JinjaFault::quoting("the text is not base64", error))?))
}

pub fn to_hex(value: &Value) -> Result<Value, JinjaFault> {
    Ok(HEXLOWER.encode(&bytes(value)?).into())
}

fn digest(bytes: &[u8], args: &Args) -> Value {
    if args.flag("base64") { BASE64.encode(bytes) } else { HEXLOWER.encode(bytes) }.into()
}

pub fn hash<D: Digest>(value: &Value, args: &Args) -> Result<Value, JinjaFault> {
    Ok(digest(&D::digest(bytes(value)?), args))
}

pub fn hmac(value: &Value, args: &Args) -> Result<Value, JinjaFault> {
    fn sign<D: Digest + BlockSizeUser>(value: &Value, args: &Args) -> Result<Value, JinjaFault> {
        let key = bytes(args.get("key").ok_or_else(|| args.wrong("key", "text"))?)?;
        let mac = SimpleHmac::<D>::new_from_slice(&key).map_err(|_| args.wrong("key", "text"))?;
        Ok(digest(&mac.chain_update(bytes(value)?).finalize().into_bytes(), args))
    }
    match args.text("algorithm")?.unwrap_or_default().to_ascii_lowercase().as_str() {
        "" | "sha256" => sign::<sha2::Sha256>(value, args),
        "sha512" => sign::<sha2::Sha512>(value, args),
        "sha1" => sign::<sha1::Sha1>(value, args),
        "md5" => sign::<md5::Md5>(value, args),
        _ => Err(args.wrong("algorithm", "sha256, sha512, sha1 or md5")),
    }
}

/// A list gives one word for each item.
pub fn shell(value: &Value) -> Result<Value, JinjaFault> {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return Ok(shell_quote(&text(value)?).into());
    }
    super::values::check(value)?;
    let words = value.try_iter().into_iter().flatten().map(|item| Ok(shell_quote(&text(&item)?)));
    Ok(words.collect::<Result<Vec<_>, JinjaFault>>()?.join(" ").into())
}

/// A map gives a query string.
pub fn to_url(value: &Value) -> Result<Value, JinjaFault> {
    let encode =
        |value: &Value| Ok::<_, JinjaFault>(percent_encoding::percent_encode(&bytes(value)?, RESERVED).to_string());
    if value.kind() != ValueKind::Map {
        return Ok(encode(value)?.into());
    }
    super::values::check(value)?;
    let fields = pairs(value).map(|(name, value)| Ok(format!("{}={}", encode(&name)?, encode(&value)?)));
    Ok(fields.collect::<Result<Vec<_>, JinjaFault>>()?.join("&").into())
}

pub fn from_url(value: &Value) -> Result<Value, JinjaFault> {
    Ok(from_bytes(&Cow::from(percent_encoding::percent_decode(&bytes(value)?))))
}

pub fn html(value: &Value) -> Result<Value, JinjaFault> {
    Ok(minijinja::HtmlEscape(&text(value)?).to_string().into())
}

/// A name that every env format can carry.
pub fn env_name(value: &Value) -> Result<Value, JinjaFault> {
    let text = text(value)?;
    let lead = (!text.starts_with(|c: char| !c.is_ascii_digit())).then_some('_');
    let rest = text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' });
    Ok(lead.into_iter().chain(rest).collect::<String>().into())
}

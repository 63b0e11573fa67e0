//! Functions that parse, encode and hash.

use data_encoding::HEXLOWER;
use hmac::{Hmac, KeyInit, Mac};
use md5::Md5;
use sha2::{Digest, Sha256};

use super::codec::base64::{self, STANDARD, URL_SAFE};
use super::text::trim_space;
use crate::template::go::lang::syntax::parse_float;
use crate::template::go::lang::{Args, Context, Function, GoFault, Map, Result, Str, Value};
use crate::template::go::lib::codec::json::{self, Style};
use crate::template::go::lib::codec::{toml, yaml};

pub const FUNCTIONS: &[Function] = &[
    Function::new("base64Decode", 1, |_, args| Ok(base64::decode(args.str(0)?, &STANDARD)?.into())),
    Function::new("base64Encode", 1, |_, args| Ok(base64::encode(args.str(0)?, &STANDARD)?.into())),
    Function::new("base64URLDecode", 1, |_, args| Ok(base64::decode(args.str(0)?, &URL_SAFE)?.into())),
    Function::new("base64URLEncode", 1, |_, args| Ok(base64::encode(args.str(0)?, &URL_SAFE)?.into())),
    Function::new("md5sum", 1, |_, args| Ok(HEXLOWER.encode(&Md5::digest(&**args.str(0)?)).into())),
    Function::new("sha256Hex", 1, |_, args| Ok(HEXLOWER.encode(&Sha256::digest(&**args.str(0)?)).into())),
    Function::new("hmacSHA256Hex", 2, hmac_sha256),
    Function::new("parseBool", 1, |_, args| parse(args.str(0)?, "true or false", parse_bool).map(Value::Bool)),
    Function::new("parseFloat", 1, |_, args| parse(args.str(0)?, "a number", parse_float).map(Value::Float)),
    Function::new("parseInt", 1, |_, args| parse_int(args.str(0)?).map(Value::int64)),
    Function::new("parseUint", 1, |_, args| parse(args.str(0)?, "a whole number", parse_uint).map(Value::uint64)),
    Function::new("parseJSON", 1, |_, args| parse_document(args.str(0)?, json::read)),
    Function::new("parseYAML", 1, |_, args| parse_document(args.str(0)?, yaml::read)),
    Function::new("toJSON", 1, |_, args| to_json(args, false, true)),
    Function::new("toJSONPretty", 1, |_, args| to_json(args, true, true)),
    Function::new("toUnescapedJSON", 1, |_, args| to_json(args, false, false)),
    Function::new("toUnescapedJSONPretty", 1, |_, args| to_json(args, true, false)),
    Function::new("toTOML", 1, |_, args| Ok(trim_space(&toml::write(&args[0])?).into())),
    Function::new("toYAML", 1, |_, args| Ok(trim_space(&yaml::write(&args[0])?).into())),
];

fn hmac_sha256(_: &mut Context, args: Args) -> Result<Value> {
    let mac = Hmac::<Sha256>::new_from_slice(args.str(1)?).map_err(|_| GoFault::new("the key can't be used"))?;
    Ok(HEXLOWER.encode(&mac.chain_update(&**args.str(0)?).finalize().into_bytes()).into())
}

/// An empty string is the zero value.
fn parse<T: Default>(text: &Str, wanted: &str, read: fn(&str) -> Option<T>) -> Result<T> {
    let parsed = if text.is_empty() { Some(T::default()) } else { read(&text.text()) };
    parsed.ok_or_else(|| GoFault::new(format!("this is not {wanted}")).detail(format_args!("{text:?}")))
}

pub fn parse_int(text: &Str) -> Result<i64> {
    parse(text, "an integer", |text| text.parse().ok())
}

fn parse_uint(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// Go's `strconv.ParseBool`.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

fn parse_document(text: &Str, read: fn(&Str) -> Result<Value>) -> Result<Value> {
    if text.is_empty() { Ok(Map::empty().into()) } else { read(text) }
}

fn to_json(args: Args, pretty: bool, escape_html: bool) -> Result<Value> {
    json::write(&args[0], Style { pretty, escape_html }).map(Value::Str)
}

//! JSON, base64 and base32.

use std::sync::LazyLock;

use data_encoding::{BASE32, BASE32_NOPAD, Encoding};

use crate::template::functions::lenient;
use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::{Args, Context, Function, Result, Value};
use crate::template::go::lib::codec::base64::{self, STANDARD};
use crate::template::go::lib::codec::json::{self, Style};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_fromJson", 1, |_, args| Ok(json::read(args.str(0)?).unwrap_or_default())),
    Function::new("sprig_mustFromJson", 1, |_, args| json::read(args.str(0)?)),
    Function::new("sprig_toJson", 1, |_, args| to_json(args, PLAIN)),
    Function::new("sprig_mustToJson", 1, |_, args| to_json(args, PLAIN)),
    Function::new("sprig_toPrettyJson", 1, |_, args| to_json(args, PRETTY)),
    Function::new("sprig_mustToPrettyJson", 1, |_, args| to_json(args, PRETTY)),
    Function::new("sprig_toRawJson", 1, |_, args| to_json(args, RAW)),
    Function::new("sprig_mustToRawJson", 1, |_, args| to_json(args, RAW)),
    Function::new("sprig_b64enc", 1, |_, args| Ok(base64::encode(args.str(0)?, &STANDARD)?.into())),
    Function::new("sprig_b64dec", 1, |_, args| {
        let text = args.str(0)?;
        Ok(base64::decode(text, &STANDARD).map_or_else(|_| complaint(64, base64_flaw(text)), Value::Str))
    }),
    Function::new("sprig_b32enc", 1, |_, args| {
        check_bytes(args.str(0)?.len() / 5 * 8)?;
        Ok(BASE32.encode(args.str(0)?).into())
    }),
    Function::new("sprig_b32dec", 1, base32_decode),
];

const PLAIN: Style = Style { pretty: false, escape_html: true };
const PRETTY: Style = Style { pretty: true, ..PLAIN };
const RAW: Style = Style { escape_html: false, ..PLAIN };

fn to_json(args: Args, style: Style) -> Result<Value> {
    json::write(&args[0], style).map(Value::Str)
}

/// Sprig's decoders never fail: Go's error is their result.
fn complaint(base: u8, at: usize) -> Value {
    format!("illegal base{base} data at input byte {at}").into()
}

fn is_line_break(byte: u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// The byte that Go blames, in text that is not base64.
fn base64_flaw(text: &[u8]) -> usize {
    let mut bytes = text.iter().copied().enumerate().filter(|(_, byte)| !is_line_break(*byte));
    let mut in_group = 0;
    let other = bytes.find(|(_, byte)| {
        let is_digit = byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/');
        in_group = (in_group + usize::from(is_digit)) % 4;
        !is_digit
    });
    let after_padding = match (other, in_group) {
        (None, _) => return text.len() - in_group,
        (Some((_, b'=')), 3) => bytes.next(),
        (Some((_, b'=')), 2) => match bytes.next() {
            Some((_, b'=')) => bytes.next(),
            second => return second.map_or(text.len(), |(at, _)| at - 1),
        },
        (Some((at, _)), _) => return at,
    };
    after_padding.map_or(text.len(), |(at, _)| at)
}

fn base32_decode(_: &mut Context, args: Args) -> Result<Value> {
    static LENIENT: LazyLock<Encoding> = LazyLock::new(|| lenient(BASE32_NOPAD, ""));
    let text: Vec<u8> = args.str(0)?.iter().copied().filter(|byte| !is_line_break(*byte)).collect();
    let end = text.iter().position(|byte| !matches!(byte, b'A'..=b'Z' | b'2'..=b'7')).unwrap_or(text.len());
    let (in_group, padding) = (end % 8, &text[end..]);
    let flaw = match padding {
        [] => (in_group > 0).then_some(end - in_group),
        [b'=', ..] if in_group >= 2 && padding.len() <= 8 => match padding.get(..8 - in_group) {
            Some(padding) => padding.iter().position(|byte| *byte != b'=').map(|at| end + at - 1),
            None => Some(text.len()),
        },
        _ => Some(end),
    };
    Ok(match flaw {
        Some(at) => complaint(32, at),
        None => LENIENT.decode(&text[..end]).map_or_else(|_| complaint(32, end), Value::from),
    })
}

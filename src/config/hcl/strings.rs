//! The three ways to write text: HCL's quotes, its heredocs, and JSON's quotes. Each reads from its first character.

/// Where reading stopped, as a byte offset, and why.
pub type StringError = (usize, &'static str);

/// The text, and how many bytes it was written in.
pub type Read = Result<(String, usize), StringError>;

const UNCLOSED: StringError = (0, "this quote is never closed");

/// Go's escapes apply, except inside `${ ... }`, which is kept as written and may hold quotes.
pub fn quoted(source: &str) -> Read {
    let bytes = source.as_bytes();
    let (mut text, mut at) = (Vec::new(), 1);
    loop {
        at += match &bytes[at..] {
            [] | [b'\n', ..] => return Err(UNCLOSED),
            [b'"', ..] => break,
            [b'\\', ..] => {
                escape(&source[at..], &mut text).ok_or((at, "unknown escape; a backslash is written \\\\"))?
            }
            rest @ [b'$', b'{', ..] => {
                let length = braced(rest).ok_or((at, "this ${ is never closed"))?;
                text.extend_from_slice(&rest[..length]);
                length
            }
            [byte, ..] => {
                text.push(*byte);
                1
            }
        };
    }
    String::from_utf8(text).map(|text| (text, at + 1)).map_err(|_| (0, "the escapes in this text are not UTF-8"))
}

/// The length of `${ ... }`, with the braces inside it.
fn braced(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0usize;
    let end = bytes.iter().position(|byte| {
        depth = depth + usize::from(*byte == b'{') - usize::from(*byte == b'}');
        *byte == b'}' && depth == 0
    })?;
    Some(end + 1)
}

/// Adds what the escape at the start of `source` stands for, and gives its length.
fn escape(source: &str, text: &mut Vec<u8>) -> Option<usize> {
    let number = |from: usize, to: usize, radix| {
        let digits = source.get(from..to).filter(|digits| digits.chars().all(|c| c.is_digit(radix)))?;
        u32::from_str_radix(digits, radix).ok()
    };
    let (byte, length) = match *source.as_bytes().get(1)? {
        b'a' => (0x07, 2),
        b'b' => (0x08, 2),
        b'f' => (0x0c, 2),
        b'n' => (b'\n', 2),
        b'r' => (b'\r', 2),
        b't' => (b'\t', 2),
        b'v' => (0x0b, 2),
        byte @ (b'\\' | b'"') => (byte, 2),
        b'x' => (u8::try_from(number(2, 4, 16)?).ok()?, 4),
        b'0'..=b'7' => (u8::try_from(number(1, 4, 8)?).ok()?, 4),
        letter @ (b'u' | b'U') => {
            let length = if letter == b'u' { 6 } else { 10 };
            text.extend_from_slice(char::from_u32(number(2, length, 16)?)?.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(length);
        }
        _ => return None,
    };
    text.push(byte);
    Some(length)
}

/// With `<<-`, every line loses the closing marker's indent, provided that every line has it.
pub fn heredoc(source: &str) -> Read {
    let (opening, body) = source.split_once('\n').unwrap_or((source, ""));
    let marker = opening.strip_prefix("<<").ok_or((0, "expected a value"))?.trim_end();
    let (unindent, marker) = marker.strip_prefix('-').map_or((false, marker), |marker| (true, marker));
    if marker.is_empty() || !marker.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return Err((0, "a heredoc begins with << and a marker such as EOF, at the end of a line"));
    }
    let mut length = 0;
    for line in body.split_inclusive('\n') {
        if line.trim() == marker {
            let (content, indent) = (&body[..length], &line[..line.len() - line.trim_start().len()]);
            let text = if unindent {
                let lines = content.split_inclusive('\n').map(|line| line.strip_prefix(indent));
                lines.collect::<Option<String>>().unwrap_or_else(|| content.to_owned())
            } else {
                [content, indent].concat()
            };
            return Ok((text, opening.len() + 1 + length + line.len()));
        }
        length += line.len();
    }
    Err((0, "this heredoc's closing marker is missing"))
}

pub fn json(source: &str) -> Read {
    let mut escaped = false;
    let end = source.bytes().skip(1).position(|byte| {
        let ends = byte == b'\n' || (byte == b'"' && !escaped);
        escaped = byte == b'\\' && !escaped;
        ends
    });
    let written = end.map(|end| &source[..end + 2]).filter(|written| written.ends_with('"')).ok_or(UNCLOSED)?;
    let text = serde_json::from_str(written).map_err(|_| (0, "this text holds a bad escape or a control character"))?;
    Ok((text, written.len()))
}

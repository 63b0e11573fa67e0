//! Reads Go's numbers, characters and strings.

use super::{Literal, Term};
use crate::template::go::lang::value::{push_char, runes};

/// A number, typed by the way that it is written.
pub fn number(text: &str) -> Option<Term> {
    if let Some(parts) = text.strip_suffix('i') {
        let is_sign =
            |at: &usize| matches!(parts.as_bytes()[at - 1..], [before, b'+' | b'-', ..] if !b"eEpP".contains(&before));
        let (real, imaginary) = (1..parts.len()).find(is_sign).map_or(("0", parts), |at| parts.split_at(at));
        return Some(Term::Literal(Literal::Complex(float(real)?, float(imaginary)?)));
    }
    match parse_integer(text).map(|number| (i64::try_from(number), u64::try_from(number))) {
        Some((Ok(number), _)) => Some(Term::Literal(Literal::Int(number))),
        Some((_, Ok(_))) => Some(Term::Broken(format!("{text} is too large for an int"))),
        None if text.contains(['.', 'e', 'E', 'p', 'P']) => Some(Term::Literal(Literal::Float(float(text)?))),
        _ => None,
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// Removes underscores, which may stand only between digits, or after the prefix of a base.
fn without_underscores(text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase();
    let digits = split_sign(&text).1.as_bytes();
    let prefixed = matches!(digits, [b'0', b'x' | b'o' | b'b', ..]);
    let radix = if digits.starts_with(b"0x") { 16 } else { 10 };
    let is_digit = |at: usize| digits.get(at).is_some_and(|byte| char::from(*byte).is_digit(radix));
    let fits = |at: usize| at > 0 && (is_digit(at - 1) || (prefixed && at == 2)) && is_digit(at + 1);
    (0..digits.len()).all(|at| digits[at] != b'_' || fits(at)).then(|| text.replace('_', ""))
}

/// An integer in any of Go's bases, of at most 64 bits and a sign.
pub fn parse_integer(text: &str) -> Option<i128> {
    let text = without_underscores(text)?;
    let (negative, digits) = split_sign(&text);
    let (radix, digits) = match digits.as_bytes() {
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', b'o', ..] => (8, &digits[2..]),
        [b'0', b'b', ..] => (2, &digits[2..]),
        [b'0', ..] => (8, digits),
        _ => (10, digits),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Some(if negative { -magnitude } else { magnitude })
}

fn float(text: &str) -> Option<f64> {
    parse_float(text).filter(|number| number.is_finite())
}

/// As Go's `strconv.ParseFloat`: decimal, hexadecimal, `inf` or `nan`. A number too large for a float is refused.
pub fn parse_float(text: &str) -> Option<f64> {
    let text = without_underscores(text)?;
    let (negative, unsigned) = split_sign(&text);
    let Some(hex) = unsigned.strip_prefix("0x") else {
        return text
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() || text == "nan" || unsigned.starts_with('i'));
    };
    let (mantissa, exponent) = hex.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok().filter(|_| !whole.starts_with('+'))?;
    let exponent = exponent.parse::<i32>().ok()?.clamp(-2000, 2000) - 4 * fraction.len() as i32;
    // In two steps, as the power of two may be out of range when the product is not.
    let magnitude = digits as f64 * 2f64.powi(exponent / 2) * 2f64.powi(exponent - exponent / 2);
    magnitude.is_finite().then_some(if negative { -magnitude } else { magnitude })
}

/// The bytes of a string, given with its quotes.
pub fn string(quoted: &[u8]) -> Option<Vec<u8>> {
    let [quote, inside @ .., _] = quoted else { return None };
    if *quote == b'`' {
        return Some(inside.iter().copied().filter(|byte| *byte != b'\r').collect());
    }
    let (mut out, mut rest) = (Vec::new(), inside);
    while !rest.is_empty() {
        match next_unit(&mut rest, b'"')? {
            Unit::Char(c) => push_char(&mut out, c),
            Unit::Byte(byte) => out.push(byte),
        }
    }
    Some(out)
}

/// The code of a character, given with its quotes.
pub fn character(quoted: &[u8]) -> Option<i64> {
    let mut rest = quoted.get(1..quoted.len() - 1)?;
    let code = match next_unit(&mut rest, b'\'')? {
        Unit::Char(c) => u32::from(c),
        Unit::Byte(byte) => u32::from(byte),
    };
    rest.is_empty().then_some(code.into())
}

enum Unit {
    Char(char),
    Byte(u8),
}

fn next_unit(rest: &mut &[u8], quote: u8) -> Option<Unit> {
    let code = |from: usize, to: usize, radix: u32| {
        rest.get(from..to)?
            .iter()
            .try_fold(0, |code: u32, digit| Some(code * radix + char::from(*digit).to_digit(radix)?))
    };
    let (unit, len) = match **rest {
        [b'\\', b'x', ..] => (Unit::Byte(code(2, 4, 16)? as u8), 4),
        [b'\\', b'0'..=b'7', ..] => (Unit::Byte(code(1, 4, 8)?.try_into().ok()?), 4),
        [b'\\', b'u', ..] => (Unit::Char(char::from_u32(code(2, 6, 16)?)?), 6),
        [b'\\', b'U', ..] => (Unit::Char(char::from_u32(code(2, 10, 16)?)?), 10),
        [b'\\', escaped, ..] if escaped == quote || escaped == b'\\' => (Unit::Byte(escaped), 2),
        [b'\\', escaped, ..] => (Unit::Byte(7 + b"abtnvfr".iter().position(|known| *known == escaped)? as u8), 2),
        _ => {
            let (c, bytes) = runes(&rest[..rest.len().min(4)]).next()?;
            (Unit::Char(c.unwrap_or(char::REPLACEMENT_CHARACTER)), bytes.len())
        }
    };
    *rest = &rest[len..];
    Some(unit)
}

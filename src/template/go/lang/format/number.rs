//! Writes integers and floats as Go does.

use super::printer::Printer;
use super::quote::{is_printable, quote};

pub fn push_decimal(out: &mut Vec<u8>, mut number: u64) {
    let (mut digits, mut start) = ([b'0'; 20], 20);
    while number > 0 || start == 20 {
        start -= 1;
        digits[start] += (number % 10) as u8;
        number /= 10;
    }
    out.extend_from_slice(&digits[start..]);
}

/// A float that prints just as this integer does. Most numbers from JSON are such.
pub fn small_whole(number: f64) -> Option<u64> {
    let whole = u64::from(number as u32);
    (whole < 1_000_000 && (whole as f64).to_bits() == number.to_bits()).then_some(whole)
}

/// Go's `strconv.FormatFloat` for a finite number and the formats `b`, `e`, `f`, `g` and `x`. With no precision, the
/// fewest digits that read back as the same number.
pub fn float_text(number: f64, format: char, precision: Option<usize>) -> String {
    let sign = if number.is_sign_negative() { "-" } else { "" };
    let number = number.abs();
    // No float has digits other than zeros this far out, and Rust refuses a much greater precision.
    let exact = precision.map(|precision| precision.min(1100));
    let zeros = "0".repeat(precision.unwrap_or(0) - exact.unwrap_or(0));
    let text = match (format, exact) {
        ('f', Some(exact)) => format!("{number:.exact$}{zeros}"),
        ('f', None) => shortest_plain(number),
        ('e', _) => {
            let (mantissa, exponent) = scientific(number, exact);
            format!("{mantissa}{zeros}e{exponent:+03}")
        }
        ('b', _) => {
            let (mantissa, exponent) = binary(number);
            format!("{mantissa}p{:+}", exponent - 52)
        }
        ('x', _) => hexadecimal(number, precision),
        _ => general(number, exact.map(|exact| exact.max(1))),
    };
    format!("{sign}{text}")
}

/// The fewest digits that read back as the number. Of two that are as near, Rust takes the upper and Go the even one.
fn shortest(number: f64) -> String {
    let text = format!("{number:e}");
    let decimals = text.find('e').unwrap_or(0).saturating_sub(2);
    nearest(number, text, || format!("{number:.decimals$e}"))
}

fn shortest_plain(number: f64) -> String {
    let text = number.to_string();
    let Some(decimals) = text.split_once('.').map(|(_, fraction)| fraction.len()) else { return text };
    nearest(number, text, || format!("{number:.decimals$}"))
}

fn nearest(number: f64, text: String, rounded: impl FnOnce() -> String) -> String {
    // A tie takes nearly all the digits that a float has.
    (text.len() > 15).then(rounded).filter(|rounded| rounded.parse() == Ok(number)).unwrap_or(text)
}

fn scientific(number: f64, decimals: Option<usize>) -> (String, i32) {
    let text = decimals.map_or_else(|| shortest(number), |decimals| format!("{number:.decimals$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

fn general(number: f64, significant: Option<usize>) -> String {
    let (mantissa, exponent) = scientific(number, significant.map(|significant| significant - 1));
    let mantissa =
        if mantissa.contains('.') { mantissa.trim_end_matches('0').trim_end_matches('.') } else { &mantissa };
    if exponent < -4 || exponent >= significant.map_or(6, |significant| significant as i32) {
        return format!("{mantissa}e{exponent:+03}");
    }
    let (digits, point) = (mantissa.replace('.', ""), exponent.unsigned_abs() as usize + 1);
    match digits.split_at_checked(point) {
        _ if exponent < 0 => format!("0.{}{digits}", "0".repeat(point - 2)),
        Some((whole, fraction)) if !fraction.is_empty() => format!("{whole}.{fraction}"),
        _ => format!("{digits:0<point$}"),
    }
}

/// The 53 bits of the mantissa, and the power of two that its first has.
fn binary(number: f64) -> (u64, i32) {
    let (fraction, exponent) = (number.to_bits() & ((1 << 52) - 1), (number.to_bits() >> 52) as i32);
    if exponent == 0 { (fraction, -1022) } else { (fraction | 1 << 52, exponent - 1023) }
}

fn hexadecimal(number: f64, precision: Option<usize>) -> String {
    let (mut mantissa, mut exponent) = binary(number);
    if mantissa == 0 {
        exponent = 0;
    } else {
        let shift = mantissa.leading_zeros() - 11;
        (mantissa, exponent) = (mantissa << shift, exponent - shift as i32);
    }
    if let Some(precision @ ..13) = precision {
        let unit = 1u64 << (52 - 4 * precision);
        mantissa = (mantissa + unit / 2 - 1 + (mantissa / unit) % 2) / unit * unit;
        if mantissa >> 53 != 0 {
            (mantissa, exponent) = (mantissa >> 1, exponent + 1);
        }
    }
    let fraction = format!("{:013x}", mantissa & ((1 << 52) - 1));
    let fraction = fraction.trim_end_matches('0');
    let zeros = "0".repeat(precision.unwrap_or(0).saturating_sub(fraction.len()));
    let point = if fraction.is_empty() && zeros.is_empty() { "" } else { "." };
    format!("0x{}{point}{fraction}{zeros}p{exponent:+03}", mantissa >> 52)
}

impl Printer<'_> {
    fn sign(&self, negative: bool) -> &'static str {
        match (negative, self.spec.plus, self.spec.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (_, _, true) => " ",
            _ => "",
        }
    }

    /// False if integers have no such verb.
    pub(super) fn integer(&mut self, number: i128, unsigned: bool, verb: char) -> bool {
        let (spec, magnitude) = (self.spec, number.unsigned_abs() as u64);
        if matches!(verb, 'v' | 'd') && number >= 0 && spec == super::Spec::default() {
            push_decimal(self.out, magnitude);
            return true;
        }
        let c = u32::try_from(number).ok().and_then(char::from_u32);
        let (prefix, digits) = match verb {
            'v' if unsigned && spec.go_syntax => ("0x", format!("{magnitude:x}")),
            'v' | 'd' => ("", magnitude.to_string()),
            'b' => (if spec.sharp { "0b" } else { "" }, format!("{magnitude:b}")),
            'o' | 'O' => (if verb == 'O' { "0o" } else { "" }, format!("{magnitude:o}")),
            'x' => (if spec.sharp { "0x" } else { "" }, format!("{magnitude:x}")),
            'X' => (if spec.sharp { "0X" } else { "" }, format!("{magnitude:X}")),
            'c' | 'q' => {
                let text = c.unwrap_or(char::REPLACEMENT_CHARACTER).to_string();
                let mut quoted = Vec::new();
                quote(&mut quoted, text.as_bytes(), '\'', spec.plus);
                self.pad(if verb == 'q' { &quoted } else { text.as_bytes() });
                return true;
            }
            'U' => {
                let digits = format!("{:04X}", number as u64);
                let zeros = "0".repeat(spec.precision.unwrap_or(0).saturating_sub(digits.len()));
                let shown =
                    c.filter(|c| spec.sharp && is_printable(*c)).map_or_else(String::new, |c| format!(" '{c}'"));
                self.pad_with(b' ', format!("U+{zeros}{digits}{shown}").as_bytes());
                return true;
            }
            _ => return false,
        };
        if spec.precision == Some(0) && magnitude == 0 {
            self.pad_with(b' ', b"");
            return true;
        }
        let sign = self.sign(number < 0);
        let filled = if spec.zero && !spec.minus { spec.width.saturating_sub(sign.len()) } else { 0 };
        let mut zeros = spec.precision.unwrap_or(filled).saturating_sub(digits.len());
        if spec.sharp && matches!(verb, 'o' | 'O') && magnitude != 0 {
            zeros = zeros.max(1);
        }
        self.pad_with(b' ', format!("{sign}{prefix}{}{digits}", "0".repeat(zeros)).as_bytes());
        true
    }

    /// False if floats have no such verb.
    pub(super) fn float(&mut self, number: f64, verb: char) -> bool {
        let spec = self.spec;
        if let Some(whole) = small_whole(number).filter(|_| verb == 'v' && spec == super::Spec::default()) {
            push_decimal(self.out, whole);
            return true;
        }
        let (format, precision) = match verb {
            'v' | 'g' | 'G' => ('g', spec.precision),
            'b' | 'x' | 'X' => (verb.to_ascii_lowercase(), spec.precision),
            'e' | 'E' | 'f' | 'F' => (verb.to_ascii_lowercase(), spec.precision.or(Some(6))),
            _ => return false,
        };
        let sign = self.sign(number.is_sign_negative() && !number.is_nan());
        if !number.is_finite() {
            let sign = if sign.is_empty() && number.is_infinite() { "+" } else { sign };
            self.pad_with(b' ', format!("{sign}{}", if number.is_nan() { "NaN" } else { "Inf" }).as_bytes());
            return true;
        }
        let mut text = float_text(number.abs(), format, precision);
        if spec.sharp && format != 'b' {
            let significant = if format == 'g' || verb == 'x' { precision.unwrap_or(6) } else { 0 };
            text = with_point(&text, if format == 'x' { 'p' } else { 'e' }, significant);
        }
        if verb.is_ascii_uppercase() {
            text.make_ascii_uppercase();
        }
        let zeros = if spec.zero && !spec.minus { spec.width.saturating_sub(sign.len() + text.len()) } else { 0 };
        self.pad_with(b' ', format!("{sign}{}{text}", "0".repeat(zeros)).as_bytes());
        true
    }
}

/// What the `#` flag makes of a float: it has a point, and zeros up to `significant` digits.
fn with_point(text: &str, exponent_mark: char, significant: usize) -> String {
    let (mantissa, exponent) = text.split_at(text.find(exponent_mark).unwrap_or(text.len()));
    let have = if mantissa == "0" { 1 } else { mantissa.replace('.', "").trim_start_matches('0').len() };
    let point = if mantissa.contains('.') { "" } else { "." };
    format!("{mantissa}{point}{}{exponent}", "0".repeat(significant.saturating_sub(have)))
}

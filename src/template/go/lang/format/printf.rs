//! Reads a `printf` format. As in Go, a fault in it is described in the output and is no error.

use super::{Printer, Spec};
use crate::template::go::lang::value::runes;
use crate::template::go::lang::{Result, Str, Value};

/// The greatest width or precision that Go takes from an argument.
const MAX_WIDTH: usize = 1_000_000;

/// Go's `fmt.Sprintf`.
pub fn printf(format: &[u8], args: &[Value]) -> Result<Str> {
    printf_with(format, args, |printer, value, verb| printer.value(value, verb, 0))
}

/// Like [`printf`], with each argument printed by `print`.
pub fn printf_with(
    format: &[u8],
    args: &[Value],
    print: impl Fn(&mut Printer, &Value, char) -> Result<()>,
) -> Result<Str> {
    let mut out = Vec::with_capacity(format.len() + 16);
    let mut reader = FormatReader { rest: format, args, next: 0, reordered: false, bad_index: false };
    while let Some(percent) = reader.rest.iter().position(|byte| *byte == b'%') {
        out.extend_from_slice(&reader.rest[..percent]);
        reader.rest = &reader.rest[percent + 1..];
        let mut spec = reader.spec(&mut out);
        let Some((verb, bytes)) = runes(&reader.rest[..reader.rest.len().min(4)]).next() else {
            out.extend_from_slice(b"%!(NOVERB)");
            break;
        };
        reader.rest = &reader.rest[bytes.len()..];
        match (verb.unwrap_or(char::REPLACEMENT_CHARACTER), args.get(reader.next)) {
            ('%', _) => out.push(b'%'),
            (verb, _) if reader.bad_index => out.extend(format!("%!{verb}(BADINDEX)").bytes()),
            (verb, None) => out.extend(format!("%!{verb}(MISSING)").bytes()),
            (verb, Some(arg)) => {
                if matches!(verb, 'v' | 'w') {
                    spec = Spec { go_syntax: spec.sharp, field_names: spec.plus, sharp: false, plus: false, ..spec };
                }
                reader.next += 1;
                print(&mut Printer::new(&mut out, spec), arg, verb)?;
            }
        }
    }
    out.extend_from_slice(reader.rest);
    if !reader.reordered && reader.next < args.len() {
        let mut printer = Printer::new(&mut out, Spec::default());
        for (index, arg) in args[reader.next..].iter().enumerate() {
            printer.put(if index == 0 { "%!(EXTRA " } else { ", " });
            printer.typed(arg)?;
        }
        printer.put(")");
    }
    Ok(out.into())
}

struct FormatReader<'a> {
    rest: &'a [u8],
    args: &'a [Value],
    /// The argument for the next verb.
    next: usize,
    reordered: bool,
    bad_index: bool,
}

impl FormatReader<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    fn spec(&mut self, out: &mut Vec<u8>) -> Spec {
        let mut spec = Spec::default();
        self.bad_index = false;
        while let [flag, rest @ ..] = self.rest {
            match flag {
                b'+' => spec.plus = true,
                b'-' => spec.minus = true,
                b'#' => spec.sharp = true,
                b' ' => spec.space = true,
                b'0' => spec.zero = true,
                _ => break,
            }
            self.rest = rest;
        }
        let mut indexed = self.index();
        if self.eat(b'*') {
            match self.star() {
                Some(width) => (spec.width, spec.minus) = (width.unsigned_abs() as usize, spec.minus || width < 0),
                None => out.extend_from_slice(b"%!(BADWIDTH)"),
            }
            indexed = false;
        } else if let Some(width) = self.number() {
            spec.width = width;
            self.bad_index |= indexed;
        }
        if self.rest.len() > 1 && self.eat(b'.') {
            self.bad_index |= indexed;
            indexed = self.index();
            if self.eat(b'*') {
                spec.precision = self.star().and_then(|precision| precision.try_into().ok());
                if spec.precision.is_none() {
                    out.extend_from_slice(b"%!(BADPREC)");
                }
                indexed = false;
            } else {
                spec.precision = self.number().or(Some(0));
            }
        }
        if !indexed {
            self.index();
        }
        spec
    }

    /// A number that is far too large takes the rest of the format with it.
    fn number(&mut self) -> Option<usize> {
        let mut number = None;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.rest {
            if number > Some(MAX_WIDTH) {
                self.rest = &[];
                return None;
            }
            number = Some(number.unwrap_or(0) * 10 + usize::from(digit - b'0'));
            self.rest = rest;
        }
        number
    }

    fn star(&mut self) -> Option<i64> {
        let arg = self.args.get(self.next)?;
        self.next += 1;
        arg.as_int().filter(|number| number.unsigned_abs() <= MAX_WIDTH as u64)
    }

    /// Reads `[n]`, which picks the next argument. True if there was one, whether or not that argument exists.
    fn index(&mut self) -> bool {
        if !self.eat(b'[') {
            return false;
        }
        self.reordered = true;
        let close = self.rest.iter().take(64).position(|byte| *byte == b']').filter(|_| self.rest.len() > 1);
        let number = close.and_then(|close| {
            let digits = &self.rest[..close];
            self.rest = &self.rest[close + 1..];
            str::from_utf8(digits).ok().filter(|digits| !digits.starts_with('+'))?.parse::<usize>().ok()
        });
        match number {
            Some(number) if (1..=self.args.len()).contains(&number) => self.next = number - 1,
            _ => self.bad_index = true,
        }
        number.is_some()
    }
}

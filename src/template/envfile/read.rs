//! The grammar of Nomad's `env = true`, over text that may have data set into it.

use std::iter::Peekable;

use super::variables::{LINKER_PREFIX, NAME_EXTRAS, check, is_name};
use super::{Error, LineFault};
use crate::model::{Vars, text};

/// A stretch of an env file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    /// Read by the grammar.
    Text(&'a str),
    /// Taken as it is: no character of it ends a line, a quote or a name.
    Data(&'a str),
}

/// Data that is to be read as lines. What could name a variable of the dynamic linker stays marked as data.
pub fn data_as_lines(text: &str) -> impl Iterator<Item = Piece<'_>> {
    text.split_inclusive(LINKER_PREFIX).flat_map(|part| match part.strip_suffix(LINKER_PREFIX) {
        Some(before) => vec![Piece::Text(before), Piece::Data(LINKER_PREFIX)],
        None => vec![Piece::Text(part)],
    })
}

/// A blank line has neither part.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Line {
    pub variable: Option<(String, String)>,
    /// Data has had a part in the name.
    pub is_computed: bool,
    /// What follows the `#`.
    pub comment: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Char(char),
    Data(&'a str),
}

/// Far more than a program can be given, and few enough to hold in memory.
const MAX_LINES: usize = 1_000_000;

/// The variables of an env file. Any of them can be passed to a program.
pub fn parse(bytes: &[u8]) -> Result<Vars, Error> {
    let text = text::decode(bytes).map_err(|error| Error::Line { line: error.line, fault: LineFault::Encoding })?;
    // Such a file is one line, and all of it a comment if it starts with one.
    if !text.contains('\n') && text.trim_end().contains('\r') {
        return Err(Error::Line { line: 1, fault: LineFault::LineEnds });
    }
    collect(lines([Piece::Text(&text)])?)
}

/// The last of a name wins.
pub(super) fn collect(lines: Vec<Line>) -> Result<Vars, Error> {
    let mut vars = Vars::new();
    vars.extend(lines.into_iter().filter_map(|line| line.variable));
    check(&vars)?;
    Ok(vars)
}

pub fn lines<'a>(pieces: impl IntoIterator<Item = Piece<'a>>) -> Result<Vec<Line>, Error> {
    let tokens = pieces.into_iter().flat_map(|piece| {
        let (text, data) = match piece {
            Piece::Text(text) => (text, None),
            Piece::Data(data) => ("", Some(Token::Data(data))),
        };
        text.chars().map(Token::Char).chain(data)
    });
    let mut reader = LineReader(tokens.peekable());
    let mut lines = Vec::new();
    while reader.0.peek().is_some() {
        let line = lines.len() + 1;
        if line > MAX_LINES {
            return Err(Error::Line { line, fault: LineFault::TooMany });
        }
        lines.push(reader.line().map_err(|fault| Error::Line { line, fault })?);
        reader.0.next();
    }
    Ok(lines)
}

struct LineReader<I: Iterator>(Peekable<I>);

impl<'a, I: Iterator<Item = Token<'a>>> LineReader<I> {
    /// The next token of this line.
    fn next(&mut self) -> Option<Token<'a>> {
        self.0.next_if(|token| *token != Token::Char('\n'))
    }

    fn line(&mut self) -> Result<Line, LineFault> {
        // A byte order mark may start any line, as files get joined.
        self.skip(|token| is_space(token) || matches!(token, Token::Char('\u{feff}') | Token::Data("")));
        let mut line = Line::default();
        if !matches!(self.0.peek(), None | Some(Token::Char('\n' | '#'))) {
            let (name, is_computed) = self.name()?;
            line = Line { variable: Some((name, self.value()?)), is_computed, comment: None };
        }
        line.comment = self.next().map(|_| self.comment());
        Ok(line)
    }

    fn skip(&mut self, unwanted: impl Fn(Token) -> bool) {
        while self.0.next_if(|token| unwanted(*token)).is_some() {}
    }

    /// Reads up to and including the `=`. Tells whether the name holds data.
    fn name(&mut self) -> Result<(String, bool), LineFault> {
        let (mut name, mut computed, mut gap, mut exported) = (String::new(), false, false, false);
        loop {
            let token = match self.next() {
                None => return Err(if computed { LineFault::DataAsLine } else { LineFault::NoAssignment }),
                Some(Token::Char('=')) => break,
                Some(token) if is_space(token) => {
                    gap = true;
                    continue;
                }
                Some(token) => token,
            };
            if std::mem::take(&mut gap) {
                if name == "export" && !computed && !exported {
                    exported = true;
                    name.clear();
                } else {
                    name.push(' ');
                }
            }
            computed |= matches!(token, Token::Data(_));
            push(&mut name, token);
        }
        match is_name(&name, NAME_EXTRAS) {
            true => Ok((name, computed)),
            false if computed => Err(LineFault::ComputedName),
            false => Err(LineFault::Name),
        }
    }

    /// Reads up to a comment or the end of the line.
    fn value(&mut self) -> Result<String, LineFault> {
        self.skip(is_space);
        let (mut value, mut gap) = (String::new(), String::new());
        while let Some(token) = self.0.next_if(|token| !matches!(token, Token::Char('\n' | '#'))) {
            if is_space(token) {
                push(&mut gap, token);
                continue;
            }
            if gap.contains(is_control) {
                return Err(LineFault::Control);
            }
            value.extend(gap.drain(..));
            match token {
                Token::Char(quote @ ('"' | '\'')) => self.quoted(quote, &mut value)?,
                Token::Char(c) if is_control(c) => return Err(LineFault::Control),
                token => push(&mut value, token),
            }
        }
        Ok(value)
    }

    fn quoted(&mut self, quote: char, value: &mut String) -> Result<(), LineFault> {
        loop {
            match self.next().ok_or(LineFault::OpenQuote(quote))? {
                Token::Char(c) if c == quote => return Ok(()),
                Token::Char('\\') if quote == '"' => value.push(self.escape().ok_or(LineFault::Escape)?),
                Token::Char('\r') if self.0.peek() == Some(&Token::Char('\n')) => {}
                Token::Char(c) if is_control(c) => return Err(LineFault::Control),
                token => push(value, token),
            }
        }
    }

    fn char(&mut self) -> Option<char> {
        match self.next()? {
            Token::Char(c) => Some(c),
            Token::Data(_) => None,
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Option<char> {
        Some(match self.char()? {
            c @ ('"' | '\\' | '/') => c,
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'u' => match self.code_unit()? {
                high @ 0xd800..0xdc00 => {
                    (self.char()? == '\\' && self.char()? == 'u').then_some(())?;
                    char::decode_utf16([high, self.code_unit()?]).next()?.ok()?
                }
                unit => char::from_u32(unit.into())?,
            },
            _ => return None,
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        (0..4).try_fold(0, |unit, _| Some(unit << 4 | self.char()?.to_digit(16)? as u16))
    }

    fn comment(&mut self) -> String {
        let mut comment = String::new();
        while let Some(token) = self.next() {
            push(&mut comment, token);
        }
        comment
    }
}

fn push(text: &mut String, token: Token) {
    match token {
        Token::Char(c) => text.push(c),
        Token::Data(data) => text.push_str(data),
    }
}

fn is_space(token: Token) -> bool {
    matches!(token, Token::Char(c) if c != '\n' && c.is_whitespace())
}

/// What the grammar can carry only as an escape.
pub(super) fn is_control(c: char) -> bool {
    c < ' '
}

//! Cuts a template into tokens. Comments, and the space that trim markers remove, go no further.

use crate::template::go::lang::value::runes;
use crate::template::go::lang::{Fault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Text,
    Open,
    Close,
    /// A keyword, a function, `true`, `false` or `nil`.
    Word,
    Dot,
    Field,
    Variable,
    Number,
    Char,
    String,
    Declare,
    Assign,
    Comma,
    Pipe,
    LeftParen,
    RightParen,
    End,
}

#[derive(Clone, Copy)]
pub struct Token {
    pub kind: Kind,
    pub at: usize,
    pub end: usize,
}

/// The tokens of `source`, the last of which is [`Kind::End`].
pub fn tokens(source: &[u8], left: &[u8], right: &[u8]) -> Result<Vec<Token>> {
    let mut lexer = Lexer { source, right, at: 0, tokens: Vec::new() };
    while lexer.at < source.len() {
        let open = find(lexer.rest(), left).map(|offset| lexer.at + offset);
        let inside = open.map_or(source.len(), |open| open + left.len());
        let trims = matches!(source[inside..], [b'-', next, ..] if is_space(next));
        let mut text = &source[lexer.at..open.unwrap_or(source.len())];
        while trims
            && let [kept @ .., last] = text
            && is_space(*last)
        {
            text = kept;
        }
        if !text.is_empty() {
            lexer.push(Kind::Text, text.len());
        }
        let Some(open) = open else { break };
        lexer.at = if trims { inside + 2 } else { inside };
        if lexer.rest().starts_with(b"/*") { lexer.comment(open)? } else { lexer.action(open)? }
    }
    lexer.tokens.push(Token { kind: Kind::End, at: source.len(), end: source.len() });
    Ok(lexer.tokens)
}

fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    haystack.windows(needle.len()).position(|window| window == needle)
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

struct Lexer<'a> {
    source: &'a [u8],
    right: &'a [u8],
    at: usize,
    tokens: Vec<Token>,
}

impl<'a> Lexer<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.source[self.at..]
    }

    fn push(&mut self, kind: Kind, len: usize) {
        self.tokens.push(Token { kind, at: self.at, end: self.at + len });
        self.at += len;
    }

    /// Steps over the right delimiter, and the space that it trims, if it comes next.
    fn close(&mut self) -> bool {
        match self.rest() {
            [space, b'-', after @ ..] if is_space(*space) && after.starts_with(self.right) => {
                self.at += 2 + self.right.len();
                self.at += self.rest().iter().take_while(|byte| is_space(**byte)).count();
            }
            rest if rest.starts_with(self.right) => self.at += self.right.len(),
            _ => return false,
        }
        true
    }

    fn comment(&mut self, open: usize) -> Result<()> {
        let len = find(&self.rest()[2..], b"*/").ok_or_else(|| Fault::mistake(open, "this comment is never closed"))?;
        self.at += len + 4;
        if self.close() { Ok(()) } else { Err(Fault::mistake(self.at, "a comment must end right at the delimiter")) }
    }

    fn action(&mut self, open: usize) -> Result<()> {
        self.tokens.push(Token { kind: Kind::Open, at: open, end: self.at });
        loop {
            let at = self.at;
            if self.close() {
                self.tokens.push(Token { kind: Kind::Close, at, end: at });
                return Ok(());
            }
            match self.rest() {
                [] => return Err(Fault::mistake(open, "this action is never closed")),
                [byte, ..] if is_space(*byte) => self.at += 1,
                [b':', b'=', ..] => self.push(Kind::Declare, 2),
                [b'=', ..] => self.push(Kind::Assign, 1),
                [b',', ..] => self.push(Kind::Comma, 1),
                [b'|', ..] => self.push(Kind::Pipe, 1),
                [b'(', ..] => self.push(Kind::LeftParen, 1),
                [b')', ..] => self.push(Kind::RightParen, 1),
                [b'"' | b'`', ..] => self.quoted(Kind::String)?,
                [b'\'', ..] => self.quoted(Kind::Char)?,
                [b'.', b'0'..=b'9', ..] | [b'+' | b'-' | b'0'..=b'9', ..] => self.number(),
                [b'.', ..] if self.word_len(at + 1) == 0 => self.word(Kind::Dot, 1)?,
                [b'.', ..] => self.word(Kind::Field, 1)?,
                [b'$', ..] => self.word(Kind::Variable, 1)?,
                _ if self.word_len(at) > 0 => self.word(Kind::Word, 0)?,
                _ => return Err(self.bad_character("")),
            }
        }
    }

    fn char_at(&self, at: usize) -> Option<char> {
        runes(&self.source[at..self.source.len().min(at + 4)]).next()?.0
    }

    fn word_len(&self, start: usize) -> usize {
        let mut end = start;
        while let Some(c) = self.char_at(end).filter(|c| c.is_alphanumeric() || *c == '_') {
            end += c.len_utf8();
        }
        end - start
    }

    fn word(&mut self, kind: Kind, sigil: usize) -> Result<()> {
        self.push(kind, sigil + self.word_len(self.at + sigil));
        match self.rest() {
            [] | [b'.' | b',' | b'|' | b':' | b'(' | b')', ..] => Ok(()),
            rest if is_space(rest[0]) || rest.starts_with(self.right) => Ok(()),
            [b'-', next, ..] if kind == Kind::Field && next.is_ascii_alphanumeric() => {
                Err(self.bad_character("; a key with a dash needs index, as in index . \"a-b\""))
            }
            _ => Err(self.bad_character("")),
        }
    }

    fn bad_character(&self, hint: &str) -> Fault {
        let c = self.char_at(self.at).unwrap_or(char::REPLACEMENT_CHARACTER);
        Fault::mistake(self.at, format!("unexpected character {c:?} in an action{hint}"))
    }

    /// Takes all that may belong to a number. Whether it is one is decided when it is read.
    fn number(&mut self) {
        let rest = self.rest();
        let mut len = 1;
        while let Some(&byte) = rest.get(len)
            && (byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-'))
            && !rest[len..].starts_with(self.right)
        {
            len += 1;
        }
        self.push(Kind::Number, len);
    }

    fn quoted(&mut self, kind: Kind) -> Result<()> {
        let rest = self.rest();
        let raw = rest[0] == b'`';
        let mut len = 1;
        while let Some(&byte) = rest.get(len).filter(|byte| raw || **byte != b'\n') {
            if byte == rest[0] {
                self.push(kind, len + 1);
                return Ok(());
            }
            len += if byte == b'\\' && !raw { 2 } else { 1 };
        }
        Err(Fault::mistake(self.at, "this quote is never closed"))
    }
}

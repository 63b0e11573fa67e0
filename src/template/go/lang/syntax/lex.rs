//! Cuts a template into tokens. Comments, and the space that trim markers remove, go no further.

use crate::template::go::lang::value::runes;
use crate::template::go::lang::{GoFault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenKind {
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
    pub kind: TokenKind,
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
            lexer.push(TokenKind::Text, text.len());
        }
        let Some(open) = open else { break };
        lexer.at = if trims { inside + 2 } else { inside };
        if lexer.rest().starts_with(b"/*") { lexer.comment(open)? } else { lexer.action(open)? }
    }
    lexer.tokens.push(Token { kind: TokenKind::End, at: source.len(), end: source.len() });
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

    fn push(&mut self, kind: TokenKind, len: usize) {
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
        let len =
            find(&self.rest()[2..], b"*/").ok_or_else(|| GoFault::mistake(open, "this comment is never closed"))?;
        self.at += len + 4;
        if self.close() { Ok(()) } else { Err(GoFault::mistake(self.at, "a comment must end right at the delimiter")) }
    }

    fn action(&mut self, open: usize) -> Result<()> {
        self.tokens.push(Token { kind: TokenKind::Open, at: open, end: self.at });
        loop {
            let at = self.at;
            if self.close() {
                self.tokens.push(Token { kind: TokenKind::Close, at, end: at });
                return Ok(());
            }
            match self.rest() {
                [] => return Err(GoFault::mistake(open, "this action is never closed")),
                [byte, ..] if is_space(*byte) => self.at += 1,
                [b':', b'=', ..] => self.push(TokenKind::Declare, 2),
                [b'=', ..] => self.push(TokenKind::Assign, 1),
                [b',', ..] => self.push(TokenKind::Comma, 1),
                [b'|', ..] => self.push(TokenKind::Pipe, 1),
                [b'(', ..] => self.push(TokenKind::LeftParen, 1),
                [b')', ..] => self.push(TokenKind::RightParen, 1),
                [b'"' | b'`', ..] => self.quoted(TokenKind::String)?,
                [b'\'', ..] => self.quoted(TokenKind::Char)?,
                [b'.', b'0'..=b'9', ..] | [b'+' | b'-' | b'0'..=b'9', ..] => self.number(),
                [b'.', ..] if self.word_len(at + 1) == 0 => self.word(TokenKind::Dot, 1)?,
                [b'.', ..] => self.word(TokenKind::Field, 1)?,
                [b'$', ..] => self.word(TokenKind::Variable, 1)?,
                _ if self.word_len(at) > 0 => self.word(TokenKind::Word, 0)?,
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

    fn word(&mut self, kind: TokenKind, sigil: usize) -> Result<()> {
        self.push(kind, sigil + self.word_len(self.at + sigil));
        match self.rest() {
            [] | [b'.' | b',' | b'|' | b':' | b'(' | b')', ..] => Ok(()),
            rest if is_space(rest[0]) || rest.starts_with(self.right) => Ok(()),
            [b'-', next, ..] if kind == TokenKind::Field && next.is_ascii_alphanumeric() => {
                Err(self.bad_character("; a key with a dash needs index, as in index . \"a-b\""))
            }
            _ => Err(self.bad_character("")),
        }
    }

    fn bad_character(&self, hint: &str) -> GoFault {
        let c = self.char_at(self.at).unwrap_or(char::REPLACEMENT_CHARACTER);
        GoFault::mistake(self.at, format!("unexpected character {c:?} in an action{hint}"))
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
        self.push(TokenKind::Number, len);
    }

    fn quoted(&mut self, kind: TokenKind) -> Result<()> {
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
        Err(GoFault::mistake(self.at, "this quote is never closed"))
    }
}

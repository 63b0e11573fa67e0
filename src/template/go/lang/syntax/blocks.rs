//! Parses a template's structure: its text, actions, control blocks and definitions.

use std::mem;

use foldhash::HashMap;

use super::lex::{self, Token, TokenKind};
use super::scope::Scope;
use super::{Arm, Body, Command, Definition, Loop, Node, Part, Pipeline, Term, Tree, walk};
use crate::config::GoOptions;
use crate::template::go::lang::Table;
use crate::template::go::lang::limits::{MAX_NESTING, MAX_SOURCE};
use crate::template::go::lang::{GoFault, Result, Str};

/// What a template's text is read with.
#[derive(Clone, Copy)]
pub struct Dialect<'a> {
    pub options: &'a GoOptions,
    /// The functions beyond Go's own.
    pub functions: &'static Table,
}

pub fn parse(source: &[u8], dialect: Dialect) -> Result<Tree> {
    if source.len() > MAX_SOURCE {
        return Err(GoFault::new("the template is larger than 8 MiB"));
    }
    let delimiter = |set: &Option<String>| set.clone().filter(|delimiter| !delimiter.is_empty());
    let left = delimiter(&dialect.options.left_delimiter).unwrap_or_else(|| "{{".to_owned());
    let right = delimiter(&dialect.options.right_delimiter).unwrap_or_else(|| "}}".to_owned());
    let tokens = lex::tokens(source, left.as_bytes(), right.as_bytes())?;
    let (definitions, indexes) = Default::default();
    let mut parser = Parser { source, dialect, tokens, next: 0, depth: 0, scope: Scope::new(), definitions, indexes };
    let main = parser.definition_named(Str::EMPTY);
    let (nodes, stop) = parser.nodes()?;
    if stop.kind != TokenKind::End {
        return Err(GoFault::mistake(stop.at, format!("this {} belongs to no block", parser.text(stop))));
    }
    parser.define(main, 0, Body { nodes, slots: parser.scope.most_slots })?;
    let Parser { definitions, indexes, .. } = parser;
    let mut calls_may_loop = false;
    for body in definitions.iter().skip(1).filter_map(|definition| definition.body.as_ref()) {
        walk(&body.nodes, false, &mut |part| calls_may_loop |= matches!(part, Part::Node(Node::Loop(_), _)));
    }
    let strict = dialect.options.error_on_missing_key;
    Ok(Tree { definitions, indexes, functions: dialect.functions, strict, calls_may_loop })
}

pub(super) struct Parser<'a> {
    source: &'a [u8],
    pub dialect: Dialect<'a>,
    tokens: Vec<Token>,
    next: usize,
    depth: usize,
    pub scope: Scope<'a>,
    definitions: Vec<Definition>,
    indexes: HashMap<Str, usize>,
}

impl<'a> Parser<'a> {
    pub fn peek(&self, ahead: usize) -> Token {
        self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    pub fn advance(&mut self) -> Token {
        let token = self.peek(0);
        self.next += 1;
        token
    }

    /// Whether the next token follows the last with no space between.
    pub fn touches(&self) -> bool {
        self.next.checked_sub(1).and_then(|last| self.tokens.get(last)).is_some_and(|last| last.end == self.peek(0).at)
    }

    pub fn bytes(&self, token: Token) -> &'a [u8] {
        &self.source[token.at..token.end]
    }

    /// For tokens other than text and strings, which are always UTF-8.
    pub fn text(&self, token: Token) -> &'a str {
        str::from_utf8(self.bytes(token)).unwrap_or_default()
    }

    pub fn unexpected(&self, token: Token, wanted: &str) -> GoFault {
        let found = match token.kind {
            TokenKind::Close | TokenKind::End => "the end of the action".to_owned(),
            TokenKind::String => "a string".to_owned(),
            _ => format!("\"{:.40}\"", self.text(token)),
        };
        GoFault::mistake(token.at, format!("expected {wanted}, found {found}"))
    }

    pub fn nested<T>(&mut self, at: usize, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_NESTING {
            return Err(GoFault::mistake(at, "blocks and parentheses are nested more than 200 deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn close(&mut self) -> Result<()> {
        let token = self.advance();
        if token.kind == TokenKind::Close { Ok(()) } else { Err(self.unexpected(token, "the end of the action")) }
    }

    /// Parses up to the word `else` or `end`, or the end of the text, and gives that token too.
    fn nodes(&mut self) -> Result<(Vec<Node>, Token)> {
        let mut nodes = Vec::new();
        loop {
            let token = self.advance();
            match token.kind {
                TokenKind::End => return Ok((nodes, token)),
                TokenKind::Text => nodes.push(Node::Text(self.bytes(token).into())),
                _ if matches!(self.bytes(self.peek(0)), b"else" | b"end") => return Ok((nodes, self.advance())),
                _ => nodes.extend(self.action()?),
            }
        }
    }

    /// Parses the nodes of the block that `opener` began. True if they end in `else`, whose action is left open.
    fn block(&mut self, opener: Token) -> Result<(Vec<Node>, bool)> {
        let (nodes, stop) = self.nested(opener.at, Self::nodes)?;
        match self.bytes(stop) {
            b"else" => Ok((nodes, true)),
            b"end" => self.close().map(|()| (nodes, false)),
            _ => Err(GoFault::mistake(opener.at, format!("this {} has no end", self.text(opener)))),
        }
    }

    fn last_block(&mut self, opener: Token) -> Result<Vec<Node>> {
        match self.block(opener)? {
            (nodes, false) => Ok(nodes),
            _ => Err(GoFault::mistake(self.tokens[self.next - 1].at, "expected end, found else")),
        }
    }

    fn action(&mut self) -> Result<Option<Node>> {
        let word = self.peek(0);
        let parse: fn(&mut Self, Token) -> Result<Node> = match self.bytes(word) {
            b"if" | b"with" => Self::choice,
            b"range" => Self::range,
            b"template" | b"block" => Self::call,
            b"break" | b"continue" => Self::jump,
            b"define" => return self.definition().map(|()| None),
            _ => return Ok(Some(action(self.pipeline(TokenKind::Close, 1)?))),
        };
        self.advance();
        parse(self, word).map(Some)
    }

    fn choice(&mut self, opener: Token) -> Result<Node> {
        let (outer, mut arms) = (self.scope.mark(), Vec::new());
        let otherwise = loop {
            let condition = self.pipeline(TokenKind::Close, 1)?;
            let inner = self.scope.mark();
            let (nodes, has_else) = self.block(opener)?;
            self.scope.take_values(inner);
            arms.push(Arm { condition, sets_dot: self.bytes(opener) == b"with", nodes });
            if !has_else {
                break Vec::new();
            }
            if self.bytes(self.peek(0)) != self.bytes(opener) {
                self.close()?;
                break self.last_block(opener)?;
            }
            self.advance();
        };
        self.scope.leave(outer);
        Ok(Node::Choice { arms, otherwise })
    }

    fn range(&mut self, opener: Token) -> Result<Node> {
        let outer = self.scope.mark();
        let over = self.pipeline(TokenKind::Close, 2)?;
        let inner = self.scope.mark();
        self.scope.loops += 1;
        let (nodes, has_else) = self.block(opener)?;
        self.scope.loops -= 1;
        self.scope.take_values(inner);
        let otherwise = if has_else { self.close().and_then(|()| self.last_block(opener))? } else { Vec::new() };
        self.scope.leave(outer);
        Ok(Node::Loop(Box::new(Loop::new(over, nodes, otherwise, inner))))
    }

    fn jump(&mut self, word: Token) -> Result<Node> {
        if self.scope.loops == 0 {
            return Err(GoFault::mistake(word.at, format!("{} is outside any range", self.text(word))));
        }
        self.close()?;
        Ok(if self.bytes(word) == b"break" { Node::Break } else { Node::Continue })
    }

    fn call(&mut self, word: Token) -> Result<Node> {
        let at = self.peek(0).at;
        let definition = self.template_name()?;
        let is_block = self.bytes(word) == b"block";
        let dot = if !is_block && self.peek(0).kind == TokenKind::Close {
            self.advance();
            None
        } else {
            Some(self.pipeline(TokenKind::Close, 1)?)
        };
        if is_block {
            self.body(word, definition)?;
        }
        Ok(Node::Call { at, definition, dot })
    }

    fn definition(&mut self) -> Result<()> {
        let word = self.advance();
        if self.depth > 0 {
            return Err(GoFault::mistake(word.at, "define can't be inside a block"));
        }
        let definition = self.template_name()?;
        self.close()?;
        self.body(word, definition)
    }

    fn body(&mut self, opener: Token, definition: usize) -> Result<()> {
        let outer = mem::replace(&mut self.scope, Scope::new());
        let nodes = self.last_block(opener)?;
        let slots = mem::replace(&mut self.scope, outer).most_slots;
        self.define(definition, opener.at, Body { nodes, slots })
    }

    fn template_name(&mut self) -> Result<usize> {
        let token = self.advance();
        if token.kind != TokenKind::String {
            return Err(self.unexpected(token, "a template's name in quotes"));
        }
        let name = self.string(token)?;
        Ok(self.definition_named(name))
    }

    fn definition_named(&mut self, name: Str) -> usize {
        *self.indexes.entry(name.clone()).or_insert_with(|| {
            self.definitions.push(Definition { name, body: None });
            self.definitions.len() - 1
        })
    }

    /// A definition that holds only space gives way to any other.
    fn define(&mut self, index: usize, at: usize, body: Body) -> Result<()> {
        let is_blank = |body: &Body| {
            body.nodes.iter().all(|node| matches!(node, Node::Text(text) if text.trim_ascii().is_empty()))
        };
        let definition = &mut self.definitions[index];
        if definition.body.as_ref().is_none_or(is_blank) {
            definition.body = Some(body);
        } else if !is_blank(&body) {
            return Err(GoFault::mistake(at, format!("the template {:?} is defined twice", definition.name)));
        }
        Ok(())
    }
}

fn action(pipeline: Pipeline) -> Node {
    if let ([], [Command { head, fields, args, .. }]) = (&pipeline.slots[..], &pipeline.commands[..])
        && let ([name], []) = (&fields[..], &args[..])
        && let Some(field) = name.of_instance
    {
        match *head {
            Term::Dot => return Node::Field { slot: None, field, pipeline },
            Term::Variable(slot) => return Node::Field { slot: Some(slot), field, pipeline },
            _ => {}
        }
    }
    Node::Action(pipeline)
}

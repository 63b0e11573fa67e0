//! Finds the loops of a file whose turns are worth reusing, and the names that those may read. It goes by tokens, and errs
//! towards too many names.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::machinery::{Span, Token};

use super::names::{FINISH_TURN_HOOK, START_TURN_HOOK};
use crate::template::reuse::MAX_DEPTH;

#[derive(Default)]
pub struct Loops {
    /// By the number that the hooks give.
    pub bodies: Vec<Body>,
    /// What the whole file may read of the file that includes it.
    pub names: BTreeSet<String>,
    pub assigned: BTreeMap<String, Assignments>,
    /// What its macros may read beside their parameters.
    pub macro_names: BTreeSet<String>,
    /// It has state that no hook sees, or a macro that may read more than it names.
    pub is_opaque: bool,
    pub hooks: Vec<(usize, String)>,
}

#[derive(Default)]
pub struct Body {
    pub names: BTreeSet<String>,
    pub includes: bool,
}

/// How often a file gives a name a value.
#[derive(Default)]
pub struct Assignments {
    pub all: usize,
    pub outside_macros: usize,
    /// Outside every block.
    pub at_top: usize,
    pub as_macro: usize,
}

/// A block that is open.
#[derive(Default)]
struct Block<'a> {
    keyword: &'a str,
    /// Where the opening tag's last token starts.
    start: usize,
    body: Body,
    parameters: Vec<&'a str>,
    continues: Vec<usize>,
    has_loop: bool,
    /// Its turns can't be told apart by their variables, or can end the loop.
    is_unfit: bool,
}

type Tag<'a> = [(Token<'a>, Span)];

pub fn find(tokens: &Tag) -> Loops {
    let mut finder = Finder { loops: Loops::default(), open: Vec::new(), calls_may_loop: false };
    for tag in tokens.split_inclusive(|(token, _)| matches!(token, Token::BlockEnd | Token::VariableEnd)) {
        let start = tag.iter().position(|(token, _)| !matches!(token, Token::TemplateData(_)));
        match &tag[start.unwrap_or(0)..] {
            [(Token::BlockStart, _), (Token::Ident(keyword), span), rest @ ..] => {
                finder.statement(keyword, span.start_offset as usize, rest);
            }
            expression => finder.read(expression),
        }
    }
    finder.loops
}

struct Finder<'a> {
    loops: Loops,
    open: Vec<Block<'a>>,
    /// A macro so far has a loop, or may have been imported.
    calls_may_loop: bool,
}

/// The words of a tag that are no field or filter.
fn words<'a>(tag: &Tag<'a>) -> impl Iterator<Item = &'a str> {
    tag.iter().enumerate().filter_map(|(index, (token, _))| match (tag[..index].last(), token) {
        (Some((Token::Dot | Token::Pipe, _)), _) => None,
        (_, Token::Ident(word)) => Some(*word),
        _ => None,
    })
}

/// The parameters of a macro. A word in a default is read from around the macro, even if a parameter has that name.
fn parameters<'a>(tag: &Tag<'a>) -> Vec<&'a str> {
    let mut depth = 0;
    let parameter = |pair: &Tag<'a>| {
        match pair[0].0 {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
            _ => {}
        }
        match (&pair[0].0, &pair[1].0, depth) {
            (Token::ParenOpen | Token::Comma, Token::Ident(name), 1) => Some(*name),
            _ => None,
        }
    };
    let mut counts = BTreeMap::<_, usize>::new();
    words(tag).for_each(|word| *counts.entry(word).or_default() += 1);
    tag.windows(2).filter_map(parameter).filter(|name| counts.get(name) == Some(&1)).collect()
}

impl<'a> Finder<'a> {
    fn loops(&mut self) -> impl Iterator<Item = &mut Block<'a>> {
        self.open.iter_mut().rev().filter(|block| block.keyword == "for")
    }

    /// Macros are only at the top, or the file is opaque.
    fn open_macro(&self) -> Option<&Block<'a>> {
        self.open.first().filter(|block| block.keyword == "macro")
    }

    fn read(&mut self, tag: &Tag<'a>) {
        // `loop.changed` remembers earlier turns. Blocks, and a `caller` that is passed on, see variables elsewhere.
        self.loops.is_opaque |= tag.windows(2).any(|pair| match pair[0].0 {
            Token::Ident("caller") => !matches!(pair[1].0, Token::ParenOpen),
            Token::Ident(word) => matches!(word, "changed" | "self" | "super"),
            _ => false,
        });
        let calls = self.calls_may_loop && tag.iter().any(|(token, _)| matches!(token, Token::ParenOpen));
        self.loops().for_each(|block| block.has_loop |= calls);
        let in_loop = self.loops().next().is_some();
        for word in words(tag) {
            if self.open_macro().is_some_and(|block| !block.parameters.contains(&word)) {
                self.loops.macro_names.insert(word.to_owned());
            }
            let is_local = word == "loop" && in_loop;
            self.loops.is_opaque |= word == "loop" && !in_loop && self.open_macro().is_some();
            self.loops.names.extend((!is_local).then(|| word.to_owned()));
            for block in self.loops().take(if is_local { 1 } else { usize::MAX }) {
                block.body.names.insert(word.to_owned());
            }
        }
    }

    fn assign(&mut self, names: &Tag<'a>, as_macro: bool) {
        let (at_top, in_macro) = (self.open.is_empty(), self.open_macro().is_some());
        for name in words(names) {
            let counts = self.loops.assigned.entry(name.to_owned()).or_default();
            counts.all += 1;
            counts.outside_macros += usize::from(!in_macro);
            counts.at_top += usize::from(at_top);
            counts.as_macro += usize::from(as_macro);
        }
    }

    /// `at` is the keyword's offset, and `tag` what follows it.
    fn statement(&mut self, keyword: &'a str, at: usize, tag: &Tag<'a>) {
        let until = |end: fn(&Token) -> bool| &tag[..tag.iter().position(|(token, _)| end(token)).unwrap_or(0)];
        let start = tag.last().map_or(0, |(_, span)| span.start_offset as usize);
        let block = Block { keyword, start, ..Block::default() };
        if keyword == "macro" {
            self.loops.is_opaque |= !self.open.is_empty();
            self.assign(&tag[..1], true);
            self.open.push(Block { parameters: parameters(tag), ..block });
            self.assign(&tag[1..], false);
            return self.read(&tag[1..]);
        }
        self.read(tag);
        match keyword {
            "for" => {
                self.calls_may_loop |= self.open_macro().is_some();
                self.loops().for_each(|outer| outer.has_loop = true);
                self.loops.is_opaque |= words(tag).any(|word| word == "recursive");
                self.open.push(block);
                self.assign(until(|token| matches!(token, Token::Ident("in"))), false);
            }
            "set" => {
                let target = until(|token| matches!(token, Token::Assign | Token::Pipe | Token::BlockEnd));
                let has_body = !matches!(tag[target.len()].0, Token::Assign);
                match target.iter().any(|(token, _)| matches!(token, Token::Dot)) {
                    // The plain way to set a namespace's field has a hook.
                    true => self.loops.is_opaque |= has_body || target.len() != 3,
                    false => self.assign(target, false),
                }
                self.open.extend(has_body.then_some(block));
            }
            "with" | "call" => {
                // The body of a call sees what earlier turns have set.
                self.loops().take(1).for_each(|block| block.is_unfit |= keyword == "call");
                self.open.push(block);
                if keyword == "with" || matches!(tag[0].0, Token::ParenOpen) {
                    self.assign(tag, false);
                }
            }
            "if" | "filter" | "autoescape" => self.open.push(block),
            "block" => {
                self.loops.is_opaque |= self.open.iter().any(|outer| outer.keyword == "for");
                self.open.push(block);
            }
            "include" | "import" | "from" => {
                self.loops.is_opaque |= self.open_macro().is_some();
                if keyword != "include" {
                    self.calls_may_loop = true;
                    self.assign(tag, false);
                }
                self.loops().for_each(|block| (block.has_loop, block.body.includes) = (true, true));
            }
            "continue" => self.loops().take(1).for_each(|block| block.continues.push(at)),
            "break" => self.loops().take(1).for_each(|block| block.is_unfit = true),
            "else" if self.open.last().is_some_and(|block| block.keyword == "for") => {
                self.close(at);
                self.open.push(block);
            }
            _ if keyword.starts_with("end") => self.close(at),
            _ => {}
        }
    }

    fn close(&mut self, at: usize) {
        let Some(block) = self.open.pop().filter(|block| block.keyword == "for") else { return };
        // Only what goes straight to the output can be kept.
        let is_captured = self.open.iter().any(|outer| matches!(outer.keyword, "macro" | "call" | "set" | "filter"));
        if !block.has_loop || block.is_unfit || is_captured || self.loops().count() >= MAX_DEPTH {
            return;
        }
        // Each hook begins and ends inside a tag, so the tag's own trimming of space stays as it is.
        let (number, finish) = (self.loops.bodies.len(), format!("set __printed = {FINISH_TURN_HOOK}() %}}{{% "));
        let start = format!(" %}}{{% set __printed = {START_TURN_HOOK}({number}) %}}");
        self.loops.hooks.push((block.start, start + "{% if __printed %}{{ __printed }}{% else "));
        self.loops.hooks.extend(block.continues.iter().map(|at| (*at, finish.clone())));
        self.loops.hooks.push((at, finish + "endif %}{% "));
        self.loops.bodies.push(block.body);
    }
}

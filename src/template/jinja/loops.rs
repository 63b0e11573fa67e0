//! The loops of a file whose turns are worth reusing, and the names that those may read. The walk of the syntax tree tells
//! this what it meets. It errs towards too many names.

use std::collections::BTreeSet;

use foldhash::HashMap;
use minijinja::machinery::ast::{ForLoop, Spanned};
use minijinja::machinery::{Span, Token};

use super::names::{FINISH_TURN_HOOK, START_TURN_HOOK};
use crate::template::reuse::MAX_DEPTH;

#[derive(Default)]
pub struct Loops {
    /// By the number that the hooks give.
    pub bodies: Vec<Body>,
    /// What the whole file may read of the file that includes it.
    pub names: BTreeSet<String>,
    pub assigned: HashMap<String, Assignments>,
    /// What its macros may read beside their parameters.
    pub macro_names: BTreeSet<String>,
    /// It has state that no hook sees, or a macro that may read more than it names.
    pub is_opaque: bool,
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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum BlockKind {
    Loop,
    Macro,
    /// Its text does not go straight to the output.
    Captured,
    #[default]
    Other,
}

/// A block that is open.
#[derive(Default)]
struct Block {
    kind: BlockKind,
    body: Body,
    parameters: Vec<String>,
    /// The offsets of the `continue` keywords.
    continues: Vec<usize>,
    has_loop: bool,
    /// Its turns can't be told apart by their variables, or can end the loop.
    is_unfit: bool,
}

#[derive(Default)]
pub struct LoopFinder {
    pub found: Loops,
    pub hooks: Vec<(usize, String)>,
    open: Vec<Block>,
    /// A macro so far has a loop, or may have been imported.
    calls_may_loop: bool,
}

impl LoopFinder {
    pub fn read(&mut self, name: &str) {
        let is_local = name == "loop" && self.loops().next().is_some();
        // Blocks, and a `caller` that is passed on, see variables elsewhere.
        self.found.is_opaque |= matches!(name, "self" | "super") || name == "loop" && !is_local && self.in_macro();
        if self.in_macro() && !self.open[0].parameters.iter().any(|parameter| parameter == name) {
            self.found.macro_names.insert(name.to_owned());
        }
        if !is_local {
            self.found.names.insert(name.to_owned());
        }
        for block in self.loops().take(if is_local { 1 } else { usize::MAX }) {
            block.body.names.insert(name.to_owned());
        }
    }

    pub fn assign(&mut self, name: &str, as_macro: bool) {
        let (at_top, in_macro) = (self.open.is_empty(), self.in_macro());
        let counts = self.found.assigned.entry(name.to_owned()).or_default();
        counts.all += 1;
        counts.outside_macros += usize::from(!in_macro);
        counts.at_top += usize::from(at_top);
        counts.as_macro += usize::from(as_macro);
    }

    /// From now on the name is the open macro's own.
    pub fn add_parameter(&mut self, name: &str) {
        if let Some(block) = self.open.last_mut() {
            block.parameters.push(name.to_owned());
        }
    }

    pub fn call(&mut self) {
        if self.calls_may_loop {
            self.loops().for_each(|block| block.has_loop = true);
        }
    }

    /// An include, or with `is_import` an import.
    pub fn include(&mut self, is_import: bool) {
        self.found.is_opaque |= self.in_macro();
        self.calls_may_loop |= is_import;
        for block in self.loops() {
            block.has_loop = true;
            block.body.includes = true;
        }
    }

    /// A `{% block %}`, which another file may replace.
    pub fn named_block(&mut self) {
        self.found.is_opaque |= self.open.iter().any(|block| block.kind == BlockKind::Loop);
    }

    /// For a `break`, and for a call block, whose body sees what earlier turns have set.
    pub fn rule_out_loop(&mut self) {
        if let Some(block) = self.loops().next() {
            block.is_unfit = true;
        }
    }

    pub fn continue_at(&mut self, offset: usize) {
        if let Some(block) = self.loops().next() {
            block.continues.push(offset);
        }
    }

    pub fn open(&mut self, kind: BlockKind) {
        if kind == BlockKind::Loop {
            self.calls_may_loop |= self.in_macro();
            self.loops().for_each(|outer| outer.has_loop = true);
        }
        self.found.is_opaque |= kind == BlockKind::Macro && !self.open.is_empty();
        self.open.push(Block { kind, ..Block::default() });
    }

    pub fn close(&mut self) {
        self.open.pop();
    }

    /// `start` is the offset of the `%}` that ends its opening tag, and `end` that of its `else` or `endfor`.
    pub fn close_loop(&mut self, start: usize, end: usize) {
        let Some(block) = self.open.pop() else { return };
        // Only what goes straight to the output can be kept.
        let is_captured = self.open.iter().any(|outer| matches!(outer.kind, BlockKind::Macro | BlockKind::Captured));
        if !block.has_loop || block.is_unfit || is_captured || self.loops().count() >= MAX_DEPTH {
            return;
        }
        // Each hook begins and ends inside a tag, so the tag's own trimming of space stays as it is.
        let (number, finish) = (self.found.bodies.len(), format!("set __printed = {FINISH_TURN_HOOK}() %}}{{% "));
        let begin = format!(" %}}{{% set __printed = {START_TURN_HOOK}({number}) %}}");
        self.hooks.push((start, begin + "{% if __printed %}{{ __printed }}{% else "));
        self.hooks.extend(block.continues.iter().map(|offset| (*offset, finish.clone())));
        self.hooks.push((end, finish + "endif %}{% "));
        self.found.bodies.push(block.body);
    }

    /// The innermost first.
    fn loops(&mut self) -> impl Iterator<Item = &mut Block> {
        self.open.iter_mut().rev().filter(|block| block.kind == BlockKind::Loop)
    }

    /// Macros are only at the top, or the file is opaque.
    fn in_macro(&self) -> bool {
        self.open.first().is_some_and(|block| block.kind == BlockKind::Macro)
    }
}

/// Where a loop's hooks go, which the tree does not say: see [`LoopFinder::close_loop`].
pub fn loop_tags(for_loop: &Spanned<ForLoop>, tokens: &[(Token, Span)]) -> (usize, usize) {
    let index_at = |offset: u32| tokens.partition_point(|(_, span)| span.start_offset < offset);
    let own = &tokens[index_at(for_loop.span().start_offset)..index_at(for_loop.span().end_offset)];
    let start = own.iter().find(|(token, _)| matches!(token, Token::BlockEnd));
    // Going back from `endfor`, an `else` that is within no other block is the loop's.
    let (mut depth, mut end) = (0, own.last());
    for pair in own.windows(2).rev().skip(1) {
        match (&pair[0].0, &pair[1].0) {
            (Token::BlockStart, Token::Ident("endfor" | "endif")) => depth += 1,
            (Token::BlockStart, Token::Ident("for" | "if")) => depth -= 1,
            (Token::BlockStart, Token::Ident("else")) if depth == 0 => end = Some(&pair[1]),
            _ => {}
        }
    }
    let offset = |token: Option<&(Token, Span)>| token.map_or(0, |(_, span)| span.start_offset as usize);
    (offset(start), offset(end))
}

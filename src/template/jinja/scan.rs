//! One walk over every branch of a file, for its mistakes, its reads, its names, its loops and the places for hooks.

use std::collections::BTreeSet;

use foldhash::HashSet;
use minijinja::Value;
use minijinja::machinery::ast::{BinOpKind, Call, CallArg, CompareOpKind, Expr, ForLoop, Macro, Spanned, Stmt};
use minijinja::machinery::{Span, Token};
use minijinja::value::Kwargs;

use super::checks::{check_filter, check_test};
use super::compare;
use super::fault::JinjaFault;
use super::lint::{Finding, lint};
use super::lookups::Lookup;
use super::loops::{BlockKind, LoopFinder, Loops, loop_tags};
use super::names::{CAPTURE_HOOK, COMPARE_HOOK, CONDITION_HOOK, FILTER_HOOK, FUNCTIONS, STORE_HOOK};
use super::unknown::UnknownKind;
use crate::model::{Query, StatusSet};
use crate::template::functions::service_name;

/// Every place is an offset in the file.
#[derive(Default)]
pub struct Analysis {
    pub mistakes: Vec<(usize, String)>,
    /// On lookups that may be meant as they stand. A render tells of them only if they give nothing.
    pub advice: Vec<Finding>,
    pub findings: Vec<Finding>,
    pub loops: Loops,
    pub reads: Vec<Query>,
    /// Lookups and includes whose arguments are computed.
    pub computed: Vec<(usize, &'static str)>,
    pub includes: Vec<Include>,
    /// A file whose name is computed may define any name.
    pub open: bool,
    /// Names that are given a value, or tested for having one, anywhere.
    pub defined: BTreeSet<String>,
    /// The first use of each other name, and whether it is called.
    pub used: Vec<(usize, String, bool)>,
    /// A secret may be looked up in some branches only.
    pub conditional_secret: bool,
    /// Text to set in, in order.
    pub hooks: Vec<(usize, String)>,
}

pub struct Include {
    pub offset: usize,
    pub name: String,
    pub optional: bool,
}

impl Include {
    pub fn missing(&self) -> String {
        format!("there is no file {:?} in the template's folder", self.name)
    }
}

pub fn scan(tree: &Stmt, text: &str, tokens: &[(Token, Span)], env: bool) -> Analysis {
    let (analysis, loops, seen) = Default::default();
    let mut scan = Scan { text, tokens, env, analysis, loops, seen, conditional: false, can_break: false };
    scan.statement(tree);
    let (findings, text_conditions) = lint(tree, &scan.analysis.defined);
    scan.analysis.findings = findings;
    text_conditions.into_iter().for_each(|end| scan.hook(end, format!("|{CONDITION_HOOK}({end})")));
    // An env template writes references to its values, which last only for one pass.
    if !env {
        scan.analysis.loops = scan.loops.found;
        scan.analysis.hooks.append(&mut scan.loops.hooks);
    }
    scan.analysis.hooks.sort_by_cached_key(|(offset, _)| *offset);
    scan.analysis
}

struct Scan<'a> {
    text: &'a str,
    tokens: &'a [(Token<'a>, Span)],
    env: bool,
    analysis: Analysis,
    loops: LoopFinder,
    seen: HashSet<(String, bool)>,
    conditional: bool,
    /// The innermost scope is a loop's.
    can_break: bool,
}

fn start(expr: &Expr) -> usize {
    expr.span().start_offset as usize
}

fn end(expr: &Expr) -> usize {
    expr.span().end_offset as usize
}

impl Scan<'_> {
    fn hook(&mut self, offset: usize, text: impl Into<String>) {
        self.analysis.hooks.push((offset, text.into()));
    }

    fn note(&mut self, offset: usize, result: Result<(), JinjaFault>) {
        self.analysis.mistakes.extend(result.err().map(|fault| (offset, fault.in_full())));
    }

    fn body(&mut self, body: &[Stmt], can_break: bool) {
        let outer = std::mem::replace(&mut self.can_break, can_break);
        body.iter().for_each(|statement| self.statement(statement));
        self.can_break = outer;
    }

    fn block(&mut self, kind: BlockKind, body: &[Stmt], can_break: bool) {
        self.loops.open(kind);
        self.body(body, can_break);
        self.loops.close();
    }

    fn conditionally(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.conditional, true);
        walk(self);
        self.conditional = outer;
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => self.body(&template.children, false),
            Stmt::EmitRaw(_) => {}
            Stmt::EmitExpr(emit) => self.expr(&emit.expr),
            Stmt::ForLoop(for_loop) => self.for_loop(for_loop),
            Stmt::IfCond(branch) => {
                self.expr(&branch.expr);
                self.conditionally(|scan| {
                    scan.block(BlockKind::Other, &branch.true_body, scan.can_break);
                    scan.block(BlockKind::Other, &branch.false_body, scan.can_break);
                });
            }
            Stmt::WithBlock(with) => {
                self.loops.open(BlockKind::Other);
                for (target, value) in &with.assignments {
                    self.assign(target);
                    self.expr(value);
                }
                self.body(&with.body, false);
                self.loops.close();
            }
            Stmt::Set(set) => {
                let sign = self.text[end(&set.target)..].find('=').map(|at| end(&set.target) + at + 1);
                if let (Expr::GetAttr(target), Some(value_start)) = (&set.target, sign)
                    && let Expr::Var(namespace) = &target.expr
                {
                    self.expr(&set.target);
                    self.hook(value_start, "(");
                    self.expr(&set.expr);
                    self.hook(set.span().end_offset as usize, format!(")|{STORE_HOOK}({})", namespace.id));
                } else {
                    self.assign(&set.target);
                    self.expr(&set.expr);
                }
            }
            Stmt::SetBlock(set) => {
                self.assign(&set.target);
                match &set.filter {
                    Some(filter) => self.expr(filter),
                    None if self.env => self.hook(end(&set.target), format!("|{CAPTURE_HOOK}")),
                    None => {}
                }
                self.block(BlockKind::Captured, &set.body, false);
            }
            Stmt::AutoEscape(escape) => {
                if self.env {
                    let cause = "autoescape can't be used in an env template, where `| safe` opts out";
                    self.analysis.mistakes.push((start(&escape.enabled), cause.into()));
                }
                self.expr(&escape.enabled);
                self.block(BlockKind::Other, &escape.body, false);
            }
            Stmt::FilterBlock(block) => {
                self.expr(&block.filter);
                self.block(BlockKind::Captured, &block.body, false);
            }
            Stmt::Block(block) => {
                self.loops.named_block();
                self.block(BlockKind::Other, &block.body, false);
            }
            Stmt::Import(import) => {
                self.include(&import.expr, false);
                self.loops.include(true);
                self.assign(&import.name);
            }
            Stmt::FromImport(import) => {
                self.include(&import.expr, false);
                self.loops.include(true);
                import.names.iter().for_each(|(name, alias)| self.assign(alias.as_ref().unwrap_or(name)));
            }
            Stmt::Extends(extends) => self.include(&extends.name, false),
            Stmt::Include(include) => {
                self.analysis.conditional_secret |= self.conditional;
                self.loops.include(false);
                self.include(&include.name, include.ignore_missing);
            }
            Stmt::Macro(definition) => {
                self.analysis.defined.insert(definition.name.to_owned());
                self.loops.assign(definition.name, true);
                self.definition(BlockKind::Macro, definition);
            }
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.loops.rule_out_loop();
                self.definition(BlockKind::Captured, &block.macro_decl);
            }
            Stmt::Do(action) => self.call(&action.call),
            Stmt::Continue(jump) => {
                self.loops.continue_at(jump.span().start_offset as usize);
                self.jump(jump.span().start_offset);
            }
            Stmt::Break(jump) => {
                self.loops.rule_out_loop();
                self.jump(jump.span().start_offset);
            }
        }
    }

    /// minijinja would jump out of the block without closing it.
    fn jump(&mut self, offset: u32) {
        if !self.can_break {
            let cause = "break and continue can't leave a with, set, filter or call block";
            self.analysis.mistakes.push((offset as usize, cause.into()));
        }
    }

    fn for_loop(&mut self, for_loop: &Spanned<ForLoop>) {
        self.expr(&for_loop.iter);
        let was_conditional = self.conditional;
        self.conditional |= for_loop.filter_expr.is_some();
        self.loops.found.is_opaque |= for_loop.recursive;
        self.loops.open(BlockKind::Loop);
        self.assign(&for_loop.target);
        self.all(&for_loop.filter_expr);
        self.body(&for_loop.body, true);
        let (start, end) = loop_tags(for_loop, self.tokens);
        self.loops.close_loop(start, end);
        self.conditional = true;
        self.block(BlockKind::Other, &for_loop.else_body, self.can_break);
        self.conditional = was_conditional;
    }

    fn definition(&mut self, kind: BlockKind, definition: &Macro) {
        self.loops.open(kind);
        // A name in a default is read from around the macro, even if a parameter has that name.
        self.conditionally(|scan| scan.all(&definition.defaults));
        for arg in &definition.args {
            if let Expr::Var(parameter) = arg {
                self.loops.add_parameter(parameter.id);
            }
            self.assign(arg);
        }
        self.conditionally(|scan| scan.body(&definition.body, false));
        self.loops.close();
    }

    fn assign(&mut self, target: &Expr) {
        match target {
            Expr::Var(var) => {
                self.define(var.id);
                self.loops.assign(var.id, false);
            }
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item)),
            other => {
                // Only the plain way to set a namespace's field has a hook.
                self.loops.found.is_opaque = true;
                self.expr(other);
            }
        }
    }

    fn define(&mut self, name: &str) {
        self.analysis.defined.insert(name.to_owned());
        self.loops.read(name);
    }

    fn use_name(&mut self, offset: usize, name: &str, called: bool) {
        self.loops.read(name);
        self.loops.found.is_opaque |= name == "caller" && !called;
        if self.seen.insert((name.to_owned(), called)) {
            self.analysis.used.push((offset, name.to_owned(), called));
        }
    }

    fn include(&mut self, name: &Expr, optional: bool) {
        self.expr(name);
        let offset = start(name);
        let Some(value) = name.as_const() else {
            self.analysis.open = true;
            return self.analysis.computed.push((offset, "include"));
        };
        // Of a list of names, the first that exists is used.
        let (names, optional): (Vec<_>, _) = match value.as_str() {
            Some(_) => (vec![value], optional),
            None => (value.try_iter().into_iter().flatten().collect(), true),
        };
        self.analysis.includes.extend(names.iter().map(|name| Include { offset, name: name.to_string(), optional }));
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr<'e>>) {
        exprs.into_iter().for_each(|expr| self.expr(expr));
    }

    fn expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Const(_) => {}
            Expr::Var(var) => {
                // A lookup that is passed around is called with arguments that can't be seen here.
                let lookup = Lookup::named(var.id).filter(|_| !self.analysis.defined.contains(var.id));
                self.analysis.computed.extend(lookup.map(|lookup| (start(expr), lookup.signature.name)));
                self.use_name(start(expr), var.id, false);
            }
            Expr::Slice(slice) => {
                self.expr(&slice.expr);
                self.all([&slice.start, &slice.stop, &slice.step].into_iter().flatten());
            }
            Expr::UnaryOp(op) => self.expr(&op.expr),
            Expr::BinOp(op) if matches!(op.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                self.expr(&op.left);
                self.conditionally(|scan| scan.expr(&op.right));
            }
            Expr::BinOp(op) => {
                let hooked = match op.op {
                    BinOpKind::Eq | BinOpKind::Ne => !is_plain_constant(&op.left) && !is_plain_constant(&op.right),
                    _ => matches!(op.op, BinOpKind::Lt | BinOpKind::Lte | BinOpKind::Gt | BinOpKind::Gte),
                };
                self.operands(expr, &[&op.left, &op.right], hooked);
            }
            Expr::Compare(chain) => {
                let operands: Vec<_> = [&chain.expr].into_iter().chain(chain.ops.iter().map(|op| &op.expr)).collect();
                // The hook is given every operand, so it must not matter that the chain would have stopped early.
                let hooked = chain.ops.iter().all(|op| !matches!(op.op, CompareOpKind::In | CompareOpKind::NotIn))
                    && operands[2..].iter().all(|operand| matches!(operand, Expr::Const(_) | Expr::Var(_)));
                self.operands(expr, &operands, hooked);
            }
            Expr::IfExpr(choice) => {
                self.expr(&choice.test_expr);
                self.conditionally(|scan| scan.all([&choice.true_expr].into_iter().chain(&choice.false_expr)));
            }
            Expr::Filter(filter) => {
                self.input(filter.expr.as_ref(), matches!(filter.name, "default" | "d"));
                self.hook(start(expr), FILTER_HOOK);
                let args = self.arguments(&filter.args);
                self.note(start(expr), check_filter(filter.name, args.as_deref()));
            }
            Expr::Test(test) => {
                self.input(Some(&test.expr), matches!(test.name, "defined" | "undefined"));
                let args = self.arguments(&test.args);
                self.note(start(expr), check_test(test.name, args.as_deref()));
            }
            Expr::GetAttr(get) => {
                // `loop.changed` remembers earlier turns.
                self.loops.found.is_opaque |= get.name == "changed";
                self.expr(&get.expr);
            }
            Expr::GetItem(get) => self.all([&get.expr, &get.subscript_expr]),
            Expr::Call(call) => {
                let captures = root(&call.expr).filter(|(_, name)| self.env && Lookup::named(name).is_none());
                self.analysis.hooks.extend(captures.map(|(offset, _)| (offset, "(".to_owned())));
                self.call(call);
                self.analysis.hooks.extend(captures.map(|_| (end(expr), format!("|{CAPTURE_HOOK})"))));
            }
            Expr::List(list) => self.all(&list.items),
            Expr::Tuple(tuple) => self.all(&tuple.items),
            Expr::Map(map) => self.all(map.keys.iter().chain(&map.values)),
        }
    }

    /// If it is `hooked`, `a < b` becomes `__compare(OFFSET, a ,"<", b)`.
    fn operands(&mut self, whole: &Expr, operands: &[&Expr], hooked: bool) {
        if !hooked {
            return self.all(operands.iter().copied());
        }
        let tokens = self.tokens;
        let from = |offset: usize| &tokens[tokens.partition_point(|(_, span)| (span.start_offset as usize) < offset)..];
        // A comparison's span starts at the token before it.
        let offset = from(start(whole) + 1).first().map_or(0, |(_, span)| span.start_offset as usize);
        self.hook(offset, format!(" {COMPARE_HOOK}("));
        for (index, operand) in operands.iter().enumerate() {
            self.expr(operand);
            let operator = from(end(operand)).iter().find(|(token, _)| !matches!(token, Token::ParenClose));
            if let Some((_, span)) = operator.filter(|_| index + 1 < operands.len()) {
                self.hook(span.start_offset as usize, ",\"");
                self.hook(span.end_offset as usize, "\",");
            }
        }
        self.hook(end(whole), ")");
    }

    fn input(&mut self, input: Option<&Expr>, may_be_undefined: bool) {
        match input {
            Some(Expr::Var(var)) if may_be_undefined => {
                self.loops.found.is_opaque |= var.id == "caller";
                self.define(var.id);
            }
            _ => self.all(input),
        }
    }

    /// The arguments as the function would get them, with an unknown value for each that is computed. `None` if some are spread.
    fn arguments(&mut self, args: &[CallArg]) -> Option<Vec<Value>> {
        let (mut positional, mut named, mut spread) = (Vec::new(), Vec::new(), false);
        for arg in args {
            let (CallArg::Pos(expr) | CallArg::Kwarg(_, expr) | CallArg::PosSplat(expr) | CallArg::KwargSplat(expr)) =
                arg;
            self.expr(expr);
            let value = expr.as_const().unwrap_or_else(|| UnknownKind::Any.unknown());
            match arg {
                CallArg::Pos(_) => positional.push(value),
                CallArg::Kwarg(name, _) => named.push((*name, value)),
                _ => spread = true,
            }
        }
        if !named.is_empty() {
            positional.push(Kwargs::from_iter(named).into());
        }
        (!spread).then_some(positional)
    }

    fn call(&mut self, call: &Spanned<Call>) {
        self.loops.call();
        let Expr::Var(function) = &call.expr else {
            if matches!(&call.expr, Expr::GetAttr(method) if method.name == "cycle") && call.args.is_empty() {
                self.analysis.mistakes.push((start(&call.expr), "cycle needs values to take turns with".into()));
            }
            self.expr(&call.expr);
            self.arguments(&call.args);
            return;
        };
        let (offset, name) = (start(&call.expr), function.id);
        self.use_name(offset, name, true);
        let args = self.arguments(&call.args);
        if self.analysis.defined.contains(name) && self.text.contains(&format!("macro {name}")) {
            return;
        }
        if let Some(lookup) = Lookup::named(name) {
            self.analysis.conditional_secret |= self.conditional && name.starts_with("secret");
            match args.map_or(Ok(None), |args| lookup.query(&lookup.signature.bind(&args, true)?, |_| false)) {
                Ok(Some(query)) => {
                    // With a status after the bar, no such service can be meant.
                    let status = service_name(&query).and_then(|name| name.split_once('|'));
                    let is_mistake = status.is_some_and(|(_, status)| StatusSet::parse(status).is_ok());
                    let advice =
                        Lookup::go_syntax(&query).map(|text| Finding { offset, text: text.into(), is_mistake });
                    self.analysis.advice.extend(advice);
                    self.analysis.reads.push(query);
                }
                Ok(None) => self.analysis.computed.push((offset, lookup.signature.name)),
                Err(fault) => self.note(offset, Err(fault)),
            }
        } else if let (Some(signature), Some(args)) = (FUNCTIONS.iter().find(|known| known.name == name), args) {
            self.note(offset, signature.bind(&args, true).map(drop));
        }
    }
}

/// None, or text that spells no number: a test for equality with it can't mislead.
fn is_plain_constant(expr: &Expr) -> bool {
    matches!(expr, Expr::Const(constant)
        if constant.value.is_none() || (constant.value.as_str().is_some() && compare::spelled(&constant.value).is_none()))
}

/// The name that a chain of attributes, items and calls starts from.
fn root<'e>(expr: &'e Expr) -> Option<(usize, &'e str)> {
    match expr {
        Expr::Var(var) => Some((start(expr), var.id)),
        Expr::GetAttr(get) => root(&get.expr),
        Expr::GetItem(get) => root(&get.expr),
        _ => None,
    }
}

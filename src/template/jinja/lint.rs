//! Finds what would give a wrong result in silence, or fail only on some data, by following the types of lookups through
//! variables, loops and filters. Whatever it is not sure of has the type `Any`, and draws no finding.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use minijinja::machinery::ast::{BinOpKind, Call, CallArg, Expr, Filter, Stmt, UnaryOpKind};

use super::compare::mismatch;
use super::types::Type::{self, Any, Data, List, Map, Number, Record, Text};
use crate::model::text::suggestion;

pub struct Finding {
    pub offset: usize,
    pub text: String,
    /// It can't be meant, so `check` fails.
    pub is_mistake: bool,
}

/// The findings, and where each condition ends that is text from a lookup. `defined` has the names that the file gives
/// a value, which may hide a function.
pub fn lint(tree: &Stmt, defined: &BTreeSet<String>) -> (Vec<Finding>, Vec<usize>) {
    let (variables, assigned, guarded, findings, text_conditions) = Default::default();
    let mut lint = Lint { defined, variables, assigned, guarded, findings, text_conditions };
    lint.statement(tree);
    // A missing field that is tested for anywhere may be behind that test wherever it is used.
    let soften = |(finding, field): (Finding, &str)| Finding {
        is_mistake: finding.is_mistake && !lint.guarded.contains(field),
        ..finding
    };
    (lint.findings.into_iter().map(soften).collect(), lint.text_conditions)
}

struct Lint<'a> {
    defined: &'a BTreeSet<String>,
    variables: HashMap<&'a str, Type>,
    /// The variables that the open blocks have set.
    assigned: Vec<&'a str>,
    guarded: HashSet<&'a str>,
    /// Each with the field that it is about, if any.
    findings: Vec<(Finding, &'a str)>,
    text_conditions: Vec<usize>,
}

fn start(expr: &Expr) -> usize {
    expr.span().start_offset as usize
}

/// Where the last name or bracket of a chain stands, which is on the right line whatever the expression.
fn place(expr: &Expr) -> usize {
    match expr {
        Expr::GetAttr(get) => expr.span().end_offset as usize - get.name.len(),
        Expr::Call(call) => place(&call.expr),
        _ => start(expr),
    }
}

fn constant_text<'a>(expr: &'a Expr) -> Option<&'a str> {
    if let Expr::Const(constant) = expr { constant.value.as_str() } else { None }
}

fn value_of<'a>(arg: &'a CallArg<'a>) -> &'a Expr<'a> {
    let (CallArg::Pos(expr) | CallArg::Kwarg(_, expr) | CallArg::PosSplat(expr) | CallArg::KwargSplat(expr)) = arg;
    expr
}

/// The argument that is given as `name`, or at `position`.
fn argument<'a>(args: &'a [CallArg<'a>], name: &str, position: Option<usize>) -> Option<&'a Expr<'a>> {
    let is_it = |(index, arg): &(usize, &CallArg)| match arg {
        CallArg::Pos(_) => position == Some(*index),
        CallArg::Kwarg(given, _) => *given == name,
        _ => true,
    };
    args.iter().enumerate().find(is_it).map(|(_, arg)| value_of(arg))
}

impl<'a> Lint<'a> {
    fn report(&mut self, offset: usize, is_mistake: bool, text: impl Into<String>) {
        self.findings.push((Finding { offset, text: text.into(), is_mistake }, ""));
    }

    fn assign(&mut self, target: &'a Expr<'a>, value: Type) {
        match target {
            Expr::Var(var) => {
                self.variables.insert(var.id, value);
                self.assigned.push(var.id);
            }
            Expr::List(list) => list.items.iter().for_each(|item| self.assign(item, Any)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.assign(item, Any)),
            _ => {}
        }
    }

    /// Nothing is known afterwards of the variables that `enter` or the body set.
    fn block(&mut self, body: &'a [Stmt<'a>], enter: impl FnOnce(&mut Self)) {
        let mark = self.assigned.len();
        enter(self);
        body.iter().for_each(|statement| self.statement(statement));
        self.assigned.drain(mark..).for_each(|name| _ = self.variables.remove(name));
    }

    /// For a body that may run at another time, with other variables.
    fn detached(&mut self, body: &'a [Stmt<'a>]) {
        let outer = std::mem::take(&mut self.variables);
        self.block(body, |_| {});
        self.variables = outer;
    }

    fn statement(&mut self, statement: &'a Stmt<'a>) {
        match statement {
            Stmt::Template(template) => self.block(&template.children, |_| {}),
            Stmt::EmitExpr(emit) => _ = self.expr(&emit.expr),
            Stmt::ForLoop(for_loop) => {
                let over = self.expr(&for_loop.iter);
                if over == Data {
                    let text = "this loop goes over the characters of a text; use | split, | lines or | fromjson";
                    self.report(place(&for_loop.iter), false, text);
                }
                let item = if let (List(item), false) = (over, for_loop.recursive) { *item } else { Any };
                self.block(&for_loop.body, |lint| {
                    lint.assign(&for_loop.target, item);
                    for_loop.filter_expr.iter().for_each(|filter| lint.condition(filter));
                });
                self.block(&for_loop.else_body, |_| {});
            }
            Stmt::IfCond(branch) => {
                self.condition(&branch.expr);
                self.block(&branch.true_body, |_| {});
                self.block(&branch.false_body, |_| {});
            }
            Stmt::WithBlock(with) => self.block(&with.body, |lint| {
                for (target, value) in &with.assignments {
                    let value = lint.expr(value);
                    lint.assign(target, value);
                }
            }),
            Stmt::Set(set) => {
                let value = self.expr(&set.expr);
                self.assign(&set.target, value);
            }
            Stmt::SetBlock(set) => {
                self.block(&set.body, |_| {});
                self.assign(&set.target, Any);
            }
            Stmt::AutoEscape(escape) => self.block(&escape.body, |_| {}),
            Stmt::FilterBlock(block) => self.block(&block.body, |_| {}),
            Stmt::Block(block) => self.detached(&block.body),
            Stmt::Macro(definition) => {
                self.variables.remove(definition.name);
                self.detached(&definition.body);
            }
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.block(&block.macro_decl.body, |lint| {
                    block.macro_decl.args.iter().for_each(|arg| lint.assign(arg, Any));
                });
            }
            Stmt::Do(action) => _ = self.call(&action.call),
            // These may set any variable.
            Stmt::Include(_) | Stmt::Import(_) | Stmt::FromImport(_) => self.variables.clear(),
            Stmt::Extends(_) | Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
        }
    }

    fn condition(&mut self, expr: &'a Expr<'a>) {
        match expr {
            Expr::BinOp(op) if matches!(op.op, BinOpKind::ScAnd | BinOpKind::ScOr) => {
                self.condition(&op.left);
                self.condition(&op.right);
            }
            _ => {
                let is_data = self.expr(expr) == Data;
                self.text_conditions.extend(is_data.then(|| expr.span().end_offset as usize));
            }
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'a Expr<'a>>) -> Type {
        exprs.into_iter().for_each(|expr| _ = self.expr(expr));
        Any
    }

    fn expr(&mut self, expr: &'a Expr<'a>) -> Type {
        match expr {
            Expr::Const(constant) if constant.value.is_number() => Number,
            Expr::Const(_) => constant_text(expr).map_or(Any, |_| Text),
            Expr::Var(var) => self.variables.get(var.id).copied().unwrap_or(Any),
            Expr::Slice(slice) => {
                self.all([&slice.start, &slice.stop, &slice.step].into_iter().flatten());
                Some(self.expr(&slice.expr)).filter(|sliced| matches!(sliced, List(_))).unwrap_or(Any)
            }
            Expr::UnaryOp(op) if matches!(op.op, UnaryOpKind::Not) => {
                self.condition(&op.expr);
                Any
            }
            Expr::UnaryOp(op) => self.all([&op.expr]),
            Expr::BinOp(op) => {
                let operands = (self.expr(&op.left), self.expr(&op.right));
                let is_number = |item: &Expr| matches!(item, Expr::Const(it) if it.value.is_number());
                match (&op.op, &op.left, &op.right) {
                    (BinOpKind::ScOr, Expr::Call(call), _)
                        if self.function(call) == Some("key") && call.args.len() == 1 =>
                    {
                        let text = "key waits while it is absent, so `or` replaces only an empty one; give it default=";
                        self.report(place(&op.left), false, text);
                    }
                    (BinOpKind::In, _, Expr::List(list)) if operands.0 == Data && list.items.iter().any(is_number) => {
                        let text = "text and a number are never equal; convert the text with | int";
                        self.report(place(&op.right), list.items.iter().all(is_number), text);
                    }
                    _ => {}
                }
                self.operator(place(&op.right), &op.op, operands)
            }
            Expr::Compare(chain) => self.all([&chain.expr].into_iter().chain(chain.ops.iter().map(|op| &op.expr))),
            Expr::IfExpr(choice) => {
                self.condition(&choice.test_expr);
                self.all([&choice.true_expr].into_iter().chain(&choice.false_expr))
            }
            Expr::Filter(filter) => self.filter(start(expr), filter),
            Expr::Test(test) => {
                if matches!(test.name, "defined" | "undefined") {
                    self.guard(&test.expr, test.name);
                }
                self.all([&test.expr].into_iter().chain(test.args.iter().map(value_of)))
            }
            Expr::GetAttr(get) => {
                let owner = self.expr(&get.expr);
                self.field(place(expr), owner, get.name)
            }
            Expr::GetItem(get) => match (self.expr(&get.expr), self.expr(&get.subscript_expr)) {
                (List(item), Number) | (Map(item), _) => *item,
                (owner, _) => constant_text(&get.subscript_expr)
                    .map_or(Any, |name| self.field(start(&get.subscript_expr), owner, name)),
            },
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.all(&list.items),
            Expr::Tuple(tuple) => self.all(&tuple.items),
            Expr::Map(map) => self.all(map.keys.iter().chain(&map.values)),
        }
    }

    fn operator(&mut self, offset: usize, operator: &BinOpKind, operands: (Type, Type)) -> Type {
        let differing = operands.0.family().zip(operands.1.family()).filter(|(left, right)| left != right);
        match (operator, differing, operands) {
            (BinOpKind::Lt | BinOpKind::Lte | BinOpKind::Gt | BinOpKind::Gte, Some((left, right)), _) => {
                self.report(offset, true, mismatch(left, right));
            }
            (BinOpKind::Eq | BinOpKind::Ne, Some((left, right)), _) => {
                self.report(offset, false, format!("{left} and {right} are never equal"));
            }
            (BinOpKind::Mul, _, (Data, Number) | (Number, Data)) => {
                self.report(offset, false, "this repeats a text; to multiply, convert it with | int or | float");
            }
            (BinOpKind::Add, _, (Data, Data)) => {
                self.report(offset, false, "this joins two texts; write ~ for that, or | int to add numbers");
            }
            (BinOpKind::Concat, ..) => return Text,
            _ => {}
        }
        Any
    }

    fn field(&mut self, offset: usize, owner: Type, name: &'a str) -> Type {
        let text = match owner {
            Record(record) => match record.fields.iter().find(|(known, _)| *known == name) {
                Some((_, field)) => return *field,
                None => {
                    let near = suggestion(name, record.fields.iter().map(|(known, _)| *known));
                    format!("{} has no field {name:?}{near}", record.name)
                }
            },
            Map(value) => return *value,
            List(_) => format!("a list has no field {name:?}; loop over it, or pick an item with | sticky or | first"),
            Data => format!("text has no field {name:?}; if it is JSON, read it with | fromjson"),
            Any | Number | Text => return Any,
        };
        self.findings.push((Finding { offset, text, is_mistake: true }, name));
        Any
    }

    /// `expr` is given to the filter or test `name`, which deals with an undefined value.
    fn guard(&mut self, expr: &'a Expr<'a>, name: &str) {
        match expr {
            Expr::GetAttr(get) => _ = self.guarded.insert(get.name),
            Expr::GetItem(get) => self.guarded.extend(constant_text(&get.subscript_expr)),
            Expr::Call(call) => {
                let Some(function) = self.function(call) else { return };
                let advice = match function {
                    "key" | "file" | "env" | "nomad_var" | "secret" => "for what is absent, give it default=",
                    _ => "what is absent gives an empty list or map",
                };
                self.report(
                    place(expr),
                    false,
                    format!("{function} is never undefined, so `{name}` does nothing; {advice}"),
                );
            }
            _ => {}
        }
    }

    /// The name of the lookup or function that is called, if its type is known.
    fn function(&self, call: &Call<'a>) -> Option<&'a str> {
        let Expr::Var(function) = &call.expr else { return None };
        Some(function.id).filter(|name| Type::of_function(name).is_some() && !self.defined.contains(*name))
    }

    fn call(&mut self, call: &'a Call<'a>) -> Type {
        self.all(call.args.iter().map(value_of));
        let Some(function) = self.function(call) else {
            return self.all([if let Expr::GetAttr(method) = &call.expr { &method.expr } else { &call.expr }]);
        };
        let gives = Type::of_function(function).unwrap_or(Any);
        let takes_default = matches!(function, "key" | "file" | "env" | "nomad_var" | "secret");
        let default = argument(&call.args, "default", Some(1)).filter(|_| takes_default);
        if let Some(pair) =
            default.filter(|default| function == "secret" && constant_text(default).is_some_and(|it| it.contains('=')))
        {
            self.report(start(pair), false, "this is the default of a read; to write to Vault, give write={...}");
        }
        let fits = |other: &Expr| match (gives, other) {
            (List(_), Expr::List(list)) => list.items.is_empty(),
            _ => gives == Data && constant_text(other).is_some(),
        };
        if default.into_iter().chain(argument(&call.args, "if_refused", None)).all(fits) { gives } else { Any }
    }

    fn filter(&mut self, offset: usize, filter: &'a Filter<'a>) -> Type {
        self.all(filter.args.iter().map(value_of));
        let Some(input) = &filter.expr else { return Any };
        // With `boolean`, it also replaces what is empty.
        let is_for_empty = argument(&filter.args, "boolean", Some(1)).is_some() && matches!(input, Expr::Call(_));
        if matches!(filter.name, "default" | "d") && !is_for_empty {
            self.guard(input, "default");
        }
        let input = self.expr(input);
        let position = matches!(filter.name, "selectattr" | "rejectattr" | "groupby").then_some(0);
        let path = argument(&filter.args, "attribute", position).and_then(constant_text);
        if let (List(item), Some(path)) = (input, path) {
            let tested = filter.args.get(1).map(value_of).and_then(constant_text);
            let has_default = argument(&filter.args, "default", None).is_some();
            for path in path.split(',').map(str::trim) {
                let names = path.split('.').take_while(|name| !name.starts_with(|c: char| c.is_ascii_digit()));
                if has_default || matches!(tested, Some("defined" | "undefined")) {
                    self.guarded.extend(names.clone());
                }
                names.fold(*item, |owner, name| self.field(offset, owner, name));
            }
        }
        match filter.name {
            "sticky" if argument(&filter.args, "count", Some(0)).is_none() => input.filtered("first", false),
            "sticky" => Any,
            name => input.filtered(name, !filter.args.is_empty()),
        }
    }
}

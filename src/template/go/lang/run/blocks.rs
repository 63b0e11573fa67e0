//! Runs a template's nodes: text, actions, choices, loops and calls.

use std::mem;

use super::interpreter::Interpreter;
use crate::template::MAX_OUTPUT;
use crate::template::go::lang::syntax::{Arm, Loop, Node, Pipeline};
use crate::template::go::lang::{GoFault, Result, Value, format, origins};

/// How a run of nodes ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Done,
    Break,
    Continue,
    /// A `break` or `continue` may or may not have run, depending on data that has not arrived.
    Unknown,
}

impl Interpreter<'_, '_> {
    pub(super) fn call_template(&mut self, index: usize, dot: Value) -> Result<()> {
        let Some(body) = &self.tree.definitions[index].body else { return Ok(()) };
        let size = body.slots * size_of::<Value>();
        self.step(body.slots)?;
        self.context.budget.reserve(size)?;
        let outer = mem::replace(&mut self.frame, self.variables.len());
        self.variables.resize(self.frame + body.slots, Value::Nil);
        self.variables[self.frame] = dot.clone();
        let result = self.block(&body.nodes, &dot);
        self.variables.truncate(self.frame);
        self.frame = outer;
        self.context.budget.release(size);
        result.map(|_| ())
    }

    pub(super) fn block(&mut self, nodes: &[Node], dot: &Value) -> Result<Flow> {
        self.step(1 + nodes.len())?;
        self.nested(|this| {
            for node in nodes {
                let flow = this.node(node, dot)?;
                this.check_output()?;
                if flow != Flow::Done {
                    return Ok(flow);
                }
            }
            Ok(Flow::Done)
        })
    }

    #[inline]
    pub(super) fn check_output(&self) -> Result<()> {
        if self.out.len() > MAX_OUTPUT { Err(GoFault::new("the output is larger than 64 MiB")) } else { Ok(()) }
    }

    #[inline]
    fn node(&mut self, node: &Node, dot: &Value) -> Result<Flow> {
        match node {
            Node::Text(text) => self.out.extend_from_slice(text),
            Node::Field { slot, field, pipeline } => {
                let receiver = slot.map_or(dot, |slot| &self.variables[self.frame + slot]);
                if self.origins.is_some()
                    || !matches!(receiver, Value::Instance(instance) if field.print(instance, &mut self.out))
                {
                    self.action(pipeline, dot)?;
                }
            }
            Node::Action(pipeline) => self.action(pipeline, dot)?,
            Node::Choice { arms, otherwise } => return self.choice(arms, otherwise, dot),
            Node::Loop(range) => return self.range(range, dot).map_err(|fault| fault.at(range.over.at)),
            Node::Call { at, definition, dot: arg } => self.call(*at, *definition, arg.as_ref(), dot)?,
            Node::Break => return Ok(Flow::Break),
            Node::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Done)
    }

    fn action(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<()> {
        let value = self.pipeline(pipeline, dot)?;
        if pipeline.slots.is_empty() {
            self.gaps += usize::from(value.is_unknown());
            let start = self.out.len();
            format::show(&mut self.out, &value).map_err(|fault| fault.at(pipeline.at))?;
            let is_constant = matches!(&pipeline.commands[..], [only] if origins::constant(only).is_some());
            if let Some(origins) = self.origins.as_mut().filter(|_| !is_constant && self.out.len() > start) {
                if matches!(value, Value::Nil) && !self.context.pass.is_waiting() {
                    return Err(origins::missing_value().at(pipeline.at));
                }
                self.context.budget.reserve(size_of::<origins::Origin>())?;
                origins.printed.push(start..self.out.len());
            }
        }
        Ok(())
    }

    fn call(&mut self, at: usize, index: usize, arg: Option<&Pipeline>, dot: &Value) -> Result<()> {
        self.tree.definitions[index].check(at)?;
        let dot = arg.map_or(Ok(Value::Nil), |arg| self.pipeline(arg, dot))?;
        self.within(at, Value::Nil, |this| this.call_template(index, dot)).map_err(|fault| fault.at(at))
    }

    fn choice(&mut self, arms: &[Arm], otherwise: &[Node], dot: &Value) -> Result<Flow> {
        for (index, arm) in arms.iter().enumerate() {
            let value = self.pipeline(&arm.condition, dot)?;
            if value.is_unknown() {
                return self.skip_choice(&arms[index..], otherwise);
            }
            if value.is_true() {
                return self.block(&arm.nodes, if arm.sets_dot { &value } else { dot });
            }
        }
        if otherwise.is_empty() { Ok(Flow::Done) } else { self.block(otherwise, dot) }
    }

    fn range(&mut self, range: &Loop, dot: &Value) -> Result<Flow> {
        let over = self.pipeline(&range.over, dot)?.plain();
        let mut iteration = Iteration { range, count: 0, unknown: false };
        match &over {
            Value::Unknown => return self.skip_loop(range),
            Value::List(items) => self.range_over_list(&mut iteration, items)?,
            _ => self.range_over_other(&mut iteration, &over)?,
        }
        if iteration.count > 0 {
            return Ok(Flow::Done);
        }
        // As in Go, a break in the else of a range ends that range, and a continue goes to the one around it.
        self.block(&range.otherwise, dot).map(|flow| if flow == Flow::Break { Flow::Done } else { flow })
    }

    fn range_over_list(&mut self, iteration: &mut Iteration, items: &[Value]) -> Result<()> {
        for item in items {
            if !self.turn(iteration, None, item)? {
                break;
            }
        }
        Ok(())
    }

    fn range_over_other(&mut self, iteration: &mut Iteration, over: &Value) -> Result<()> {
        match over {
            Value::Nil => {}
            Value::Map(map) => {
                let entries = map.entries();
                let size = size_of_val(entries.as_slice());
                self.context.budget.reserve(size)?;
                for (key, item) in entries {
                    if !self.turn(iteration, Some(key.value()), &item)? {
                        break;
                    }
                }
                self.context.budget.release(size);
            }
            Value::Channel(numbers) => {
                let next = || numbers.borrow_mut().next();
                while let Some(number) = next()
                    && self.turn(iteration, None, &Value::int64(number))?
                {}
            }
            Value::Int(..) | Value::Uint(..) if iteration.range.over.slots.len() > 1 => {
                return Err(GoFault::new("range over a number sets only one variable"));
            }
            &Value::Int(count, width) => {
                let mut numbers = (0..count).map(|number| Value::Int(number, width));
                while let Some(number) = numbers.next()
                    && self.turn(iteration, None, &number)?
                {}
            }
            &Value::Uint(count, width) => {
                let mut numbers = (0..count).map(|number| Value::Uint(number, width));
                while let Some(number) = numbers.next()
                    && self.turn(iteration, None, &number)?
                {}
            }
            _ => return Err(GoFault::new(format!("range can't go over a value of type {}", over.type_name()))),
        }
        Ok(())
    }

    /// Runs a loop's body for one item. False if the loop should end.
    #[inline]
    fn turn(&mut self, iteration: &mut Iteration, key: Option<Value>, item: &Value) -> Result<bool> {
        let which = key.as_ref().unwrap_or(item).clone();
        if let [keys @ .., last] = &iteration.range.over.slots[..] {
            if let [first] = keys {
                self.variables[self.frame + first] = key.unwrap_or_else(|| iteration.count.into());
            }
            self.variables[self.frame + last] = item.clone();
        }
        iteration.count += 1;
        let flow = self.within(iteration.range.over.at, which, |this| this.body(iteration.range, item))?;
        // Later turns still run, so that one pass finds all their queries, but nothing that they set is known.
        iteration.unknown |= flow == Flow::Unknown;
        if iteration.unknown {
            self.skip_loop(iteration.range)?;
        }
        Ok(flow != Flow::Break)
    }
}

struct Iteration<'a> {
    range: &'a Loop,
    count: usize,
    unknown: bool,
}

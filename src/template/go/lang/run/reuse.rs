//! What a turn of a loop starts from, so that it can be reused.

use std::rc::Rc;

use super::blocks::Flow;
use super::interpreter::Interpreter;
use crate::template::go::lang::syntax::Loop;
use crate::template::go::lang::{Result, Value};
use crate::template::reuse::Progress;
use crate::template::turns::TurnKey;

impl Interpreter<'_, '_> {
    /// Runs the body of `range` for `item`, unless the last render did the same.
    pub(super) fn body(&mut self, range: &Loop, item: &Value) -> Result<Flow> {
        // What is kept of a turn does not say which parts are data.
        let is_worth_it = self.origins.is_none() && (range.has_loop || (range.has_call && self.tree.calls_may_loop));
        let Some(slots) = range.inputs.as_ref().filter(|_| is_worth_it) else { return self.block(&range.nodes, item) };
        let (frames, variables) = (&self.context.call_path.frames, &self.variables[self.frame..]);
        let key = |key: &mut TurnKey| {
            // The item is mostly in a frame and a variable too.
            let mut add = |at: usize, value: &Value| match (value, item) {
                (Value::Object(object), Value::Object(item)) if Rc::ptr_eq(object, item) => key.number(b'.', at),
                _ => key.number(b'>', at).and_then(|()| identify(value, key)),
            };
            // A function can ask which services the loops around it are at.
            frames.iter().try_for_each(|(at, value)| add(*at, value))?;
            slots.iter().try_for_each(|slot| add(usize::MAX, &variables[*slot]))?;
            identify(item, key)
        };
        let start = Progress { printed: self.out.len(), steps: self.context.budget.used() };
        if let Some((printed, steps)) = self.turns.start_turn(self.context.pass, start, key) {
            self.out.extend_from_slice(printed);
            return self.step(steps).and_then(|()| self.check_output()).map(|()| Flow::Done);
        }
        let flow = self.block(&range.nodes, item);
        let output = matches!(flow, Ok(Flow::Done | Flow::Continue)).then_some(self.out.as_slice());
        self.turns.finish_turn(self.context.pass, output, self.context.budget.used());
        flow
    }
}

/// `None` if the value can't be told from all others. The key's limit on length bounds the recursion.
fn identify(value: &Value, key: &mut TurnKey) -> Option<()> {
    match value {
        Value::Str(text) => return key.text(b's', &**text),
        Value::Instance(instance) => return key.instance(instance),
        _ => key.text(u8::from(value.is_nil()), value.type_name())?,
    }
    match value {
        Value::Nil | Value::NilPointer(_) => Some(()),
        Value::Bool(truth) => key.number(0, usize::from(*truth)),
        Value::Int(..) | Value::Uint(..) => key.text(0, value.as_int()?.to_le_bytes()),
        Value::Float(number) => key.text(0, number.to_le_bytes()),
        Value::Number(digits) => key.text(0, &**digits),
        Value::List(list) => {
            key.number(0, list.len()).and_then(|()| list.iter().try_for_each(|item| identify(item, key)))
        }
        Value::Map(map) if map.len() <= 256 => {
            key.number(0, map.len())?;
            map.entries()
                .iter()
                .try_for_each(|(name, item)| identify(&name.value(), key).and_then(|()| identify(item, key)))
        }
        Value::Object(object) if let Some(listed) = object.listed() => key.listed(listed),
        Value::Object(object) if object.is_plain_data() => {
            object.entries().try_for_each(|(_, field)| identify(&field, key))
        }
        _ => None,
    }
}

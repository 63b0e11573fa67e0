//! Evaluates pipelines: their calls, fields and methods.

use super::interpreter::Interpreter;
use crate::model::text::suggestion;
use crate::template::go::lang::Trait;
use crate::template::go::lang::scratch::Scratch;
use crate::template::go::lang::syntax::{Command, Literal, Name, Pipeline, Term};
use crate::template::go::lang::{Args, Function, GoFault, Map, Result, Value};

/// Finds what is wrong with a command whatever the data. `piped` says that a value is piped into it, and `is_stage`
/// that it is a stage of a pipeline, not an argument.
#[inline]
pub fn check_shape(command: &Command, is_stage: bool, piped: bool) -> Result<()> {
    let count = if command.fields.is_empty() { command.args.len() + usize::from(piped) } else { 0 };
    match &command.head {
        Term::Broken(cause) => Err(GoFault::mistake(command.at, cause.clone())),
        Term::Function(function) => function.check_count(count, command.at),
        Term::Literal(Literal::Nil) if is_stage => Err(GoFault::mistake(command.at, "nil can only be an argument")),
        _ if count > 0 => Err(GoFault::mistake(command.at, "this is not a function, so it takes no arguments")),
        _ => Ok(()),
    }
}

impl Interpreter<'_, '_> {
    pub(super) fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value> {
        let mut piped = None;
        for command in &pipeline.commands {
            piped = Some(self.command(command, true, dot, piped)?);
        }
        let value = piped.unwrap_or_default();
        for slot in &pipeline.slots {
            self.variables[self.frame + slot] = value.clone();
        }
        Ok(value)
    }

    fn command(&mut self, command: &Command, is_stage: bool, dot: &Value, piped: Option<Value>) -> Result<Value> {
        check_shape(command, is_stage, piped.is_some())?;
        self.step(1 + command.fields.len()).map_err(|fault| fault.at(command.at))?;
        let head = match &command.head {
            // A field of an instance is by far the most common, and needs no copy of the instance.
            Term::Dot | Term::Variable(_) if let Some(value) = self.instance_field(command, dot, &piped) => {
                return Ok(value);
            }
            Term::Function(function) if command.fields.is_empty() => {
                return self.call_function(function, command.at, &command.args, dot, piped);
            }
            Term::Dot if !command.fields.is_empty() => return self.fields(command, dot, dot, piped),
            Term::Function(function) => self.call_function(function, command.at, &[], dot, None)?,
            Term::Dot => dot.clone(),
            Term::Variable(slot) => self.variables[self.frame + slot].clone(),
            Term::Literal(literal) => literal.value(),
            Term::Group(group) => {
                self.nested(|this| this.pipeline(group, dot)).map_err(|fault| fault.at(command.at))?
            }
            Term::Broken(_) => Value::Nil,
        };
        if command.fields.is_empty() { Ok(self.or_unknown(head)) } else { self.fields(command, &head, dot, piped) }
    }

    #[inline]
    fn instance_field(&self, command: &Command, dot: &Value, piped: &Option<Value>) -> Option<Value> {
        let receiver = if let Term::Variable(slot) = command.head { &self.variables[self.frame + slot] } else { dot };
        match (receiver, &command.fields[..], &command.args[..], piped) {
            (Value::Instance(instance), [name], [], None) => name.of_instance?.get(instance),
            _ => None,
        }
    }

    #[inline(always)]
    fn or_unknown(&self, value: Value) -> Value {
        if self.is_unknown(&value) { Value::Unknown } else { value }
    }

    #[inline(always)]
    fn is_unknown(&self, value: &Value) -> bool {
        match value {
            Value::Map(map) => {
                (self.maps_unknown || self.context.scratch.has_unknown_maps()) && map.type_name() == Map::ANY
            }
            _ => value.is_unknown(),
        }
    }

    /// Evaluates arguments, and lends them to `call`.
    fn with_args(
        &mut self,
        args: &[Command],
        dot: &Value,
        piped: Option<Value>,
        call: impl FnOnce(&mut Self, &[Value]) -> Result<Value>,
    ) -> Result<Value> {
        let mut values = self.spare_args.pop().unwrap_or_default();
        for arg in args {
            values.push(self.command(arg, false, dot, None)?);
        }
        if let Some(piped) = piped {
            values.push(piped);
        }
        let result = call(self, &values);
        values.clear();
        self.spare_args.push(values);
        result
    }

    fn call_function(
        &mut self,
        function: &Function,
        at: usize,
        args: &[Command],
        dot: &Value,
        piped: Option<Value>,
    ) -> Result<Value> {
        if let Trait::StopsAt(truth) = function.special {
            return self.short_circuit(truth, args, dot, piped);
        }
        self.with_args(args, dot, piped, |this, values| {
            if values.iter().any(Value::is_unknown) {
                return this.skip_call(function).map(|()| Value::Unknown);
            }
            this.run_function(function, at, args, values).map_err(|fault| fault.in_call(function.name, at))
        })
    }

    fn run_function(&mut self, function: &Function, at: usize, args: &[Command], values: &[Value]) -> Result<Value> {
        let work = if function.special == Trait::Cheap { 0 } else { values.iter().map(weight).sum() };
        self.context.call_path.call = at;
        if function.special == Trait::Mutates {
            self.context.pass.note_effect();
        }
        let value = match function.special {
            Trait::RunsTemplate => self.capture(at, Args::new(values))?,
            _ => (function.run)(self.context, Args::new(values))?,
        };
        if let Some(origins) = &mut self.origins {
            origins.note_call(function.name, args, values, &value)?;
        }
        self.context.spend(work)?;
        Ok(self.or_unknown(value))
    }

    /// `and` and `or`: the first argument whose truth is `stop`, or else the last.
    fn short_circuit(&mut self, stop: bool, args: &[Command], dot: &Value, piped: Option<Value>) -> Result<Value> {
        let mut value = Value::Nil;
        for (index, arg) in args.iter().enumerate() {
            value = self.command(arg, false, dot, None)?;
            if value.is_unknown() {
                return self.skip_args(&args[index + 1..]).map(|()| value);
            }
            if value.is_true() == stop {
                return Ok(value);
            }
        }
        Ok(piped.unwrap_or(value))
    }

    fn fields(&mut self, command: &Command, head: &Value, dot: &Value, piped: Option<Value>) -> Result<Value> {
        let Some((last, path)) = command.fields.split_last() else { return Ok(head.clone()) };
        let mut reached = None;
        for (name, next) in path.iter().zip(&command.fields[1..]) {
            let receiver = reached.as_ref().unwrap_or(head);
            let value = self.member(receiver, name, &[])?;
            if matches!(value, Value::Nil) && !matches!(receiver, Value::Nil) {
                let cause = format!("can't read .{}, as .{} is missing or nil", next.text, name.text);
                return Err(GoFault::new(cause).at(next.at));
            }
            reached = Some(value);
        }
        let receiver = reached.as_ref().unwrap_or(head);
        // Go gives up on a nil before it looks at the arguments.
        let value = if (command.args.is_empty() && piped.is_none()) || matches!(receiver, Value::Nil) {
            self.member(receiver, last, &[])?
        } else {
            self.with_args(&command.args, dot, piped, |this, args| this.member(receiver, last, args))?
        };
        Ok(self.or_unknown(value))
    }

    /// A method's result, a field, or a map's entry.
    fn member(&mut self, receiver: &Value, name: &Name, args: &[Value]) -> Result<Value> {
        let fail = |cause: String| Err(GoFault::new(cause).at(name.at));
        let (text, strict) = (&*name.text, self.tree.strict);
        let field = match receiver {
            _ if self.is_unknown(receiver) => return Ok(Value::Unknown),
            Value::Instance(instance) => name.of_instance.and_then(|field| field.get(instance)),
            Value::Object(object) => object.field(text),
            Value::Nil if !strict => return Ok(Value::Nil),
            Value::Nil | Value::NilPointer(_) => return fail(format!("can't read .{text} of nil")),
            _ => None,
        };
        if field.is_none()
            && let Some(result) = self.method(receiver, text, args)
        {
            return result
                .and_then(|value| self.context.spend(args.iter().map(weight).sum()).map(|()| value))
                .map_err(|fault| fault.in_call(text, name.at));
        }
        match (field, receiver) {
            (Some(_), _) | (_, Value::Map(_)) if !args.is_empty() => {
                fail(format!(".{text} is not a method, so it takes no arguments"))
            }
            (Some(value), _) => Ok(value),
            (None, Value::Map(map)) if !map.type_name().starts_with("map[int]") => match map.get(&name.key) {
                Some(value) => Ok(value),
                None if strict => fail(format!("the map has no key \"{text}\"")),
                None => Ok(map.zero()),
            },
            _ => {
                let near = receiver.as_object().map(|object| suggestion(text, object.fields().iter().copied()));
                fail(format!("type {} has no field {text}{}", receiver.type_name(), near.unwrap_or_default()))
            }
        }
    }

    fn method(&mut self, receiver: &Value, name: &str, args: &[Value]) -> Option<Result<Value>> {
        // The scratchpad keeps track of what is unknown, key by key.
        if args.iter().any(Value::is_unknown) && receiver.downcast::<Scratch>().is_none() {
            return Some(Ok(Value::Unknown));
        }
        let args = Args::new(args);
        if receiver.downcast::<Scratch>().is_some() {
            self.context.pass.note_effect();
        }
        let Some(object) = receiver.as_object() else { return (self.tree.functions.methods)(receiver, name, args) };
        if name == "String"
            && let Some(text) = object.string()
        {
            return Some(args.exactly(0).map(|_| text.into()));
        }
        object.call(&self.context.pass.inputs.host, name, args)
    }
}

/// Roughly the steps that it takes to read through an argument.
fn weight(value: &Value) -> usize {
    match value {
        Value::Str(text) => text.len() / 16,
        Value::List(list) => list.len() / 8,
        _ => 0,
    }
}

//! Sets minijinja up with becalm's functions, filters, hooks and loader.

use std::sync::LazyLock;

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, Output, State, TemplateSource, UndefinedBehavior, Value};

use super::call::split;
use super::fault::{JinjaFault, not_text};
use super::files::Loaded;
use super::filters::{FILTERS, Filter};
use super::lookups::LOOKUPS;
use super::names::{
    CAPTURE_HOOK, COMPARE_HOOK, CONDITION_HOOK, EMIT, ENV, FAIL, FILTER_HOOK, FINISH_TURN_HOOK, RANGE, START_TURN_HOOK,
    STORE_HOOK,
};
use super::shared::Shared;
use super::unknown::{self, UnknownKind};
use super::values::pairs;
use super::{compare, fuel, methods, patterns, sink, source, values};

type Arguments = Rest<ValueOrKwargs>;
type Function = dyn Fn(&Shared, &mut State, &[Value]) -> Result<Value, Error> + Send + Sync;

/// One with no template yet. It shares its tables of callbacks with all others of its kind.
pub fn new(is_env: bool) -> Environment<'static> {
    static FOR_TEXT: LazyLock<Environment> = LazyLock::new(|| build(false));
    static FOR_ENV: LazyLock<Environment> = LazyLock::new(|| build(true));
    if is_env { FOR_ENV.clone() } else { FOR_TEXT.clone() }
}

fn build(is_env: bool) -> Environment<'static> {
    let mut env = Environment::new();
    env.set_syntax(source::syntax());
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_fuel(Some(fuel::LIMIT));
    // This is what names the expression in an error about an undefined value.
    env.set_debug(true);
    // With any escaping on, minijinja marks the text that it captures, which is how `EnvValues` knows it.
    env.set_auto_escape_callback(move |_| if is_env { AutoEscape::Custom("env".into()) } else { AutoEscape::None });
    env.remove_global("debug");
    add_functions(&mut env);
    add_filters(&mut env, is_env);
    add_tests(&mut env);

    env.set_formatter(if is_env { write_reference } else { write_value });
    env.set_unknown_method_callback(|state, value, method, args| {
        let shared = Shared::current()?;
        if has_unknown(&shared, std::slice::from_ref(value)) || has_unknown(&shared, args) {
            return Ok(UnknownKind::Any.unknown());
        }
        let result = methods::call(state, value, method, args);
        fuel::pay(state, result)
    });
    env.set_loader(|name| load(&Shared::current()?, name));
    env
}

fn has_unknown(shared: &Shared, args: &[Value]) -> bool {
    shared.lock().pass.is_waiting() && args.iter().any(unknown::is_in)
}

/// Fails on an undefined argument, with minijinja's own error, which names the expression.
fn defined(state: &State, args: &[Value]) -> Result<(), Error> {
    let check = |value: &Value| if value.is_undefined() { minijinja::filters::bool(state, value) } else { Ok(true) };
    let (positional, named) = split(args);
    positional.iter().try_for_each(|value| check(value).map(drop))?;
    named.into_iter().flat_map(pairs).try_for_each(|(_, value)| check(&value).map(drop))
}

fn add_functions(env: &mut Environment) {
    let mut add = |name, function: Box<Function>| {
        env.add_function(name, move |state: &mut State, args: Arguments| {
            let args = args.into_values();
            defined(state, &args)?;
            let result = function(&Shared::current()?, state, &args);
            fuel::pay(state, result)
        });
    };
    for lookup in &LOOKUPS {
        add(lookup.signature.name, Box::new(|shared, _, args| Ok(shared.look_up(lookup, args)?)));
    }
    add(ENV.name, Box::new(env_variable));
    add(FAIL.name, Box::new(fail));
    add(RANGE.name, Box::new(range));
    add(EMIT.name, Box::new(emit));
    add(COMPARE_HOOK, Box::new(comparison));
    env.add_function(START_TURN_HOOK, |state: &State, number: usize| {
        let shared = Shared::current()?;
        let (version, session) = (shared.files().version(), &mut *shared.lock());
        session.reuse.start_turn(state, number, version, &mut session.pass)
    });
    env.add_function(FINISH_TURN_HOOK, |state: &State| {
        let shared = Shared::current()?;
        let session = &mut *shared.lock();
        session.reuse.finish_turn(state, &mut session.pass);
        Ok::<_, Error>(())
    });
}

fn comparison(shared: &Shared, _: &mut State, chain: &[Value]) -> Result<Value, Error> {
    for link in chain.windows(3).step_by(2) {
        if !compared(shared, &link[0], link[1].as_str().unwrap_or_default(), &link[2])? {
            return Ok(false.into());
        }
    }
    Ok(true.into())
}

fn compared(shared: &Shared, left: &Value, operator: &str, right: &Value) -> Result<bool, JinjaFault> {
    match compare::compare(left, operator, right) {
        Err(_) if has_unknown(shared, &[left.clone(), right.clone()]) => Ok(false),
        result => result,
    }
}

fn env_variable(shared: &Shared, _: &mut State, args: &[Value]) -> Result<Value, Error> {
    if has_unknown(shared, args.get(..1).unwrap_or_default()) {
        return Ok(UnknownKind::Text.unknown());
    }
    Ok(shared.lock().env(&ENV.bind(args, false)?)?)
}

fn fail(shared: &Shared, _: &mut State, args: &[Value]) -> Result<Value, Error> {
    if shared.lock().pass.is_waiting() {
        return Ok(UnknownKind::Text.unknown());
    }
    let message = FAIL.bind(args, false)?.required_text("message")?;
    Err(JinjaFault::quoting("the template refuses its data", message.escape_debug()).into())
}

fn range(shared: &Shared, _: &mut State, args: &[Value]) -> Result<Value, Error> {
    if has_unknown(shared, args) {
        return Ok(UnknownKind::Any.unknown());
    }
    let args = RANGE.bind(args, false)?;
    // Numbers of 32 bits keep minijinja's arithmetic from overflowing.
    let whole = |name| {
        let fit =
            |value: &Value| i32::try_from(value.clone()).map_err(|_| args.wrong(name, "a whole number of 32 bits"));
        args.get(name).map(|value| fit(value).map(|number| number as isize)).transpose()
    };
    minijinja::functions::range(whole("start")?.unwrap_or(0), whole("stop")?, whole("step")?)
}

/// `{% call emit(name) %}`, which does what `{% filter emit(name) %}` does.
fn emit(shared: &Shared, state: &mut State, args: &[Value]) -> Result<Value, Error> {
    let args = EMIT.bind(args, false)?;
    let misused = || JinjaFault::Mistake("emit needs a body: {% call emit(name) %} ... {% endcall %}".into());
    let content = args.get("caller").ok_or_else(misused)?.call(state, &[])?;
    let mut session = shared.lock();
    if session.pass.is_waiting() {
        return Ok(Value::from(""));
    }
    let content = if session.is_env() { session.env_values.capture(&content)? } else { content };
    Ok(session.emit(&content, &args)?)
}

fn add_filters(env: &mut Environment, is_env: bool) {
    for filter in FILTERS {
        let name = filter.signature.name;
        if let Some(apply) = filter.apply {
            env.add_filter(name, move |state: &State, value: &Value, args: Arguments| {
                let args = filter.signature.bind(&args.into_values(), false)?;
                fuel::pay(state, apply(value, &args, &mut Shared::current()?.lock()))
            });
        }
        env.add_filter(format!("{FILTER_HOOK}{name}"), move |state: &mut State, args: Arguments| {
            let result = apply(&Shared::current()?, state, filter, args.into_values(), is_env);
            fuel::pay(state, result)
        });
    }
    env.add_filter(CAPTURE_HOOK, |value: &Value| Ok::<_, Error>(Shared::current()?.lock().env_values.capture(value)?));
    env.add_filter(STORE_HOOK, |state: &State, value: &Value, namespace: &Value| {
        Shared::current()?.lock().pass.note_effect();
        fuel::pay(state, values::check_stored(value, namespace)).map(|()| value.clone())
    });
    env.add_filter(CONDITION_HOOK, |state: &State, value: &Value, offset: usize| {
        let warning = compare::check_condition(value);
        let warned = warning.map_or(Ok(()), |warning| Shared::current()?.warn(state.name(), Some(offset), warning));
        fuel::pay(state, warned).map(|()| value.clone())
    });
}

fn add_tests(env: &mut Environment) {
    env.add_test("containing", |state: &State, all: &Value, one: &Value| minijinja::tests::is_in(state, one, all));
    env.add_test("matching", |state: &State, value: &Value, pattern: &Value| {
        let shared = Shared::current()?;
        if has_unknown(&shared, &[value.clone(), pattern.clone()]) {
            return Ok(false);
        }
        fuel::pay(state, patterns::is_match(value, pattern, &mut shared.lock().patterns))
    });
    for (operator, names) in compare::TESTS {
        for name in names {
            env.add_test(*name, move |state: &State, left: &Value, right: &Value| {
                // Picking by a field that some items lack is ordinary.
                if left.is_undefined() {
                    return Ok(operator == "!=" || operator.starts_with('<'));
                }
                fuel::pay(state, compared(&Shared::current()?, left, operator, right))
            });
        }
    }
}

/// Every filter that a template names comes through here.
fn apply(shared: &Shared, state: &mut State, filter: &Filter, mut args: Vec<Value>, env: bool) -> Result<Value, Error> {
    let name = filter.signature.name;
    if !matches!(name, "default" | "d") {
        defined(state, &args)?;
    }
    if has_unknown(shared, &args) {
        return Ok(filter.gives.unknown());
    }
    if filter.takes_positions_only() && split(&args).1.is_some() {
        let rest = filter.signature.by_position(&args[1..])?;
        args.splice(1.., rest);
    }
    if matches!(name, "max" | "min" | "sort") && args.len() == 1 {
        compare::check_ordered(&args[0])?;
    }
    if name == "join" {
        joinable(state, filter, &args)?;
    }
    // minijinja would not pass the named arguments on.
    if let ("map", [items, inner, rest @ ..]) = (name, &args[..])
        && split(rest).1.is_some()
        && let Some(inner) = inner.as_str().and_then(Filter::named)
    {
        let items = state.apply_filter("list", std::slice::from_ref(items))?;
        let mapped = items.try_iter()?.map(|item| {
            let result = apply(shared, state, inner, [&[item], rest].concat(), false);
            fuel::pay(state, result)
        });
        return mapped.collect();
    }
    let Some(input) = args.first_mut().filter(|_| env) else { return state.apply_filter(name, &args) };
    *input = shared.lock().env_values.capture(input)?;
    let block = shared.lock().env_values.block(input);
    let result = state.apply_filter(name, &args)?;

    // A block stays a block under the filters that can't put data into its text.
    let (Some(block), Some(text)) = (block, result.as_str()) else { return Ok(result) };
    let is_word = |new: &str| new.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    let by_piece = matches!(name, "upper" | "lower")
        || (name == "replace" && args.get(2).and_then(Value::as_str).is_some_and(is_word));
    let kept = match name {
        "trim" => block.narrowed_to(text),
        _ if by_piece => block.changed_to(text, |piece| {
            args[0] = Value::from(piece);
            state.apply_filter(name, &args).ok()
        }),
        _ => None,
    };
    Ok(kept.map_or(result, |block| shared.lock().env_values.keep(block)))
}

/// minijinja would join undefined items as empty text, so a misspelt field would give commas and no error.
fn joinable(state: &mut State, join: &Filter, args: &[Value]) -> Result<(), Error> {
    let [items, rest @ ..] = args else { return Ok(()) };
    let items = match join.signature.bind(rest, false)?.get("attribute") {
        None => items.clone(),
        Some(field) => {
            state.apply_filter("map", &[items.clone(), Kwargs::from_iter([("attribute", field.clone())]).into()])?
        }
    };
    let mut all = items.as_object().and_then(|items| items.try_iter()).into_iter().flatten();
    match all.all(|item| defined(state, &[item]).is_ok()) {
        true => Ok(()),
        false => Err(JinjaFault::new("join is given an undefined item, as from a field that does not exist").into()),
    }
}

fn write_value(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    match value.kind() {
        ValueKind::Bytes => return sink::write_binary(out, value),
        ValueKind::String if matches!(state.auto_escape(), AutoEscape::None) => {
            return Ok(out.write_str(value.as_str().unwrap_or_default())?);
        }
        _ => {}
    }
    if value.as_object().is_some() {
        fuel::pay(state, values::check(value))?;
    }
    minijinja::escape_formatter(out, state, value)
}

fn write_reference(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    let shared = Shared::current()?;
    let mut session = shared.lock();
    let text = match value.kind() {
        ValueKind::Undefined => return Ok(()),
        ValueKind::Bytes => return Err(not_text().into()),
        ValueKind::String => session.env_values.capture(value)?,
        _ => fuel::pay(state, values::check(value)).map(|()| Value::from(value.to_string()))?,
    };
    state.consume_fuel(text.as_str().map_or(0, str::len) as u64 / 64)?;
    let reference = session.env_values.hold(text);
    drop(session);
    Ok(out.write_str(&reference)?)
}

fn load(shared: &Shared, name: &str) -> Result<Option<TemplateSource>, Error> {
    let from_unknown = shared.lock().pass.is_waiting() && unknown::is_in_text(name);
    Ok(match if from_unknown { Loaded::Unanswered } else { shared.load(name)? } {
        Loaded::Absent => None,
        Loaded::Unanswered => Some(TemplateSource::new("").with_uptodate_check(|| false)),
        Loaded::File(file) => {
            if let Some((offset, cause)) = file.analysis.mistakes.first() {
                return Err(JinjaFault::Placed(file.mistake(*offset, cause)).into());
            }
            // minijinja asks at every use of the compiled file, which is the moment to record that it is read.
            let (shared, name) = (shared.clone(), name.to_owned());
            let is_current = move || matches!(shared.load(&name), Ok(Loaded::File(_)));
            Some(TemplateSource::new(file.with_hooks()).with_uptodate_check(is_current))
        }
    })
}

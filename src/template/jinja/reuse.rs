//! What a turn of a loop starts from, so that it can be reused.

use std::collections::BTreeSet;

use foldhash::HashMap;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Error, State, Value};

use super::loops::Loops;
use super::names::MAIN;
use super::{objects, sink, values};
use crate::model::CollectSorted;
use crate::template::Pass;
use crate::template::reuse::{Progress, TurnCache};
use crate::template::turns::TurnKey;

/// More than a key has room for.
const MAX_NAMES: usize = 1024;

#[derive(Default)]
pub struct Reuse {
    pub turns: TurnCache,
    /// The variables that each loop may read, by its file and its number. Empty if no turn can be reused.
    variables: HashMap<String, Vec<Vec<String>>>,
    /// That of the files which `variables` was made from.
    version: Option<u64>,
}

impl Reuse {
    /// `version` is that of the template's files, here and at each turn.
    pub fn start_render<'a>(&mut self, version: u64, files: impl Iterator<Item = (&'a str, &'a Loops)>, pass: &Pass) {
        if self.version != Some(version) {
            let variables = variables(&files.collect::<Vec<_>>()).unwrap_or_default();
            *self = Self { turns: TurnCache::default(), variables, version: Some(version) };
        }
        self.turns.start_render(pass);
    }

    /// What the turn prints, or empty text if it has to be run.
    pub fn start_turn(&mut self, state: &State, number: usize, version: u64, pass: &mut Pass) -> Result<Value, Error> {
        let key = |key: &mut TurnKey| {
            // A file that was first included during this render may read any variable.
            let names = self.variables.get(state.name()).filter(|_| self.version == Some(version))?;
            let names = names.get(number)?;
            key.text(0, state.name()).filter(|()| matches!(state.auto_escape(), AutoEscape::None))?;
            key.number(0, number)?;
            names.iter().try_for_each(|name| match state.lookup(name) {
                Some(value) => identify(&value, state, key, true),
                None => key.number(0, 0),
            })
        };
        let start = Progress { printed: sink::with_output(<[u8]>::len), steps: steps(state) };
        let Some((printed, steps)) = self.turns.start_turn(pass, start, key) else { return Ok(Value::from("")) };
        // The text is paid for again as it is returned and written.
        state.consume_fuel(steps.saturating_sub(printed.len() / 32) as u64)?;
        Ok(Value::from(str::from_utf8(printed).unwrap_or_default()))
    }

    pub fn finish_turn(&mut self, state: &State, pass: &mut Pass) {
        sink::with_output(|output| {
            // If the output has not grown, the turn's text may have gone elsewhere.
            let printed = self.turns.printed_before().and_then(|start| output.get(start..));
            let is_text = printed.is_some_and(|printed| !printed.is_empty() && str::from_utf8(printed).is_ok());
            self.turns.finish_turn(pass, is_text.then_some(output), steps(state));
        });
    }
}

fn steps(state: &State) -> usize {
    state.fuel_levels().map_or(0, |(used, _)| used as usize)
}

/// `None` unless the variables at the start of a turn are all that the turn can read. A macro is known by its name, and
/// what it reads from around it must be a macro of its own file, or a variable that is the same wherever it is seen.
fn variables(files: &[(&str, &Loops)]) -> Option<HashMap<String, Vec<Vec<String>>>> {
    let mut totals: HashMap<&str, [usize; 3]> = HashMap::default();
    for (name, counts) in files.iter().flat_map(|(_, file)| &file.assigned) {
        let [all, outside_macros, as_macro] = totals.entry(name).or_default();
        (*all, *outside_macros, *as_macro) =
            (*all + counts.all, *outside_macros + counts.outside_macros, *as_macro + counts.as_macro);
    }
    if files.iter().any(|(_, file)| file.is_opaque) || totals.values().any(|[.., as_macro]| *as_macro > 1) {
        return None;
    }
    let mut captured = BTreeSet::new();
    for (file_name, file) in files {
        for name in &file.macro_names {
            match (totals.get(name.as_str()), file.assigned.get(name)) {
                (None | Some([_, 0, _]), _) => {}
                (_, Some(own)) if own.as_macro == 1 && own.outside_macros == 1 => {}
                (Some([1, ..]), Some(own)) if own.at_top == 1 && *file_name == MAIN => _ = captured.insert(name),
                _ => return None,
            }
        }
    }
    let is_variable = |name: &&String| *name == "loop" || totals.contains_key(name.as_str());
    let included = files.iter().filter(|(name, _)| *name != MAIN).flat_map(|(_, file)| &file.names);
    let included: BTreeSet<_> = included.filter(is_variable).collect_sorted();
    let of_file = |file: &Loops| {
        let bodies = file.bodies.iter().map(|body| {
            let others = captured.iter().chain(included.iter().filter(|_| body.includes)).copied();
            let names: BTreeSet<_> =
                body.names.iter().filter(is_variable).chain(others.take(MAX_NAMES)).collect_sorted();
            names.into_iter().cloned().collect()
        });
        bodies.collect()
    };
    Some(files.iter().map(|(name, file)| ((*name).to_owned(), of_file(file))).collect())
}

/// `None` if the value can't be told from all others. The key's limit on length bounds the recursion.
fn identify(value: &Value, state: &State, key: &mut TurnKey, is_whole: bool) -> Option<()> {
    let kind = value.kind();
    match kind {
        ValueKind::String | ValueKind::Bytes => {
            key.text(1 + kind as u8 + 64 * u8::from(value.is_safe()), value.as_bytes()?)
        }
        ValueKind::None | ValueKind::Bool | ValueKind::Number => key.text(1 + kind as u8, value.to_string()),
        ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => objects::identify(value, key).unwrap_or_else(|| {
            key.number(1 + kind as u8, 0)?;
            values::children(value).try_for_each(|child| identify(&child, state, key, false))?;
            // Only this tells a tuple from a list, or shows a module's text.
            key.text(1 + kind as u8, if is_whole { value.to_string() } else { String::new() })
        }),
        ValueKind::Plain => {
            let mut functions = state.env().globals();
            key.text(1 + kind as u8, functions.find(|(_, function)| minijinja::tests::is_sameas(function, value))?.0)
        }
        _ => None,
    }
}

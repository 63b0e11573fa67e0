//! What can be told from a template without running it, in every branch.

use std::collections::BTreeSet;

use super::fields;
use super::lang::run::check_shape;
use super::lang::syntax::{Command, Node, Part, Term, Tree, walk};
use super::lang::{Args, Caches, Context, Function, GoFault, Trait, Value};
use super::source::Source;
use crate::config::GoOptions;
use crate::template::{Inspection, Output, Pass};

/// Placing a mistake reads the whole text, and a longer list helps nobody.
const MAX_MISTAKES: usize = 100;

pub fn inspect(tree: &Tree, options: &GoOptions, source: &Source) -> Inspection {
    let (mut pass, mut caches) = (Pass::default(), Caches::default());
    let mut context = Context::new(options, &mut caches, &mut pass, 0);
    let (mut faults, mut computed) = (Vec::new(), Vec::new());
    let mut functions = BTreeSet::new();
    let mut visit = |part| match part {
        Part::Node(Node::Call { at, definition, .. }, _) => {
            faults.extend(tree.definitions[*definition].check(*at).err());
        }
        Part::Command(command, before) => {
            for term in [&command.head].into_iter().chain(command.args.iter().map(|arg| &arg.head)) {
                if let Term::Function(function) = term {
                    functions.insert(function.name);
                }
            }
            if let Err(fault) = check_shape(command, before.is_some(), before.is_some_and(|before| !before.is_empty()))
            {
                faults.push(fault);
            } else if let Term::Function(function @ Function { special: Trait::Lookup, .. }) = command.head {
                // With no answers to be had, a lookup only records its query.
                match written_args(function, command, before.unwrap_or_default()) {
                    Some(args) => {
                        let result = (function.run)(&mut context, Args::new(&args));
                        faults.extend(result.err().map(|fault| fault.in_call(function.name, command.at)));
                    }
                    None => computed.push((command.at, function.name)),
                }
            }
        }
        _ => {}
    };
    for body in tree.definitions.iter().filter_map(|definition| definition.body.as_ref()) {
        walk(&body.nodes, false, &mut visit);
    }

    for body in tree.definitions.iter().filter_map(|definition| definition.body.as_ref()) {
        fields::check(&body.nodes, &mut faults);
    }

    faults.sort_by_cached_key(|GoFault(fault)| fault.at);
    let mistakes = faults.into_iter().take(MAX_MISTAKES).map(|fault| source.mistake(fault)).collect();
    computed.sort_unstable();
    let (mut line, mut counted) = (1, 0);
    let computed = computed.into_iter().map(|(at, name)| {
        line += source.text[counted..at].iter().filter(|byte| **byte == b'\n').count();
        counted = at;
        (name.to_owned(), line)
    });
    let mut reads = pass.finish(Ok(Output::default())).reads;
    let mut seen = foldhash::HashSet::default();
    reads.retain(|query| seen.insert(query.clone()));
    Inspection { mistakes, warnings: Vec::new(), reads, computed: computed.collect(), functions }
}

/// A call's arguments, if all that make its query are written out.
fn written_args(function: &Function, command: &Command, before: &[Command]) -> Option<Vec<Value>> {
    if !command.fields.is_empty() {
        return Some(Vec::new());
    }
    let mut args = command.args.iter().chain(before.last()).map(written);
    // A default is no part of the query.
    if function.name == "keyOrDefault" { Some(vec![args.next()??, Value::EMPTY]) } else { args.collect() }
}

fn written(command: &Command) -> Option<Value> {
    match &command.head {
        Term::Literal(literal) => Some(literal.value()),
        Term::Group(group) if command.fields.is_empty() => written(group.commands.last()?),
        _ => None,
    }
}

//! The grammar as tables in Markdown, for the man page and the manual.

use std::fmt::Write as _;

use clap::{Arg, Command};

use super::grammar;
use crate::cli::{flags, variables};
use crate::config::Mode;

pub fn subcommands() -> String {
    let mut text = "| Subcommand | Does |\n|---|---|\n".to_owned();
    for (name, leaf) in leaves(&grammar::command(), "") {
        let operands: String = leaf.get_positionals().map(|arg| format!(" {}", usage(arg))).collect();
        let _ = writeln!(text, "| `{name}{operands}` | {} |", leaf.get_about().cloned().unwrap_or_default());
    }
    text
}

/// The arguments of the subcommands that take no config, each with those that take it.
pub fn other_arguments() -> String {
    let mut rows: Vec<(String, String, String)> = Vec::new();
    let leaves = leaves(&grammar::command(), "").into_iter();
    for (name, leaf) in leaves.filter(|(name, _)| flags::EVERY.iter().all(|mode| mode.name() != name)) {
        for (arg, help) in leaf.get_arguments().filter_map(|arg| Some((usage(arg), cell(&arg.get_help()?.to_string()))))
        {
            match rows.iter_mut().find(|row| row.0 == arg && row.1 == help) {
                Some(row) => row.2 += &format!(", {name}"),
                None => rows.push((arg, help, name.clone())),
            }
        }
    }
    let rows: String = rows.iter().map(|(arg, help, names)| format!("| `{arg}` ({names}) | {help} |\n")).collect();
    format!("| Argument | Meaning |\n|---|---|\n{rows}")
}

pub fn environment() -> String {
    let mut text = "A flag or a config key wins over its variable. An empty variable counts as unset. If two \
                    variables set the same\nthing, the later in this table wins.\n\n| Variable | Sets |\n|---|---|\n"
        .to_owned();
    for (name, key) in variables::table(Mode::Run) {
        let flag = flags::all().find(|flag| flag.key == *key && !flag.is_negative());
        let _ = writeln!(text, "| `{name}` | `{}` |", flag.map_or(key.to_string(), |flag| format!("--{}", flag.name)));
    }
    text
}

/// The subcommands that have none of their own, by their whole names.
pub fn leaves(command: &Command, prefix: &str) -> Vec<(String, Command)> {
    let each = command.get_subcommands().map(|sub| (format!("{prefix}{}", sub.get_name()), sub));
    each.flat_map(
        |(name, sub)| if sub.has_subcommands() { leaves(sub, &(name + " ")) } else { vec![(name, sub.clone())] },
    )
    .collect()
}

pub fn usage(arg: &Arg) -> String {
    let value = arg.get_value_names().map(|names| names[0].replace('|', "\\|"));
    match (arg.get_long(), value) {
        (Some(long), Some(value)) if arg.is_require_equals_set() => format!("--{long}[={value}]"),
        (Some(long), Some(value)) => format!("--{long} {value}"),
        (Some(long), None) => format!("--{long}"),
        (None, value) => {
            let is_many = arg.get_num_args().is_some_and(|range| range.max_values() > 1);
            let words = [
                if arg.is_last_set() { "-- " } else { "" },
                &value.unwrap_or_default(),
                if is_many { "..." } else { "" },
            ];
            if arg.is_required_set() { words.concat() } else { format!("[{}]", words.concat()) }
        }
    }
}

/// Variables have a table of their own.
pub fn cell(help: &str) -> String {
    let help = help.split(" [env: ").next().unwrap_or_default().replace('|', "\\|");
    help.replace(" [default: ", ". Default: ").replace("[default: ", "Default: ").replace(']', "")
}

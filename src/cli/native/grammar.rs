//! The subcommands and their help.

use std::ffi::{OsStr, OsString};

use clap::builder::{NonEmptyStringValueParser, PossibleValue, TypedValueParser, ValueHint};
use clap::{Arg, ArgAction, Command, value_parser};
use clap_complete::Shell;

use super::{ask, replay};
use crate::cli::convert;
use crate::cli::flags::{self, Flag};
use crate::config::Mode;

pub const EXAMPLES: &str = "\
Examples:
  becalm run --env app.env.j2 -- ./server
  becalm watch -t upstream.conf.j2:/etc/nginx/conf.d/upstream.conf --command 'nginx -s reload'
  becalm render -t upstream.conf.j2 --data services.json
  becalm demo";
const MORE_HELP: &str = "Each subcommand lists its common flags under -h, and all of them under --help.";
const EXIT_STATUS: &str =
    "1 for a failure at run time, 2 for a mistake in flags, config or a template; under `run`, the task's.";

pub fn command() -> Command {
    command_with(&|_, _| true)
}

/// Only the flags that `wanted` picks. Building all of them costs more than a small render does.
pub fn command_with(wanted: &dyn Fn(Mode, &Flag) -> bool) -> Command {
    let shell = Arg::new("shell").value_name("SHELL").required(true).ignore_case(true);
    let older = |mode: Mode| Command::new(mode.name()).disable_help_flag(true);
    Command::new("becalm")
        .bin_name("becalm")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .after_help(format!("{EXAMPLES}\n\n{MORE_HELP}\nExit status: {EXIT_STATUS}"))
        .max_term_width(120)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(flags::EVERY.iter().map(|mode| subcommand(*mode, wanted)))
        .subcommands(ask::subcommands())
        .subcommands([
            replay::command(),
            convert::command(),
            Command::new("demo").about("Play a flapping service through becalm, with no server"),
            older(Mode::ConsulTemplate).about("Run as consul-template, as a symlink of that name does"),
            older(Mode::Envconsul).about("Run as envconsul, as a symlink of that name does"),
            older(Mode::VaultAgent)
                .about("Run as Vault Agent, as `vault agent` does if vault or bao is a symlink to becalm"),
            Command::new("completions")
                .about("Print a shell's completions")
                .arg(shell.value_parser(value_parser!(Shell))),
            Command::new("man").about("Print the man page"),
        ])
}

fn subcommand(mode: Mode, wanted: &dyn Fn(Mode, &Flag) -> bool) -> Command {
    let (about, examples) = match mode {
        Mode::Run => (
            "Keep the files current, run TASK, and restart or signal it when they change",
            "becalm run --env app.env.j2 --require REDIS_URL -- ./server\n  \
             becalm run -t nginx.conf.j2:nginx.conf --on-change SIGHUP -- nginx -p . -c nginx.conf\n  \
             becalm run --env app.env.j2 --restart-lock consul:locks/app --ready './healthy' -- ./server",
        ),
        Mode::Watch => (
            "Keep the files current",
            "becalm watch -t haproxy.cfg.j2:/etc/haproxy/haproxy.cfg \\\n      \
             --validate 'haproxy -c -f \"$BECALM_STAGED\"' --command 'systemctl reload haproxy'\n  \
             becalm watch --config /etc/becalm.d --listen /run/becalm.sock",
        ),
        Mode::Agent => (
            "Proxy Consul's API for Nomad, and hide flapping instances from every task on the node",
            "becalm agent --bind 127.0.0.1:8510 --guard=report\n  \
             becalm agent --bind 127.0.0.1:8510 --guard --nomad-services --nomad-token-file /etc/becalm/nomad-token",
        ),
        Mode::Render => (
            "Render once and exit; without DEST, to stdout",
            "becalm render -t upstream.conf.j2 --data services.json\n  \
             becalm render --env app.env.j2:app.env --env-format systemd\n  \
             becalm render --config becalm.hcl --diff",
        ),
        Mode::Record => (
            "Only record the health of services, for `becalm replay`",
            "becalm record web primary.db nomad:api --record flaps.jsonl",
        ),
        Mode::Snapshot => {
            ("Print what the templates read, as a data file", "becalm snapshot -t upstream.conf.j2 > services.json")
        }
        _ => (
            "Find mistakes in config and templates, with no network",
            "becalm check --config becalm.hcl\n  becalm check --env app.env.j2 -t nginx.conf.ctmpl\n  \
             becalm check --config becalm.hcl --policy=vault | vault policy write app -",
        ),
    };
    let args = flags::groups().flat_map(|group| {
        let flags = group.flags.iter().filter(|flag| flag.modes.contains(&mode) && wanted(mode, flag));
        flags.map(|flag| arg(flag).help_heading(group.heading).hide_short_help(!group.common))
    });
    let task = flags::TASK.contains(&mode).then(|| {
        let task = Arg::new("task").value_name("TASK").num_args(1..).last(true).value_parser(value_parser!(OsString));
        task.help("The program and its arguments [default: the config's exec.command]")
    });
    let services = (mode == Mode::Record).then(|| {
        let services = Arg::new("services").value_name("SERVICE").num_args(1..).required(true);
        services.help("[TAG.]NAME[@DATACENTER] in Consul, or nomad:[TAG.]NAME")
    });
    let footer = format!("D is a duration such as 500ms, 2s or 1h30m.\n\nExamples:\n  {examples}");
    Command::new(mode.name()).about(about).after_help(footer).args(args).args(task).args(services)
}

pub fn arg(flag: &Flag) -> Arg {
    let arg = Arg::new(flag.name).long(flag.name).short(flag.short()).help(flag.help);
    if flag.value.is_empty() {
        return arg.action(ArgAction::SetTrue);
    }
    let arg = match flag.has_optional_value() {
        true => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
        false => arg,
    };
    let hint = match flag.value {
        "DIR" => ValueHint::DirPath,
        "FILE" | "PATH" | "SRC[:DEST]" => ValueHint::AnyPath,
        _ => ValueHint::Other,
    };
    arg.action(if flag.repeats() { ArgAction::Append } else { ArgAction::Set })
        .value_name(flag.value)
        .value_hint(hint)
        .allow_negative_numbers(true)
        .hide_possible_values(true)
        .value_parser(Offering(flag.usual_values()))
}

/// Gives a shell some words to complete, but takes any text: values are judged later, with those of config files.
#[derive(Clone)]
struct Offering(&'static [&'static str]);

impl TypedValueParser for Offering {
    type Value = String;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        NonEmptyStringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        if self.0.is_empty() { None } else { Some(Box::new(self.0.iter().map(PossibleValue::new))) }
    }
}

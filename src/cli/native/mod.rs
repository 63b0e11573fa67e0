//! becalm's own command line.

mod ask;
#[cfg(test)]
mod flag_reference;
mod grammar;
mod man;
mod replay;
mod tables;

use std::ffi::OsString;

use clap::ArgMatches;
use clap::error::{ContextKind, ErrorKind};
use clap_complete::Shell;

use super::flags::{self, Flag};
use super::load::Layers;
use super::{Invocation, Refusal, convert};
use crate::commands::convert::WatchFlag;
use crate::config::tree::{Entry, Origin, Value};
use crate::config::{ConfigRequest, Delivery, Mode, mapping};
use crate::model::{Query, Selection, Server, StatusSet, Vars, consul, nomad, text};

pub fn parse(args: Vec<OsString>, env: &Vars) -> Result<Invocation, Refusal> {
    if let Some(mode) = args.get(1).and_then(|name| mode_named(name.to_str()?))
        && let Some(word) = long_flag_with_one_dash(&args)
    {
        return Err(Refusal::mistake(unknown_flag(word, mode)));
    }
    let words: Vec<_> = args.iter().map(|arg| arg.to_string_lossy()).collect();
    let is_typed = |mode: Mode, flag: &Flag| {
        let names = || words.iter().filter_map(|word| word.strip_prefix("--"));
        words.get(1).is_some_and(|name| name == mode.name())
            && (flag.short().is_some() || names().any(|name| name.starts_with(flag.name)))
    };
    // Help and errors need the whole grammar.
    let quick = grammar::command_with(&is_typed).try_get_matches_from(&args);
    let matches = match quick.or_else(|_| grammar::command().try_get_matches_from(&args)) {
        Ok(matches) => matches,
        Err(error) if !error.use_stderr() => return Ok(Invocation::Print(error.to_string())),
        Err(error) => return Err(Refusal::mistake(explain(&error, &args))),
    };
    let printed = |bytes: &[u8]| Invocation::Print(String::from_utf8_lossy(bytes).into_owned());
    let (name, matches) = matches.subcommand().unwrap_or(("", &matches));
    if let Some(ask) = ask::parse(name, matches, env).map_err(Refusal::mistake)? {
        return Ok(Invocation::Ask(ask));
    }
    match (name, mode_named(name)) {
        (_, Some(mode)) => settings(mode, matches, env),
        ("nomad", _) => convert::parse(matches, read_watch_flags).map(Invocation::Nomad).map_err(Refusal::mistake),
        ("replay", _) => replay::parse(matches).map(Invocation::Replay).map_err(Refusal::mistake),
        ("demo", _) => Ok(Invocation::Demo),
        ("completions", _) => {
            let mut script = Vec::new();
            let shell = matches.get_one("shell").copied().unwrap_or(Shell::Bash);
            clap_complete::generate(shell, &mut grammar::command(), "becalm", &mut script);
            Ok(printed(&script))
        }
        _ => man::page().map(|page| printed(&page)).map_err(|error| Refusal::mistake(error.to_string())),
    }
}

/// For a `watch` that will run elsewhere.
fn read_watch_flags(flags: &[String]) -> Result<Vec<WatchFlag>, String> {
    let args: Vec<OsString> =
        ["becalm", "watch"].into_iter().chain(flags.iter().map(String::as_str)).map(Into::into).collect();
    if let Some(word) = long_flag_with_one_dash(&args) {
        return Err(unknown_flag(word, Mode::Watch));
    }
    let matches = grammar::command().try_get_matches_from(&args).map_err(|error| explain(&error, &args))?;
    let read = |(flag, value): Given| WatchFlag {
        name: flag.name,
        value: value.map(str::to_owned),
        key: flag.key,
        entry: flag.entry(flag.key, value),
        is_path: ["FILE", "DIR", "PATH|none"].contains(&flag.value),
    };
    Ok(given(matches.subcommand().map_or(&matches, |(_, matches)| matches)).into_iter().map(read).collect())
}

/// clap would take `-consul-token=X` for `-c`, with the rest as the name of a file.
fn long_flag_with_one_dash(args: &[OsString]) -> Option<&str> {
    let is_long = |name: &str| {
        name.len() > 2 && !name.starts_with('-') && name.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let mut words = args.iter().take_while(|arg| *arg != "--").filter_map(|arg| arg.to_str()?.split('=').next());
    words.find(|word| word.strip_prefix('-').is_some_and(is_long))
}

fn mode_named(name: &str) -> Option<Mode> {
    flags::EVERY.iter().copied().find(|mode| mode.name() == name)
}

/// A flag that was given, and its value unless it is a switch.
type Given<'a> = (&'static Flag, Option<&'a str>);

fn settings(mode: Mode, matches: &ArgMatches, env: &Vars) -> Result<Invocation, Refusal> {
    let given = given(matches);
    let has = |name: &str| given.iter().any(|(flag, _)| flag.name == name);
    let mut request = ConfigRequest::new(mode, env);
    request.delivery = match mode {
        Mode::Snapshot => Delivery::Snapshot { with_secrets: has("with-secrets") },
        _ if has("diff") => Delivery::Diff,
        _ => Delivery::Write,
    };
    request.fails_on_diff = has("check");
    if let Some((flag, needed)) =
        [("check", "diff"), ("no-prefix", "secret")].into_iter().find(|(flag, needed)| has(flag) && !has(needed))
    {
        return Err(Refusal::mistake(format!("--{flag} needs --{needed}")));
    }
    request.config_paths = matches.get_many::<String>("config").into_iter().flatten().map(Into::into).collect();
    request.task = matches.try_get_many::<OsString>("task").ok().flatten().into_iter().flatten().cloned().collect();
    if request.task.first().is_some_and(|program| program.is_empty()) {
        return Err(Refusal::mistake("the task's name is empty"));
    }
    let mut flags = plain_entries(&given);
    flags.extend(templates(&given).map_err(Refusal::mistake)?);
    let loaded = Layers { request, flags }.load()?;
    Ok(match mode {
        Mode::Check if let Some((flag, name)) = given.iter().find(|(flag, _)| flag.name == "policy") => {
            let mut servers = vec![Server::Consul, Server::Nomad, Server::Vault];
            servers.retain(|server| {
                name.is_none_or(|name| name == "true" || name.eq_ignore_ascii_case(&server.to_string()))
            });
            if servers.is_empty() {
                return Err(Refusal::mistake(format!("{}: the server is consul, nomad or vault", flag.origin())));
            }
            Invocation::Policy { loaded, servers, is_strict: has("strict") }
        }
        Mode::Check => Invocation::Check { loaded, is_strict: has("strict") },
        Mode::Record => {
            let services =
                matches.get_many::<String>("services").into_iter().flatten().map(|name| recorded_service(name));
            Invocation::Record(loaded, services.collect::<Result<_, _>>().map_err(Refusal::mistake)?)
        }
        Mode::Agent => Invocation::Agent(loaded),
        _ => Invocation::Run(loaded),
    })
}

/// Its passing instances, unless the text names other statuses.
fn recorded_service(text: &str) -> Result<Query, String> {
    let name = text.strip_prefix("nomad:").unwrap_or(text);
    let query = mapping::service_query(name)?;
    let (Query::Consul(asked), Some((service, select))) = (&query, query.service()) else { return Ok(query) };
    let statuses = if name.contains('|') { select.statuses } else { StatusSet::PASSING };
    let (name, select, scope) = (service.to_owned(), Selection { statuses, ..select.clone() }, asked.scope.clone());
    Ok(if text.starts_with("nomad:") {
        nomad::Query {
            item: nomad::Item::Service { name, select },
            namespace: scope.namespace,
            region: scope.datacenter,
        }
        .into()
    } else {
        consul::Query { item: consul::Item::Service { name, select, near: None, connect: false }, scope }.into()
    })
}

/// For the flags that are not about a template.
fn plain_entries(given: &[Given]) -> Vec<Entry> {
    let no_prefix = given.iter().find(|(flag, _)| flag.name == "no-prefix");
    let entry = |(flag, value): &Given| match no_prefix {
        Some((switch, _)) if flag.name == "secret" => {
            let body = vec![flag.entry("path", *value), switch.entry("no_prefix", Some("true"))];
            Entry::nested("secret", Value::Block(body), flag.origin())
        }
        _ => flag.entry(flag.key, *value),
    };
    given.iter().filter(|(flag, _)| !flag.key.is_empty() && !flag.key.starts_with("template.")).map(entry).collect()
}

/// In the order of the command line.
fn given(matches: &ArgMatches) -> Vec<Given<'_>> {
    let mut given = Vec::new();
    for flag in flags::all().filter(|flag| matches.ids().any(|id| id == flag.name)) {
        let places = matches.indices_of(flag.name).into_iter().flatten();
        if !flag.value.is_empty() {
            let values = matches.get_many::<String>(flag.name).into_iter().flatten();
            given.extend(places.zip(values.map(|value| (flag, Some(value.as_str())))));
        } else if matches.get_flag(flag.name) {
            given.extend(places.map(|place| (place, (flag, None))));
        }
    }
    given.sort_by_cached_key(|(place, _)| *place);
    given.into_iter().map(|(_, given)| given).collect()
}

/// A template on the command line.
struct Named {
    origin: Origin,
    is_env: bool,
    has_destination: bool,
    body: Vec<Entry>,
}

/// A `template` block for each `--env` and `--template`, holding the flags that cover it.
fn templates(given: &[Given]) -> Result<Vec<Entry>, String> {
    let named = given.iter().filter(|(flag, _)| ["env", "template"].contains(&flag.name));
    let mut named: Vec<Named> =
        named.map(|(flag, text)| template(flag, text.unwrap_or_default())).collect::<Result<_, _>>()?;
    if let Some((flag, _)) =
        given.iter().find(|(flag, _)| ["prefix", "secret", "service", "env-file"].contains(&flag.name))
    {
        let file = given.iter().find(|(flag, _)| flag.name == "env-file");
        let mut body = vec![flag.entry("mapped", Some("true"))];
        body.extend(file.map(|(flag, path)| flag.entry("destination", *path)));
        // It comes first, so that a template's variables win.
        named.insert(0, Named { origin: flag.origin(), is_env: true, has_destination: file.is_some(), body });
    }
    for (flag, value) in given {
        let Some(key) = flag.key.strip_prefix("template.") else { continue };
        let (covers, needs): (fn(&Named) -> bool, _) = match key {
            "env_format" => (|named| named.is_env, "an --env template"),
            "on_change" => (|named| !named.is_env, "a --template, as a change in --env always restarts"),
            "perms" | "owner" | "in_place" | "backup" | "create_dest_dirs" | "validate" | "command" => {
                (|named| named.has_destination, "a template with a DEST")
            }
            _ => (|_| true, "a template"),
        };
        if !named.iter().any(covers) {
            let in_config = given.iter().any(|(flag, _)| flag.name == "config");
            let hint = if in_config {
                format!(". It covers no template of a config file: set {key} there")
            } else {
                String::new()
            };
            return Err(format!("{} needs {needs}{hint}", flag.origin()));
        }
        named.iter_mut().filter(|named| covers(named)).for_each(|named| named.body.push(flag.entry(key, *value)));
    }
    Ok(named.into_iter().map(|named| Entry::nested("template", Value::Block(named.body), named.origin)).collect())
}

fn template(flag: &Flag, text: &str) -> Result<Named, String> {
    let (source, destination) = text.split_once(':').map_or((text, None), |(source, rest)| (source, Some(rest)));
    let origin = flag.origin();
    if source.is_empty() || destination == Some("") {
        return Err(format!("{origin}: {text:?} is not SRC or SRC:DEST"));
    }
    if destination.is_some_and(|destination| destination.contains(':')) {
        let hint = "a command goes in --command, and a path with a colon in a config file";
        return Err(format!("{origin}: {source} is followed by more than one colon; {hint}"));
    }
    let is_env = flag.name == "env";
    let mut body = vec![flag.entry("source", Some(source))];
    body.extend(destination.map(|path| flag.entry("destination", Some(path))));
    body.extend(is_env.then(|| flag.entry("env", None)));
    Ok(Named { origin, is_env, has_destination: destination.is_some(), body })
}

/// clap's error in one line where we can say more, and never with a stray word, which may be a token.
fn explain(error: &clap::Error, args: &[OsString]) -> String {
    let subcommand = args.get(1).and_then(|name| name.to_str()).unwrap_or_default();
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (word, mode) = (context(ContextKind::InvalidArg), mode_named(subcommand));
    match (error.kind(), mode) {
        (ErrorKind::InvalidSubcommand, _) if subcommand != "nomad" => {
            let (word, command) = (context(ContextKind::InvalidSubcommand), grammar::command());
            let near = text::suggestion(&word, command.get_subcommands().map(clap::Command::get_name));
            format!("unknown subcommand {word:?}{}", if near.is_empty() { "; see becalm --help" } else { &near })
        }
        (ErrorKind::UnknownArgument, Some(mode)) if word.starts_with('-') => unknown_flag(&word, mode),
        (ErrorKind::UnknownArgument, Some(mode)) => {
            let place = args.iter().skip(2).position(|arg| *arg == *word).map_or(0, |place| place + 1);
            let hint = match mode {
                Mode::Check => {
                    "a template goes after --template or --env, a config after --config, and a Nomad job to `becalm nomad convert`"
                }
                Mode::Agent => "the address goes after --bind, and the guard's mode after --guard=",
                Mode::Run => "a template goes after --template or --env, and the task after --",
                _ => "a template goes after --template or --env, and only `becalm run` takes a task",
            };
            format!("argument {place} of `{subcommand}` belongs to no flag: {hint}")
        }
        (ErrorKind::TooManyValues, _) => format!("{word} takes no value"),
        _ => {
            let whole = error.to_string();
            let message = whole.strip_prefix("error: ").unwrap_or(&whole);
            let is_help = error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;
            format!("{}{}", if is_help { "a subcommand is needed\n\n" } else { "" }, message.trim_end())
        }
    }
}

fn unknown_flag(word: &str, mode: Mode) -> String {
    let word = word.split_once('=').map_or(word, |(name, _)| name);
    let name = word.trim_start_matches('-');
    if name.starts_with(|c: char| c.is_ascii_digit()) {
        return "a duration can't be negative".to_owned();
    }
    if let Some(flag) = flags::all().find(|flag| flag.name == name && !flag.modes.contains(&mode)) {
        let modes = flag.modes.iter().filter(|mode| **mode != Mode::Check).map(|mode| format!("`{}`", mode.name()));
        let modes = modes.collect::<Vec<_>>().join(", ");
        return format!("--{name} does not apply to `{}`, only to {modes}", mode.name());
    }
    let names = || flags::all().filter(|flag| flag.modes.contains(&mode)).map(|flag| flag.name);
    let begun = || names().find(|known| name.len() > 3 && (known.starts_with(name) || name.starts_with(known)));
    match text::nearest(name, names()).or_else(begun) {
        Some(near) => format!("unknown flag {word}; did you mean --{near}?"),
        None => format!("unknown flag {word}; see becalm {} --help", mode.name()),
    }
}

//! The command lines of consul-template, envconsul and Vault Agent, which follow Go's `flag` package.

pub(super) mod flags;
#[cfg(test)]
mod tests;
pub(super) mod values;
pub(super) mod vault_agent;

use std::ffi::OsString;
use std::fmt::Write;

use self::flags::OlderFlag;
use super::invocation::{Invocation, Refusal};
use super::load::Layers;
use crate::config::tree::{Entry, Origin, Value};
use crate::config::{ConfigRequest, Delivery, Mode, hcl, words};
use crate::model::{Vars, text};

/// A whole config in a variable, which lies between the files and the flags.
const LOCAL_CONFIG: &str = "CT_LOCAL_CONFIG";

/// A flag and its value, which for a switch is `true` or `false`.
type Given<'a> = (&'a OlderFlag, &'a str);

enum ParsedLine<'a> {
    Help,
    Version,
    Flags(Vec<Given<'a>>, &'a [&'a str]),
}

/// `args` follows the tool's name.
pub fn parse(mode: Mode, args: &[OsString], env: &Vars) -> Result<Invocation, Refusal> {
    let bad_flag = |message| Refusal::in_mode(mode, true, message);
    let args: Option<Vec<&str>> = args.iter().map(|arg| arg.to_str()).collect();
    let args = args.ok_or_else(|| bad_flag("an argument is not UTF-8 text".to_owned()))?;
    let known = flags::all(mode);
    let layers = match split(&known, &args).map_err(bad_flag)? {
        ParsedLine::Help => return Ok(Invocation::Print(help(mode))),
        ParsedLine::Version => {
            return Ok(Invocation::Print(format!("{} (becalm {})\n", mode.name(), env!("CARGO_PKG_VERSION"))));
        }
        ParsedLine::Flags(given, rest) => layers(mode, &given, rest, env).map_err(bad_flag)?,
    };
    let (check_only, loaded) = (layers.request.check_only, layers.load()?);
    Ok(if check_only { Invocation::Check { loaded, is_strict: false } } else { Invocation::Run(loaded) })
}

/// A flag has one dash or two. Its value follows `=` or is the next word, but a switch takes one only after `=`.
/// The flags end at `--`, or at the first word that is not one.
fn split<'a>(known: &'a [OlderFlag], mut args: &'a [&'a str]) -> Result<ParsedLine<'a>, String> {
    let mut given = Vec::new();
    while let [word, rest @ ..] = args {
        let Some(body) = word.strip_prefix('-').filter(|body| !body.is_empty()) else { break };
        args = rest;
        if body == "-" {
            break;
        }
        let body = body.strip_prefix('-').unwrap_or(body);
        let (name, attached) = body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value)));
        match name {
            "h" | "help" => return Ok(ParsedLine::Help),
            "v" | "version" => return Ok(ParsedLine::Version),
            _ => {}
        }
        let flag = known.iter().find(|flag| flag.is_called(name)).ok_or_else(|| {
            let names: Vec<_> = known.iter().map(OlderFlag::name).collect();
            let near = text::nearest(name, names.iter().map(String::as_str));
            format!(
                "unknown flag -{name}; {}",
                near.map_or("see -help".to_owned(), |near| format!("did you mean -{near}?"))
            )
        })?;
        let value = match (attached, args) {
            _ if flag.value.is_empty() => {
                let on = attached.map_or(Ok(true), words::switch).map_err(|cause| format!("-{name}: {cause}"))?;
                if on != flag.negative { "true" } else { "false" }
            }
            (Some(value), _) => value,
            (None, [value, rest @ ..]) => {
                args = rest;
                value
            }
            (None, []) => return Err(format!("-{name} needs a value: {}", flag.value)),
        };
        given.push((flag, value));
    }
    Ok(ParsedLine::Flags(given, args))
}

fn layers(mode: Mode, given: &[Given], rest: &[&str], env: &Vars) -> Result<Layers, String> {
    let mut request = ConfigRequest::new(mode, env);
    let mut entries = match env.get(LOCAL_CONFIG).filter(|_| mode == Mode::ConsulTemplate) {
        Some(text) => hcl::parse(LOCAL_CONFIG, text)?,
        None => Vec::new(),
    };
    let last = |name: &str| given.iter().rev().find(|(flag, _)| flag.is_called(name)).map(|(_, value)| *value);
    for &(flag, value) in given {
        let origin = Origin::Flag(format!("-{}", flag.name()));
        let entry = |key: &str, text: &str| Entry::nested(key, Value::Text(text.to_owned()), origin.clone());
        let block = |key: &str, body| Entry::nested(key, Value::Block(body), origin.clone());
        match flag.name().as_str() {
            "config" => request.config_paths.push(value.into()),
            "dry" => request.delivery = if value == "true" { Delivery::Dry } else { Delivery::Write },
            "parse-only" => request.check_only = value == "true",
            "exec" => entries.extend([entry("exec.command", value), entry("exec.enabled", "true")]),
            "template" if value.split(':').next().is_none_or(|source| source.trim().is_empty()) => {
                return Err(format!("{origin} needs a value: {}", flag.value));
            }
            "template" => {
                let parts = ["source", "destination", "command"].into_iter().zip(value.splitn(3, ':'));
                entries.push(block("template", parts.map(|(key, text)| entry(key, text)).collect()));
            }
            name @ ("prefix" | "secret") => {
                let path = entry("path", value.strip_prefix('/').filter(|path| !path.is_empty()).unwrap_or(value));
                let no_prefix = last("no-prefix").map(|on| entry("no_prefix", on));
                entries.push(block(name, [path].into_iter().chain(no_prefix).collect()));
            }
            "service-query" => entries.push(block("service", vec![entry("query", value)])),
            name if name.starts_with("service-format-") => match entries.iter_mut().rev().find(|e| e.is("service")) {
                Some(Entry { value: Value::Block(body), .. }) => {
                    body.push(entry(&name.replace("service-format-", "format_"), value));
                }
                _ => return Err(format!("{origin} must follow the -service-query that it is for")),
            },
            _ => entries.extend(flag.keys().iter().map(|key| entry(key, value))),
        }
    }
    if mode == Mode::VaultAgent && !rest.is_empty() {
        return Err("a word belongs to no flag: a switch takes its value after =, and a file goes after -config".into());
    } else if mode == Mode::VaultAgent && request.config_paths.is_empty() {
        return Err("no config is given: name it with -config".to_owned());
    } else if !rest.is_empty() {
        if mode == Mode::ConsulTemplate || last("exec").is_some() {
            let after = given.last().map_or_else(String::new, |(flag, _)| format!(" after -{}", flag.name()));
            return Err(format!(
                "the word{after} belongs to no flag: a switch takes its value after =, and the task goes in -exec, quoted"
            ));
        }
        // envconsul makes one line of the words, for the shell to split again.
        let origin = Origin::Flag("the command".to_owned());
        entries.push(Entry::nested("exec.command", Value::Text(rest.join(" ")), origin.clone()));
        entries.push(Entry::nested("exec.enabled", Value::Bool(true), origin));
    }
    Ok(Layers { request, flags: entries })
}

fn help(mode: Mode) -> String {
    let name = mode.name();
    let (operands, example) = match mode {
        Mode::Envconsul => (" COMMAND [ARG...]", "-upcase -sanitize -prefix shop/config ./server"),
        Mode::VaultAgent => ("", "-config /etc/vault.d/agent.hcl"),
        _ => ("", "-template 'nginx.ctmpl:/etc/nginx/nginx.conf:nginx -s reload'"),
    };
    let mut help = format!(
        "becalm, in place of {name}: the same flags, config files and exit statuses.\n\n\
         Usage: becalm {name} [FLAG...]{operands}\n\nExample:\n  becalm {name} {example}\n\nFlags:\n"
    );
    for flag in flags::own(mode) {
        let (name, value, keys) = (flag.name(), flag.value, flag.keys());
        let usage = format!("-{name}{}{value}", if value.is_empty() { "" } else { "=" });
        let about = if keys.is_empty() { flag.help.to_owned() } else { format!("Sets {}", keys.join(", ")) };
        let _ = writeln!(help, "  {usage:<45}  {about}");
    }
    help + "\nbecalm's own flags work here too, such as -no-damping and -listen: see `becalm run --help`.\n"
}

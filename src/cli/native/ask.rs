//! The subcommands that talk to a running becalm.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::replay;
use crate::cli::variables;
use crate::commands::ask::{Ask, Subject};
use crate::config::{Listen, duration, words};
use crate::model::Vars;
use crate::telemetry::status::Verb;

/// Those that the subcommands have beside `--control` and `--listen`.
fn flags() -> [Arg; 5] {
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    [
        switch("json").help("Print JSON"),
        switch("all").help("Also list the queries, targets and templates that are well"),
        Arg::new("target")
            .long("target")
            .value_name("NAME")
            .help("Only the target with this name or destination. If several becalms run, this also picks the becalm"),
        Arg::new("for").long("for").value_name("D").help("End it after this long"),
        Arg::new("to")
            .long("to")
            .value_name("GENERATION")
            .value_parser(value_parser!(u64))
            .help("Pin the value from this generation [default: the query's previous value, else the value in use]"),
    ]
}

pub fn subcommands() -> impl Iterator<Item = Command> {
    let [json, all, target, time, to] = flags();
    let control = Arg::new("control").long("control").value_name("PATH").value_parser(value_parser!(PathBuf));
    let control = control.help("The running becalm's control socket [default: found, if this user runs only one]");
    let listen = Arg::new("listen").long("listen").value_name("ADDR").conflicts_with("control");
    let listen = listen.help("Ask at the running becalm's --listen address [env: BECALM_LISTEN]");
    let generation = |help| Arg::new("generation").value_name("GENERATION").value_parser(value_parser!(u64)).help(help);
    let query = Arg::new("query").value_name("QUERY").num_args(1..);
    let pinned = query.clone().help("Words from a query's name in status, such as `key app/level`");
    let query = query.help("Words from a query's name in status. A lease or certificate is reissued only if named");
    let argv = Arg::new("argv").value_name("CMD").num_args(1..).required(true).trailing_var_arg(true);
    let argv = argv.value_parser(value_parser!(OsString)).help("The program and its arguments");
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let check = switch("check").help("Exit with status 1 if anything is failing, waiting or held by an operator");
    let owner = target.clone().help("Of several becalms, ask the one that has this target");
    let follow = switch("follow").conflicts_with("svg").help("Draw it again every second, until Ctrl-C");
    let commands = [
        (
            "status",
            "Show what a running becalm knows and waits for",
            vec![all, check, owner.clone(), listen.clone(), json.clone()],
        ),
        (
            "why",
            "Show what caused a running becalm's recent generations",
            vec![generation("Only this generation"), target.clone(), listen, json.clone()],
        ),
        (
            "timeline",
            "Draw each instance's health, what templates saw of it, and the restarts",
            replay::drawing_args().into_iter().chain([follow, owner]).collect(),
        ),
        ("plan", "Show pending changes, and what they are waiting for", vec![target.clone(), json]),
        ("pause", "Freeze the files and the task, except for new credentials", vec![time.clone(), target.clone()]),
        ("resume", "End a pause or a rollback", vec![target.clone()]),
        (
            "rollback",
            "Go back to an earlier output, and pause there",
            vec![generation("The generation to go back to [default: before the latest change]"), target.clone()],
        ),
        (
            "pin",
            "Keep one query at an earlier value, while all else goes on",
            vec![pinned.clone().required(true), to, time, target.clone()],
        ),
        ("unpin", "End the pin on a query, or every pin", vec![pinned, target.clone()]),
        ("refresh", "Make a running becalm read its data again now", vec![query, target.clone()]),
        ("exec", "Run CMD with the variables that a running becalm's task has now", vec![argv, target]),
    ];
    commands.into_iter().map(move |(name, about, args)| Command::new(name).about(about).args(args).arg(&control))
}

/// `None` if `name` is another subcommand's.
pub fn parse(name: &str, matches: &ArgMatches, env: &Vars) -> Result<Option<Ask>, String> {
    let text = |id: &str| matches.try_get_one::<String>(id).ok().flatten();
    let is_on = |id: &str| matches.try_get_one::<bool>(id).ok().flatten() == Some(&true);
    let target = text("target").cloned();
    let time = text("for").map(|time| duration::parse(time).map_err(|cause| format!("--for: {cause}"))).transpose();
    let query =
        matches.try_get_many("query").ok().flatten().map(|words| words.cloned().collect::<Vec<String>>().join(" "));
    let subject = match name {
        "status" => Subject::Status { all: is_on("all"), check: is_on("check") },
        "timeline" => Subject::Timeline { drawing: replay::drawing(matches)?, follow: is_on("follow") },
        "why" => Subject::Why(matches.get_one("generation").copied()),
        "plan" => Subject::Call(Verb::Plan),
        "pause" => Subject::Call(Verb::Pause(time?)),
        "resume" => Subject::Call(Verb::Resume),
        "rollback" => Subject::Call(Verb::Rollback(matches.get_one("generation").copied())),
        "pin" => Subject::Call(Verb::Pin {
            query: query.unwrap_or_default(),
            generation: matches.get_one("to").copied(),
            time: time?,
        }),
        "unpin" => Subject::Call(Verb::Unpin(query)),
        "refresh" => Subject::Call(Verb::Refresh(query)),
        "exec" => Subject::Exec(matches.get_many("argv").into_iter().flatten().cloned().collect()),
        _ => return Ok(None),
    };
    let is_read = matches!(subject, Subject::Status { .. } | Subject::Why(_));
    let variable = env.get(variables::LISTEN).filter(|text| is_read && !text.is_empty());
    let listen = text("listen").map(|text| ("--listen", text)).or(variable.map(|text| (variables::LISTEN, text)));
    let at = match (matches.get_one::<PathBuf>("control"), listen) {
        (Some(path), _) => Some(Listen::Unix(path.clone())),
        (None, Some((origin, text))) => Some(words::listen(text).map_err(|cause| format!("{origin}: {cause}"))?),
        (None, None) => None,
    };
    Ok(Some(Ask { at, target, subject, json: is_on("json") }))
}

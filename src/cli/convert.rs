//! `becalm nomad`: its subcommands and their flags.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, ValueHint, value_parser};

use crate::commands::convert::{BecalmProgram, DRIVERS, NomadCommand, Options, WatchFlag};
use crate::config::words;

const EXAMPLES: &str = "\
Examples:
  nomad job run -output app.nomad.hcl | becalm nomad convert --binary /usr/local/bin/becalm | nomad job run -json -
  becalm nomad convert app.nomad.hcl --image becalm:0.1 -- --restart-lock consul:locks/app";

pub fn command() -> Command {
    let file = Arg::new("file").value_name("FILE").value_parser(value_parser!(PathBuf)).value_hint(ValueHint::FilePath);
    let rest = Arg::new("flags").value_name("FLAG").num_args(1..).last(true);
    let convert = Command::new("convert")
        .about("Move a job's template blocks to becalm, and print the job as JSON")
        .after_help(EXAMPLES)
        .arg(file.help("The job, as JSON or HCL [default: standard input]"))
        .args(flags())
        .arg(rest.help("More flags for the `becalm watch` that is added"))
        .group(ArgGroup::new("program").args(["binary", "artifact", "image"]).required(true));
    let task = Arg::new("task").value_name("TASK").required(true).value_parser(words::task_name);
    let wait =
        Command::new("wait").about("In a prestart task: wait until becalm has written the files of TASK").arg(task);
    Command::new("nomad")
        .about("Convert a Nomad job, so that becalm runs beside its tasks")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([convert, wait])
}

/// Those of `convert`.
#[rustfmt::skip]
fn flags() -> [Arg; 11] {
    let text = |name, value, help| Arg::new(name).long(name).value_name(value).help(help).value_parser(NonEmptyStringValueParser::new());
    let switch = |name, help| Arg::new(name).long(name).action(ArgAction::SetTrue).help(help);
    [
        text("binary", "PATH", "becalm's path on the nodes"),
        text("artifact", "URL", "Where Nomad downloads becalm from: the program, or an archive of it alone"),
        text("image", "IMAGE", "An image whose entry point is becalm"),
        text("driver", "NAME", "The driver of becalm's own tasks: docker, exec or raw_exec [default: docker with --image, else exec]"),
        text("memory", "MB", "What becalm's task reserves [default: 64]").value_parser(value_parser!(u32).range(16..)),
        text("namespace", "NAME", "The namespace that the job is to run in [default: the job's, else NOMAD_NAMESPACE]"),
        switch("all", "Convert tasks that read any live data, not only those that read services"),
        switch("shared-secrets", "Move blocks that read secrets or write to secrets/, although the allocation's shared folder is not private"),
        switch("strict", "Fail if a block that reads services stays with Nomad"),
        text("var", "NAME=VALUE", "For a job in HCL, as in `nomad job run`. Repeatable").action(ArgAction::Append),
        text("var-file", "FILE", "A file of such variables. Repeatable").action(ArgAction::Append),
    ]
}

/// `read_flags` reads the flags for `watch`.
pub fn parse(
    matches: &ArgMatches,
    read_flags: impl Fn(&[String]) -> Result<Vec<WatchFlag>, String>,
) -> Result<NomadCommand, String> {
    let (name, matches) = matches.subcommand().unwrap_or(("", matches));
    let text = |name| matches.get_one::<String>(name).cloned();
    let all = |name| matches.get_many::<String>(name).into_iter().flatten().cloned();
    if name == "wait" {
        return Ok(NomadCommand::Wait { task: text("task").unwrap_or_default() });
    }
    let program = match (text("image"), text("artifact")) {
        (Some(image), _) => BecalmProgram::Image(image),
        (_, Some(url)) => BecalmProgram::Artifact(url),
        _ => BecalmProgram::Binary(text("binary").unwrap_or_default()),
    };
    let is_image = matches!(program, BecalmProgram::Image(_));
    let driver = text("driver").unwrap_or_else(|| if is_image { "docker" } else { "exec" }.to_owned());
    let driver = driver.trim().to_ascii_lowercase();
    if !DRIVERS.contains(&&*driver) {
        return Err(format!("becalm's own tasks are known to work only under {}", DRIVERS.join(", ")));
    } else if is_image && driver != "docker" {
        return Err(format!("the {driver} driver runs no image: give it --binary or --artifact"));
    } else if !is_image && driver == "docker" {
        return Err("the docker driver needs --image".to_owned());
    }
    let watch_flags = read_flags(&all("flags").collect::<Vec<_>>()).map_err(|cause| format!("after --: {cause}"))?;
    Ok(NomadCommand::Convert(Options {
        file: matches.get_one::<PathBuf>("file").filter(|file| *file != "-").cloned(),
        variables: ["var-file", "var"]
            .into_iter()
            .flat_map(|flag| all(flag).map(move |it| format!("-{flag}={it}")))
            .collect(),
        namespace: text("namespace"),
        driver,
        program,
        memory: matches.get_one("memory").copied().unwrap_or(64),
        all: matches.get_flag("all"),
        shared_secrets: matches.get_flag("shared-secrets"),
        strict: matches.get_flag("strict"),
        watch_flags,
    }))
}

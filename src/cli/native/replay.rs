//! `replay`, and the arguments that it shares with `timeline`.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use crate::commands::replay::{Replay, Timings};
use crate::commands::timeline::Drawing;
use crate::config::{Damping, Window, duration, words};
use crate::model::Floor;

pub fn drawing_args() -> [Arg; 4] {
    let switch = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    [
        Arg::new("service").value_name("SERVICE").help("Only this service"),
        Arg::new("last").long("last").value_name("D").help("Draw only the last D, such as 5m"),
        switch("all").help("Draw every instance that changed, not only the busiest"),
        switch("svg").help("Print the timeline as a picture"),
    ]
}

pub fn drawing(matches: &ArgMatches) -> Result<Drawing, String> {
    Ok(Drawing {
        service: matches.get_one("service").cloned(),
        last: parsed(matches, "last", words::interval)?,
        all: matches.get_flag("all"),
        svg: matches.get_flag("svg"),
    })
}

pub fn command() -> Command {
    let file = Arg::new("file").value_name("FILE").required(true).value_parser(value_parser!(PathBuf));
    let timings = [("rise", "D"), ("fall", "D"), ("hold", "D"), ("floor", "PERCENT"), ("settle", "MIN[:MAX]")];
    let timing = |(name, value)| Arg::new(name).long(name).value_name(value).help("Your present value, as for run");
    Command::new("replay")
        .about("Play a recording with several timings, and recommend the best")
        .arg(file.help("What --record or `becalm record` has written"))
        .args(drawing_args())
        .args(timings.map(timing))
}

pub fn parse(matches: &ArgMatches) -> Result<Replay, String> {
    let usual = Damping::default();
    let damping = Damping {
        rise: parsed(matches, "rise", duration::parse)?.unwrap_or(usual.rise),
        fall: parsed(matches, "fall", duration::parse)?.unwrap_or(usual.fall),
        hold: parsed(matches, "hold", duration::parse)?.unwrap_or(usual.hold),
        floor: parsed(matches, "floor", |text| Floor::parse(text).map_err(str::to_owned))?.unwrap_or(usual.floor),
    };
    let settle = parsed(matches, "settle", |text| words::window(text, 10))?.unwrap_or(Window::BEFORE_RESTART);
    let file = matches.get_one("file").cloned().unwrap_or_default();
    Ok(Replay { file, timings: Timings { damping, settle }, drawing: drawing(matches)? })
}

fn parsed<T>(matches: &ArgMatches, name: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    matches.get_one::<String>(name).map(|text| parse(text).map_err(|cause| format!("--{name}: {cause}"))).transpose()
}

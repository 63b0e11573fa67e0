//! The subcommands that ask a running becalm, or tell it what to do.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write as _};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use http::Method;

use super::request::{AskError, read, send};
use super::survey::{self, Owners, Surveyed};
use super::text::{self, Style};
use super::timeline::{self, Drawing};
use crate::client::Request;
use crate::config::Listen;
use crate::engine::status::{HoldStatus, Status};
use crate::model::Vars;
use crate::os::stdout;
use crate::telemetry::health::Timeline;
use crate::telemetry::status::{ControlCall, Verb, Why};

const SILENT_WAIT: Duration = Duration::from_secs(2);
const ROLLBACK_LIMIT: Duration = Duration::from_secs(120);
/// How much `timeline` draws, unless nothing has changed in that time, and how much it draws with `--follow`.
const RECENT: Duration = Duration::from_secs(15 * 60);
const FOLLOWED: Duration = Duration::from_secs(108);
/// They describe the shell that `exec` is typed in, or becalm's own standing with its service manager.
const NOT_PASSED_ON: [&str; 7] = ["TERM", "PWD", "OLDPWD", "SHLVL", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

#[derive(Debug, PartialEq)]
pub struct Ask {
    /// Unset: it is looked for in the usual places.
    pub at: Option<Listen>,
    pub target: Option<String>,
    pub subject: Subject,
    pub json: bool,
}

#[derive(Debug, PartialEq)]
pub enum Subject {
    Status { all: bool, check: bool },
    Why(Option<u64>),
    Timeline { drawing: Drawing, follow: bool },
    Call(Verb),
    Exec(Vec<OsString>),
}

/// Returns the text for stdout. `exec` returns only if it fails.
pub fn run(Ask { at, target, subject, json }: Ask, env: &Vars) -> Result<String, AskError> {
    let owners = match subject {
        Subject::Status { .. } => Owners::All,
        Subject::Call(_) if target.is_none() => Owners::Own,
        // Another user's becalm must not choose the variables of a program that root runs.
        Subject::Exec(_) => Owners::Own,
        _ => Owners::OwnFirst,
    };
    let at = match (at, &subject) {
        (Some(at), _) => at,
        (None, _) => match (survey::sockets(env, owners, target.as_deref())?, &subject) {
            (sockets, Subject::Status { check, .. }) if sockets.len() > 1 => {
                return overview(&survey::survey(&sockets), json, *check);
            }
            (sockets, _) => survey::only(&sockets)?,
        },
    };
    if let (Some(target), Subject::Status { .. } | Subject::Timeline { .. }) = (&target, &subject) {
        target_names(&at, target)?;
    }
    let style = Style::of_stdout(env);
    let post = |command: &Verb| {
        let call = ControlCall { command: command.clone(), target: target.clone() };
        Request::new(Method::POST, "/control").json(&serde_json::json!(call))
    };
    let request = match &subject {
        Subject::Status { .. } => Request::get("/status"),
        Subject::Why(number) => number.iter().fold(Request::get("/why"), |why, it| why.segment(&it.to_string())),
        Subject::Timeline { drawing, follow: true } => return follow(&at, drawing, style),
        Subject::Timeline { drawing, follow: false } => return draw_timeline(&at, drawing, style, None),
        Subject::Call(verb) => post(verb),
        Subject::Exec(_) => post(&Verb::Exec),
    };
    let asked = Instant::now();
    let response = send(&at, request)?;
    let as_asked = |shown| if json { String::from_utf8_lossy(&response.body).into_owned() } else { shown };
    match subject {
        Subject::Status { all, check } => {
            let status = read(&at, &response)?;
            let shown = as_asked(text::status(&status, all, style));
            checked(shown, text::trouble(&status).filter(|_| check))
        }
        Subject::Why(number) => {
            let mut why: Why = read(&at, &response)?;
            if let Some(target) = &target {
                let names = target_names(&at, target)?;
                why.generations.retain(|record| names.contains(&record.target));
                why.rejected.retain(|record| names.contains(&record.target));
            }
            Ok(if json { pretty(&why) } else { text::why(&why, number.is_none(), style) })
        }
        Subject::Call(Verb::Plan) => Ok(as_asked(text::plans(&read(&at, &response)?, style))),
        Subject::Call(Verb::Rollback(_)) => {
            let sentences = text::sentences(read(&at, &response)?);
            stdout::write(sentences.as_bytes()).map_err(AskError::Failed)?;
            await_rollback(&at, asked).map(|()| String::new())
        }
        Subject::Exec(argv) => Err(exec(&argv, read(&at, &response)?)),
        _ => Ok(text::sentences(read(&at, &response)?)),
    }
}

fn overview(all: &[Surveyed], json: bool, check: bool) -> Result<String, AskError> {
    let shown = if json { pretty(&serde_json::json!({"version": 1, "becalms": all})) } else { survey::table(all) };
    let trouble = all.iter().find_map(|it| Some(format!("{}: {}", text::harmless(&it.name()), it.trouble()?)));
    checked(shown, trouble.as_deref().filter(|_| check))
}

/// What is `shown` is printed in either case.
fn checked(shown: String, trouble: Option<&str>) -> Result<String, AskError> {
    let Some(trouble) = trouble else { return Ok(shown) };
    stdout::write(shown.as_bytes()).map_err(AskError::Failed)?;
    Err(AskError::Failed(format!("the check fails: {trouble}")))
}

fn pretty(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

/// The names of the targets that `wanted` picks. It is an error if there is none.
fn target_names(at: &Listen, wanted: &str) -> Result<Vec<String>, AskError> {
    let status: Status = read(at, &send(at, Request::get("/status"))?)?;
    let names: Vec<_> = status.targets.into_iter().filter(|it| it.is_called(wanted)).map(|it| it.name).collect();
    if names.is_empty() {
        return Err(AskError::Failed(format!("there is no target {wanted:?}; `becalm status` lists them")));
    }
    Ok(names)
}

pub(super) fn draw_timeline(
    at: &Listen,
    drawing: &Drawing,
    style: Style,
    height: Option<usize>,
) -> Result<String, AskError> {
    let timeline: Timeline = read(at, &send(at, Request::get("/timeline"))?)?;
    let lists = timeline.lists.iter().filter(|list| drawing.service.as_ref().is_none_or(|name| list.service == *name));
    let latest = lists.flat_map(|list| &list.instances).filter_map(|row| row.reported.iter().skip(1).next_back());
    let is_recent = latest.into_iter().any(|(time, _)| u128::from(timeline.to.abs_diff(*time)) < RECENT.as_millis());
    let drawing = Drawing { last: drawing.last.or(is_recent.then_some(RECENT)), ..drawing.clone() };
    timeline::draw_within(&timeline, &drawing, style, height).map_err(|cause| AskError::Failed(text::harmless(&cause)))
}

/// Ends only when becalm or the reader has gone.
fn follow(at: &Listen, drawing: &Drawing, style: Style) -> Result<String, AskError> {
    let drawing = Drawing { last: drawing.last.or(Some(FOLLOWED)), ..drawing.clone() };
    // A terminal is cleared for each frame. Anywhere else they follow one another.
    let (before, after) = if io::stdout().is_terminal() { ("\x1b[H\x1b[J", "") } else { ("", "\n") };
    loop {
        // As many instances as fit.
        let height = rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_row));
        let frame = draw_timeline(at, &drawing, style, height.filter(|height| *height > 0))?;
        if write!(io::stdout(), "{before}{frame}{after}").is_err() {
            return Ok(String::new());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

/// Returns once the files, the commands and the task have followed the rollback that was `asked` for at that time.
fn await_rollback(at: &Listen, asked: Instant) -> Result<(), AskError> {
    let mut has_told = false;
    loop {
        let status: Status = read(at, &send(at, Request::get("/status"))?)?;
        let waited = asked.elapsed();
        let is_unfinished = |hold: &HoldStatus| hold.age_seconds <= waited.as_secs_f64() && hold.progress != "done";
        let unfinished =
            status.targets.iter().find_map(|it| Some((it, it.hold.as_ref().filter(|hold| is_unfinished(hold))?)));
        let Some((target, hold)) = unfinished else { return Ok(()) };
        let name = &target.name;
        if hold.progress == "failed" {
            let cause = text::sentences(target.errors.last().cloned().into_iter().collect());
            return Err(AskError::Failed(format!(
                "the rollback of {name} has failed, and is tried again: {}",
                cause.trim_end()
            )));
        }
        if waited > ROLLBACK_LIMIT {
            return Err(AskError::Failed(format!(
                "the rollback of {name} is still under way; `becalm status` says why"
            )));
        }
        if waited > SILENT_WAIT && !std::mem::replace(&mut has_told, true) {
            let _ = writeln!(
                io::stderr(),
                "becalm: waiting for {name} to follow; Ctrl-C ends the wait, and not the rollback"
            );
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn exec(argv: &[OsString], variables: Vec<(OsString, OsString)>) -> AskError {
    let program = argv.first().cloned().unwrap_or_default();
    let variables = variables.into_iter().filter(|(name, _)| !NOT_PASSED_ON.iter().any(|other| name == other));
    let error = Command::new(&program).args(argv.iter().skip(1)).envs(variables).exec();
    AskError::Exec(program, error)
}

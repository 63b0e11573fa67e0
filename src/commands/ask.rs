//! The subcommands that ask a running becalm, or tell it what to do.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write as _};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use http::Method;
use serde::de::DeserializeOwned;

use super::text::{self, Style};
use crate::client::{Client, Request, Response};
use crate::config::{Connection, Listen};
use crate::engine::status::{HoldStatus, Status};
use crate::model::{Server, Vars};
use crate::os::runtime_dir::{self, SocketPath};
use crate::telemetry::status::{ControlCall, Verb};

const SILENT_WAIT: Duration = Duration::from_secs(2);
const ROLLBACK_LIMIT: Duration = Duration::from_secs(120);
const MAX_RESPONSE: usize = 256 << 20;
/// They describe the shell that `exec` is typed in, or becalm's own standing with its service manager.
const NOT_PASSED_ON: [&str; 7] = ["TERM", "PWD", "OLDPWD", "SHLVL", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

#[derive(Debug, PartialEq)]
pub struct Ask {
    /// Unset: the one becalm that has a socket in the usual place.
    pub at: Option<Listen>,
    pub subject: Subject,
    pub json: bool,
}

#[derive(Debug, PartialEq)]
pub enum Subject {
    Status { all: bool },
    Why(Option<u64>),
    Call(ControlCall),
    Exec { target: Option<String>, argv: Vec<OsString> },
}

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    /// No becalm was named, and there is not just one.
    #[error("{0}")]
    Which(String),
    #[error("{0}")]
    Failed(String),
    #[error("cannot run {}: {}", .0.display(), .1)]
    Exec(OsString, io::Error),
}

impl AskError {
    pub fn status(&self) -> u8 {
        match self {
            Self::Which(_) => 2,
            Self::Failed(_) => 1,
            Self::Exec(_, error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::Exec(..) => 126,
        }
    }
}

/// Returns the text for stdout. `exec` returns only if it fails.
pub fn run(Ask { at, subject, json }: Ask, env: &Vars) -> Result<String, AskError> {
    let at = at.map_or_else(|| find(env), Ok)?;
    let is_set = |name| env.get(name).is_some_and(|value| !value.is_empty());
    let style = Style {
        colour: io::stdout().is_terminal() && !is_set("NO_COLOR") && env.get("TERM").is_none_or(|it| it != "dumb"),
    };
    let post = |call: &ControlCall| Request::new(Method::POST, "/control").json(&serde_json::json!(call));
    let request = match &subject {
        Subject::Status { .. } => Request::get("/status"),
        Subject::Why(number) => number.iter().fold(Request::get("/why"), |why, it| why.segment(&it.to_string())),
        Subject::Call(call) => post(call),
        Subject::Exec { target, .. } => post(&ControlCall { command: Verb::Exec, target: target.clone() }),
    };
    let asked = Instant::now();
    let response = send(&at, request)?;
    let shown = match subject {
        Subject::Status { all } => text::status(&read(&at, &response)?, all, style),
        Subject::Why(_) => text::why(&read(&at, &response)?, style),
        Subject::Call(ControlCall { command: Verb::Plan, .. }) => text::plans(&read(&at, &response)?, style),
        Subject::Call(ControlCall { command: Verb::Rollback(_), .. }) => {
            let sentences = text::sentences(read(&at, &response)?);
            crate::os::stdout::write(sentences.as_bytes()).map_err(AskError::Failed)?;
            return await_rollback(&at, asked).map(|()| String::new());
        }
        Subject::Call(_) => text::sentences(read(&at, &response)?),
        Subject::Exec { argv, .. } => return Err(exec(&argv, read(&at, &response)?)),
    };
    Ok(if json { String::from_utf8_lossy(&response.body).into_owned() } else { shown })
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

fn find(env: &Vars) -> Result<Listen, AskError> {
    let folders = runtime_dir::folders(env);
    let sockets: Vec<_> = folders.iter().flat_map(|folder| runtime_dir::live_sockets(folder)).collect();
    match &sockets[..] {
        [only] => Ok(Listen::Unix(only.clone())),
        [] => {
            let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
            Err(AskError::Which(format!(
                "no becalm of this user has a socket in {}; name one with --control PATH, or for status and why, with \
                 --listen ADDR or BECALM_LISTEN",
                folders.join(" or ")
            )))
        }
        several => {
            let list = text::sentences(several.iter().map(|socket| describe(socket)).collect());
            Err(AskError::Which(format!("several are running; name one:\n{}", list.trim_end())))
        }
    }
}

fn describe(socket: &Path) -> String {
    let at = Listen::Unix(socket.to_owned());
    let status = send(&at, Request::get("/status")).and_then(|response| read::<Status>(&at, &response));
    let templates = status.map(|it| it.targets.into_iter().flat_map(|it| it.templates).take(3).collect::<Vec<_>>());
    format!("  --control {at}  ({})", templates.map_or("no answer".to_owned(), |names| names.join(", ")))
}

fn send(at: &Listen, request: Request) -> Result<Response, AskError> {
    let unanswered = |cause: &dyn ToString| {
        let cause = cause.to_string();
        AskError::Failed(format!("no becalm answers at {at}: {}", cause.rsplit(": ").next().unwrap_or_default()))
    };
    let (address, _socket) = match at {
        Listen::Tcp(address) => (address.clone(), None),
        Listen::Unix(path) => {
            let socket = SocketPath::new(path).map_err(|error| unanswered(&error))?;
            (format!("unix://{}", socket.usable.display()), Some(socket))
        }
    };
    let connection = Connection { address: Some(address), ..Connection::default() };
    let client = Client::new(Server::Local, &connection).map_err(|error| unanswered(&error))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|it| unanswered(&it))?;
    runtime.block_on(client.send(&request.limit(MAX_RESPONSE))).map_err(|error| unanswered(&error))
}

fn read<T: DeserializeOwned>(at: &Listen, response: &Response) -> Result<T, AskError> {
    let is_text = response.header("content-type").is_some_and(|kind| kind.starts_with("text/plain"));
    if (400..500).contains(&response.status) && is_text {
        let refusal = text::sentences(vec![String::from_utf8_lossy(&response.body).trim_end().to_owned()]);
        return Err(AskError::Failed(refusal.trim_end().to_owned()));
    }
    response.json().map_err(|_| AskError::Failed(format!("what answers at {at} is not becalm")))
}

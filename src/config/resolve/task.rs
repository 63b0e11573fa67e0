//! The `exec` block, and the ways to write a command.

use std::ffi::OsString;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{ConfigRequest, Mode};
use crate::config::section::Section;
use crate::config::tree::{Origin, Value};
use crate::config::{Command, Inherit, NomadTask, Restart, RestartLock, Task, words};

const RESTART: [(&str, Restart); 3] =
    [("never", Restart::Never), ("on-failure", Restart::OnFailure), ("always", Restart::Always)];

/// Words that only a shell understands, so that `exec` can't go before them.
const SHELL_WORDS: [&str; 12] =
    ["exec", "exit", "cd", ".", ":", "!", "eval", "set", "export", "trap", "ulimit", "command"];

pub struct Exec {
    pub task: Option<Task>,
    /// What a template's change sends to the task, where the template does not say.
    pub reload_signal: Option<Signal>,
    pub splay: Option<Duration>,
    /// Whether the settings are written for a task, even if this subcommand starts none.
    pub has_task: bool,
}

impl Exec {
    pub fn is_external(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.external.is_some())
    }
}

pub fn read(top: &Section, request: &ConfigRequest, command_timeout: Option<Duration>) -> Exec {
    let mut exec = top.block("exec", |block| read_block(block, request, command_timeout));
    let pristine = top.switch("pristine").unwrap_or(false);
    let name = request.mode.name();
    match (&mut exec.task, request.mode) {
        (Some(Task { external: Some(_), .. }), Mode::Watch | Mode::Check) => {
            if top.switch("once") == Some(true) {
                top.refuse("once", "can't go with a Nomad task; `becalm render` in a prestart task renders once");
            }
            top.unused("pristine", "Nomad starts the task");
        }
        (Some(_), Mode::Watch) => top.refuse("exec", "`watch` starts no task; use `becalm run`"),
        (Some(_), Mode::Render | Mode::Snapshot) => {
            top.unused("exec", &format!("`{name}` starts no task"));
            exec.task = None;
        }
        (Some(task), _) => task.inherit.pristine |= pristine,
        (None, _) if request.check_only => {}
        (None, Mode::Run) => top.refuse_block("no task is given: put it after --, or use `becalm watch` to run none"),
        (None, Mode::Envconsul) => top.refuse_block("no command is given: put it after the flags, or in exec.command"),
        (None, Mode::Watch) if matches!(top.origin("exec"), Some(Origin::Flag(_))) => {
            top.refuse("exec", "needs a task: name one with --nomad-task, or use `becalm run`");
        }
        (None, _) => ["exec", "pristine"].into_iter().for_each(|key| top.unused(key, "there is no task")),
    }
    exec
}

fn read_block(block: &Section, request: &ConfigRequest, command_timeout: Option<Duration>) -> Exec {
    let written = block.value("command", task_argv).filter(|_| block.switch("enabled") != Some(false));
    let argv = if request.task.is_empty() { written.unwrap_or_default() } else { request.task.clone() };
    let mut task = Task::new(argv);
    if matches!(request.mode, Mode::ConsulTemplate | Mode::Envconsul) {
        task.kill_signal = Signal::SIGINT;
    }
    // With no signal to ask it by, the older tools kill the task outright.
    let kill_signal = block.value("kill_signal", words::optional_signal);
    task.kill_signal = kill_signal.map_or(task.kill_signal, |signal| signal.unwrap_or(Signal::SIGKILL));
    task.kill_timeout = block.duration("kill_timeout").unwrap_or(task.kill_timeout);
    task.restart = block.parsed("restart", words::one_of(&RESTART)).unwrap_or_default();
    task.inherit = block.block("env", inherit);
    // Under envconsul this key keeps out what was fetched, too.
    if task.inherit.pristine && request.mode == Mode::Envconsul {
        task.inherit.deny.push("*".to_owned());
    }
    task.user = block.text("user");
    task.pre_stop = command(block, "pre_stop", command_timeout);
    task.ready = command(block, "ready", command_timeout);
    task.rollback = block.parsed("rollback", words::limit).flatten();
    task.lock = lock(block);
    task.external = nomad_task(block, request, !task.argv.is_empty());
    block.switch("enabled");
    if block.parsed("timeout", words::limit).flatten().is_some() {
        block.unused("timeout", "the task runs until it exits or is stopped");
    }
    let mut reload_signal = block.value("reload_signal", words::optional_signal).flatten();
    if reload_signal.take_if(|_| request.mode == Mode::Envconsul).is_some() {
        block.unused("reload_signal", "only a restart can change a task's environment");
    }
    let task = Some(task).filter(|task| !task.argv.is_empty() || task.external.is_some());
    let has_task = task.is_some() || request.check_only;
    Exec { task, reload_signal, splay: block.duration("splay"), has_task }
}

fn nomad_task(block: &Section, request: &ConfigRequest, has_program: bool) -> Option<NomadTask> {
    let shared_secrets = block.switch("shared_secrets").unwrap_or(false);
    let Some(name) = block.parsed("nomad_task", words::task_name) else {
        if !block.has("nomad_task") {
            block.refuse("shared_secrets", "needs a Nomad task");
        }
        return None;
    };
    let variable = |name: &str| request.env.get(name).filter(|value| !value.is_empty());
    let allocation = variable("NOMAD_ALLOC_ID").cloned();
    let mistake = match request.mode {
        _ if has_program => Some("can't go with a task of becalm's own"),
        Mode::Run | Mode::ConsulTemplate | Mode::Envconsul | Mode::VaultAgent => Some("applies only to `becalm watch`"),
        Mode::Watch if allocation.is_none() => Some("works only inside a Nomad task, and NOMAD_ALLOC_ID is not set"),
        Mode::Watch if variable("NOMAD_TASK_NAME") == Some(&name) => Some("names the task that becalm itself runs as"),
        _ => None,
    };
    mistake.into_iter().for_each(|mistake| block.refuse("nomad_task", mistake));
    for key in ["kill_signal", "kill_timeout", "restart", "env", "user"] {
        block.unused(key, "Nomad starts and stops the task, as its job says");
    }
    Some(NomadTask { name, allocation: allocation.unwrap_or_default(), shared_secrets })
}

pub fn inherit(block: &Section) -> Inherit {
    let globs = |keys: [&'static str; 2]| keys.into_iter().flat_map(|key| block.list(key, words::plain)).collect();
    Inherit {
        pristine: block.switch("pristine").unwrap_or(false),
        allow: globs(["allowlist", "whitelist"]),
        deny: globs(["denylist", "blacklist"]),
        withheld: Vec::new(),
        custom: block.list("custom", words::assignment),
    }
}

fn lock(block: &Section) -> Option<RestartLock> {
    let slots = block.parsed("max_parallel", words::bounded(1, 10_000)).unwrap_or(1);
    if !block.has("restart_lock") {
        block.refuse("max_parallel", "needs a restart lock");
    }
    Some(RestartLock { place: block.parsed("restart_lock", words::lock_place)?, slots })
}

/// A line for the shell, or a list that holds a program and its arguments.
pub fn command(block: &Section, key: &'static str, timeout: Option<Duration>) -> Option<Command> {
    match block.value(key, command_words)?.as_slice() {
        [] => None,
        [line] => Some(Command { timeout, ..Command::shell(line) }),
        argv => Some(Command { timeout, ..Command::new(argv.to_vec()) }),
    }
}

fn command_words(value: &Value) -> Result<Vec<String>, String> {
    let items = if let Value::List(items) = value { items.as_slice() } else { std::slice::from_ref(value) };
    let words: Vec<String> = items.iter().map(|item| words::plain(item.scalar()?)).collect::<Result<_, _>>()?;
    match words.as_slice() {
        [line] if line.trim().is_empty() => Ok(Vec::new()),
        [program, ..] if program.trim().is_empty() => Err("the program's name is empty".to_owned()),
        _ => Ok(words),
    }
}

/// As [`command`], but with no shell left standing where it can be avoided: it would take the task's signals.
fn task_argv(value: &Value) -> Result<Vec<OsString>, String> {
    let argv = match command_words(value)?.as_slice() {
        [word] if !word.trim().contains(char::is_whitespace) => vec![word.trim().to_owned()],
        [line] if is_one_program(line.trim()) => Command::shell(&format!("exec {}", line.trim())).argv,
        [line] => Command::shell(line).argv,
        argv => argv.to_vec(),
    };
    Ok(argv.into_iter().map(OsString::from).collect())
}

/// Whether a shell line surely does no more than start one program.
fn is_one_program(line: &str) -> bool {
    let first = line.split_whitespace().next().unwrap_or_default();
    if first.contains(['=', '#']) || SHELL_WORDS.contains(&first) {
        return false;
    }
    let (mut quote, mut previous) = (None, ' ');
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None | Some('"'), '\\') => _ = chars.next(),
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, '&') if previous == '>' => {}
            (None, ';' | '&' | '|' | '\n' | '(' | '`') => return false,
            _ => {}
        }
        previous = c;
    }
    true
}

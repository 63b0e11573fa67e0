//! A flag, and the subcommands that take it.

use crate::config::Mode;
use crate::config::tree::{Entry, Origin, Value};

pub struct Flag {
    pub name: &'static str,
    /// What help calls the value. Empty for a switch.
    pub value: &'static str,
    /// A key under `template.` is set in each template on the command line. Empty if the flag has no key.
    pub key: &'static str,
    pub modes: &'static [Mode],
    pub help: &'static str,
}

pub struct FlagGroup {
    pub heading: &'static str,
    /// Whether `-h` shows it, as well as `--help`.
    pub common: bool,
    pub flags: &'static [Flag],
}

impl Flag {
    pub fn short(&self) -> Option<char> {
        ["env", "template", "config"].contains(&self.name).then(|| self.name.chars().next()).flatten()
    }

    pub fn repeats(&self) -> bool {
        self.short().is_some()
            || ["prefix", "secret", "service"].contains(&self.name)
            || ["require", "allow-env", "deny-env", "set-env", "deny-function", "vault-token-sink"].contains(&self.name)
    }

    /// Whether it can stand without its value, and then means `true`.
    pub fn has_optional_value(&self) -> bool {
        ["guard", "policy"].contains(&self.name)
    }

    pub fn origin(&self) -> Origin {
        Origin::Flag(format!("--{}", self.name))
    }

    /// Whether the switch turns its key off.
    pub fn is_negative(&self) -> bool {
        self.name.split('-').any(|word| word == "no")
    }

    /// The entry for `key`, given the flag's value if it takes one.
    pub fn entry(&self, key: &str, text: Option<&str>) -> Entry {
        let value = text.map_or(Value::Bool(!self.is_negative()), |text| Value::Text(text.to_owned()));
        Entry::nested(key, value, self.origin())
    }

    /// For a shell to complete.
    pub fn usual_values(&self) -> &'static [&'static str] {
        match self.name {
            "syntax" => &["jinja", "go"],
            "env-format" => &["dotenv", "sh", "systemd", "docker", "compose", "json"],
            "on-change" => &["restart", "none", "SIGHUP", "SIGUSR1", "SIGUSR2"],
            "on-missing" => &["freeze", "keep"],
            "restart" => &["never", "on-failure", "always"],
            "log-level" => &["trace", "debug", "info", "warn", "error"],
            "policy" => &["consul", "nomad", "vault"],
            "log-format" => &["text", "json"],
            "kill-signal" | "stop-signal" => &["SIGTERM", "SIGINT", "SIGQUIT"],
            "reload-signal" => &["SIGHUP", "SIGUSR1", "SIGUSR2"],
            _ => &[],
        }
    }
}

pub const fn flag(
    name: &'static str,
    value: &'static str,
    key: &'static str,
    modes: &'static [Mode],
    help: &'static str,
) -> Flag {
    Flag { name, value, key, modes, help }
}

// `check` takes whatever `run` and `watch` do, so that a command line can be checked as it stands.
pub const ANY: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Render, Mode::Snapshot, Mode::Check];
pub const WRITING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Render, Mode::Check];
pub const LASTING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Check];
pub const BESIDE: &[Mode] = &[Mode::Watch, Mode::Check];
pub const AGENT: &[Mode] = &[Mode::Agent];
pub const EVERY: &[Mode] =
    &[Mode::Run, Mode::Watch, Mode::Agent, Mode::Render, Mode::Snapshot, Mode::Record, Mode::Check];
pub const READING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Render, Mode::Snapshot, Mode::Record, Mode::Check];
pub const DAMPING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Agent, Mode::Render, Mode::Snapshot, Mode::Check];
pub const RECORDING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Agent, Mode::Record, Mode::Check];
pub const DAEMONS: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Agent, Mode::Check];
pub const STORING: &[Mode] = &[Mode::Run, Mode::Watch, Mode::Agent, Mode::Render, Mode::Check];
pub const TASK: &[Mode] = &[Mode::Run, Mode::Check];

//! A command, what it inherits, and how it is shown.

use std::fmt;
use std::time::Duration;

/// A program that is run to its end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Command {
    /// The program and its arguments. Never empty.
    pub argv: Vec<String>,
    pub timeout: Option<Duration>,
    pub inherit: Inherit,
}

impl Command {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    pub(super) const SHELL: [&str; 2] = ["/bin/sh", "-c"];

    pub fn new(argv: Vec<String>) -> Self {
        Self { argv, timeout: Some(Self::DEFAULT_TIMEOUT), inherit: Inherit::default() }
    }

    pub fn shell(line: &str) -> Self {
        Self::new(Self::SHELL.into_iter().chain([line]).map(str::to_owned).collect())
    }

    /// All of it, as it was written. It may hold a credential.
    pub fn line(&self) -> String {
        match self.argv.as_slice() {
            [shell, flag, line] if [shell, flag] == Self::SHELL => line.clone(),
            words => words.join(" "),
        }
    }
}

/// Cut short before the first word that may be a credential or announce one.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line();
        let is_plain = |word: &&str| !may_be_credential(word.trim_end(), &line);
        let shown: String = line.split_inclusive(char::is_whitespace).take_while(is_plain).collect();
        write!(f, "{shown}{}", if shown.len() < line.len() { "..." } else { "" })
    }
}

fn may_be_credential(word: &str, line: &str) -> bool {
    /// Programs that take one after a flag of one letter.
    const SHORT_FLAGS: [(&str, &str); 5] =
        [("curl", "-u"), ("redis-cli", "-a"), ("mysql", "-p"), ("sshpass", "-p"), ("login", "-p")];
    let lower = word.trim_matches(['"', '\'']).to_ascii_lowercase();
    // A flag, a header or an assignment.
    let label = lower.split_once(['=', ':']).map(|(label, _)| label).or(lower.starts_with('-').then_some(&lower));
    let is_random = |run: &str| {
        let has = |kind: fn(&u8) -> bool| run.as_bytes().iter().any(kind);
        run.len() >= 20 || run.len() >= 12 && has(u8::is_ascii_digit)
    };
    label.is_some_and(crate::model::text::names_credential)
        || SHORT_FLAGS.iter().any(|(program, flag)| word.starts_with(flag) && line.contains(program))
        || word.contains("://") && word.contains(['@', '?'])
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}

/// When the commands that follow commits are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CommandRules {
    /// One at a time, in the order of the config, and after all files of a change.
    pub serial: bool,
    /// At start, even if no file has changed.
    pub at_start: bool,
    /// The least time from the end of one run of a command to the next.
    pub interval: Duration,
}

/// Which variables reach the task or a command, beside `BECALM_GENERATION`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inherit {
    /// Leave out becalm's own environment.
    pub pristine: bool,
    /// Globs. If there are any, a variable must match one, whether it is inherited or rendered.
    pub allow: Vec<String>,
    /// Globs that keep a variable out, whether it is inherited or rendered.
    pub deny: Vec<String>,
    /// Inherited variables that hold a credential meant for becalm alone.
    pub withheld: Vec<String>,
    /// Added last.
    pub custom: Vec<(String, String)>,
}

impl Inherit {
    /// Whether the globs let a variable through.
    pub fn admits(&self, name: &str) -> bool {
        let matches = |globs: &[String]| globs.iter().any(|glob| crate::model::text::glob_matches(glob, name));
        (self.allow.is_empty() || matches(&self.allow)) && !matches(&self.deny)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_shown_up_to_what_may_be_a_credential() {
        let harmless = [
            "nginx -s reload",
            "kill -HUP $(cat /run/haproxy.pid)",
            "curl -X POST http://127.0.0.1:9090/-/reload",
            "mkdir -p /etc/secrets && systemctl reload oauth2-proxy",
        ];
        harmless.into_iter().for_each(|line| assert_eq!(Command::shell(line).to_string(), line));
        for (line, shown) in [
            ("curl -H 'Authorization: Bearer abc' http://lb/reload", "curl -H ..."),
            ("curl -u admin:abc http://lb/reload", "curl ..."),
            ("curl http://admin:abc@lb/reload", "curl ..."),
            ("curl https://hooks.example/T0/a1B2c3D4e5F6g7", "curl ..."),
            ("API_TOKEN=abc ./reload", "..."),
            ("./reload --password abc", "./reload ..."),
            ("./reload 0b1c2d3e-0000-4000-8000-0123456789ab", "./reload ..."),
        ] {
            assert_eq!(Command::shell(line).to_string(), shown);
        }
    }
}

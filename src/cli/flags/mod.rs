//! Every flag of `run`, `watch`, `agent`, `render`, `snapshot`, `record` and `check`, and the config key that it sets.

mod flag;
mod servers;

use self::flag::{AGENT, ANY, BESIDE, DAEMONS, DAMPING, LASTING, READING, RECORDING, STORING, WRITING, flag};
pub use self::flag::{EVERY, Flag, FlagGroup, TASK};
use crate::config::Mode;

pub fn groups() -> impl Iterator<Item = &'static FlagGroup> {
    [OUTPUT, servers::GROUPS, OPERATION].into_iter().flatten()
}

pub fn all() -> impl Iterator<Item = &'static Flag> {
    groups().flat_map(|group| group.flags)
}

#[rustfmt::skip]
const OUTPUT: &[FlagGroup] = &[
    FlagGroup { heading: "The agent", common: true, flags: &[
        flag("bind", "ADDR", "agent.bind", AGENT, "Serve Consul's API at a port on loopback, HOST:PORT or a socket's path [default: the socket that systemd passes]"),
        flag("guard", "report", "agent.guard", AGENT, "Repeat the restarts and signals that Nomad drops when a template changes while its task is starting; with =report, only log them"),
        flag("nomad-services", "", "agent.nomad_services", AGENT, "Answer Consul queries for a datacenter named nomad with Nomad's own services, filtered by their checks"),
    ]},
    FlagGroup { heading: "Templates", common: true, flags: &[
        flag("env", "SRC[:DEST]", "", ANY, "A template whose output is an env file; its variables are the task's. Repeatable; later wins"),
        flag("template", "SRC[:DEST]", "", ANY, "Any other template. Repeatable. A DEST that ends in / is a folder, with a file for each item"),
        flag("config", "PATH", "", EVERY, "HCL or JSON, a file or a folder. Repeatable; later wins, and flags win over all"),
        flag("syntax", "jinja|go", "template.syntax", ANY, "The templates' language [default: Jinja for .j2, .jinja and .jinja2, otherwise Go]"),
        flag("data", "FILE", "data", READING, "Answer queries from this watched JSON or YAML file, not from servers"),
        flag("require", "VAR", "require", ANY, "Hold back the output while VAR is unset or empty. Repeatable"),
        flag("on-missing", "freeze|keep", "on_missing", LASTING, "When a lookup or a required variable goes missing: freeze keeps the whole last output; keep reuses only the missing value, and lets other changes through [default: freeze]"),
        flag("timeout", "D", "timeout", ANY, "Exit if the first output is not ready after this long; 0 waits for ever [default: 30s for render and snapshot, else never]"),
        flag("diff", "", "", &[Mode::Render], "Show how each DEST would change, and write nothing"),
        flag("check", "", "", &[Mode::Render], "With --diff, exit with status 1 if a DEST would change"),
        flag("strict", "", "", &[Mode::Check], "Exit with status 2 if there is a warning"),
        flag("policy", "SERVER", "", &[Mode::Check], "Print the ACL policies for what the templates read; with =consul, =nomad or =vault, only that one"),
        flag("with-secrets", "", "", &[Mode::Snapshot], "Print secrets instead of masking them"),
    ]},
    FlagGroup { heading: "Variables without a template", common: true, flags: &[
        flag("prefix", "PATH", "prefix.path", ANY, "A variable for each Consul key in this folder. Repeatable; later wins"),
        flag("secret", "PATH", "secret.path", ANY, "A variable for each field of this Vault secret, named after the path and the field. Repeatable"),
        flag("service", "[TAG.]NAME", "service.query", ANY, "Variables for an instance of this service, such as NAME_address and NAME_port. Repeatable"),
        flag("no-prefix", "", "", ANY, "Leave the path out of the names that --secret gives"),
        flag("upcase", "", "upcase", ANY, "Put the names in upper case"),
        flag("env-file", "FILE", "", WRITING, "Write these variables here. It is a DEST like any other"),
    ]},
    FlagGroup { heading: "Files", common: true, flags: &[
        flag("env-format", "FORMAT", "template.env_format", ANY, "How an env file is written: dotenv, sh, systemd, docker, compose or json [default: dotenv]"),
        flag("allow-name", "NAME", "allow_name", ANY, "Let data, such as a Consul key's name, define this LD_ variable, which is otherwise left out. Repeatable"),
        flag("mode", "OCTAL", "template.perms", WRITING, "The mode of each DEST [default: the file's present mode, closed to other users if the file holds a secret; 0600 for a new env file]"),
        flag("owner", "USER[:GROUP]", "template.owner", WRITING, "The owner of each DEST, by name or number"),
        flag("in-place", "", "template.in_place", WRITING, "Overwrite DEST instead of replacing it, as a bind-mounted file needs. Not atomic"),
        flag("backup", "", "template.backup", WRITING, "Keep the previous content in DEST.bak"),
        flag("no-create-dirs", "", "template.create_dest_dirs", WRITING, "Fail if DEST's folder is missing, instead of making it"),
        flag("validate", "CMD", "template.validate", WRITING, "Check new files with this command before they are put in place; if it fails, no file changes. $BECALM_STAGED names the new file"),
        flag("command", "CMD", "template.command", WRITING, "Run this after files have changed, once for all of them, and retry it until it succeeds"),
        flag("name", "NAME", "template.name", WRITING, "The name of this group of templates (a target) in status, logs and metrics [default: task, files, or the command]"),
        flag("command-interval", "D", "command_interval", LASTING, "Leave at least this long between the end of a command's run and the next"),
        flag("command-at-start", "", "command_at_start", WRITING, "Run each command at start, even if its files have not changed"),
        flag("no-commands", "", "run_commands", WRITING, "Write the files, but run no template's command, even if a config file sets it"),
        flag("command-timeout", "D", "command_timeout", WRITING, "The time limit of every CMD; 0 is none [default: 30s]"),
    ]},
    FlagGroup { heading: "Timing", common: true, flags: &[
        flag("settle", "MIN[:MAX]", "settle", LASTING, "Write new output once it has not changed for MIN, but wait no longer than MAX, which is 10 times MIN if left out [default: 1s:10s if the change restarts the task, else 50ms:1s]"),
        flag("splay", "D", "splay", LASTING, "Put off each restart, signal or command by up to this long, at random"),
        flag("rise", "D", "damping.rise", DAEMONS, "How long a new instance that registers as passing must keep passing before templates see it; also the first wait of an instance that keeps flapping [default: 2s]"),
        flag("fall", "D", "damping.fall", DAEMONS, "How long an instance must fail before it is removed [default: 2s]"),
        flag("hold", "D", "damping.hold", DAEMONS, "How long a service's last instances stay listed [default: 1m]"),
        flag("floor", "PERCENT", "damping.floor", DAEMONS, "While less than this share of a service's instances pass, keep the failing instances listed, for up to --hold [default: 0%]"),
        flag("no-damping", "", "damping.enabled", DAMPING, "Pass every change of health straight on"),
    ]},
    FlagGroup { heading: "The task", common: true, flags: &[
        flag("on-change", "restart|none|SIGNAL", "template.on_change", LASTING, "What happens to the task when a --template's output changes. A change in --env output always restarts the task [default: restart]"),
        flag("kill-signal", "SIGNAL", "exec.kill_signal", TASK, "The signal that stops the task [default: SIGTERM]"),
        flag("kill-timeout", "D", "exec.kill_timeout", TASK, "The time to stop before SIGKILL is sent [default: 30s]"),
        flag("restart", "WHEN", "exec.restart", TASK, "Whether to start the task again when it exits by itself: never, on-failure or always [default: never]"),
        flag("user", "USER[:GROUP]", "exec.user", TASK, "Start the task as this user, by name or number"),
        flag("pre-stop", "CMD", "exec.pre_stop", LASTING, "Run before the task is asked to stop, to drain it"),
        flag("restart-lock", "consul:PREFIX|nomad:PATH", "exec.restart_lock", LASTING, "Take a lock (a slot) under this prefix or path before each restart, so that replicas restart in turn"),
        flag("max-parallel", "N", "exec.max_parallel", LASTING, "How many replicas restart at once [default: 1]"),
        flag("ready", "CMD", "exec.ready", LASTING, "A command that succeeds once a new task is ready. Until then the task gets no reload signal, and keeps its restart slot [default: ready after 2s]"),
        flag("rollback", "D", "exec.rollback", LASTING, "If a restarted task fails, or is not ready, within D, go back to the last generation that stayed up"),
        flag("nomad-task", "NAME", "exec.nomad_task", BESIDE, "Start no task, but ask Nomad to restart or signal this task in becalm's own allocation"),
        flag("shared-secrets", "", "exec.shared_secrets", BESIDE, "With --nomad-task, write output that holds secrets too, although the allocation's shared folder is not private"),
    ]},
    FlagGroup { heading: "The task's environment", common: false, flags: &[
        flag("pristine", "", "exec.env.pristine", TASK, "Leave out becalm's own environment"),
        flag("allow-env", "GLOB", "exec.env.allowlist", TASK, "Pass only variables that match, inherited or rendered. Repeatable"),
        flag("deny-env", "GLOB", "exec.env.denylist", TASK, "Keep out variables that match. Repeatable"),
        flag("set-env", "NAME=VALUE", "exec.env.custom", TASK, "Set a variable, over all others. Repeatable"),
    ]},
    FlagGroup { heading: "Go templates", common: false, flags: &[
        flag("left-delimiter", "TEXT", "template.left_delimiter", ANY, "In place of {{"),
        flag("right-delimiter", "TEXT", "template.right_delimiter", ANY, "In place of }}"),
        flag("error-on-missing-key", "", "template.error_on_missing_key", ANY, "Fail instead of printing <no value>"),
        flag("deny-function", "GLOB", "template.function_denylist", ANY, "Make functions that match fail. Repeatable"),
        flag("sandbox-path", "DIR", "template.sandbox_path", ANY, "The folder that `file` may not leave"),
    ]},
];

#[rustfmt::skip]
const OPERATION: &[FlagGroup] = &[
    FlagGroup { heading: "Operation", common: true, flags: &[
        flag("state-dir", "DIR", "state_dir", STORING, "Store the last known data here, so that becalm can start while a server is down"),
        flag("state-secrets", "", "state_secrets", WRITING, "Store secrets in --state-dir too, so that the Vault token and leases outlast a restart of becalm"),
        flag("listen", "ADDR", "listen", DAEMONS, "Serve status and metrics at a socket's path, a port on loopback, or HOST:PORT [env: BECALM_LISTEN]"),
        flag("control", "PATH|none", "control", DAEMONS, "The socket through which status, pause and the like reach this becalm [default: a socket in a private runtime folder]"),
        flag("record", "FILE", "record", RECORDING, "Append each change of health here, for `becalm replay` [default: none; for record, becalm-recording.jsonl]"),
        flag("reload-signal", "SIGNAL", "reload_signal", LASTING, "Makes becalm read its config again [default: SIGHUP for watch with --config, else none]"),
        flag("log-level", "LEVEL", "log_level", EVERY, "trace, debug, info, warn or error [default: info] [env: BECALM_LOG_LEVEL]"),
        flag("log-format", "text|json", "log_format", EVERY, "The form of each line [default: text] [env: BECALM_LOG_FORMAT]"),
    ]},
    FlagGroup { heading: "Operation", common: false, flags: &[
        flag("once", "", "once", TASK, "Start the task on the first generation, and follow no change"),
        flag("error-fatal", "", "template_error_fatal", LASTING, "Exit when a template fails, instead of keeping its last good output"),
        flag("stop-signal", "SIGNAL", "kill_signal", LASTING, "One more signal that stops becalm, as SIGTERM does"),
        flag("pid-file", "FILE", "pid_file", DAEMONS, "Keep becalm's process ID here"),
        flag("log-file", "FILE", "log_file.path", EVERY, "Log here as well as to stderr"),
        flag("log-rotate-bytes", "N", "log_file.log_rotate_bytes", EVERY, "Start a new log file past this size"),
        flag("log-rotate-duration", "D", "log_file.log_rotate_duration", EVERY, "Start a new log file past this age [default: 24h]"),
        flag("log-rotate-max-files", "N", "log_file.log_rotate_max_files", EVERY, "How many old log files stay [default: all]"),
        flag("syslog", "", "syslog.enabled", EVERY, "Log to syslog too"),
        flag("syslog-facility", "NAME", "syslog.facility", EVERY, "The facility [default: LOCAL0]"),
        flag("syslog-name", "NAME", "syslog.name", EVERY, "The program's name in syslog [default: becalm]"),
    ]},
];

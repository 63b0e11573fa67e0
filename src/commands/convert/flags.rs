//! The flags after `--`, and how each comes to take effect in becalm's task.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::options::{Options, WatchFlag};
use crate::config::tree::{Entry, Origin, Value as Setting};
use crate::config::{self, Config, ConfigRequest, Listen, Mode, hcl, words};
use crate::model::Vars;

/// The job's blocks, or `convert` itself, decide these.
const FROM_THE_JOB: &str = "env template config data syntax env-format mode owner no-create-dirs on-change left-delimiter \
                            right-delimiter sandbox-path nomad-task";
/// They name what becalm writes.
const WRITTEN: [&str; 4] = ["state-dir", "control", "pid-file", "log-file"];
/// The folders of the node that Nomad copies for a task of the `exec` driver, unless it is told otherwise.
const IN_CHROOT: [&str; 7] = ["/bin", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr"];
/// Where a container of becalm's has the node's folders that its flags name.
const NODE_MOUNT: &str = "/node";

/// Finds what would fail, or do nothing, in becalm's task, whatever the job.
pub fn check(options: &Options) -> Result<(), String> {
    for flag in &options.watch_flags {
        let is_port = |text: &String| matches!(words::listen(text), Ok(Listen::Tcp(_)));
        let node_path = node_path(flag);
        let cause = if FROM_THE_JOB.split_whitespace().any(|name| name == flag.name) {
            "can't be given here, as the job's own template blocks decide that"
        } else if flag.name == "listen" && flag.value.as_ref().is_some_and(|it| !it.contains("${") && is_port(it)) {
            "names one port for all allocations on a node; add a port to the group, and give '${NOMAD_ADDR_label}'"
        } else if node_path.is_some() && WRITTEN.contains(&flag.name) {
            "names one path for all allocations on a node; begin it with '${NOMAD_TASK_DIR}'"
        } else if options.driver == "exec"
            && node_path.is_some_and(|it| !IN_CHROOT.iter().any(|top| it.starts_with(top)))
        {
            "names a path that the exec driver does not see; put the file under /etc, or pass --image or --driver raw_exec"
        } else if flag.is_path && flag.value.as_ref().is_some_and(|it| !it.starts_with(['/', '$']) && it != "none") {
            "names a relative path, which would be looked for in becalm's own task; give the path on the nodes"
        } else {
            continue;
        };
        return Err(format!("--{} {cause}", flag.name));
    }
    let mut block = json!({"contents": "A=a", "destination": "/a", "env": true});
    apply_to_block(options, &mut block, false);
    resolve(options, &json!({"template": block})).map(drop)
}

/// What becalm's task will make of its config and these flags. The error is why it would refuse them.
pub fn resolve(options: &Options, config: &Value) -> Result<Config, String> {
    let mut entries = hcl::parse("becalm.json", &config.to_string())?;
    entries.push(Entry::nested(
        "exec.nomad_task",
        Setting::Text("task".to_owned()),
        Origin::Flag("--nomad-task".to_owned()),
    ));
    entries.push(Entry::nested(
        "state_dir",
        Setting::Text("/state".to_owned()),
        Origin::Flag("--state-dir".to_owned()),
    ));
    for flag in &options.watch_flags {
        // Only Nomad can fill in a variable, and any text does in its place but for an address.
        let text = flag.value.as_ref().filter(|text| text.contains("${") && !flag.is_path);
        let entry = match text {
            Some(text) if flag.name == "listen" && !text.contains('/') => {
                Entry::nested(flag.key, Setting::Text("1".to_owned()), flag.entry.origin.clone())
            }
            _ => flag.entry.clone(),
        };
        entries.extend(block_key(flag).is_none().then_some(entry));
    }
    let request = ConfigRequest::new(Mode::Check, &Vars::new());
    // A mistake in a block's settings can only have come from a flag.
    let as_flag = |line: &str| {
        let named = line.split_once(": template.").and_then(|(_, rest)| rest.split_once(": "));
        let flag = named.and_then(|(key, _)| options.watch_flags.iter().find(|flag| block_key(flag) == Some(key)));
        flag.zip(named).map_or(line.to_owned(), |(flag, (_, cause))| format!("--{}: {cause}", flag.name))
    };
    match config::resolve(&entries, &request) {
        Ok((config, _)) => Ok(config),
        Err(mistakes) => Err(mistakes.message.lines().map(as_flag).collect::<Vec<_>>().join("\n")),
    }
}

/// Puts the flags that concern templates into a block's config, as on a command line they would cover none.
/// `is_loaded`: Nomad copies the file at each start, and so must never find it half written.
pub fn apply_to_block(options: &Options, config: &mut Value, is_loaded: bool) {
    for flag in options.watch_flags.iter().filter(|flag| !(is_loaded && flag.name == "in-place")) {
        if let Some(key) = block_key(flag) {
            config[key] = flag.value.as_ref().map_or(json!(true), |text| json!(text));
        }
    }
    if options.has_flag("settle") {
        config.as_object_mut().map(|config| config.remove("wait"));
    }
}

/// The other flags, as words for becalm's task, and for a container the volumes that they need.
pub fn arguments(options: &Options) -> (Vec<String>, BTreeSet<String>) {
    let (mut words, mut volumes) = (Vec::new(), BTreeSet::new());
    for flag in options.watch_flags.iter().filter(|flag| block_key(flag).is_none()) {
        let mut value = flag.value.clone();
        // The whole folder, as a file that is mounted by itself would not follow its replacement.
        if let Some(path) = node_path(flag).filter(|_| options.driver == "docker") {
            let folder = path.parent().filter(|_| !flag.name.ends_with("ca-path")).unwrap_or(path).display();
            volumes.insert(format!("{folder}:{NODE_MOUNT}{folder}:ro"));
            value = value
                .map(|text| text.replacen(&*path.to_string_lossy(), &format!("{NODE_MOUNT}{}", path.display()), 1));
        }
        words.push(match value {
            Some(value) => format!("--{}={}", flag.name, escape(&value)),
            None => format!("--{}", flag.name),
        });
    }
    (words, volumes)
}

fn block_key(flag: &WatchFlag) -> Option<&'static str> {
    flag.key.strip_prefix("template.").or(["splay", "settle"].contains(&flag.key).then_some(flag.key))
}

/// The path on the node that a flag names.
fn node_path(flag: &WatchFlag) -> Option<&Path> {
    let value = flag.value.as_deref()?;
    let path =
        if flag.is_path { value } else { value.strip_prefix("unix://").filter(|_| flag.name.ends_with("-addr"))? };
    Some(Path::new(path)).filter(|path| path.is_absolute())
}

/// Nomad fails a task whose arguments name a variable that it lacks, or hold a directive. So any variable but its own
/// is left for a command's shell.
fn escape(value: &str) -> String {
    let value = value.replace("%{", "%%{");
    let mut parts = value.split("${");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let is_nomads = ["NOMAD_", "attr.", "node.", "meta.", "env["].iter().any(|start| part.starts_with(start));
        let escape = if is_nomads || text.ends_with('$') { "" } else { "$" };
        format!("{text}{escape}${{{part}")
    })
}

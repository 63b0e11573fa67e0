//! What `env` gives in a task's own template blocks, in terms that Nomad can fill in for another task.

use std::collections::BTreeSet;

use super::job::JobTask;
use crate::model::{CollectSorted, Vars};

/// Each task gets its own.
const TOKENS: [&str; 4] = ["NOMAD_TOKEN", "VAULT_TOKEN", "CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"];
const NODE: [&str; 3] = ["attr.", "node.", "meta."];

pub struct Environment {
    /// Those that differ between the two tasks.
    pub variables: Vars,
    pub meta: Vars,
    /// Names, or their starts, whose values only the task itself can know.
    private: BTreeSet<String>,
}

impl Environment {
    /// `driver` is that of becalm's task.
    pub fn new(task: &JobTask, driver: &str) -> Self {
        let mut private: BTreeSet<String> = TOKENS.map(str::to_owned).into();
        let own = from_nomad(task, driver, &mut private);
        let fill = |text: &String| own.iter().fold(text.clone(), |text, (k, v)| text.replace(&format!("${{{k}}}"), v));
        let is_private = |value: &str| {
            value.contains("${secret.") || private.iter().any(|name| value.contains(&format!("${{{name}")))
        };
        let (hidden, given): (Vars, Vars) = task.env.clone().into_iter().partition(|(_, value)| is_private(value));
        let hidden_meta = task.meta.iter().filter(|(_, value)| is_private(value));
        let hidden_meta: Vec<_> = hidden_meta.flat_map(|(key, _)| [key.clone(), key.to_uppercase()]).collect();
        private.retain(|name| !given.contains_key(name));
        private.extend(hidden.into_keys().chain(hidden_meta.iter().map(|key| format!("NOMAD_META_{key}"))));

        let meta = task.meta.iter().map(|(key, value)| (key.clone(), fill(value))).collect_sorted();
        let given: Vec<_> = given.iter().map(|(name, value)| (name.clone(), fill(value))).collect();
        Self { variables: own.into_iter().chain(given).collect_sorted(), meta, private }
    }

    /// The node's attributes that a template names, each as a reference to itself. The error says what it can't be given.
    pub fn attributes(&self, text: &str) -> Result<Vars, String> {
        let mut attributes = Vars::new();
        // Any text in quotes may find its way to `env`.
        for word in text.split(['"', '`']) {
            if self.private.iter().any(|name| word == name || name == "NOMAD_TOKEN" && word.starts_with(name)) {
                return Err(format!("uses {word}, which only the task itself can know"));
            }
            let name = word.split('%').next().unwrap_or(word);
            let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
            if !is_name || !NODE.iter().any(|start| name.starts_with(start)) {
                continue;
            } else if name != word || name.ends_with('.') {
                return Err(format!("computes the name of a node's attribute, from {word:?}"));
            }
            attributes.insert(name.to_owned(), format!("${{{name}}}"));
        }
        Ok(attributes)
    }
}

/// The variables that Nomad makes for each task.
fn from_nomad(task: &JobTask, driver: &str, private: &mut BTreeSet<String>) -> Vars {
    let (name, resources) = (&task.name, &task.resources);
    let mut own = Vars::new();
    let mut set = |variable: &str, value: Option<String>| match value {
        Some(value) => _ = own.insert(format!("NOMAD_{variable}"), value),
        None => _ = private.insert(format!("NOMAD_{variable}")),
    };
    set("TASK_NAME", Some(name.clone()));
    set("MEMORY_LIMIT", Some(resources.memory.unwrap_or(300).to_string()));
    set("CPU_LIMIT", (resources.cores == 0).then(|| resources.cpu.unwrap_or(100).to_string()));
    if resources.cores != 0 {
        set("CPU_CORES", None);
    }
    if resources.memory_max != 0 {
        set("MEMORY_MAX_LIMIT", Some(resources.memory_max.to_string()));
    }
    for (variable, folder) in [("ALLOC_DIR", "alloc"), ("TASK_DIR", "local"), ("SECRETS_DIR", "secrets")] {
        let path = match (&*task.driver, driver) {
            (theirs, _) if theirs != "raw_exec" => Some(format!("/{folder}")),
            ("raw_exec", "raw_exec") if folder == "alloc" => Some("${NOMAD_ALLOC_DIR}".to_owned()),
            ("raw_exec", "raw_exec") => Some(format!("${{NOMAD_ALLOC_DIR}}/../{name}/{folder}")),
            _ => None,
        };
        set(variable, path);
    }
    // Ports of the task's own, in the older style, are known to its siblings under its name.
    for port in resources.networks.iter().flat_map(|it| it.reserved_ports.iter().chain(&it.dynamic_ports)) {
        let clean = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
        let (task, label) = (clean(name), clean(&port.label));
        for (ours, theirs) in [("IP", "IP"), ("ADDR", "ADDR"), ("PORT", "PORT"), ("HOST_PORT", "PORT")] {
            set(&format!("{ours}_{label}"), Some(format!("${{NOMAD_{theirs}_{task}_{label}}}")));
        }
    }
    own
}

//! The two tasks that are added for a converted one: becalm, and a prestart task that holds the group back until
//! becalm has written its files.

use serde_json::{Value, json};

use super::block::{Move, TASK_MOUNT, TaskContext};
use super::job::{Block, entry, get};
use super::options::{BecalmProgram, Options};
use crate::daemon::nomad_task::shared::{ENV_PREFIX, LOADER_DELIMITER};
use crate::model::{Server, Vars};

/// Where a group with a network of its own looks for Consul.
pub const NODE_CONSUL: &str = "${attr.unique.network.ip-address}:8500";
const SECOND: u64 = 1_000_000_000;

/// Whether the task looks for Consul at [`NODE_CONSUL`].
pub fn uses_node_consul(context: &TaskContext, moves: &[(&Block, Move)]) -> bool {
    let needs_consul =
        reads(moves, Server::Consul) || context.options.watch_flags.iter().any(|it| it.contains("consul:"));
    needs_consul && context.group.is_isolated() && !context.options.has_flag("--consul-addr")
}

pub fn reads(moves: &[(&Block, Move)], server: Server) -> bool {
    moves.iter().any(|(_, it)| it.reads.servers.contains(&server))
}

/// `original` is the converted task's JSON.
pub fn watcher(name: &str, context: &TaskContext, original: &Value, moves: &[(&Block, Move)]) -> Value {
    let TaskContext { options, group, task, environment, .. } = context;
    let mut config = json!({"template": moves.iter().map(|(_, it)| &it.config).collect::<Vec<_>>()});
    let mut args = vec!["watch", "--nomad-task", &task.name, "--config", "${NOMAD_TASK_DIR}/becalm.json"];
    let defaults = [
        ("--state-dir", "${NOMAD_TASK_DIR}/state", true),
        ("--on-missing", "keep", true),
        ("--consul-addr", NODE_CONSUL, uses_node_consul(context, moves)),
        ("--vault-token-file", "${NOMAD_SECRETS_DIR}/vault_token", reads(moves, Server::Vault)),
    ];
    args.extend(defaults.into_iter().filter(|it| it.2 && !options.has_flag(it.0)).flat_map(|it| [it.0, it.1]));
    if options.shared_secrets && !options.has_flag("--shared-secrets") {
        args.push("--shared-secrets");
    }
    let flags: Vec<_> = options.watch_flags.iter().map(|flag| escape_unknown(flag)).collect();
    args.extend(flags.iter().map(String::as_str));

    let mut watcher = base(name, options, &args, options.memory);
    watcher["Lifecycle"]["Sidecar"] = json!(true);
    watcher["Identity"] = json!({"File": true});
    if !environment.meta.is_empty() {
        watcher["Meta"] = json!(environment.meta);
    }
    let variables = moves.iter().flat_map(|(_, it)| &it.attributes).chain(&environment.variables);
    let mut env: Vars = variables.map(|(name, value)| (format!("{ENV_PREFIX}{name}"), value.clone())).collect();
    if group.is_isolated() {
        // The agent's own, which some drivers pass on, may be on the node's loopback.
        env.insert("NOMAD_ADDR".to_owned(), String::new());
    } else if matches!(options.program, BecalmProgram::Image(_)) {
        watcher["Config"]["network_mode"] = json!("host");
    }
    watcher["Env"] = json!(env);
    if moves.iter().any(|(_, it)| it.config["destination"].as_str().is_some_and(|path| path.starts_with(TASK_MOUNT))) {
        watcher["Config"]["volumes"] = json!([format!("../{}:{TASK_MOUNT}", task.name)]);
    }

    let mut identities = Vec::new();
    let servers = [
        (Server::Consul, "consul", task.consul.as_ref().or(group.consul.as_ref())),
        (Server::Vault, "vault", task.vault.as_ref()),
    ];
    for (server, key, cluster) in servers.into_iter().filter(|(server, ..)| reads(moves, *server)) {
        if let Some(cluster) = cluster.filter(|cluster| !cluster.namespace.is_empty()) {
            config[key]["namespace"] = json!(cluster.namespace);
        }
        if !get(original, key).is_null() {
            watcher[server.to_string()] = get(original, key).clone();
        }
        let is_its = |it: &&Value| get(it, "Name").as_str().is_some_and(|name| name.starts_with(&format!("{key}_")));
        identities.extend(get(original, "Identities").as_array().into_iter().flatten().filter(is_its).cloned());
    }
    if !identities.is_empty() {
        watcher["Identities"] = json!(identities);
    }
    if reads(moves, Server::Vault) {
        // Nomad renews the token, and becalm follows its file.
        for (key, value) in [("Env", json!(false)), ("DisableFile", json!(false)), ("ChangeMode", json!("noop"))] {
            *entry(&mut watcher["Vault"], key) = value;
        }
        config["vault"]["renew_token"] = json!(false);
        context.vault_address.into_iter().for_each(|address| config["vault"]["address"] = json!(address));
    }

    let config = format!("{config:#}\n");
    let files = moves.iter().map(|(block, it)| (&*it.file_name, &block.text)).chain([("becalm.json", &config)]);
    let copy = |(name, text)| {
        let mut block = json!({"DestPath": format!("local/{name}"), "EmbeddedTmpl": text});
        make_literal(&mut block);
        block
    };
    watcher["Templates"] = files.map(copy).collect();
    watcher
}

/// Nomad fails a task whose arguments name a variable that it lacks, so any but its own is left for a command's shell.
fn escape_unknown(flag: &str) -> String {
    let mut parts = flag.split("${");
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let is_nomads = ["NOMAD_", "attr.", "node.", "meta.", "env["].iter().any(|start| part.starts_with(start));
        let escape = if is_nomads || text.ends_with('$') { "" } else { "$" };
        format!("{text}{escape}${{{part}")
    })
}

pub fn gate(name: &str, context: &TaskContext) -> Value {
    base(name, context.options, &["nomad", "wait", "--", &context.task.name], 32)
}

/// Has Nomad copy a block's text as it is, and do nothing about it.
pub fn make_literal(block: &mut Value) {
    for (key, value) in [("LeftDelim", LOADER_DELIMITER), ("RightDelim", LOADER_DELIMITER), ("ChangeMode", "noop")] {
        *entry(block, key) = json!(value);
    }
}

fn base(name: &str, options: &Options, args: &[&str], memory: u32) -> Value {
    let mut task = json!({
        "Name": name,
        "Driver": options.driver,
        "Config": {"args": args},
        "Lifecycle": {"Hook": "prestart", "Sidecar": false},
        // In this mode Nomad never gives up, so no crash of becalm fails the allocation.
        "RestartPolicy": {"Mode": "delay", "Attempts": 5, "Delay": SECOND, "Interval": 10 * SECOND, "RenderTemplates": false},
        "Resources": {"CPU": 20, "MemoryMB": memory},
        "LogConfig": {"MaxFiles": 3, "MaxFileSizeMB": 1},
    });
    match &options.program {
        BecalmProgram::Binary(path) => task["Config"]["command"] = json!(path),
        BecalmProgram::Image(image) => task["Config"]["image"] = json!(image),
        BecalmProgram::Artifact(url) => {
            task["Artifacts"] = json!([{"GetterSource": url, "GetterMode": "file", "RelativeDest": "local/becalm"}]);
            task["Config"]["command"] = json!("local/becalm");
        }
    }
    task
}

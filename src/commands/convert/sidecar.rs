//! The two tasks that are added for a converted one: becalm, and a prestart task that holds the group back until
//! becalm has written its files.

use serde_json::{Value, json};

use super::block::{Move, TASK_MOUNT, TaskContext};
use super::flags;
use super::job::{Block, entry, get};
use super::options::{BecalmProgram, Options};
use crate::daemon::nomad_task::shared::{ENV_PREFIX, LOADER_DELIMITER};
use crate::model::{CollectSorted, Server, Vars};

const SECOND: u64 = 1_000_000_000;
/// Nomad's own. A container that is started while its engine is away fails for good, and takes the allocation with it.
const RESTART_DELAY: u64 = 15 * SECOND;

pub fn reads(moves: &[(&Block, Move)], server: Server) -> bool {
    moves.iter().any(|(_, it)| it.reads.servers.contains(&server))
}

/// `original` is the converted task's JSON, and `config` has becalm's templates.
pub fn watcher(
    name: &str,
    context: &TaskContext,
    original: &Value,
    moves: &[(&Block, Move)],
    mut config: Value,
) -> Value {
    let TaskContext { options, group, task, environment, .. } = context;
    let mut args = vec!["watch", "--nomad-task", &task.name, "--config", "${NOMAD_TASK_DIR}/becalm.json"];
    let defaults: [(&[&str], bool); 4] = [
        (&["--state-dir", "${NOMAD_TASK_DIR}/state"], true),
        (&["--on-missing", "keep"], true),
        (&["--vault-token-file", "${NOMAD_SECRETS_DIR}/vault_token"], reads(moves, Server::Vault)),
        (&["--shared-secrets"], options.shared_secrets),
    ];
    for (words, is_wanted) in defaults {
        if is_wanted && !options.has_flag(&words[0][2..]) {
            args.extend(words);
        }
    }
    let (flags, mut volumes) = flags::arguments(options);
    args.extend(flags.iter().map(String::as_str));
    let mut watcher = base(name, options, &args, options.memory);
    // In this mode Nomad never gives up, so no crash of becalm fails the allocation.
    watcher["RestartPolicy"]["Mode"] = json!("delay");
    watcher["RestartPolicy"]["Attempts"] = json!(4);
    watcher["Lifecycle"]["Sidecar"] = json!(true);
    watcher["Identity"] = json!({"File": true});
    if !environment.meta.is_empty() {
        watcher["Meta"] = json!(environment.meta);
    }
    let variables = moves.iter().flat_map(|(_, it)| &it.attributes).chain(&environment.variables);
    let mut env: Vars = variables.map(|(name, value)| (format!("{ENV_PREFIX}{name}"), value.clone())).collect_sorted();
    if options.driver != "docker" && group.is_isolated() {
        // The agent's own, which some drivers pass on, may be on the node's loopback.
        env.insert("NOMAD_ADDR".to_owned(), String::new());
    }
    watcher["Env"] = json!(env);
    if moves.iter().any(|(_, it)| it.config["destination"].as_str().is_some_and(|path| path.starts_with(TASK_MOUNT))) {
        volumes.insert(format!("../{}:{TASK_MOUNT}", task.name));
    }
    if !volumes.is_empty() {
        watcher["Config"]["volumes"] = json!(volumes);
    }
    // Under a restart lock, becalm reads the task's checks.
    let needs = |server| {
        reads(moves, server)
            || server == Server::Consul && (options.coordinates_in_consul() || options.has_flag("restart-lock"))
    };
    let mut identities = Vec::new();
    let servers = [
        (Server::Consul, "consul", task.consul.as_ref().or(group.consul.as_ref())),
        (Server::Vault, "vault", task.vault.as_ref()),
    ];
    for (server, key, cluster) in servers.into_iter().filter(|(server, ..)| needs(*server)) {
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

/// It fails the allocation when it finds for the second time that becalm can't write the first files.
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
        "RestartPolicy": {"Mode": "fail", "Attempts": 1, "Delay": RESTART_DELAY, "Interval": 4 * RESTART_DELAY, "RenderTemplates": false},
        "Resources": {"CPU": 20, "MemoryMB": memory},
        "LogConfig": {"MaxFiles": 3, "MaxFileSizeMB": 1},
    });
    match &options.program {
        BecalmProgram::Binary(path) => task["Config"]["command"] = json!(path),
        BecalmProgram::Image(image) => {
            task["Config"]["image"] = json!(image);
            // The image's own user could not write in another task's folder.
            task["User"] = json!("0");
            // So it reaches the servers where Nomad's own renderer does, even from a group with a bridge.
            task["Config"]["network_mode"] = json!("host");
        }
        BecalmProgram::Artifact(url) => {
            task["Artifacts"] = json!([{"GetterSource": url, "GetterMode": "file", "RelativeDest": "local/becalm"}]);
            task["Config"]["command"] = json!("local/becalm");
        }
    }
    task
}

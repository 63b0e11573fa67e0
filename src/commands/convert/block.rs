//! Whether one template block can move to becalm, and what it becomes there.

use std::path::Path;

use serde_json::{Value, json};

use super::environment::Environment;
use super::job::{Block, Group, Service, Task};
use super::options::Options;
use super::reads::BlockReads;
use crate::config::{self, ConfigRequest, Mode, hcl};
use crate::daemon::inspect;
use crate::daemon::nomad_task::shared::LOADER_DELIMITER;
use crate::model::{Server, Vars};
use crate::source::nomad::task::path_in_allocation;

/// Where a container of becalm's has the other task's folder.
pub const TASK_MOUNT: &str = "/nomad-task";
/// Nomad's own.
const DEFAULT_SPLAY: u64 = 5_000_000_000;

/// A task of the job, and what holds for all its blocks.
pub struct TaskContext<'a> {
    pub options: &'a Options,
    pub group: &'a Group,
    pub task: &'a Task,
    pub environment: Environment,
    /// Unset if it is unknown, or is among the flags.
    pub vault_address: Option<&'a String>,
}

pub enum BlockPlan {
    /// It reads no live data, so there is nothing to say.
    Static,
    Stays(String),
    Moves(Box<Move>),
}

pub struct Move {
    /// Of the template's file in becalm's task.
    pub file_name: String,
    /// The `template` block of becalm's config.
    pub config: Value,
    /// The source of the block that stays behind, to load becalm's file at each start. Unset: becalm writes the
    /// destination itself, and no block stays.
    pub loaded_from: Option<String>,
    /// Its destination is in the task's secrets folder, and becalm's file is not.
    pub leaves_secrets: bool,
    pub reads: BlockReads,
    pub attributes: Vars,
}

/// Where a destination is.
#[derive(PartialEq)]
enum DestinationPlace {
    Shared(String),
    Task(String),
}

/// `index` is the block's place in its task.
pub fn judge(block: &Block, index: usize, context: &TaskContext) -> BlockPlan {
    if block.left_delimiter == LOADER_DELIMITER {
        return BlockPlan::Static;
    } else if !block.source.is_empty() {
        return BlockPlan::Stays(format!("its text is not in the job, but in {}", block.source));
    }
    let config = settings(block);
    let reads = match check(block, &config) {
        Ok(reads) if reads.servers.iter().all(|server| *server == Server::Local) => return BlockPlan::Static,
        Ok(reads) => reads,
        Err(cause) => return BlockPlan::Stays(format!("becalm can't take it: {cause}")),
    };
    plan(block, index, context, config, reads).map_or_else(BlockPlan::Stays, |it| BlockPlan::Moves(Box::new(it)))
}

/// In becalm's words, with Nomad's defaults.
fn settings(block: &Block) -> Value {
    let time = |nanoseconds: u64| format!("{}ms", nanoseconds / 1_000_000);
    let on_change = match block.change_mode.as_deref().unwrap_or("restart") {
        "signal" => block.change_signal.as_deref().unwrap_or("SIGHUP"),
        "noop" | "script" => "none",
        other => other,
    };
    let mut config =
        json!({"syntax": "go", "on_change": on_change, "splay": time(block.splay.unwrap_or(DEFAULT_SPLAY))});
    for (key, text) in [("left_delimiter", &block.left_delimiter), ("right_delimiter", &block.right_delimiter)] {
        if !text.is_empty() {
            config[key] = json!(text);
        }
    }
    for (key, _) in [("env", block.env), ("error_on_missing_key", block.error_on_missing_key)].iter().filter(|it| it.1)
    {
        config[key] = json!(true);
    }
    for (key, limit) in [("min", block.wait.min), ("max", block.wait.max)] {
        limit.into_iter().for_each(|limit| config["wait"][key] = json!(time(limit)));
    }
    config
}

/// Reads the block as becalm will.
fn check(block: &Block, config: &Value) -> Result<BlockReads, String> {
    let mut inline = config.clone();
    inline["contents"] = json!(block.text);
    let entries = hcl::parse("template", &json!({"template": inline}).to_string())?;
    let (config, _) =
        config::resolve(&entries, &ConfigRequest::new(Mode::Check, &Vars::new())).map_err(|it| it.message)?;
    let inspection = config.templates.first().map(inspect).unwrap_or_default();
    match inspection.mistakes.first().map(ToString::to_string) {
        Some(mistake) => Err(mistake.lines().next().unwrap_or_default().replacen("(template:1):", "line ", 1)),
        None => Ok(BlockReads::of(&inspection)),
    }
}

/// The error is why the block stays.
fn plan(
    block: &Block,
    index: usize,
    context: &TaskContext,
    mut config: Value,
    reads: BlockReads,
) -> Result<Move, String> {
    if let Some(obstacle) = obstacle(block, context, &reads) {
        return Err(obstacle);
    }
    let attributes = context.environment.attributes(&block.text)?;
    let base = block.destination.rsplit('/').next().unwrap_or_default();
    let base: String = base.chars().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c)).take(100).collect();
    let name = format!("{}-{base}", index + 1);
    config["source"] = json!(format!("${{NOMAD_TASK_DIR}}/{name}.tmpl"));

    // Nomad reads a block's source only when the task starts, which is enough where each change restarts it.
    let place = place(&block.destination, &context.task.name);
    let is_loaded =
        block.env || config["on_change"] == "restart" && !matches!(place, Some(DestinationPlace::Shared(_)));
    let leaves_secrets = matches!(&place, Some(DestinationPlace::Task(path)) if Path::new(path).starts_with("secrets"));
    let shared = format!("becalm/{}/{name}", context.task.name);
    if is_loaded {
        config["destination"] = json!(format!("${{NOMAD_ALLOC_DIR}}/{shared}"));
    } else {
        config["destination"] = json!(reach(block, place, context)?);
        config["perms"] = json!(block.perms.as_deref().filter(|perms| !perms.is_empty()).unwrap_or("0644"));
        for (key, id) in [("uid", block.uid), ("gid", block.gid)] {
            id.filter(|id| *id >= 0).into_iter().for_each(|id| config[key] = json!(id));
        }
    }
    let loaded_from = is_loaded.then(|| format!("../alloc/{shared}"));
    Ok(Move { file_name: format!("{name}.tmpl"), config, loaded_from, leaves_secrets, reads, attributes })
}

fn obstacle(block: &Block, context: &TaskContext, reads: &BlockReads) -> Option<String> {
    let TaskContext { options, group, task, .. } = context;
    let is_gated = |service: &&Service| service.provider == "nomad" && !service.checks.is_empty();
    let own_service = group.services.iter().filter(is_gated).find(|it| reads.checked_services.contains(&it.name));
    let reads_vault = reads.servers.contains(&Server::Vault);
    let cause = match () {
        () if !reads.services && !options.all => "it reads no service; --all moves it",
        () if block.once => "it is rendered only once",
        () if block.change_mode.as_deref() == Some("script") => "its change_script runs inside the task",
        () if block.env && block.change_mode.as_deref() == Some("signal") => "Nomad allows no signal for an env file",
        () if task.lifecycle.hook == "prestart" => "a prestart task can't be made to wait for becalm",
        () if task.lifecycle.hook == "poststop" => "a poststop task runs when becalm has ended",
        () if reads.servers.contains(&Server::Local) || block.text.contains("writeToFile") => {
            "it uses files or programs of the task's own"
        }
        () if reads.secrets && !options.shared_secrets => {
            "it reads secrets, and the shared folder is not private; --shared-secrets moves it"
        }
        () if reads_vault && task.vault.is_none() => "it reads Vault, and its task has no vault block",
        () if reads_vault && context.vault_address.is_none() && !options.has_flag("--vault-addr") => {
            "only Nomad knows Vault's address; end the command with `-- --vault-addr ADDR`"
        }
        () => {
            let name = &own_service?.name;
            return Some(format!(
                "it reads its own group's service, which becalm lists only once it is healthy; \"{name}|any\" moves it"
            ));
        }
    };
    Some(cause.to_owned())
}

/// The destination as becalm's task sees it, for a file that must change while the task runs.
fn reach(block: &Block, place: Option<DestinationPlace>, context: &TaskContext) -> Result<String, String> {
    let TaskContext { options, group, task, .. } = context;
    let place = place.ok_or("becalm can't tell where its destination is")?;
    let rivals =
        group.tasks.iter().filter(|other| other.name == task.name || matches!(place, DestinationPlace::Shared(_)));
    let places =
        rivals.flat_map(|task| task.templates.iter().filter_map(|it| self::place(&it.destination, &task.name)));
    if places.filter(|other| *other == place).count() > 1 {
        return Err("another block has the same destination".to_owned());
    }
    let is_root = matches!(&*options.driver, "raw_exec" | "docker");
    // Only a task in a chroot has the shared folder mounted within its own.
    let has_chroot = !matches!(&*task.driver, "raw_exec" | "docker" | "podman");
    let mounts = &["secrets", "private", "alloc"][..2 + usize::from(has_chroot)];
    let live = "it must change while the task runs";
    match (place, &*options.driver) {
        _ if !is_root && block.uid.max(block.gid) >= Some(0) => {
            Err(format!("{live}, and only under --driver raw_exec or docker can becalm set its owner"))
        }
        (DestinationPlace::Shared(path), _) => Ok(format!("${{NOMAD_ALLOC_DIR}}/{path}")),
        (DestinationPlace::Task(path), _) if mounts.iter().any(|it| Path::new(&path).starts_with(it)) => Err(format!(
            "{live}, in a folder that Nomad mounts only after becalm has started; a destination in local moves it"
        )),
        (DestinationPlace::Task(path), "raw_exec") => Ok(format!("${{NOMAD_ALLOC_DIR}}/../{}/{path}", task.name)),
        (DestinationPlace::Task(path), "docker") => Ok(format!("{TASK_MOUNT}/{path}")),
        (DestinationPlace::Task(_), driver) => Err(format!(
            "{live}, and under {driver} becalm can't reach the task's folder; \
             --image or --driver raw_exec moves it, as does a destination in ${{NOMAD_ALLOC_DIR}}"
        )),
    }
}

fn place(destination: &str, task: &str) -> Option<DestinationPlace> {
    let path = path_in_allocation(destination, task)?;
    match path.to_str()?.split_once('/')? {
        ("alloc", rest) => Some(DestinationPlace::Shared(rest.to_owned())),
        (folder, rest) => (folder == task).then(|| DestinationPlace::Task(rest.to_owned())),
    }
}

//! What one template block becomes in becalm.

use std::path::Path;

use serde_json::{Value, json};

use super::environment::Environment;
use super::flags;
use super::job::{Block, Group, JobTask};
use super::options::Options;
use crate::daemon::nomad_task::reads::BlockReads;
use crate::model::Vars;
use crate::source::nomad::task::path_in_allocation;

/// Where a container of becalm's has the other task's folder.
pub const TASK_MOUNT: &str = "/nomad-task";
/// Nomad's own.
const DEFAULT_SPLAY: u64 = 5_000_000_000;

/// A task of the job, and what holds for all its blocks.
pub struct TaskContext<'a> {
    pub options: &'a Options,
    pub group: &'a Group,
    pub task: &'a JobTask,
    pub environment: Environment,
    /// Unset if it is unknown, or is among the flags.
    pub vault_address: Option<&'a String>,
}

pub struct Move {
    /// Of the template's file in becalm's task.
    pub file_name: String,
    /// The `template` block of becalm's config.
    pub config: Value,
    /// The source of the block that stays behind, to load becalm's file at each start. Unset: becalm writes the
    /// destination itself, and no block stays.
    pub loaded_from: Option<String>,
    pub reads: BlockReads,
    pub attributes: Vars,
}

/// Where a destination is.
#[derive(PartialEq)]
enum DestinationPlace {
    Shared(String),
    Task(String),
}

/// The error is the block's first mistake.
pub fn reads(block: &Block) -> Result<BlockReads, String> {
    BlockReads::of(&block.text, &settings(block))
}

/// In becalm's words, with Nomad's defaults.
fn settings(block: &Block) -> Value {
    let time = |nanoseconds: u64| format!("{}ms", nanoseconds / 1_000_000);
    let on_change = match block.change_mode.as_deref().unwrap_or("restart") {
        "signal" => block.change_signal.as_deref().unwrap_or("SIGHUP"),
        "noop" => "none",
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

/// `index` is the block's place in its task. The error is why it can't move.
pub fn plan(block: &Block, index: usize, context: &TaskContext, reads: BlockReads) -> Result<Move, String> {
    let mut config = settings(block);
    let attributes = context.environment.attributes(&block.text)?;
    let base = block.destination.rsplit('/').next().unwrap_or_default();
    let base: String = base.chars().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c)).take(100).collect();
    let name = format!("{}-{base}", index + 1);
    config["source"] = json!(format!("${{NOMAD_TASK_DIR}}/{name}.tmpl"));

    // Nomad reads a block's source only when the task starts, which is enough where each change restarts it.
    let place = place(&block.destination, &context.task.name);
    let is_loaded =
        block.env || config["on_change"] == "restart" && !matches!(place, Some(DestinationPlace::Shared(_)));
    if block.env && config["on_change"] != "restart" && config["on_change"] != "none" {
        return Err("is an env file, for which Nomad allows no signal".to_owned());
    }
    let is_private = |path: &String| ["secrets", "private"].iter().any(|folder| Path::new(path).starts_with(folder));
    match &place {
        None => return Err("has a destination that becalm can't place".to_owned()),
        Some(DestinationPlace::Task(path)) if is_private(path) && !context.options.shared_secrets => {
            return Err(
                "would get a copy in the shared folder, which is not private; --shared-secrets allows that".to_owned()
            );
        }
        Some(_) => {}
    }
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
    flags::apply_to_block(context.options, &mut config, is_loaded);
    let loaded_from = is_loaded.then(|| format!("../alloc/{shared}"));
    Ok(Move { file_name: format!("{name}.tmpl"), config, loaded_from, reads, attributes })
}

/// The destination as becalm's task sees it, for a file that must change while the task runs.
fn reach(block: &Block, place: Option<DestinationPlace>, context: &TaskContext) -> Result<String, String> {
    let TaskContext { options, group, task, .. } = context;
    let place = place.ok_or("has a destination that becalm can't place")?;
    let rivals =
        group.tasks.iter().filter(|other| other.name == task.name || matches!(place, DestinationPlace::Shared(_)));
    let places =
        rivals.flat_map(|task| task.templates.iter().filter_map(|it| self::place(&it.destination, &task.name)));
    if places.filter(|other| *other == place).count() > 1 {
        return Err("has the same destination as another block".to_owned());
    }
    let (DestinationPlace::Shared(path) | DestinationPlace::Task(path)) = &place;
    let mounts = ["volumes", "mount", "mounts"].iter().filter_map(|key| task.config.get(*key)).map(Value::to_string);
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    if mounts.into_iter().any(|mounts| [':', '"'].iter().any(|end| mounts.contains(&format!("/{name}{end}")))) {
        return Err("is mounted by itself, so the container would not see a new file; mount its folder".to_owned());
    }
    let is_root = matches!(&*options.driver, "raw_exec" | "docker");
    // Only a task in a chroot has the shared folder mounted within its own.
    let has_chroot = task.driver == "exec";
    let mounts = &["secrets", "private", "alloc"][..2 + usize::from(has_chroot)];
    let live = "must change while the task runs";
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

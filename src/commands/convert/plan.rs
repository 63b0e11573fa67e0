//! Whether a task can be converted. All of its live blocks move, or none does.

use super::block::{self, Move, TaskContext};
use super::job::{Block, Service};
use super::known;
use crate::daemon::nomad_task::reads::BlockReads;
use crate::daemon::nomad_task::restartable::is_loopback;
use crate::model::Server;

/// For each of the task's blocks, what it becomes, or nothing for one that reads no live data and stays as it is.
/// The error is why the task is left whole.
pub fn moves(context: &TaskContext, reads: Vec<Result<BlockReads, String>>) -> Result<Vec<Option<Move>>, String> {
    let blocks = &context.task.templates;
    let mut moves = Vec::new();
    for (index, (block, reads)) in blocks.iter().zip(reads).enumerate() {
        let about = |cause: String| format!("the block for {} {cause}", block.destination);
        let reads = reads.map_err(|mistake| about(format!("has a mistake: {mistake}")))?;
        if let Some(function) = reads.functions.iter().find(|function| known::depends_on_place_or_time(function)) {
            return Err(about(format!("calls {function}, which depends on where and when it is rendered")));
        }
        if reads.is_live() {
            check_live(context, &reads).map_err(about)?;
            moves.push(Some(block::plan(block, index, context, reads).map_err(about)?));
        } else {
            check_static(block, blocks).map_err(about)?;
            moves.push(None);
        }
    }
    if !context.options.all && !moves.iter().flatten().any(|it| it.reads.services) {
        return Err("it reads no service; --all converts it".to_owned());
    }
    Ok(moves)
}

fn check_live(context: &TaskContext, reads: &BlockReads) -> Result<(), String> {
    let TaskContext { options, group, task, .. } = context;
    let reads_vault = reads.servers.contains(&Server::Vault);
    let needs_consul = reads.servers.contains(&Server::Consul) || options.coordinates_in_consul();
    let mut siblings = group.tasks.iter().filter(|other| other.name != task.name && other.driven_task().is_none());
    let waits_for = |hook: &str| hook == "prestart" || hook.is_empty() && reads.may_wait;
    let mut own_services = group.services.iter().chain(group.tasks.iter().flat_map(|task| &task.services));
    let is_read = |service: &&Service| {
        let is_it = |name: &String| {
            service.name.is_empty() || service.name.contains("${") || service.name.eq_ignore_ascii_case(name)
        };
        !service.checks.is_empty() && reads.checked_services.iter().any(|name| name.as_ref().is_none_or(is_it))
    };
    // Only a container can have the node's network while its group has another.
    let is_cut_off = group.is_isolated() && options.driver != "docker";
    let lacks_address = |flag: &str| {
        let address = options.watch_flags.iter().find(|it| it.name == flag).and_then(|it| it.value.as_deref());
        address.is_none_or(|address| is_cut_off && is_loopback(address))
    };
    let cause = if let Some(sibling) = siblings.find(|sibling| waits_for(&sibling.lifecycle.hook)) {
        format!("would be rendered before the task {} has started, and may need what that task does", sibling.name)
    } else if let Some(service) = own_services.find(is_read) {
        format!("may read its own group's service {:?}, whose health waits for the task", service.name)
    } else if reads.secrets && !options.shared_secrets {
        "reads secrets, and the shared folder is not private; --shared-secrets allows that".to_owned()
    } else if reads_vault && task.vault.is_none() {
        "reads Vault, and its task has no vault block".to_owned()
    } else if reads_vault && (context.vault_address.is_none() || is_cut_off) && lacks_address("vault-addr") {
        "reads Vault, whose address only Nomad knows; end the command with `-- --vault-addr ADDR`".to_owned()
    } else if needs_consul && is_cut_off && lacks_address("consul-addr") {
        "needs Consul, and the group's network does not reach the node's loopback; \
         pass --image, or end the command with `-- --consul-addr ADDR`, for an address that it does reach"
            .to_owned()
    } else {
        return Ok(());
    };
    Err(cause)
}

/// A converted task's blocks are rendered again at each restart, and then see the variables of its env files.
fn check_static(block: &Block, all: &[Block]) -> Result<(), String> {
    let is_set = |name: &&str| {
        let mut setters = all.iter().filter(|other| other.env && !std::ptr::eq(*other, block));
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && setters.any(|other| other.text.contains(&format!("{name}=")))
    };
    match block.text.split(['"', '`']).find(is_set).filter(|_| block.text.contains("env")) {
        Some(name) => Err(format!("uses {name}, which it would see set after a restart and not before")),
        None => Ok(()),
    }
}

//! Converts a job in place, and says what was done. Whatever it has no reason to change stays as it came.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::block::{self, BlockPlan, Move, TaskContext};
use super::environment::Environment;
use super::job::{Block, Group, Job, Task, entry, get, items};
use super::options::Options;
use super::sidecar;
use crate::daemon::nomad_task::policy::Workload;
use crate::model::{Server, Vars};

/// Nomad makes no Task API socket if its path, which holds the task's name, is too long.
const MAX_NAME: usize = 24;

#[derive(Default)]
struct Findings {
    blocks: Vec<String>,
    notes: Vec<String>,
    policies: Vec<String>,
}

/// Returns the lines for the user. The error says why this is no job. Needs the stack of a render.
pub fn rewrite(json: &mut Value, options: &Options, env: &Vars) -> Result<Vec<String>, String> {
    let job = Job::read(json)?;
    let mut report = Findings::default();
    for (group, json) in job.groups.iter().zip(items(json, "TaskGroups")) {
        let mut names: BTreeSet<_> = group.tasks.iter().map(|task| task.name.clone()).collect();
        let driven: BTreeSet<_> = group.tasks.iter().filter_map(driven_by).collect();
        let mut added = Vec::new();
        for (task, json) in group.tasks.iter().zip(items(json, "Tasks")) {
            if driven.contains(&*task.name) {
                report.blocks.push(format!(
                    "{}/{}: already has becalm beside it; for other flags, convert the original",
                    group.name, task.name
                ));
                continue;
            }
            let vault_address = [&task.env, env].into_iter().find_map(|env| env.get("VAULT_ADDR"));
            let vault_address = vault_address.filter(|it| !it.is_empty() && !it.contains("${"));
            let environment = Environment::new(task, &options.driver);
            let context = TaskContext { options, group, task, environment, vault_address };
            added.extend(convert_task(json, &job, &context, &mut names, &mut report));
        }
        if !added.is_empty() {
            entry(json, "Tasks").as_array_mut().into_iter().for_each(|tasks| tasks.append(&mut added));
        }
    }
    if report.policies.is_empty() {
        report.blocks.push("nothing was moved, so the job is as it was".to_owned());
    } else {
        let commands: String = report.policies.iter().map(|command| format!("\n  {command}")).collect();
        report.notes.push(format!("if Nomad has ACLs on, let becalm restart and signal tasks:{commands}"));
    }
    let abrupt: BTreeSet<_> = job.groups.iter().flat_map(services_without_delay).collect();
    report.notes.extend((!abrupt.is_empty()).then(|| {
        format!(
            "these services have no shutdown_delay, so they stop before their consumers hear of it: {}",
            Vec::from_iter(abrupt).join(", ")
        )
    }));
    Ok([report.blocks, report.notes].concat())
}

/// The task that this one is a becalm for.
fn driven_by(task: &Task) -> Option<&str> {
    let mut args = task.config.get("args")?.as_array()?.iter().filter_map(Value::as_str);
    let flag = args.find(|arg| arg.starts_with("--nomad-task"))?;
    flag.strip_prefix("--nomad-task=").or_else(|| args.next())
}

/// Returns the tasks to add to its group.
fn convert_task(
    json: &mut Value,
    job: &Job,
    context: &TaskContext,
    names: &mut BTreeSet<String>,
    report: &mut Findings,
) -> Vec<Value> {
    let TaskContext { group, task, .. } = context;
    let label = format!("{}/{}", group.name, task.name);
    let (mut moves, mut kept, mut has_live_blocks) = (Vec::new(), Vec::new(), false);
    for (index, (block, json)) in task.templates.iter().zip(items(json, "Templates")).enumerate() {
        let mut say = |what| report.blocks.push(format!("{label}: {} {what}", block.destination));
        let mut json = json.clone();
        match block::judge(block, index, context) {
            BlockPlan::Static => {}
            BlockPlan::Stays(cause) => {
                say(format!("stays with Nomad: {cause}"));
                has_live_blocks = true;
            }
            BlockPlan::Moves(it) => {
                say(format!("moved to becalm; it reads {}", it.reads.lookups.join(", ")));
                let source = it.loaded_from.clone();
                if it.leaves_secrets && !context.options.shared_secrets {
                    report.notes.push(format!(
                        "{label}: {} now has a copy in the shared folder, which anyone with read-fs can read",
                        block.destination
                    ));
                }
                moves.push((block, *it));
                let Some(source) = source else { continue };
                make_loader(&mut json, source);
            }
        }
        kept.push(json);
    }
    if moves.is_empty() {
        return Vec::new();
    }
    *entry(json, "Templates") = kept.into();
    if context.options.has_flag("--rollback") && get(get(json, "RestartPolicy"), "Attempts") == 0 {
        report.notes.push(format!("{label}: with attempts = 0, Nomad does not start it again after a rollback"));
    }
    if moves.iter().any(|(_, it)| it.loaded_from.is_some()) {
        let rereads = entry(entry(json, "RestartPolicy"), "RenderTemplates");
        if std::mem::replace(rereads, json!(true)) != true && has_live_blocks {
            report.notes.push(format!(
                "{label}: render_templates is now on, so each restart renders the blocks that stay anew"
            ));
        }
    }
    let name = unique(format!("becalm-{}", task.name).chars().take(MAX_NAME).collect(), names);
    let gate = unique(format!("{name}-wait"), names);
    report.notes.extend(server_notes(context, &moves).into_iter().map(|note| format!("{}/{name}: {note}", group.name)));

    let id = if job.id.is_empty() { &job.name } else { &job.id };
    let namespace = if job.namespace.is_empty() { "default" } else { &job.namespace };
    // The task's own identity could read its own variables, and becalm's is another.
    let variables = moves.iter().any(|(_, it)| it.reads.nomad_variables).then(|| format!("nomad/jobs/{id}/{label}"));
    let workload = Workload { namespace, job: id, task: Some((&group.name, &name)) };
    report.policies.push(workload.policy_command(variables.as_slice(), &context.options.places));
    vec![sidecar::watcher(&name, context, json, &moves), sidecar::gate(&gate, context)]
}

/// The block keeps its destination, mode and owner, and takes its text from becalm's file.
fn make_loader(block: &mut Value, source: String) {
    sidecar::make_literal(block);
    *entry(block, "SourcePath") = json!(source);
    for key in ["EmbeddedTmpl", "ChangeSignal", "Wait"] {
        *entry(block, key) = Value::Null;
    }
}

fn unique(name: String, taken: &mut BTreeSet<String>) -> String {
    let mut candidates = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

/// What the agent knew about its servers, and the job does not say.
fn server_notes(context: &TaskContext, moves: &[(&Block, Move)]) -> Vec<String> {
    let mut notes = Vec::new();
    if sidecar::uses_node_consul(context, moves) {
        notes.push(format!(
            "the group has a network of its own, so Consul must listen at {}; for another address, \
             end the command with `-- --consul-addr ADDR`",
            sidecar::NODE_CONSUL
        ));
    }
    if sidecar::reads(moves, Server::Consul) && context.task.consul.is_none() && context.group.consul.is_none() {
        notes.push("if Consul has ACLs on, give the task a `consul {}` block, for becalm to have a token".to_owned());
    }
    if sidecar::reads(moves, Server::Vault) {
        let address = context.vault_address.filter(|_| !context.options.has_flag("--vault-addr"));
        let place = address.map(|address| format!(" at {address}")).unwrap_or_default();
        notes.push(format!("it logs in to Vault{place} under its own name, which the task's role must allow"));
    }
    notes
}

fn services_without_delay(group: &Group) -> impl Iterator<Item = String> {
    let of_group = group.services.iter().filter(|_| group.shutdown_delay == 0).map(|it| (it, "group", &group.name));
    let tasks = group.tasks.iter().filter(|task| task.shutdown_delay == 0);
    let of_tasks = tasks.flat_map(|task| task.services.iter().map(move |it| (it, "task", &task.name)));
    of_group.chain(of_tasks).map(|(service, kind, owner)| {
        format!("{} ({kind} {owner})", if service.name.is_empty() { "one with no name" } else { &service.name })
    })
}

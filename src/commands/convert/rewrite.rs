//! Converts a job in place, and says what was done. Whatever it has no reason to change stays as it came.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::block::{self, Move, TaskContext};
use super::environment::Environment;
use super::job::{Block, Group, Job, entry, get, items};
use super::options::Options;
use super::{flags, known, plan, sidecar};
use crate::config::{Config, duration};
use crate::daemon::nomad_task::policy::Workload;
use crate::model::{CollectSorted, Server, Vars};

/// Nomad makes no Task API socket if its path, which holds the task's name, is too long.
const MAX_NAME: usize = 24;
/// The `shutdown_delay` that the manual advises for an upstream.
const ADVISED_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Findings {
    tasks: Vec<String>,
    notes: Vec<String>,
    policies: Vec<String>,
    has_left_any: bool,
    /// A block that reads services, or may, stays with Nomad.
    pub leaves_services: bool,
}

impl Findings {
    pub fn lines(self) -> Vec<String> {
        let mut lines = [self.tasks, self.notes].concat();
        if self.policies.is_empty() {
            lines.push("nothing was moved, so the job is as it was".to_owned());
        } else {
            let commands: String = self.policies.iter().map(|command| format!("\n  {command}")).collect();
            lines
                .push(format!("if Nomad has ACLs on, the allocation fails until becalm may drive its task:{commands}"));
        }
        if self.has_left_any {
            lines.push("`becalm agent` gives every task on a node settled lists, with no job changed".to_owned());
        }
        lines
    }
}

/// The error says why this is no job, or why the flags don't suit it. Needs the stack of a render.
pub fn rewrite(json: &mut Value, options: &Options, env: &Vars) -> Result<Findings, String> {
    let mut job = Job::read(json).map_err(|cause| format!("is not a Nomad job: {cause}"))?;
    if let Some(namespace) = &options.namespace {
        *entry(json, "Namespace") = json!(namespace);
    }
    let namespaces = [options.namespace.as_ref(), Some(&job.namespace), env.get("NOMAD_NAMESPACE")];
    let namespace = namespaces
        .into_iter()
        .flatten()
        .find(|it| !["", "*"].contains(&it.as_str()))
        .map_or("default", |it| it)
        .to_owned();
    job.namespace = namespace;
    let (original, mut report) = (json.clone(), Findings::default());
    for ((group, given), json) in
        job.groups.iter().zip(known::list(&original, "TaskGroups")).zip(items(json, "TaskGroups"))
    {
        let mut names: BTreeSet<_> = group.tasks.iter().map(|task| task.name.clone()).collect_sorted();
        let mut added = Vec::new();
        for (task, json) in
            group.tasks.iter().zip(items(json, "Tasks")).filter(|(task, _)| task.driven_task().is_none())
        {
            let label = format!("{}/{}", group.name, task.name);
            if group.tasks.iter().any(|other| other.driven_task() == Some(&task.name)) {
                report
                    .tasks
                    .push(format!("{label}: already has becalm beside it; for other flags, convert the original"));
                continue;
            }
            let reads: Vec<_> = task.templates.iter().map(block::reads).collect();
            let is_unread =
                task.templates.iter().any(|block| !block.source.is_empty()) || reads.iter().any(Result::is_err);
            let reads_services = is_unread || reads.iter().flatten().any(|reads| reads.services);
            if !is_unread && !reads.iter().flatten().any(|reads| reads.is_live()) {
                continue;
            }
            let vault_address = [&task.env, env].into_iter().find_map(|env| env.get("VAULT_ADDR"));
            let vault_address = vault_address.filter(|it| !it.is_empty() && !it.contains("${"));
            let environment = Environment::new(task, &options.driver);
            let context = TaskContext { options, group, task, environment, vault_address };
            match known::check(&original, given, json).and_then(|()| plan::moves(&context, reads)) {
                Ok(moves) => added.extend(convert_task(json, &job, &context, moves, &mut names, &mut report)?),
                Err(cause) => {
                    report.tasks.push(format!("{label} stays with Nomad: {cause}"));
                    report.has_left_any = true;
                    report.leaves_services |= reads_services;
                }
            }
        }
        if !added.is_empty() {
            entry(json, "Tasks").as_array_mut().into_iter().for_each(|tasks| tasks.append(&mut added));
        }
    }
    let abrupt: BTreeSet<_> = job.groups.iter().flat_map(services_without_delay).collect_sorted();
    if !abrupt.is_empty() {
        let names = Vec::from_iter(abrupt).join(", ");
        report.notes.push(format!(
            "these services have no shutdown_delay, so they stop before their consumers hear of it: {names}"
        ));
    }
    Ok(report)
}

/// Returns the tasks to add to its group.
fn convert_task(
    json: &mut Value,
    job: &Job,
    context: &TaskContext,
    plans: Vec<Option<Move>>,
    names: &mut BTreeSet<String>,
    report: &mut Findings,
) -> Result<[Value; 2], String> {
    let TaskContext { options, group, task, .. } = context;
    let label = format!("{}/{}", group.name, task.name);
    let (mut moves, mut kept) = (Vec::new(), Vec::new());
    for ((block, plan), json) in task.templates.iter().zip(plans).zip(items(json, "Templates")) {
        let Some(plan) = plan else {
            kept.push(json.clone());
            continue;
        };
        report.tasks.push(format!(
            "{label}: {} moved to becalm; it reads {}",
            block.destination,
            plan.reads.lookups.join(", ")
        ));
        kept.extend(plan.loaded_from.as_ref().map(|source| loader(json, source)));
        moves.push((block, plan));
    }
    *entry(json, "Templates") = kept.into();
    if moves.iter().any(|(_, it)| it.loaded_from.is_some()) {
        *entry(entry(json, "RestartPolicy"), "RenderTemplates") = json!(true);
    }
    let settings = json!({"template": moves.iter().map(|(_, it)| &it.config).collect::<Vec<_>>()});
    let config = flags::resolve(options, &settings)
        .map_err(|cause| format!("{label}: becalm's task would refuse to start: {cause}"))?;
    if options.has_flag("in-place") && moves.iter().all(|(_, it)| it.loaded_from.is_some()) {
        return Err(format!(
            "{label}: --in-place would do nothing, as Nomad writes each of its files before it starts"
        ));
    }
    let name = unique(format!("becalm-{}", task.name).chars().take(MAX_NAME).collect(), names);
    let gate = unique(format!("{name}-wait"), names);
    report.notes.extend(notes(context, json, &moves, &config).into_iter().map(|note| format!("{label}: {note}")));
    let id = if job.id.is_empty() { &job.name } else { &job.id };
    // The task's own identity could read its own variables, and becalm's is another.
    let variables = moves.iter().any(|(_, it)| it.reads.nomad_variables).then(|| format!("nomad/jobs/{id}/{label}"));
    let workload = Workload { namespace: &job.namespace, job: id, task: Some((&group.name, &name)) };
    let lock = config.task.as_ref().and_then(|task| Some(&task.lock.as_ref()?.place));
    report.policies.push(workload.policy_command(variables.as_slice(), lock.into_iter().chain(&config.share)));
    Ok([sidecar::watcher(&name, context, json, &moves, settings), sidecar::gate(&gate, context)])
}

/// A block with the same destination, mode and owner, which takes its text from becalm's file.
fn loader(block: &Value, source: &str) -> Value {
    let mut block = block.clone();
    sidecar::make_literal(&mut block);
    *entry(&mut block, "SourcePath") = json!(source);
    for key in ["EmbeddedTmpl", "ChangeSignal", "Wait"] {
        *entry(&mut block, key) = Value::Null;
    }
    block
}

fn unique(name: String, taken: &mut BTreeSet<String>) -> String {
    let mut candidates = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

/// What the user must see to, as the job does not say.
fn notes(context: &TaskContext, task: &Value, moves: &[(&Block, Move)], config: &Config) -> Vec<String> {
    let mut notes = Vec::new();
    for ((block, plan), template) in moves.iter().zip(&config.templates) {
        if let Some(splay) = template.splay.filter(|splay| plan.reads.services && *splay > ADVISED_DELAY) {
            let (file, splay) = (&block.destination, duration::display(splay));
            notes.push(format!(
                "{file} has a splay of {splay}, so its upstreams need a shutdown_delay longer than that; \
                 or end the command with `-- --splay 0`"
            ));
        }
    }
    if context.options.has_flag("rollback") && get(get(task, "RestartPolicy"), "Attempts") == 0 {
        notes.push("with attempts = 0, Nomad does not start it again after a rollback".to_owned());
    }
    let flags = &context.options.watch_flags;
    for flag in
        flags.iter().filter(|it| it.name.ends_with("-token") && it.value.as_ref().is_some_and(|it| !it.contains("${")))
    {
        let name = flag.name;
        notes.push(format!("--{name} is written into the job, for anyone with read-job to see; prefer --{name}-file"));
    }
    let has_token = context.task.consul.is_some()
        || context.group.consul.is_some()
        || flags.iter().any(|it| it.name.starts_with("consul-token"));
    if sidecar::reads(moves, Server::Consul) && !has_token {
        notes.push("if Consul has ACLs on, give the task a `consul {}` block, for becalm to have a token".to_owned());
    }
    if sidecar::reads(moves, Server::Vault) {
        let address = context.vault_address.filter(|_| !context.options.has_flag("vault-addr"));
        let place = address.map(|address| format!(" at {address}")).unwrap_or_default();
        notes.push(format!("becalm logs in to Vault{place} under its own task's name, which the role must allow"));
    }
    if !flags::arguments(context.options).1.is_empty() {
        notes.push(
            "becalm's container mounts the files that its flags name, so Nomad's docker plugin needs volumes enabled"
                .to_owned(),
        );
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

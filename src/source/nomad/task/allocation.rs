//! What an allocation, as Nomad's servers give it, says about one of its tasks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::RunState;

/// How long past its own limits a restart may take, before it is taken to have died with the agent.
const RESTART_GRACE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Allocation {
    #[serde(default, rename = "ID")]
    pub id: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default, rename = "JobID")]
    pub job_id: String,
    desired_status: String,
    client_status: String,
    pub task_group: String,
    task_states: Option<BTreeMap<String, TaskState>>,
    job: Job,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Job {
    task_groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Group {
    name: String,
    tasks: Vec<AllocatedTask>,
    networks: Option<Vec<Network>>,
    services: Option<Vec<Service>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Network {
    mode: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Service {
    pub provider: String,
    pub checks: Option<Vec<Check>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Check {
    /// In nanoseconds.
    pub interval: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct AllocatedTask {
    pub name: String,
    pub env: Option<BTreeMap<String, String>>,
    pub templates: Option<Vec<Template>>,
    services: Option<Vec<Service>>,
    pub vault: Option<IgnoredAny>,
    restart_policy: Option<RestartPolicy>,
    kill_timeout: Option<i64>,
    shutdown_delay: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Template {
    pub source_path: String,
    pub embedded_tmpl: String,
    pub left_delim: String,
    pub right_delim: String,
    pub dest_path: String,
    pub change_mode: String,
    pub change_signal: String,
    /// In nanoseconds.
    pub splay: i64,
    pub envvars: bool,
    pub once: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct RestartPolicy {
    render_templates: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TaskState {
    state: String,
    started_at: Option<String>,
    last_restart: Option<String>,
    #[serde(default)]
    pub restarts: u64,
    /// The last ten.
    events: Option<Vec<Event>>,
}

/// Times are in nanoseconds.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
pub struct Event {
    pub r#type: String,
    pub display_message: String,
    time: i64,
    start_delay: i64,
    exit_code: i64,
    signal: i64,
}

impl AllocatedTask {
    /// Whether Nomad renders its blocks anew at each start, and not only at the first.
    pub fn renders_at_each_start(&self) -> bool {
        self.restart_policy.as_ref().is_some_and(|policy| policy.render_templates == Some(true))
    }
}

impl TaskState {
    /// Oldest first.
    pub fn events(&self) -> impl Iterator<Item = (Timestamp, &Event)> + Clone {
        let events = self.events.iter().flatten();
        events.filter_map(|event| Some((Timestamp::from_nanosecond(event.time.into()).ok()?, event)))
    }
}

/// One start of the task, by the clock of its node.
#[derive(Debug, PartialEq)]
pub struct Run {
    /// Nomad rendered the task's template blocks after this.
    pub began: Timestamp,
    pub started: Timestamp,
    pub state: RunState,
}

impl Allocation {
    /// The task's latest run. The error says why a restart would not give it the files at `destinations`.
    pub fn run(&self, name: &str, destinations: &[PathBuf], now: Timestamp) -> Result<Option<Run>, String> {
        let tasks = self.tasks();
        let Some(task) = tasks.clone().find(|task| task.name == name) else {
            let names: Vec<_> = tasks.map(|task| format!("{:?}", task.name)).collect();
            return Err(format!("the group has no task {name:?}, only {}", names.join(", ")));
        };
        let rereads = task.renders_at_each_start();
        let mut sources = task.templates.iter().flatten().map(|template| &template.source_path);
        if let Some(source) = sources.find(|source| !rereads && destinations.iter().any(|path| is_at(source, path))) {
            return Err(format!(
                "Nomad reads {source} only at the first start of {name:?}; \
                 give that task `restart {{ render_templates = true }}`"
            ));
        }
        Ok(self.state_of(task).and_then(|state| self.latest(task, state, now)))
    }

    pub fn tasks(&self) -> impl Iterator<Item = &AllocatedTask> + Clone {
        self.group().into_iter().flat_map(|group| &group.tasks)
    }

    /// The task's own, and its group's.
    pub fn services_of<'a>(&'a self, task: &'a AllocatedTask) -> impl Iterator<Item = &'a Service> {
        self.group().into_iter().flat_map(|group| &group.services).chain(&task.services).flatten()
    }

    /// Whether its tasks have a loopback that is not the node's.
    pub fn is_isolated(&self) -> bool {
        self.group()
            .into_iter()
            .flat_map(|group| &group.networks)
            .flatten()
            .any(|it| !["", "host"].contains(&&*it.mode))
    }

    fn group(&self) -> Option<&Group> {
        self.job.task_groups.iter().find(|group| group.name == self.task_group)
    }

    pub fn state_of(&self, task: &AllocatedTask) -> Option<&TaskState> {
        self.task_states.as_ref()?.get(&task.name)
    }

    /// Whether it has ended, or is meant to.
    pub fn is_over(&self) -> bool {
        self.desired_status != "run" || matches!(&*self.client_status, "complete" | "failed" | "lost")
    }

    pub fn latest(&self, task: &AllocatedTask, state: &TaskState, now: Timestamp) -> Option<Run> {
        let parse = |time: &Option<String>| time.as_ref()?.parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH);
        let started: Timestamp = parse(&state.started_at)?;
        let events = state.events();
        let (before, since): (Vec<_>, Vec<_>) = events.partition(|(time, _)| *time <= started);

        // Each of these comes before the template blocks are rendered.
        let preludes = before.iter().filter_map(|(time, event)| match &*event.r#type {
            "Task Setup" | "Failed Restoring Task" => Some(*time),
            "Restarting" => time.checked_add(SignedDuration::from_nanos(event.start_delay)).ok(),
            _ => None,
        });
        let began = preludes.chain(parse(&state.last_restart)).filter(|time| *time <= started).max();

        let limit = task.kill_timeout.unwrap_or(0).saturating_add(task.shutdown_delay.unwrap_or(0));
        let limit = SignedDuration::from_nanos(limit) + RESTART_GRACE;
        let is_stop = |event: &Event| {
            matches!(&*event.r#type, "Killing" | "Leader Task Dead" | "Sibling Task Failed" | "Main Tasks Dead")
        };
        let is_restart = |event: &Event| event.r#type == "Restart Signaled";
        let state = if state.state != "running" {
            let mut unasked = since.iter().map(|(_, event)| event).take_while(|it| !is_stop(it) && !is_restart(it));
            let exit = unasked.find(|event| event.r#type == "Terminated");
            RunState::Exited { failed: exit.is_some_and(|exit| exit.exit_code != 0 || exit.signal != 0) }
        } else if self.is_over()
            || since
                .iter()
                .any(|(time, event)| is_stop(event) || is_restart(event) && now.duration_since(*time) < limit)
        {
            RunState::Stopping
        } else {
            RunState::Running
        };
        Some(Run { began: began.unwrap_or(Timestamp::UNIX_EPOCH), started, state })
    }
}

/// Whether a template block's source is this file of the shared folder, which each task may see at another path.
pub fn is_at(source: &str, destination: &Path) -> bool {
    let shared = ["${NOMAD_ALLOC_DIR}/", "alloc/"].iter().find_map(|folder| source.split_once(folder));
    shared.is_some_and(|(_, rest)| destination.ends_with(rest))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn event(kind: &str, second: i64) -> Value {
        json!({"Type": kind, "Time": second * 1_000_000_000, "ExitCode": 1})
    }

    /// A task that started at second 100.
    fn allocation(state: &str, events: &[Value]) -> Value {
        let task =
            json!({"Name": "app", "Templates": [{"SourcePath": "../alloc/app.env"}], "KillTimeout": 5_000_000_000_i64});
        json!({
            "DesiredStatus": "run", "ClientStatus": "running", "TaskGroup": "g",
            "Job": {"TaskGroups": [{"Name": "g", "Tasks": [task]}]},
            "TaskStates": {"app": {
                "State": state, "StartedAt": at(100).to_string(), "LastRestart": "0001-01-01T00:00:00Z", "Events": events,
            }},
        })
    }

    fn run(allocation: Value, now: i64) -> Run {
        serde_json::from_value::<Allocation>(allocation).unwrap().run("app", &[], at(now)).unwrap().unwrap()
    }

    #[test]
    fn a_run_began_when_its_restart_delay_ended() {
        let mut restarting = event("Restarting", 80);
        restarting["StartDelay"] = json!(15_000_000_000_i64);
        let events = [event("Task Setup", 10), restarting, event("Started", 100), event("Restarting", 110)];
        assert_eq!(run(allocation("pending", &events), 111).began, at(95));
        assert_eq!(run(allocation("running", &events[..1]), 111).began, at(10));
        assert_eq!(run(allocation("running", &[]), 111).began, Timestamp::UNIX_EPOCH);
    }

    #[test]
    fn only_an_exit_that_nobody_asked_for_is_a_failure() {
        let crashed = [event("Terminated", 105)];
        assert_eq!(run(allocation("pending", &crashed), 106).state, RunState::Exited { failed: true });
        let restarted = [event("Restart Signaled", 104), event("Terminated", 105)];
        assert_eq!(run(allocation("pending", &restarted), 106).state, RunState::Exited { failed: false });
    }

    #[test]
    fn a_stop_lasts_and_a_restart_that_never_came_does_not() {
        let state = |kind, second, now| run(allocation("running", &[event(kind, second)]), now).state;
        assert_eq!(state("Killing", 101, 1000), RunState::Stopping);
        assert_eq!(state("Restart Signaled", 101, 130), RunState::Stopping);
        assert_eq!(state("Restart Signaled", 101, 140), RunState::Running);
        assert_eq!(state("Restart Signaled", 99, 101), RunState::Running);
        let mut stopped = allocation("running", &[]);
        stopped["DesiredStatus"] = json!("stop");
        assert_eq!(run(stopped, 101).state, RunState::Stopping);
    }

    #[test]
    fn a_task_that_would_not_reread_its_file_is_refused() {
        let allocation: Allocation = serde_json::from_value(allocation("running", &[])).unwrap();
        let refusal = |name, path: &str| allocation.run(name, &[path.into()], at(101)).err().unwrap_or_default();
        assert!(refusal("app", "/alloc/app.env").contains("render_templates = true"));
        assert_eq!(refusal("app", "/alloc/other.env"), "");
        assert_eq!(refusal("ap", "/alloc/app.env"), "the group has no task \"ap\", only \"app\"");
    }
}

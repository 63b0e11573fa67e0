//! The status and the counts, as Prometheus reads them.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::history::Counts;
use crate::engine::Topic;
use crate::engine::status::{HoldStatus, Status};
use crate::model::CollectSorted;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// Made anew for each request, so that nothing is kept up to date for nobody.
struct Page(Registry);

impl Page {
    /// Values with the same labels are added up.
    fn gauge(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }
}

pub fn page(status: &Status, counts: &Counts) -> String {
    let mut page = Page(Registry::with_prefix("becalm"));
    let flag = |on: bool| f64::from(u8::from(on));
    page.gauge("ready", "Every target has a generation, and the task is running", [(labels([]), flag(status.ready))]);
    let refused = |file| (labels([("file", file)]), flag(status.refused.iter().any(|it| it.file == file)));
    page.gauge(
        "edit_refused",
        "The last edit was refused, and an older one is in use",
        ["config", "data"].map(refused),
    );

    let targets = || status.targets.iter().map(|target| (labels([("target", &target.name)]), target));
    page.gauge("generation", "The live generation", targets().map(|(of, it)| (of, it.generation.unwrap_or(0) as f64)));
    page.gauge(
        "target_waiting",
        "A template lacks data, or a required variable is missing",
        targets().map(|(of, it)| (of, flag(!it.waiting_for.is_empty()))),
    );
    page.gauge(
        "target_failing",
        "A template, a commit or a command is failing",
        targets().map(|(of, it)| (of, flag(!it.errors.is_empty()))),
    );
    page.gauge(
        "commands_owed",
        "Commands that are due or running",
        targets().map(|(of, it)| (of, it.owed_commands.len() as f64)),
    );
    let holds = || targets().map(|(of, it)| (of, it.hold.as_ref()));
    let is_paused = |hold: &HoldStatus| hold.paused_by.is_some();
    page.gauge("paused", "An operator has paused it", holds().map(|(of, it)| (of, flag(it.is_some_and(is_paused)))));
    let is_rolled_back = |hold: &HoldStatus| hold.rolled_back_to.is_some();
    page.gauge(
        "rolled_back",
        "It is on an earlier output",
        holds().map(|(of, it)| (of, flag(it.is_some_and(is_rolled_back)))),
    );
    page.gauge("pins", "Queries that an operator has pinned", targets().map(|(of, it)| (of, it.pins.len() as f64)));
    page.gauge(
        "kept_values",
        "Lookups and variables that are missing and kept",
        targets().map(|(of, it)| (of, it.kept.len() as f64)),
    );
    let generations = || counts.generations.iter().map(|(name, count)| (labels([("target", name)]), count));
    page.counter("generations", "Generations since start", generations().map(|(of, (count, _))| (of, *count)));
    page.gauge(
        "generation_time_seconds",
        "When the last generation went live",
        generations().map(|(of, (_, time))| (of, time.as_second() as f64)),
    );

    let task = || status.task.iter().map(|task| (labels([]), task));
    page.counter("task_starts", "Starts of the task", task().map(|(of, it)| (of, it.starts)));
    page.gauge(
        "task_generation",
        "The generation that the task was started on",
        task().map(|(of, it)| (of, it.generation.unwrap_or(0) as f64)),
    );
    page.gauge(
        "task_quick_exits",
        "Exits soon after a start, in a row",
        task().map(|(of, it)| (of, it.quick_exits.into())),
    );
    page.gauge("task_current", "The task needs no restart or signal", task().map(|(of, it)| (of, flag(it.current))));
    page.gauge(
        "restart_slot_held",
        "This replica holds a restart slot",
        task().map(|(of, it)| (of, flag(it.restart_slot == "held"))),
    );

    let queries = status.queries.iter().map(|it| (labels([("server", &it.server), ("state", &it.state)]), 1.0));
    page.gauge("queries", "Queries, by their state", queries);
    // One series, as a query's name may be made from data.
    let first_expiry = status.queries.iter().filter_map(|query| query.expires_in_seconds).reduce(f64::min);
    page.gauge(
        "expiry_seconds",
        "Until the first lease or certificate in use ends",
        first_expiry.map(|left| (labels([]), left)),
    );
    let held = status.queries.iter().flat_map(|query| &query.held).map(|it| (labels([("reason", &it.reason)]), 1.0));
    page.gauge("held_instances", "Instances that damping keeps in or out", held);
    page.counter("absorbed", "Flaps and undone changes that cost nothing", [(labels([]), counts.absorbed)]);
    if let Some(agent) = &status.agent {
        let one = |count: usize| [(labels([]), count as f64)];
        page.gauge("agent_connections", "Open connections to the agent", one(agent.connections));
        page.gauge("agent_callers", "Tokens that read damped lists", one(agent.callers));
        if let Some(guard) = &agent.guard {
            page.gauge("guard_failing", "The guard can't follow the node's tasks", one(guard.fault.iter().count()));
            page.gauge("guard_tasks", "Running tasks that the guard follows", one(guard.tasks));
            page.gauge("guard_stale_tasks", "Tasks that may run on an older file", one(guard.stale.len()));
            page.counter(
                "guard_repeated",
                "Restarts and signals that the guard asked for",
                [(labels([]), guard.repeated)],
            );
        }
    }
    // Prometheus sees no increase in a series that begins at 1.
    let none = Topic::OF_ERRORS.map(|topic| (topic.name(), 0));
    let errors: BTreeMap<_, _> = none.into_iter().chain(counts.errors.clone()).collect_sorted();
    page.counter("errors", "Errors that were logged", errors.iter().map(|(topic, n)| (labels([("topic", topic)]), *n)));

    let mut text = String::new();
    // Writing to a string can't fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &page.0);
    text
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.to_owned())).collect()
}

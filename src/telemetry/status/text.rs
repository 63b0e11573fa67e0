//! Status and history, laid out for a terminal.

use std::time::Duration;

use super::history::{Absorbed, GenerationRecord, Why};
use crate::config::duration;
use crate::engine::status::{QueryStatus, Sharing, Status, TargetStatus, TaskStatus};

pub fn status(status: &Status) -> String {
    let mut lines =
        vec![format!("{}, up {}", if status.ready { "ready" } else { "not ready" }, time(status.uptime_seconds))];
    for refused in &status.refused {
        lines.push(format!("{}: an edit was refused, and the last good one is in use", refused.file));
        lines.extend(labelled("error", &refused.cause));
    }
    lines.extend(status.share.iter().map(sharing));
    lines.extend(status.task.iter().flat_map(task));
    lines.extend(status.targets.iter().flat_map(target));
    lines.extend([String::new(), format!("{:<12} {:>7}  QUERY", "STATE", "AGE")]);
    lines.extend(status.queries.iter().flat_map(query));
    printable(lines)
}

pub fn why(why: &Why) -> String {
    let mut lines: Vec<_> = why.generations.iter().flat_map(record).collect();
    if !why.absorbed.is_empty() {
        lines.push("since then".to_owned());
        lines.extend(why.absorbed.iter().map(absorbed));
    }
    if lines.is_empty() {
        lines.push("no generation yet; `becalm status` says what it waits for".to_owned());
    }
    printable(lines).trim_end().to_owned() + "\n"
}

fn sharing(share: &Sharing) -> String {
    let mut facts = vec![share.role.clone()];
    facts.extend(share.cause.as_ref().map(|cause| format!("as {cause}")));
    facts.extend(share.reader.as_ref().map(|reader| format!("read by {reader}")));
    facts.extend(share.age_seconds.map(|seconds| format!("data {} old", time(seconds))));
    facts.push(format!("{} of {} queries shared", share.shared_queries, share.shared_queries + share.own_queries));
    format!("share {}: {}", share.place, facts.join(", "))
}

fn task(task: &TaskStatus) -> Vec<String> {
    let mut facts = vec![task.state.clone()];
    facts.extend(
        task.generation.map(|number| format!("on generation {number}{}", if task.current { "" } else { " (behind)" })),
    );
    facts.extend(task.pid.map(|pid| format!("pid {pid}")));
    facts.extend(task.uptime_seconds.map(|seconds| format!("up {}", time(seconds))));
    facts.push(format!("{} start{}", task.starts, if task.starts == 1 { "" } else { "s" }));
    facts.extend((task.restart_slot != "none").then(|| format!("restart slot {}", task.restart_slot)));
    facts.extend(task.ready_failure.as_ref().map(|how| format!("as the ready command {how}")));
    vec![format!("task: {}", facts.join(", "))]
}

fn target(target: &TargetStatus) -> Vec<String> {
    let generation = target.generation.map_or("no generation yet".to_owned(), |number| format!("generation {number}"));
    let mut lines = vec![format!("target {}: {generation}, {}", target.name, target.state)];
    let parts = [
        ("template", &target.templates),
        ("waits for", &target.waiting_for),
        ("error", &target.errors),
        ("owes", &target.owed_commands),
    ];
    lines.extend(parts.into_iter().flat_map(|(label, items)| items.iter().flat_map(move |item| labelled(label, item))));
    lines
}

fn query(query: &QueryStatus) -> Vec<String> {
    let count = query.instances.map(|count| format!(" ({count} instance{})", if count == 1 { "" } else { "s" }));
    let cause = query.cause.as_ref().map(|cause| format!(": {cause}"));
    let details: String = count.into_iter().chain(cause).collect();
    let held = query.held.iter().map(|held| {
        let what = match held.reason.as_str() {
            "rising" => "is new: kept out",
            "flapping" => "keeps flapping: kept out",
            "falling" => "is failing: kept in",
            "missing" => "is missing: kept in",
            _ => "was the last: held",
        };
        format!("{:24}{} {what} for {} more", "", held.instance, time(held.seconds_left))
    });
    [format!("{:<12} {:>7}  {}{details}", query.state, time(query.age_seconds), query.query)]
        .into_iter()
        .chain(held)
        .collect()
}

fn record(record: &GenerationRecord) -> Vec<String> {
    let mut lines = vec![format!("generation {} of {}, at {}", record.generation, record.target, record.time)];
    lines.extend(record.absorbed.iter().map(absorbed));
    lines.extend(record.causes.iter().flat_map(|cause| labelled("cause", cause)));
    for variable in &record.variables {
        let [before, after] = [&variable.before, &variable.after].map(|value| match value.as_deref() {
            None => "(unset)".to_owned(),
            Some("***") => "***".to_owned(),
            Some(value) => format!("{value:?}"),
        });
        lines.extend(labelled("variable", &format!("{}: {before} -> {after}", variable.name)));
    }
    for file in &record.files {
        lines.extend(labelled("file", &format!("{}\n{}", file.path, file.diff.as_deref().unwrap_or_default())));
    }
    lines.extend(labelled(
        "action",
        &if record.actions.is_empty() { "none".to_owned() } else { record.actions.join(", ") },
    ));
    lines.push(String::new());
    lines
}

fn absorbed(absorbed: &Absorbed) -> String {
    format!("  {:<10}{} (at {})", "absorbed", absorbed.what, absorbed.time)
}

fn labelled(label: &str, text: &str) -> Vec<String> {
    text.lines()
        .enumerate()
        .map(|(index, line)| format!("  {:<10}{line}", if index == 0 { label } else { "" }))
        .collect()
}

/// Names and values come from servers, and must not be able to steer the terminal.
fn printable(lines: Vec<String>) -> String {
    lines.iter().map(|line| line.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}") + "\n").collect()
}

fn time(seconds: f64) -> String {
    duration::display(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

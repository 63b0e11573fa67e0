//! Status and history, laid out for a terminal.

use std::io::{self, IsTerminal};
use std::time::Duration;

use crate::config::duration;
use crate::engine::status::{AgentStatus, QueryStatus, Sharing, Status, TargetStatus, TaskStatus};
use crate::model::Vars;
use crate::telemetry::status::{Absorbed, GenerationRecord, PlanRecord, Plans, Why};

/// More targets than this are summed up, where they are current.
const FEW_TARGETS: usize = 5;
/// More are only counted, as a loop that looks up keys with defaults may find thousands absent.
const FEW_ABSENT: usize = 20;
const TOLD_IN_FULL: usize = 3;
const CRASH_LOOP: u32 = 3;

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
}

impl Style {
    pub fn of_stdout(env: &Vars) -> Self {
        let is_refused = env.get("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { colour: io::stdout().is_terminal() && !is_refused && env.get("TERM").is_none_or(|it| it != "dumb") }
    }

    pub fn paint(self, tone: Tone, text: &str) -> String {
        if self.colour && tone != Tone::Plain { format!("\x1b[{}m{text}\x1b[0m", tone as u8) } else { text.to_owned() }
    }
}

/// With its ANSI code.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain = 0,
    Bad = 31,
    Good = 32,
    Notable = 33,
}

type Lines = Vec<(Tone, String)>;

/// What is wrong comes first. Without `all`, what is well is summed up.
pub fn status(status: &Status, all: bool, style: Style) -> String {
    let mut lines: Lines = status
        .targets
        .iter()
        .flat_map(|it| hold(it).into_iter().chain(pins(it)))
        .map(|line| (Tone::Notable, line))
        .collect();
    let ended = status.queries.iter().filter(|it| has_ended(it));
    lines.extend(ended.map(|it| (Tone::Bad, format!("the credential in use from {} has ended", it.query))));
    let (tone, readiness) = if status.ready { (Tone::Good, "ready") } else { (Tone::Bad, "not ready") };
    lines.push((tone, format!("{readiness}, up {}", time(status.uptime_seconds))));
    for refused in &status.refused {
        lines.push((Tone::Bad, format!("{}: an edit was refused, and the last good one is in use", refused.file)));
        lines.extend(toned(Tone::Plain, labelled("error", &refused.cause)));
    }
    lines.extend(toned(Tone::Plain, status.share.iter().map(sharing)));
    lines.extend(status.agent.iter().flat_map(agent));
    lines.extend(status.task.iter().flat_map(task));

    let (well, unwell): (Vec<_>, _) = status.targets.iter().partition(|it| target_tone(it) == Tone::Plain);
    let listed = if all || well.len() <= FEW_TARGETS { &well[..] } else { &[] };
    lines.extend(unwell.iter().chain(listed).flat_map(|it| target(it, all)));
    lines.extend((listed.len() < well.len()).then(|| (Tone::Plain, format!("{} targets are current", well.len()))));

    let mut queries: Vec<_> = status.queries.iter().collect();
    queries.sort_by_cached_key(|it| {
        [Tone::Bad, Tone::Notable, Tone::Plain].iter().position(|tone| *tone == query_tone(it))
    });
    let (mut listed, fresh): (Vec<_>, Vec<_>) =
        queries.into_iter().partition(|it| all || query_tone(it) != Tone::Plain);
    let absent = listed.iter().filter(|it| it.state == "absent").count();
    let hides_absent = !all && absent > FEW_ABSENT;
    listed.retain(|it| !hides_absent || it.state != "absent");
    if !listed.is_empty() {
        lines.extend(toned(Tone::Plain, [String::new(), format!("{:<12} {:>7}  QUERY", "STATE", "AGE")]));
        lines.extend(listed.into_iter().flat_map(|it| toned(query_tone(it), query(it))));
    }
    if hides_absent {
        lines.push((Tone::Notable, format!("{absent} queries are absent; --all lists every one")));
    }
    if !fresh.is_empty() {
        let expiry = fresh.iter().filter_map(|it| it.expires_in_seconds).reduce(f64::min);
        let expiry = expiry.map(|left| format!(", and the first to expire does so in {}", time(left)));
        let count = if fresh.len() == 1 { "1 query is".to_owned() } else { format!("{} queries are", fresh.len()) };
        lines.push((Tone::Plain, format!("{count} fresh{}; --all lists every one", expiry.unwrap_or_default())));
    }
    printable(lines, style)
}

/// The worst thing that is wrong, in a word or two. A change that is on its way is not wrong, nor is damping's work.
pub fn trouble(status: &Status) -> Option<&'static str> {
    let any_target = |test: fn(&TargetStatus) -> bool| status.targets.iter().any(test);
    let guard = status.agent.as_ref().and_then(|agent| agent.guard.as_ref());
    let troubles = [
        (status.task.as_ref().is_some_and(|task| task.quick_exits >= CRASH_LOOP), "crash loop"),
        (any_target(|target| !target.errors.is_empty()), "failing"),
        (status.queries.iter().any(has_ended), "credential ended"),
        (status.queries.iter().any(|it| ["unreachable", "stored"].contains(&&*it.state)), "server away"),
        (status.queries.iter().any(|it| it.state == "refused"), "query refused"),
        (!status.ready, "not ready"),
        (any_target(|target| target.state == "waiting" || !target.kept.is_empty()), "data missing"),
        (!status.refused.is_empty(), "edit refused"),
        (guard.is_some_and(|guard| guard.fault.is_some()), "guard failing"),
        (any_target(|target| target.state == "behind"), "rolled back"),
        (any_target(|target| target.hold.is_some()), "paused"),
        (any_target(|target| !target.pins.is_empty()), "pinned"),
    ];
    troubles.into_iter().find_map(|(applies, trouble)| applies.then_some(trouble))
}

/// Newest first. With `is_overview`, each gets one line, and only the newest of a few targets is then told in full.
pub fn why(why: &Why, is_overview: bool, style: Style) -> String {
    let mut records: Vec<_> = why.rejected.iter().chain(&why.generations).collect();
    records.sort_by_cached_key(|record| record.time.clone());
    records.reverse();
    let mut lines = Lines::new();
    if is_overview && records.len() > 1 {
        lines.extend(records.iter().map(|record| headline(record)));
        lines.push((Tone::Plain, "`becalm why N` tells of one in full. The newest:".to_owned()));
        lines.push((Tone::Plain, String::new()));
        let mut targets = foldhash::HashSet::default();
        records.retain(|record| targets.len() < TOLD_IN_FULL && targets.insert(&record.target));
    }
    for it in records {
        let digest = it.digest.as_ref().map(|digest| format!(", digest {digest}")).unwrap_or_default();
        lines.push((Tone::Plain, format!("generation {} of {}, at {}{digest}", it.generation, it.target, it.time)));
        lines.extend(record(it).into_iter().chain([(Tone::Plain, String::new())]));
    }
    if !why.absorbed.is_empty() {
        lines
            .extend(toned(Tone::Plain, ["since then".to_owned()].into_iter().chain(why.absorbed.iter().map(absorbed))));
    }
    if lines.is_empty() {
        lines.push((Tone::Plain, "no generation yet; `becalm status` says what it waits for".to_owned()));
    }
    printable(lines, style).trim_end().to_owned() + "\n"
}

pub fn plans(plans: &Plans, style: Style) -> String {
    let mut lines = Lines::new();
    for PlanRecord { next, waiting_for, due_in_seconds } in &plans.targets {
        if !(next.variables.is_empty() && next.files.is_empty() && next.actions.is_empty()) {
            lines.push((Tone::Plain, format!("generation {} of {}", next.generation, next.target)));
            lines.extend(record(next));
        } else if !waiting_for.is_empty() {
            lines.push((Tone::Plain, format!("{}: no new output", next.target)));
        }
        lines.extend(waiting_for.iter().flat_map(|what| toned(Tone::Notable, labelled("waits for", what))));
        lines.extend(due_in_seconds.iter().flat_map(|left| toned(Tone::Plain, labelled("due in", &time(*left)))));
    }
    if lines.is_empty() {
        lines.push((Tone::Plain, "nothing is waiting".to_owned()));
    }
    printable(lines, style)
}

pub fn sentences(sentences: Vec<String>) -> String {
    printable(toned(Tone::Plain, sentences), Style { colour: false })
}

fn hold(target: &TargetStatus) -> Option<String> {
    let hold = target.hold.as_ref()?;
    let end = match (hold.seconds_left, &hold.paused_by) {
        (Some(left), _) => format!(", for {} more", time(left)),
        (None, Some(_)) => ", until `becalm resume`".to_owned(),
        (None, None) => String::new(),
    };
    Some(format!("{} was {hold} {} ago{end}", target.name, time(hold.age_seconds)))
}

fn pins(target: &TargetStatus) -> impl Iterator<Item = String> {
    target.pins.iter().map(|pin| {
        let value = pin.generation.map(|number| format!(" at its value in generation {number}")).unwrap_or_default();
        let end = pin.seconds_left.map_or("until `becalm unpin`".to_owned(), |left| format!("for {} more", time(left)));
        format!(
            "{} was pinned for {}{value} by {} {} ago, {end}",
            pin.query,
            target.name,
            pin.by,
            time(pin.age_seconds)
        )
    })
}

fn sharing(share: &Sharing) -> String {
    let mut facts = vec![share.role.clone()];
    facts.extend(share.cause.as_ref().map(|cause| format!("as {cause}")));
    facts.extend(share.reader.as_ref().map(|reader| format!("read by {reader}")));
    facts.extend(share.age_seconds.map(|seconds| format!("data {} old", time(seconds))));
    facts.push(format!("{} of {} queries shared", share.shared_queries, share.shared_queries + share.own_queries));
    format!("share {}: {}", share.place, facts.join(", "))
}

fn agent(agent: &AgentStatus) -> Lines {
    let AgentStatus { address, connections, callers, guard } = agent;
    let mut lines = toned(Tone::Plain, [format!("agent at {address}: connections {connections}, tokens {callers}")]);
    if let Some(guard) = guard {
        let work = if guard.is_report { "only reporting".to_owned() } else { format!("repeated {}", guard.repeated) };
        let tone = if guard.fault.is_some() { Tone::Bad } else { Tone::Plain };
        lines.push((tone, format!("guard: tasks {}, stale {}, {work}", guard.tasks, guard.stale.len())));
        lines.extend(toned(Tone::Plain, guard.fault.iter().flat_map(|fault| labelled("error", fault))));
        lines.extend(toned(Tone::Notable, guard.stale.iter().flat_map(|task| labelled("stale", task))));
        lines.extend(toned(Tone::Notable, guard.unguarded.iter().flat_map(|file| labelled("unguarded", file))));
    }
    lines
}

fn task(task: &TaskStatus) -> Lines {
    let mut facts = vec![task.state.clone()];
    facts.extend(
        task.generation.map(|number| format!("on generation {number}{}", if task.current { "" } else { " (behind)" })),
    );
    facts.extend(task.pid.map(|pid| format!("pid {pid}")));
    facts.extend(task.uptime_seconds.map(|seconds| format!("up {}", time(seconds))));
    facts.push(format!("{} start{}", task.starts, if task.starts == 1 { "" } else { "s" }));
    facts.extend(task.ready_failure.as_ref().map(|_| "not ready".to_owned()));
    facts.extend((task.restart_slot != "none").then(|| format!("restart slot {}", task.restart_slot)));
    facts.extend(task.ready_failure.as_ref().map(|how| format!("as the ready command {how}")));
    let is_down = task.next_start_seconds.is_some();
    facts.extend((task.quick_exits >= CRASH_LOOP).then(|| format!("in a crash loop of {} exits", task.quick_exits)));
    let exit = task.exit_status.filter(|_| is_down || task.quick_exits > 0);
    facts.extend(exit.map(|status| format!("last exited with status {status}")));
    facts.extend(task.next_start_seconds.map(|left| format!("next try in {}", time(left))));
    let tone = match () {
        () if is_down || task.quick_exits >= CRASH_LOOP => Tone::Bad,
        () if task.state != "running" || !task.current || task.ready_failure.is_some() => Tone::Notable,
        () => Tone::Plain,
    };
    vec![(tone, format!("task: {}", facts.join(", ")))]
}

fn target_tone(target: &TargetStatus) -> Tone {
    match () {
        () if !target.errors.is_empty() => Tone::Bad,
        () if target.state != "current" || !target.kept.is_empty() || !target.owed_commands.is_empty() => Tone::Notable,
        () => Tone::Plain,
    }
}

fn has_ended(query: &QueryStatus) -> bool {
    query.expires_in_seconds == Some(0.0)
}

fn query_tone(query: &QueryStatus) -> Tone {
    match query.state.as_str() {
        _ if has_ended(query) => Tone::Bad,
        "fresh" if query.held.is_empty() => Tone::Plain,
        "refused" | "unreachable" => Tone::Bad,
        _ => Tone::Notable,
    }
}

fn target(target: &TargetStatus, all: bool) -> Lines {
    let generation = target.generation.map_or("no generation yet".to_owned(), |number| format!("generation {number}"));
    let digest = target.digest.as_ref().map(|digest| format!(", digest {digest}")).unwrap_or_default();
    let mut lines =
        vec![(target_tone(target), format!("target {}: {generation}, {}{digest}", target.name, target.state))];
    let parts = [
        ("error", &target.errors),
        ("waits for", &target.waiting_for),
        ("keeps", &target.kept),
        ("owes", &target.owed_commands),
    ];
    for (label, items) in parts.into_iter().chain(all.then_some(("template", &target.templates))) {
        lines.extend(toned(Tone::Plain, items.iter().flat_map(|item| labelled(label, item))));
    }
    lines
}

fn query(query: &QueryStatus) -> Vec<String> {
    let count = query.instances.map(|count| format!(" ({count} instance{})", if count == 1 { "" } else { "s" }));
    let cause = query.cause.as_ref().map(|cause| format!(": {cause}"));
    let expiry = query.expires_in_seconds.map(|left| format!(" (expires in {})", time(left)));
    let details: String = count.into_iter().chain(expiry).chain(cause).collect();
    let held = query.held.iter().map(|held| {
        let what = match held.reason.as_str() {
            "rising" => "is new: kept out",
            "flapping" => "keeps flapping: kept out",
            "falling" => "is failing: kept in",
            "missing" => "is missing: kept in",
            "restarting" => "is restarting: kept in",
            "floor" => "is failing, with too few left: kept in",
            _ if query.held.len() > 1 => "was among the last: held",
            _ => "was the last: held",
        };
        format!("{:24}{} {what} for {} more", "", held.instance, time(held.seconds_left))
    });
    [format!("{:<12} {:>7}  {}{details}", query.state, time(query.age_seconds), query.query)]
        .into_iter()
        .chain(held)
        .collect()
}

fn headline(record: &GenerationRecord) -> (Tone, String) {
    let (tone, outcome) = match &record.rejection {
        Some(_) => (Tone::Bad, "rejected".to_owned()),
        None if record.actions.is_empty() => (Tone::Plain, "no action".to_owned()),
        None => (Tone::Plain, record.actions.join(", ")),
    };
    let cause = match &record.causes[..] {
        [] => String::new(),
        [only] => format!(", after {only}"),
        [first, more @ ..] => format!(", after {first}, and {} more", more.len()),
    };
    let seconds = record.time.split('.').next().unwrap_or_default();
    (tone, format!("{seconds}Z  {} of {}: {outcome}{cause}", record.generation, record.target))
}

fn record(record: &GenerationRecord) -> Lines {
    let mut lines = Vec::new();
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
    let mut lines = toned(Tone::Plain, lines);
    for file in &record.files {
        lines.extend(toned(Tone::Plain, labelled("file", &file.path)));
        lines.extend(file.diff.iter().flat_map(|diff| diff.lines()).flat_map(|line| match line.chars().next() {
            Some('+') => toned(Tone::Good, labelled("", line)),
            Some('-') => toned(Tone::Bad, labelled("", line)),
            _ => toned(Tone::Plain, labelled("", line)),
        }));
    }
    if let Some(cause) = &record.rejection {
        lines.extend(toned(Tone::Bad, labelled("rejected", cause)));
        return lines;
    }
    let actions = if record.actions.is_empty() { "none".to_owned() } else { record.actions.join(", ") };
    lines.extend(toned(Tone::Plain, labelled("action", &actions)));
    lines
}

fn toned(tone: Tone, lines: impl IntoIterator<Item = String>) -> Lines {
    lines.into_iter().map(|line| (tone, line)).collect()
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
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")
}

fn printable(lines: Lines, style: Style) -> String {
    lines.into_iter().map(|(tone, line)| style.paint(tone, &harmless(&line)) + "\n").collect()
}

/// Each column is as wide as its widest cell.
pub fn columns<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(100))).collect();
        cells.join("  ").trim_end().to_owned()
    };
    sentences(rows.iter().map(line).collect())
}

pub fn time(seconds: f64) -> String {
    duration::display(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

//! What of a timeline is drawn, and what each column shows. The terminal and the picture share it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::duration;
use crate::model::{Status, text};
use crate::telemetry::health::{Act, InstanceTimeline, ListTimeline, Millis, Timeline};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drawing {
    /// Only the lists of this service.
    pub service: Option<String>,
    /// Only so much of the end.
    pub last: Option<Duration>,
    pub all: bool,
    pub svg: bool,
}

/// What a column of a row shows. Of several things in one column, the later in this list wins, so no flap is too short
/// to be seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cell {
    /// The list was not read yet.
    Unknown,
    Passing,
    Listed,
    Absent,
    Unreachable,
    Warning,
    Maintenance,
    Critical,
}

pub struct Chart<'a> {
    pub from: Millis,
    pub to: Millis,
    pub groups: Vec<RowGroup<'a>>,
    /// Sums up the lists that have no group.
    pub rest: Option<String>,
    acts: &'a [(Millis, Act)],
}

pub struct RowGroup<'a> {
    pub list: &'a ListTimeline,
    pub rows: Vec<&'a InstanceTimeline>,
    /// Sum up the instances that have no row.
    pub notes: Vec<String>,
}

impl<'a> Chart<'a> {
    pub fn new(timeline: &'a Timeline, drawing: &Drawing, max_rows: usize) -> Result<Self, String> {
        let is_wanted = |list: &&ListTimeline| drawing.service.as_ref().is_none_or(|name| list.service == *name);
        let mut lists: Vec<_> = timeline.lists.iter().filter(is_wanted).collect();
        // A list of any health is not damped, and only repeats the rows of the same list's passing instances.
        let queries: foldhash::HashSet<_> = lists.iter().map(|list| &*list.query).collect();
        lists.retain(|list| list.query.strip_suffix(" status=any").is_none_or(|passing| !queries.contains(passing)));
        if let Some(name) = drawing.service.as_ref().filter(|_| lists.is_empty()) {
            let hint = text::suggestion(name, timeline.lists.iter().map(|list| &*list.service));
            return Err(format!("no service {name:?} is read{hint}"));
        }
        let last = drawing.last.map_or(Millis::MAX, |last| last.as_millis().try_into().unwrap_or(Millis::MAX));
        let from = timeline.from.max(timeline.to.saturating_sub(last));
        let changes = |row: &InstanceTimeline| changes_since(&row.reported, from) + changes_since(&row.listed, from);

        let mut busiest: Vec<_> =
            lists.iter().flat_map(|list| &list.instances).filter(|row| changes(row) > 0).collect();
        busiest.sort_by_cached_key(|row| std::cmp::Reverse(changes(row)));
        if !drawing.all {
            busiest.truncate(max_rows);
        }
        let drawn: foldhash::HashSet<_> = busiest.into_iter().map(std::ptr::from_ref).collect();

        let (mut groups, mut still_lists, mut busy_lists) = (Vec::new(), 0, 0);
        for list in &lists {
            let (mut rows, mut hidden, mut steady) = (Vec::new(), 0, list.steady.clone());
            for row in &list.instances {
                if drawn.contains(&std::ptr::from_ref(row)) {
                    rows.push(row);
                } else if changes(row) > 0 {
                    hidden += 1;
                } else if let Some((_, Some(status))) = row.reported.last() {
                    *steady.entry(*status).or_default() += 1;
                }
            }
            rows.sort_by_key(|row| order(row));
            if !rows.is_empty() || drawing.all || lists.len() <= 3 {
                groups.push(RowGroup { list, rows, notes: notes(hidden, &steady) });
            } else if hidden > 0 {
                busy_lists += 1;
            } else {
                still_lists += 1;
            }
        }
        let mut rest = Vec::new();
        rest.extend((still_lists > 0).then(|| format!("{} did not change", count(still_lists, "service"))));
        rest.extend(
            (busy_lists > 0).then(|| format!("{} changed less; --all draws them", count(busy_lists, "service"))),
        );
        rest.extend(lists.is_empty().then(|| "no service is read".to_owned()));
        let rest = Some(rest.join(", and ")).filter(|rest| !rest.is_empty());
        Ok(Self { from, to: timeline.to.max(from.saturating_add(1)), groups, rest, acts: &timeline.acts })
    }

    pub fn title(&self) -> String {
        format!("{} from {} UTC", self.span(1), clock(self.from, "%Y-%m-%d %H:%M:%S"))
    }

    /// How long each of so many columns is.
    pub fn span(&self, columns: usize) -> String {
        duration::display(Duration::from_millis(self.to.abs_diff(self.from) / columns as u64))
    }

    /// The time of day at `part` of `whole` along the chart.
    pub fn label(&self, part: usize, whole: usize) -> String {
        let time = i128::from(self.from) + i128::from(self.to.abs_diff(self.from)) * part as i128 / whole as i128;
        let format = if self.to.abs_diff(self.from) > 20 * 3_600_000 { "%a %H:%M" } else { "%H:%M:%S" };
        clock(time.try_into().unwrap_or_default(), format)
    }

    /// What the server said of an instance, and whether templates saw it.
    pub fn cells(&self, list: &ListTimeline, row: &InstanceTimeline, columns: usize) -> [Vec<Cell>; 2] {
        let [mut reported, mut listed] = [(); 2].map(|()| vec![Cell::Unknown; columns]);
        self.paint(&mut reported, &row.reported, |status| match status {
            None => Cell::Absent,
            Some(Status::Passing) => Cell::Passing,
            Some(Status::Warning) => Cell::Warning,
            Some(Status::Critical) => Cell::Critical,
            Some(Status::Maintenance) => Cell::Maintenance,
        });
        self.paint(&mut reported, &list.unreachable, |is_away| if is_away { Cell::Unreachable } else { Cell::Unknown });
        self.paint(&mut listed, &row.listed, |is_listed| if is_listed { Cell::Listed } else { Cell::Absent });
        [reported, listed]
    }

    /// For restarts, and for reloads if there were any: the label, and how many fell in each column.
    pub fn marks(&self, columns: usize) -> Vec<(String, Vec<usize>)> {
        let mut rows = Vec::new();
        for (kind, name) in [(Act::Restart, "restart"), (Act::Reload, "reload")] {
            let mut counts = vec![0; columns];
            for (time, _) in self.acts.iter().filter(|(time, act)| *act == kind && *time >= self.from) {
                counts[self.column(*time, columns)] += 1;
            }
            let total = counts.iter().sum();
            if total > 0 || kind == Act::Restart {
                rows.push((count(total, name), counts));
            }
        }
        rows
    }

    fn column(&self, time: Millis, columns: usize) -> usize {
        let passed = u128::from(time.max(self.from).abs_diff(self.from));
        let column = passed * columns as u128 / u128::from(self.to.abs_diff(self.from).max(1));
        usize::try_from(column).unwrap_or(usize::MAX).min(columns - 1)
    }

    fn paint<T: Copy>(&self, cells: &mut [Cell], series: &[(Millis, T)], look: impl Fn(T) -> Cell) {
        for (index, (start, value)) in series.iter().enumerate() {
            let end = series.get(index + 1).map_or(self.to, |(next, _)| *next);
            if end > self.from {
                let first = self.column(*start, cells.len());
                let last = self.column(end - 1, cells.len()).max(first);
                cells[first..=last].iter_mut().for_each(|cell| *cell = look(*value).max(*cell));
            }
        }
    }
}

impl RowGroup<'_> {
    /// An instance's id, with its node where another row has the same id.
    pub fn name(&self, row: &InstanceTimeline) -> String {
        let first = self.rows.partition_point(|other| order(other) < order(row));
        let is_shared = self.rows.get(first + 1).is_some_and(|other| other.id == row.id);
        if is_shared { format!("{}@{}", row.id, row.node) } else { row.id.clone() }
    }
}

/// Puts `web-9` before `web-10`.
fn order(row: &InstanceTimeline) -> (usize, &str) {
    (row.id.len(), &row.id)
}

fn changes_since<T>(series: &[(Millis, T)], from: Millis) -> usize {
    series.iter().skip(1).filter(|(time, _)| *time >= from).count()
}

fn notes(hidden: usize, steady: &BTreeMap<Status, usize>) -> Vec<String> {
    let mut notes = Vec::new();
    if hidden > 0 {
        notes.push(format!("{} changed too; --all draws them", count(hidden, "more instance")));
    }
    if !steady.is_empty() {
        let parts: Vec<_> = steady.iter().map(|(status, number)| format!("{number} {status}")).collect();
        notes.push(format!("{} did not change: {}", count(steady.values().sum(), "instance"), parts.join(", ")));
    }
    notes
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn clock(time: Millis, format: &str) -> String {
    Timestamp::from_millisecond(time).unwrap_or_default().strftime(format).to_string()
}

/// Leaves out the middle of a long name, as Nomad's ids differ there least.
pub fn shortened(name: &str, width: usize) -> String {
    let name = name.strip_prefix("_nomad-task-").unwrap_or(name);
    let chars: Vec<char> = name.chars().collect();
    if chars.len() <= width {
        return name.to_owned();
    }
    let head = (width - 2) / 2;
    chars[..head].iter().chain(&['.', '.']).chain(&chars[chars.len() - (width - 2 - head)..]).collect()
}

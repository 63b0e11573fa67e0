//! A chart in 80 columns of ASCII. Colour only repeats what the characters say.

use super::chart::{Cell, Chart, shortened};
use crate::commands::text::{Style, Tone, harmless};

const NAME: usize = 16;
/// A name with its indent, and a word for the kind of row.
const MARGIN: usize = NAME + 10;
const COLUMNS: usize = 80 - MARGIN;
const LEGEND: &str = "\
server: = passing  w warning  X critical  m maintenance  . gone  ? no answer
listed: # templates saw it  . they did not";

pub fn draw(chart: &Chart, style: Style) -> String {
    let mut lines = vec![format!("{}, {} a column", chart.title(), chart.span(COLUMNS))];
    for group in &chart.groups {
        lines.push(String::new());
        lines.push(harmless(&shortened(&group.list.query, 80)));
        for row in &group.rows {
            let [reported, listed] = chart.cells(group.list, row, COLUMNS).map(|cells| bar(&cells, style));
            lines.push(format!("  {:NAME$} server {reported}", harmless(&shortened(&group.name(row), NAME))));
            lines.push(format!("  {:NAME$} listed {listed}", ""));
        }
        lines.extend(group.notes.iter().map(|note| format!("  {note}")));
    }
    lines.push(String::new());
    lines.extend(chart.rest.iter().flat_map(|rest| [rest.clone(), String::new()]));
    for (label, counts) in chart.marks(COLUMNS) {
        let marks: String = counts.into_iter().map(mark).collect();
        lines.push(format!("{label:MARGIN$}{marks}"));
    }
    let [start, middle, end] = [0, 1, 2].map(|part| chart.label(part, 2));
    lines.push(format!("{:MARGIN$}{start:<third$}{middle:^third$}{end:>third$}", "", third = COLUMNS / 3));
    if chart.groups.iter().any(|group| !group.rows.is_empty()) {
        lines.push(LEGEND.to_owned());
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn bar(cells: &[Cell], style: Style) -> String {
    let run = |run: &[Cell]| {
        let (sign, tone) = match run[0] {
            Cell::Unknown => (" ", Tone::Plain),
            Cell::Passing => ("=", Tone::Good),
            Cell::Listed => ("#", Tone::Plain),
            Cell::Absent => (".", Tone::Plain),
            Cell::Unreachable => ("?", Tone::Notable),
            Cell::Warning => ("w", Tone::Notable),
            Cell::Maintenance => ("m", Tone::Notable),
            Cell::Critical => ("X", Tone::Bad),
        };
        style.paint(tone, &sign.repeat(run.len()))
    };
    cells.chunk_by(Cell::eq).map(run).collect()
}

fn mark(count: usize) -> char {
    match count {
        0 => ' ',
        1 => '^',
        _ => u32::try_from(count).ok().and_then(|count| char::from_digit(count, 10)).unwrap_or('+'),
    }
}

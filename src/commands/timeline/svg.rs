//! A chart as a picture that needs no script, font file or style sheet.

use std::fmt::Write as _;

use super::chart::{Cell, Chart, shortened};

/// In pixels. A column is two wide.
const LEFT: usize = 220;
const COLUMNS: usize = 360;
const RIGHT: usize = LEFT + 2 * COLUMNS;
const WIDTH: usize = RIGHT + 40;
const TICKS: usize = 6;
const LEGEND: [(Cell, &str); 6] = [
    (Cell::Passing, "passing"),
    (Cell::Warning, "warning"),
    (Cell::Critical, "critical"),
    (Cell::Maintenance, "maintenance"),
    (Cell::Unreachable, "no answer"),
    (Cell::Listed, "templates saw it"),
];
const BOLD: &str = r#"font-weight="bold""#;
const FAINT: &str = r##"fill="#57606a""##;

#[derive(Default)]
struct Picture(String);

pub fn draw(chart: &Chart) -> String {
    let (mut picture, mut y) = (Picture::default(), 24);
    picture.text((16, y), BOLD, &chart.title());
    for group in &chart.groups {
        y += 28;
        picture.text((16, y), BOLD, &shortened(&group.list.query, 110));
        for row in &group.rows {
            y += 24;
            picture.text((28, y), "", &shortened(&group.name(row), 24));
            let [reported, listed] = chart.cells(group.list, row, COLUMNS);
            picture.bar(&reported, y - 14, 11);
            picture.bar(&listed, y - 2, 6);
        }
        for note in &group.notes {
            y += 22;
            picture.text((28, y), FAINT, note);
        }
    }
    if let Some(rest) = &chart.rest {
        y += 28;
        picture.text((16, y), FAINT, rest);
    }
    y += 8;
    for (label, counts) in chart.marks(COLUMNS) {
        y += 22;
        picture.text((16, y), BOLD, &label);
        // Many lines across the rows would hide them.
        let is_few = counts.iter().filter(|count| **count > 0).count() <= 20;
        for (column, _) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            picture.rect((LEFT + 2 * column, y - 12), (2, 14), "#1f2328");
            if is_few {
                picture.rect((LEFT + 2 * column, 56), (1, y.saturating_sub(68)), "#8c959f");
            }
        }
    }
    picture.rect((LEFT, y + 6), (2 * COLUMNS, 1), "#57606a");
    for tick in 0..=TICKS {
        let x = LEFT + 2 * COLUMNS * tick / TICKS;
        picture.rect((x, y + 6), (1, 5), "#57606a");
        picture.text((x, y + 24), r#"text-anchor="middle""#, &chart.label(tick, TICKS));
    }
    y += 52;
    for (place, (cell, name)) in LEGEND.into_iter().enumerate() {
        picture.rect((LEFT + 116 * place, y - 10), (12, 11), colour(cell).unwrap_or_default());
        picture.text((LEFT + 116 * place + 18, y), "", name);
    }
    let height = y + 16;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"monospace\" font-size=\"12\" fill=\"#1f2328\">\n\
         <rect width=\"{WIDTH}\" height=\"{height}\" fill=\"#ffffff\"/>\n{}</svg>\n",
        picture.0
    )
}

impl Picture {
    fn text(&mut self, (x, y): (usize, usize), attributes: &str, text: &str) {
        let _ = writeln!(self.0, r#"<text x="{x}" y="{y}" {attributes}>{}</text>"#, escaped(text));
    }

    fn rect(&mut self, (x, y): (usize, usize), (width, height): (usize, usize), colour: &str) {
        let _ = writeln!(self.0, r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>"#);
    }

    fn bar(&mut self, cells: &[Cell], y: usize, height: usize) {
        let mut x = LEFT;
        for run in cells.chunk_by(Cell::eq) {
            if let Some(colour) = colour(run[0]) {
                self.rect((x, y), (2 * run.len(), height), colour);
            }
            x += 2 * run.len();
        }
    }
}

/// Passing is light and critical is dark, so that they differ without their hues too.
fn colour(cell: Cell) -> Option<&'static str> {
    Some(match cell {
        Cell::Unknown | Cell::Absent => return None,
        Cell::Passing => "#9bdcae",
        Cell::Listed => "#2f6fd0",
        Cell::Unreachable => "#afb8c1",
        Cell::Warning => "#e8a317",
        Cell::Maintenance => "#8250df",
        Cell::Critical => "#c4202c",
    })
}

/// Names come from servers, and must stay text.
fn escaped(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

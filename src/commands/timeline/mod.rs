//! Draws a timeline, in a terminal or as a picture.

mod chart;
mod svg;
mod terminal;
#[cfg(test)]
mod tests;

use self::chart::Chart;
pub use self::chart::Drawing;
use super::text::Style;
use crate::telemetry::health::Timeline;

/// Without `all`, only so many instances get a row: those that changed most.
const MAX_ROWS: usize = 12;
const MAX_ROWS_IN_PICTURE: usize = 40;

pub fn draw(timeline: &Timeline, drawing: &Drawing, style: Style) -> Result<String, String> {
    draw_within(timeline, drawing, style, None)
}

/// Leaves out more instances, if that makes the text shorter than `height` lines.
pub fn draw_within(
    timeline: &Timeline,
    drawing: &Drawing,
    style: Style,
    height: Option<usize>,
) -> Result<String, String> {
    if drawing.svg {
        return Ok(svg::draw(&Chart::new(timeline, drawing, MAX_ROWS_IN_PICTURE)?));
    }
    let mut rows = MAX_ROWS;
    loop {
        let text = terminal::draw(&Chart::new(timeline, drawing, rows)?, style);
        if rows == 1 || drawing.all || height.is_none_or(|height| text.lines().count() < height) {
            return Ok(text);
        }
        rows -= 1;
    }
}

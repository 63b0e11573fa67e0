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

pub fn draw(timeline: &Timeline, drawing: &Drawing, style: Style) -> Result<String, String> {
    let chart = Chart::new(timeline, drawing)?;
    Ok(if drawing.svg { svg::draw(&chart) } else { terminal::draw(&chart, style) })
}

//! `replay`: plays a recording through the engine with several timings, and recommends one.

mod advice;
mod play;
mod read;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use self::play::Timings;
use super::text::Style;
use super::timeline::{self, Drawing};
use crate::config::Fatal;
use crate::model::Vars;

#[derive(Debug)]
pub struct Replay {
    pub file: PathBuf,
    pub timings: Timings,
    pub drawing: Drawing,
}

/// Returns the text for stdout.
pub fn run(Replay { file, timings, drawing }: &Replay, env: &Vars) -> Result<String, Fatal> {
    let runs = read::runs(file, drawing.service.as_deref()).map_err(Fatal::Mistake)?;
    let (tally, played) = play::with_timeline(&runs, *timings);
    let picture = timeline::draw(&played, drawing, Style::of_stdout(env)).map_err(Fatal::Mistake)?;
    if drawing.svg {
        return Ok(picture);
    }
    Ok(format!("{picture}\n{}", advice::report(&runs, *timings, tally)))
}

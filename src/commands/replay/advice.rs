//! Tries timings around the given ones, and says which serve best.

use std::fmt::Write as _;
use std::thread;
use std::time::Duration;

use super::play::{self, Tally, Timings};
use super::read::RecordedRun;
use crate::config::{Damping, Window, duration};

/// What each thing costs, in seconds in which a failing instance is listed.
const RESTART: f64 = 30.0;
const EMPTY_START: f64 = 300.0;
const SECOND_UNLISTED: f64 = 0.25;
/// Other timings are recommended only if they cost less than this share of the given ones.
const WORTH_A_CHANGE: f64 = 0.95;
/// Each timing is tried at these multiples of its value.
const FACTORS: [f64; 3] = [0.5, 2.0, 5.0];

pub const UNDAMPED: Timings =
    Timings { damping: Damping::OFF, settle: Window { min: Duration::ZERO, max: Duration::ZERO } };

#[derive(Clone, Copy)]
enum Knob {
    Rise,
    Fall,
    Hold,
    Settle,
}

const KNOBS: [Knob; 4] = [Knob::Rise, Knob::Fall, Knob::Hold, Knob::Settle];

impl Knob {
    fn of(self, timings: Timings) -> Duration {
        match self {
            Self::Rise => timings.damping.rise,
            Self::Fall => timings.damping.fall,
            Self::Hold => timings.damping.hold,
            Self::Settle => timings.settle.min,
        }
    }

    fn set(self, mut timings: Timings, value: Duration) -> Timings {
        match self {
            _ if value == self.of(timings) => {}
            Self::Rise => timings.damping.rise = value,
            Self::Fall => timings.damping.fall = value,
            Self::Hold => timings.damping.hold = value,
            Self::Settle => timings.settle = Window { min: value, max: value * 10 },
        }
        timings
    }

    /// A timing that is off is tried around its default. Each value is one that a flag can say in few digits.
    fn around(self, given: Timings) -> [Timings; FACTORS.len()] {
        let usual = Timings { damping: Damping::default(), settle: Window::BEFORE_RESTART };
        let middle = if self.of(given).is_zero() { self.of(usual) } else { self.of(given) };
        FACTORS.map(|factor| {
            self.set(given, duration::parse(&duration::display(middle.mul_f64(factor))).unwrap_or(middle))
        })
    }
}

/// The table, and the recommendation. `own` is the tally of the `given` timings.
pub fn report(runs: &[RecordedRun], given: Timings, own: Tally) -> String {
    let grid: Vec<_> = [UNDAMPED].into_iter().chain(KNOBS.into_iter().flat_map(|knob| knob.around(given))).collect();
    let mut rows: Vec<_> = grid.iter().copied().zip(tally_all(runs, &grid)).collect();
    let undamped = rows.remove(0);
    let is_better = |tally: &Tally| cost(tally) < cost(&own) * WORTH_A_CHANGE;

    let mut combined = given;
    for (knob, tried) in KNOBS.into_iter().zip(rows.chunks(FACTORS.len())) {
        if let Some((timings, _)) = cheapest(tried).filter(|(_, tally)| is_better(tally)) {
            combined = knob.set(combined, knob.of(timings));
        }
    }
    if combined != given && !grid.contains(&combined) {
        rows.push((combined, play::tally(runs, combined)));
    }
    let best = cheapest(&rows).filter(|(_, tally)| is_better(tally));

    let mut text = format!("{:51}{:>7}{:>11}{:>11}\n", "", "empty", "failing,", "passing,");
    let heads = ["rise", "fall", "hold", "settle", "restarts", "starts", "listed", "not listed"];
    text += &table_line("", heads.map(str::to_owned));
    text += &row("no damping", undamped);
    text += &row("given", (given, own));
    for tried in rows {
        text += &row(if Some(tried) == best { "best" } else { "" }, tried);
    }
    let _ = match best {
        Some((timings, tally)) => {
            writeln!(text, "\nRecommended: {}\nBeside the given timings:\n{}", flags(timings), trade(own, tally))
        }
        None => writeln!(
            text,
            "\nRecommended: {}\nNothing that was tried does clearly better than these. Beside no damping:\n{}",
            flags(given),
            trade(undamped.1, own)
        ),
    };
    text
}

fn tally_all(runs: &[RecordedRun], grid: &[Timings]) -> Vec<Tally> {
    let share = grid.len().div_ceil(thread::available_parallelism().map_or(1, usize::from));
    let tally = |part: &[Timings]| part.iter().map(|timings| play::tally(runs, *timings)).collect::<Vec<_>>();
    thread::scope(|scope| {
        let start = |part| (part, thread::Builder::new().spawn_scoped(scope, move || tally(part)));
        let workers: Vec<_> = grid.chunks(share).map(start).collect();
        let mut tallies = Vec::new();
        for (part, worker) in workers {
            tallies.extend(worker.ok().and_then(|worker| worker.join().ok()).unwrap_or_else(|| tally(part)));
        }
        tallies
    })
}

fn cost(tally: &Tally) -> f64 {
    RESTART * tally.restarts as f64
        + EMPTY_START * tally.empty_starts as f64
        + tally.failing_listed.as_secs_f64()
        + SECOND_UNLISTED * tally.passing_unlisted.as_secs_f64()
}

fn cheapest(rows: &[(Timings, Tally)]) -> Option<(Timings, Tally)> {
    rows.iter().copied().min_by(|a, b| cost(&a.1).total_cmp(&cost(&b.1)))
}

fn row(label: &str, (timings, tally): (Timings, Tally)) -> String {
    let [rise, fall, hold, settle] = KNOBS.map(|knob| duration::display(knob.of(timings)));
    let [restarts, empty, failing, passing] = figures(tally);
    table_line(label, [rise, fall, hold, settle, restarts, empty, failing, passing])
}

fn table_line(label: &str, [rise, fall, hold, settle, restarts, empty, failing, passing]: [String; 8]) -> String {
    format!("{label:11}{rise:>7}{fall:>7}{hold:>8}{settle:>8}{restarts:>10}{empty:>7}{failing:>11}{passing:>11}\n")
}

fn figures(tally: Tally) -> [String; 4] {
    let seconds = |time: Duration| format!("{:.0}s", time.as_secs_f64());
    [
        tally.restarts.to_string(),
        tally.empty_starts.to_string(),
        seconds(tally.failing_listed),
        seconds(tally.passing_unlisted),
    ]
}

fn flags(timings: Timings) -> String {
    let [rise, fall, hold, mut settle] = KNOBS.map(|knob| duration::display(knob.of(timings)));
    if timings.settle.max != timings.settle.min * 10 {
        settle += &format!(":{}", duration::display(timings.settle.max));
    }
    let floor = timings.damping.floor;
    let floor = if floor == Damping::OFF.floor { String::new() } else { format!(" --floor {floor}") };
    format!("--rise {rise} --fall {fall} --hold {hold} --settle {settle}{floor}")
}

fn trade(before: Tally, after: Tally) -> String {
    let names = ["restarts", "starts with an empty list", "a failing instance is listed", "a passing one is not"];
    let mut lines = Vec::new();
    for (name, (before, after)) in names.into_iter().zip(figures(before).into_iter().zip(figures(after))) {
        if before != after {
            lines.push(format!("  {name}: {after} instead of {before}"));
        }
    }
    if lines.is_empty() { "  no difference, as the recording holds no flap".to_owned() } else { lines.join("\n") }
}

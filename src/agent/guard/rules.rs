//! Whether Nomad has dropped a task's restart or signal, judged by the task's events and the times of its files alone.
//!
//! Nomad handles a task's renders in passes, one at a time. A pass loads the env files, sleeps for up to the splay, and
//! asks for a restart, which blocks until the old process is gone. If the task is starting at that moment, the request
//! is dropped. The new process is then stale if its environment was made before the pass loaded the file, or if it read
//! another file before that was rendered.

use jiff::{SignedDuration, Timestamp};

/// From the time that a file bears to the moment when Nomad has put it in place and begun a pass.
const RENDER_LAG: SignedDuration = SignedDuration::from_millis(300);
/// How long Nomad's own restart may take to show at its servers.
const REPORT_LAG: SignedDuration = SignedDuration::from_secs(2);
/// So many times of each file are remembered.
const RENDERS_KEPT: usize = 8;
/// A task that changes its own file as it starts would look stale after each restart.
const MOST_IN_A_ROW: u32 = 3;

/// A template block that restarts or signals its task.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// As the job has it.
    pub destination: String,
    pub is_env: bool,
    /// Unset: it restarts the task.
    pub signal: Option<String>,
    pub splay: SignedDuration,
}

/// The present run of a task that is not stopping.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunFacts {
    /// How many runs came before.
    pub number: u64,
    /// Its environment was made after `began`, and its process has existed since before `started`.
    pub began: Timestamp,
    pub started: Timestamp,
    /// Nomad rendered every block as a part of this start.
    pub is_rendered_anew: bool,
    /// When the driver first spoke of this start, by when the environment was made.
    pub driver_at: Option<Timestamp>,
    /// The restarts that passes have asked for, oldest first.
    pub restarts: Vec<TemplateRestart>,
    /// Whether somebody has asked for a restart, or sent a signal, since it started.
    pub is_restarted: bool,
    pub is_signalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TemplateRestart {
    pub asked: Timestamp,
    /// When the old process was gone, and when the next start began. The pass ended at about these times.
    pub stopped: Timestamp,
    pub resumed: Timestamp,
}

/// A block whose last render the task may have missed.
#[derive(Clone, Debug, PartialEq)]
pub struct Missed {
    pub block: Block,
    pub rendered: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Or Nomad may still act by itself.
    Current,
    /// Each of these needs its signal, or there is one, which needs a restart.
    Stale(Vec<Missed>),
    /// Restarts have not helped.
    Hopeless(Missed),
}

/// What the guard has seen of one task, and done to it.
#[derive(Default)]
pub struct TaskHistory {
    /// Each with the times that its file has had, oldest first.
    blocks: Vec<(Block, Vec<Timestamp>)>,
    /// The last run that the guard has restarted, and how many in a row that makes.
    restarted: Option<(u64, u32)>,
}

/// The bounds of the moment when a pass loaded the env files.
#[derive(Clone, Copy)]
struct Pass {
    earliest: Timestamp,
    latest: Timestamp,
    restart: Option<TemplateRestart>,
}

impl TaskHistory {
    /// Takes the task's blocks, each with the present time of its file, if it has one.
    pub fn observe(&mut self, files: impl IntoIterator<Item = (Block, Option<Timestamp>)>) {
        let mut known = std::mem::take(&mut self.blocks).into_iter();
        for (block, time) in files {
            let mut renders = known.next().filter(|(known, _)| *known == block).map(|(_, it)| it).unwrap_or_default();
            if let Some(time) = time.filter(|time| renders.last() != Some(time)) {
                renders.push(time);
                renders.drain(..renders.len().saturating_sub(RENDERS_KEPT));
            }
            self.blocks.push((block, renders));
        }
    }

    pub fn note_restart(&mut self, run: &RunFacts) {
        self.restarted = Some((run.number, self.in_a_row(run) + 1));
    }

    pub fn judge(&self, now: Timestamp, run: &RunFacts) -> Verdict {
        let splay = self.blocks.iter().map(|(block, _)| block.splay).max().unwrap_or_default();
        let (mut missed, mut nomad_acts_by) = (Vec::new(), run.started);
        for (block, renders) in &self.blocks {
            let Some(&rendered) = renders.last() else { continue };
            if rendered > run.started {
                // Nomad acts on this one by itself, and its restart would serve the other blocks too.
                if block.signal.is_none() {
                    nomad_acts_by = nomad_acts_by.max(rendered);
                }
                continue;
            }
            let seen_by =
                if block.is_env { self.latest_load(rendered, run, splay) } else { after(rendered, RENDER_LAG) };
            let is_missed = if run.is_rendered_anew {
                // The start waited for the first render.
                let is_second = renders.iter().filter(|time| **time >= run.began).count() > 1;
                is_second || run.driver_at.is_some_and(|at| rendered > at)
            } else {
                seen_by >= run.began
            };
            if is_missed && !(block.signal.is_some() && run.is_signalled) {
                nomad_acts_by = nomad_acts_by.max(seen_by);
                missed.push(Missed { block: block.clone(), rendered });
            }
        }
        if missed.is_empty() || run.is_restarted || now < after(nomad_acts_by, splay.saturating_add(REPORT_LAG)) {
            return Verdict::Current;
        }
        match missed.iter().find(|it| it.block.signal.is_none()) {
            Some(it) if self.in_a_row(run) >= MOST_IN_A_ROW => Verdict::Hopeless(it.clone()),
            Some(it) => Verdict::Stale(vec![it.clone()]),
            None => Verdict::Stale(missed),
        }
    }

    /// How many of the runs just before this one the guard has ended.
    fn in_a_row(&self, run: &RunFacts) -> u32 {
        self.restarted.filter(|(number, _)| number + 1 == run.number).map_or(0, |(_, count)| count)
    }

    /// The latest moment at which Nomad may have loaded what was rendered at `rendered`. It plays the passes again.
    fn latest_load(&self, rendered: Timestamp, run: &RunFacts, splay: SignedDuration) -> Timestamp {
        let all = self.blocks.iter().flat_map(|(_, renders)| renders).copied();
        // Those that a start has waited for cause no pass, but taking them for causes only errs on the safe side.
        let mut renders: Vec<_> = all.filter(|time| *time <= rendered).collect();
        renders.sort_unstable();
        let mut last: Option<Pass> = None;
        for time in renders {
            if last.is_some_and(|pass| after(time, RENDER_LAG) <= pass.earliest) {
                continue;
            }
            let (mut earliest, mut latest) = (time, after(time, RENDER_LAG));
            let blocking = run.restarts.iter().copied().find(|it| it.asked < time && time <= it.resumed);
            let blocking = blocking.or(last.and_then(|pass| pass.restart).filter(|it| time <= it.resumed));
            if let Some(restart) = blocking {
                earliest = earliest.max(restart.stopped);
                latest = after(restart.resumed, RENDER_LAG);
            } else if let Some(pass) = last.filter(|pass| pass.restart.is_none()) {
                latest = latest.max(after(pass.latest.min(latest), splay));
            }
            let is_its_own = |it: &TemplateRestart| {
                it.asked >= time
                    && it.asked <= after(latest, splay)
                    && blocking.is_none_or(|other| it.asked > other.asked)
            };
            let restart = run.restarts.iter().copied().find(is_its_own);
            last = Some(Pass { earliest, latest: restart.map_or(latest, |it| it.asked.min(latest)), restart });
        }
        last.map_or(rendered, |pass| pass.latest)
    }
}

fn after(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

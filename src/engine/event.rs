//! What goes into the engine, and what comes out.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

use super::damp::Instances;
use super::generation::Generation;
use super::id::{JobId, TargetId, TemplateId};
use super::output::RenderedOutput;
use super::render::{RenderRequest, RenderResult};
use crate::config::{self, Command, Config};
use crate::model::{Answer, Query, SpawnId, SupervisorEvent, SupervisorRequest, TaskEvent, Update, Vars, WatchId};
use crate::template::Inputs;

#[derive(Debug)]
pub enum Event {
    /// The time that `poll_timeout` gave has come.
    Tick,
    Update(WatchId, Update),
    /// A pass that looks ahead waits for this. Answered by `Supply`, unless the pass gives up first.
    Asked(TemplateId, Query),
    Rendered(Vec<RenderResult>),
    Staged(TargetId, Result<(), CommitError>),
    /// For each request, whether its command is owed: its files changed, or an earlier becalm died owing it. It is
    /// `Invalid` if a validator could judge the files only in place, and the old ones are back.
    Published(TargetId, Result<Vec<bool>, CommitError>),
    /// A destination no longer holds what was written to it.
    Tampered(TemplateId),
    Task(SpawnId, TaskEvent),
    Supervisor(SupervisorEvent),
    Ran(JobId, Result<(), String>),
    SlotGranted(JobId),
    Signal(Signal),
    /// It has a task if, and only if, the first config had one.
    Reconfigured(Box<Config>),
}

/// Why staged files can't go live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CommitError {
    Invalid(String),
    Disk(String),
}

impl fmt::Display for CommitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(cause) | Self::Disk(cause)) = self;
        f.write_str(cause)
    }
}

/// One template's part of a commit.
#[derive(Clone, Debug)]
pub struct StageRequest {
    pub template: TemplateId,
    pub spec: Arc<config::Template>,
    pub made: RenderedOutput,
    /// Of the items that the output lacks, only these are removed, as the others may be lacking for a refused lookup.
    /// Unset: all are.
    pub removable: Option<BTreeSet<String>>,
}

/// The outputs of a command's templates.
#[derive(Clone, Debug)]
pub struct CommandChanges {
    /// When it last succeeded. Unset if that is not known.
    pub before: Option<Vec<RenderedOutput>>,
    pub after: Vec<RenderedOutput>,
}

#[derive(Clone, Debug)]
pub enum Purpose {
    AfterCommit(CommandChanges),
    PreStop,
    Ready,
}

#[derive(Debug)]
pub enum Effect {
    Watch(WatchId, Query),
    Unwatch(WatchId),
    /// Answered by `Rendered`.
    Render {
        requests: Vec<RenderRequest>,
        /// All but the host, the time and the seed.
        inputs: Inputs,
    },
    Supply(TemplateId, Answer),
    /// The data of the pass under way is outdated. It is still answered, but need not be finished.
    CancelRender(TemplateId),
    /// A reload has dropped or replaced this template.
    Forget(TemplateId),
    /// Stage and validate. Answered by `Staged`, which is followed by `Publish` or `Discard` if all went well.
    Stage(TargetId, Vec<StageRequest>),
    /// Answered by `Published`.
    Publish(TargetId),
    Discard(TargetId),
    /// These templates' command is no longer owed. To be done before the target's next `Stage`.
    ClearOwed(TargetId, Vec<Arc<config::Template>>),
    /// Answered by `Ran`, unless it is cancelled.
    Run {
        job: JobId,
        command: Command,
        purpose: Purpose,
        /// For the commands that concern the task, its rendered variables.
        vars: Arc<Vars>,
        generation: u64,
    },
    Cancel(JobId),
    Spawn {
        id: SpawnId,
        task: Arc<config::Task>,
        vars: Arc<Vars>,
        generation: u64,
    },
    /// Whether the task could be spawned now. Answered by `Ran`.
    CheckSpawn {
        job: JobId,
        task: Arc<config::Task>,
        vars: Arc<Vars>,
    },
    SignalLeader(SpawnId, Signal),
    SignalGroup(SpawnId, Signal),
    /// In place of the three above, for a task that an external supervisor runs.
    Supervisor(SupervisorRequest),
    /// Answered by `SlotGranted`. The slot is then kept until `ReleaseSlot`, which also withdraws a request.
    TakeSlot(JobId),
    ReleaseSlot,
    Note(Note),
    Generation(Box<Generation>),
    /// What would have been a generation, and why it is none.
    Rejected(Box<Generation>, String),
    /// News of a list of instances, by the query as its readers wrote it.
    Health(Query, Health),
    /// Every target has its first generation, and the task has started.
    Ready,
    /// The last effect.
    Exit(u8),
}

#[derive(Clone, Debug)]
pub enum Health {
    /// Every instance, as the server has just given them. See [`Update::AfterUpset`].
    Reported {
        instances: Instances,
        is_upset: bool,
    },
    Unreachable,
    /// What its readers now see.
    Shown(Instances),
    /// Nobody reads it any more.
    Ended,
}

/// A line for the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub level: Level,
    pub topic: Topic,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Source,
    Damping,
    /// A flap, or a change that was undone, that cost nothing.
    Absorbed,
    Wait,
    Template,
    Commit,
    Command,
    Task,
    Config,
    /// What an operator has asked for.
    Control,
}

impl Topic {
    pub const OF_ERRORS: [Self; 7] =
        [Self::Source, Self::Wait, Self::Template, Self::Commit, Self::Command, Self::Task, Self::Config];

    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Damping => "damping",
            Self::Absorbed => "absorbed",
            Self::Wait => "wait",
            Self::Template => "template",
            Self::Commit => "commit",
            Self::Command => "command",
            Self::Task => "task",
            Self::Config => "config",
            Self::Control => "control",
        }
    }
}

/// What every part of the engine needs in order to act: the queue of effects, fresh ids, and seeded rng.
pub(super) struct Outbox {
    pub effects: VecDeque<Effect>,
    last_id: u64,
    rng: fastrand::Rng,
}

impl Outbox {
    pub fn new(seed: u64) -> Self {
        Self { effects: VecDeque::new(), last_id: 0, rng: fastrand::Rng::with_seed(seed) }
    }

    pub fn push(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A random part of `most`.
    pub fn splay(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.rng.f64())
    }

    pub fn note(&mut self, level: Level, topic: Topic, message: String) {
        self.push(Effect::Note(Note { level, topic, message }));
    }

    pub fn info(&mut self, topic: Topic, message: String) {
        self.note(Level::INFO, topic, message);
    }

    pub fn warn(&mut self, topic: Topic, message: String) {
        self.note(Level::WARN, topic, message);
    }

    pub fn error(&mut self, topic: Topic, message: String) {
        self.note(Level::ERROR, topic, message);
    }
}

//! The one loop: events go into the engine, and its effects are carried out. Nothing here waits for a disk, a server
//! or a template; such work is done elsewhere and reports back.

mod batching;
mod changes;
mod children;
mod commit;
mod guard;
mod inspect;
pub mod nomad_task;
mod operator;
mod print;
pub mod record;
mod reload;
mod reloading;
mod render;
mod report;
mod slots;
mod state;
mod validate;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::Instant;
use tracing::Level;

use self::batching::{Batching, after};
use self::children::Children;
use self::commit::{CommitOrder, Commits};
use self::guard::Guard;
pub use self::inspect::inspect;
use self::nomad_task::first_start::FirstStart;
use self::nomad_task::{NomadSupervisor, shared};
use self::operator::Controls;
use self::reload::{claim, effective, external};
use self::render::Renderer;
use self::report::{Report, Reports};
use self::slots::Slots;
use self::state::StateSaver;
use crate::config::{Config, Delivery, Fatal, Loaded};
use crate::engine::status::{Detail, Refused, Status};
use crate::engine::{CommitError, Effect, Engine, Event, Generation, PinReason, Setup, StageRequest, Time};
use crate::fleet::slot::{self, RestartSlots};
use crate::model::{Query, SpawnId, SupervisorEvent, SupervisorRequest, TaskEvent, Update, Vars, WatchId};
use crate::os::files::{self, Claims};
use crate::os::heap;
use crate::os::listeners::Listeners;
use crate::os::process::Processes;
use crate::os::service::{self, PidFile, ServicePhase, Watchdog};
use crate::os::signals::{self, Signals};
use crate::source::{Sink, Sources};
use crate::telemetry::health::{Act, ListKey};
use crate::telemetry::log;
use crate::telemetry::redact::Words;
use crate::telemetry::status::Question;
use crate::template::{Host, STACK_SIZE};

/// How long the exit waits for a worker thread, so that one which is staging can remove its files.
const WORKERS_AT_EXIT: Duration = Duration::from_millis(250);

/// More work than this waits its turn, as each thread counts against the process limit.
const MAX_WORKERS: usize = 10;
/// Once the process limit is reached, a worker that had ended could not be replaced.
const WORKER_KEEP_ALIVE: Duration = Duration::from_secs(365 * 24 * 3600);

const LAST_WRITES: Duration = Duration::from_secs(1);

struct Inbox {
    signals: Signals,
    task: UnboundedReceiver<(SpawnId, TaskEvent)>,
    reports: UnboundedReceiver<Report>,
    updates: UnboundedReceiver<(WatchId, Update)>,
}

struct Daemon {
    loaded: Loaded,
    engine: Engine,
    started: Instant,
    sources: Sources,
    renderer: Renderer,
    commits: Commits,
    guard: Guard,
    children: Children,
    /// Set with `--nomad-task`.
    supervisor: Option<NomadSupervisor>,
    first_start: Option<FirstStart>,
    /// The environment as becalm got it. Templates may see another.
    own_env: Vars,
    saver: Option<StateSaver>,
    slots: Slots,
    listeners: Listeners,
    reports: Reports,
    reloads: reload::ReloadQueue,
    /// Why the last reload was refused.
    reload_fault: Option<String>,
    ready: bool,
    /// A reload has dropped a template, and perhaps its target.
    has_forgotten: bool,
    /// `--diff` has printed something.
    has_diff: Arc<AtomicBool>,
    claims: Claims,
    pid_file: Option<PidFile>,
}

/// Runs until the work is done or becalm is stopped, and returns the exit status.
pub fn run(loaded: Loaded, host: Host) -> Result<u8, Fatal> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_stack_size(STACK_SIZE)
        .max_blocking_threads(MAX_WORKERS)
        .thread_keep_alive(WORKER_KEEP_ALIVE)
        .build();
    let runtime = runtime.map_err(|error| Fatal::Failure(format!("cannot start: {error}")))?;
    // Boxed, or each call on the way in would keep a copy of it on the stack.
    let (result, pid_file) = runtime.block_on(Box::pin(async {
        let _trimming = heap::start();
        match Daemon::start(loaded, host) {
            Ok((mut daemon, inbox)) => {
                let result = daemon.serve(inbox).await;
                // The exit frees the memory and the locks at once.
                std::mem::forget((daemon.engine, daemon.claims));
                (result, daemon.pid_file)
            }
            Err(fatal) => (Err(fatal), None),
        }
    }));
    runtime.shutdown_timeout(WORKERS_AT_EXIT);
    drop(pid_file);
    result
}

impl Daemon {
    fn start(loaded: Loaded, mut host: Host) -> Result<(Self, Inbox), Fatal> {
        let config = effective(&loaded.config);
        let failure = Fatal::Failure;
        let signals = signals::listen().map_err(|error| failure(format!("cannot handle signals: {error}")))?;
        let has_child = config.task.as_ref().is_some_and(|task| task.external.is_none());
        let (processes, task) = Processes::start().map_err(|error| failure(format!("cannot start: {error}")))?;
        log::init(&config.log, files::open_to_append).map_err(failure)?;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

        let claims = claim(&config).map_err(failure)?;
        let pid_file = config.process.pid_file.as_deref().map(PidFile::create).transpose().map_err(failure)?;
        let (saver, memory) = StateSaver::open(&config, &host.env).map_err(failure)?.unzip();
        let (sink, updates) = Sink::channel();
        let sources = Sources::new(&config, sink, processes.clone())?;
        let slots = RestartSlots::start(slot::Settings::new(&config).map_err(Fatal::Mistake)?);

        let (sender, reports_in) = mpsc::unbounded_channel();
        let reports = Reports(sender);
        let children = Children::new(processes, &config, reports.clone()).map_err(Fatal::Mistake)?;
        let (started, observed) = (Instant::now(), reports.clone());
        let report = move |event| observed.event(Event::Supervisor(event));
        let supervisor =
            external(&config).map(|task| NomadSupervisor::start(&config, task, &host.env, started, report));
        let supervisor = supervisor.transpose().map_err(Fatal::Mistake)?;
        let own_env = host.env.clone();
        if supervisor.is_some() {
            host.env = shared::template_env(host.env);
        }
        let renderer = Renderer::new(host, has_child, reports.clone());
        let asked = reports.clone();
        let ask = move |question| asked.send(Report::Asked(question));
        let listeners = Listeners::start(&config, &renderer.host, &own_env, ask).map_err(failure)?;
        let first_start = external(&config).and_then(|task| FirstStart::of(&task.name, &own_env));
        let mut memory = memory.unwrap_or_default();
        if first_start.is_some() {
            // A sticky disk has brought the state from an earlier allocation, perhaps of another version of the job.
            memory.pins.retain(|pin| matches!(pin.reason, PinReason::Kept { .. }));
        }
        let setup = Setup {
            seed: fastrand::u64(..),
            variable_budget: config.task.as_ref().map_or(usize::MAX, children::variable_budget),
            memory,
        };
        let daemon = Self {
            started,
            sources,
            renderer,
            commits: Commits::new(reports.clone()),
            guard: Guard::new(!config.once && config.delivery == Delivery::Write, reports.clone()),
            children,
            supervisor,
            first_start,
            own_env,
            saver,
            slots: Slots::new(slots, reports.clone()),
            listeners,
            reports,
            reloads: reload::ReloadQueue::default(),
            reload_fault: None,
            ready: false,
            has_forgotten: false,
            has_diff: Arc::default(),
            claims,
            pid_file,
            engine: Engine::new(config, setup),
            loaded,
        };
        Ok((daemon, Inbox { signals, task, reports: reports_in, updates }))
    }

    async fn serve(&mut self, mut inbox: Inbox) -> Result<u8, Fatal> {
        let timer = tokio::time::sleep_until(self.started);
        tokio::pin!(timer);
        let mut watchdog = Watchdog::from_env();
        let mut batching = Batching::default();
        loop {
            let next_feed = watchdog.as_mut().map(|watchdog| watchdog.feed_if_due(self.now()));
            while let Some(effect) = self.engine.poll_effect() {
                if let Effect::Exit(status) = effect {
                    if let Some(first) = &self.first_start
                        && let Some(cause) = &first.last_error
                        && status != 0
                    {
                        first.fail(cause);
                    }
                    self.finish().await;
                    let differs = self.loaded.config.fails_on_diff && self.has_diff.load(Ordering::Relaxed);
                    return Ok(status.max(u8::from(differs)));
                }
                self.carry_out(effect)?;
            }
            if std::mem::take(&mut self.has_forgotten) {
                self.guard.drop_forgotten_targets();
                self.commits.drop_idle_workers();
                if let Some(history) = &mut self.listeners.history {
                    history.retain_targets(&self.engine.target_names().collect());
                }
            }
            let next_look = self.look_at_first_start();
            let pause = batching.count(self.now(), self.loaded.config.templates.len()).map(|at| self.started + at);
            let next_save = self.saver.as_ref().and_then(StateSaver::due);
            let wake = [self.engine.poll_timeout(), next_save, next_feed, next_look];
            let wake = wake.into_iter().flatten().min().map(|at| self.started + at);
            if let Some(wake) = wake.filter(|wake| *wake != timer.deadline() || timer.is_elapsed()) {
                timer.as_mut().reset(wake);
            }
            tokio::select! {
                biased;
                signal = inbox.signals.recv() => self.signalled(signal),
                Some((id, event)) = inbox.task.recv() => self.handle(Event::Task(id, event)),
                Some(report) = after(pause, inbox.reports.recv()) => self.receive(report),
                Some((id, update)) = after(pause, inbox.updates.recv()) => self.receive(Report::Update(id, update)),
                () = &mut timer, if wake.is_some() => self.handle(Event::Tick),
            }
            // Whatever has arrived is decided on, and rendered, together.
            for _ in 0..inbox.reports.len() {
                if let Ok(report) = inbox.reports.try_recv() {
                    self.receive(report);
                }
            }
            while let Ok((id, update)) = inbox.updates.try_recv() {
                self.receive(Report::Update(id, update));
            }
            let now = self.now();
            if let Some(saver) = &mut self.saver {
                saver.save_if_due(now, &self.engine);
            }
        }
    }

    /// Returns when to call it again.
    fn look_at_first_start(&mut self) -> Option<Time> {
        let now = self.now();
        if self.first_start.as_ref()?.next_look() <= now {
            let status = self.status(Detail::Values);
            self.first_start.as_mut()?.look(now, &status);
        }
        self.first_start.as_ref().map(FirstStart::next_look)
    }

    fn now(&self) -> Time {
        self.started.elapsed()
    }

    fn handle(&mut self, event: Event) {
        self.engine.handle(self.now(), event);
    }

    fn signalled(&mut self, signal: Signal) {
        let process = &self.loaded.config.process;
        if process.reload_signal == Some(signal) {
            return self.reload();
        }
        if process.stop_signals.contains(&signal) {
            service::notify(ServicePhase::Stopping);
        }
        self.handle(Event::Signal(signal));
    }

    fn receive(&mut self, report: Report) {
        heap::note_work();
        match report {
            Report::Event(event) => {
                match event {
                    Event::SlotGranted(job) => self.slots.granted(job),
                    Event::Supervisor(SupervisorEvent::Admitted { .. }) => self.first_start = None,
                    _ => {}
                }
                self.handle(event);
            }
            Report::ChecksPassed => self.slots.checks_passed(),
            Report::Update(id, update) => {
                let now = self.now();
                if let Some(saver) = &mut self.saver {
                    saver.answers_changed(now);
                }
                self.handle(Event::Update(id, update));
            }
            Report::Stamped(stamps) => self.guard.stamped(stamps),
            Report::Touched(path) => self.guard.touched(&path),
            Report::Claimed(path, claim) => _ = self.claims.entry(path).and_modify(|old| *old = claim),
            Report::Verified { template, check, intact } => {
                if self.guard.is_tampered(template, check, intact) {
                    self.handle(Event::Tampered(template));
                }
            }
            Report::Asked(Question::IsReady(reply)) => _ = reply.send(self.engine.is_ready()),
            Report::Asked(Question::Everything(detail, reply)) => {
                let history = self.listeners.history.clone().unwrap_or_default();
                let _ = reply.send((self.status(detail), history));
            }
            Report::Asked(Question::Health(reply)) => _ = self.listeners.health.clone().map(|it| reply.send(it)),
            Report::Asked(Question::Call { call, by, reply }) => {
                let (now, config, host) = (self.now(), &self.loaded.config, &self.renderer.host);
                let controls = Controls { now, config, host, engine: &mut self.engine, sources: &mut self.sources };
                let result = controls.call(call, &by);
                // A pause that has been confirmed must outlast a crash.
                match &mut self.saver {
                    Some(saver) => saver.save_then(now, &self.engine, move || _ = reply.send(result)),
                    None => _ = reply.send(result),
                }
            }
            Report::ReloadRead(reload) => self.reload_read(reload),
            Report::Reloaded(result) => self.reloaded(result),
        }
    }

    fn status(&self, detail: Detail) -> Status {
        let faults = [("config", self.reload_fault.clone()), ("data", self.sources.rejected_input())];
        let shown =
            |cause| if detail == Detail::Values { cause } else { "it has a mistake, which the log names".to_owned() };
        let refused = faults
            .into_iter()
            .filter_map(|(file, cause)| Some(Refused { file: file.to_owned(), cause: shown(cause?) }));
        let mut status = self.engine.status(self.now(), detail);
        if let Some(task) = &mut status.task
            && self.slots.awaits_checks()
        {
            task.restart_slot = "held".to_owned();
        }
        Status { refused: refused.collect(), share: self.sources.sharing(), ..status }
    }

    fn carry_out(&mut self, effect: Effect) -> Result<(), Fatal> {
        match effect {
            Effect::Watch(id, query) => self.watch(id, query)?,
            Effect::Unwatch(id) => self.sources.unwatch(id),
            Effect::Render { requests, inputs } => self.renderer.render(requests, inputs),
            Effect::Supply(template, answer) => self.renderer.supply(template, answer),
            Effect::CancelRender(template) => self.renderer.cancel(template),
            Effect::Forget(template) => {
                self.renderer.forget(template);
                self.guard.forget(template);
                self.has_forgotten = true;
            }
            Effect::Stage(target, requests) => {
                if let Some(cause) = external(&self.loaded.config).and_then(|task| shared::refusal(task, &requests)) {
                    self.reports.event(Event::Staged(target, Err(CommitError::Invalid(cause))));
                    return Ok(());
                }
                let left = self.guard.staging(target, &requests);
                let config = &self.loaded.config;
                let answers = matches!(config.delivery, Delivery::Snapshot { .. }).then(|| self.engine.snapshot());
                let printer = print::Printer {
                    delivery: config.delivery,
                    has_task: config.task.is_some(),
                    answers,
                    host: self.renderer.host.clone(),
                    has_diff: self.has_diff.clone(),
                };
                let validator = requests.iter().any(|it| it.spec.validate.is_some()).then(|| self.validator(&requests));
                self.commits.order(target, CommitOrder::Stage { requests, left, printer, validator });
            }
            Effect::Publish(target) => {
                self.guard.publishing(target);
                self.commits.order(target, CommitOrder::Publish);
            }
            Effect::Discard(target) => self.commits.order(target, CommitOrder::Discard),
            Effect::ClearOwed(target, templates) => self.commits.order(target, CommitOrder::ClearOwed(templates)),
            Effect::Run { job, command, purpose, vars, generation } => {
                self.children.run(job, command, purpose, &vars, generation);
            }
            Effect::Cancel(job) => self.children.cancel(job),
            Effect::Spawn { id, task, vars, generation } => {
                self.listeners.acted(if self.ready { Act::Restart } else { Act::Start });
                self.children.spawn(id, &task, &vars, generation);
            }
            Effect::CheckSpawn { job, task, vars } => self.children.check_spawn(job, &task, &vars),
            Effect::SignalLeader(id, signal) => self.children.processes().signal_leader(id, signal),
            Effect::SignalGroup(id, signal) => self.children.processes().signal_group(id, signal),
            Effect::Supervisor(request) => {
                if matches!(request, SupervisorRequest::Restart(_)) {
                    self.listeners.acted(Act::Restart);
                }
                if let Some(supervisor) = &self.supervisor {
                    supervisor.request(request);
                }
            }
            Effect::TakeSlot(job) => self.slots.take(job),
            Effect::ReleaseSlot => {
                let has_ready = self.loaded.config.task.as_ref().is_some_and(|task| task.ready.is_some());
                self.slots.release(if has_ready { None } else { self.supervisor.as_ref() });
            }
            Effect::Note(note) => {
                if let Some(first) = &mut self.first_start
                    && note.level == Level::ERROR
                {
                    first.last_error = Some(note.message.clone());
                }
                self.listeners.note(&note);
            }
            Effect::Generation(generation) => {
                let now = self.now();
                if let Some(saver) = &mut self.saver {
                    saver.generation_changed(now);
                }
                log_generation(&generation, &self.loaded.config);
                self.listeners.generation(*generation, |target| self.engine.live_outputs(target));
            }
            Effect::Rejected(generation, cause) => self.listeners.rejected(*generation, cause),
            Effect::Health(query, health) => self.listeners.health_changed(&ListKey { query, caller: 0 }, &health),
            Effect::Ready => {
                self.ready = true;
                service::notify(ServicePhase::Ready);
            }
            Effect::Exit(_) => {}
        }
        Ok(())
    }

    fn validator(&mut self, requests: &[StageRequest]) -> validate::Validator {
        // The engine may have moved on from what it asked to be staged.
        let staged = requests.iter().map(|it| (&*it.spec, &it.made.output)).filter(|(_, output)| !output.is_public());
        let (specs, secrets): (Vec<_>, Vec<_>) =
            self.engine.secret_outputs().chain(staged).map(|(it, made)| (it.clone(), made.clone())).unzip();
        let answers = if secrets.is_empty() { Arc::default() } else { self.engine.snapshot() };
        let words = Box::new(move || Words::new(&specs.iter().collect::<Vec<_>>(), answers.iter()));
        validate::Validator { runner: self.children.runner(), secrets, words }
    }

    /// A server's settings are first put to use here. A mistake in them ends becalm only if it has not started yet.
    fn watch(&mut self, id: WatchId, query: Query) -> Result<(), Fatal> {
        match self.sources.watch(id, query) {
            Err(mistakes) if !self.ready => Err(mistakes.into()),
            Err(mistakes) => {
                self.reports.send(Report::Update(id, Update::Refused(mistakes.message)));
                Ok(())
            }
            Ok(()) => Ok(()),
        }
    }

    /// Gives the last writes and the restart slot a moment. Each is also put right without that, in time.
    async fn finish(&mut self) {
        let now = self.now();
        let saved = async {
            if let Some(saver) = self.saver.take() {
                saver.close(now, &self.engine).await;
            }
        };
        let servers = async {
            tokio::join!(self.slots.pool.close(), self.sources.close());
            crate::client::log_out().await;
        };
        let _ = tokio::time::timeout(LAST_WRITES, async { tokio::join!(saved, servers, self.commits.close()) }).await;
        crate::client::nomad_task::outlast_queries().await;
    }
}

fn log_generation(record: &Generation, config: &Config) {
    let (topic, target, generation) = ("generation", &*record.target, record.number);
    // A program that is asked for one render, and has nothing to report, says nothing.
    if config.once && config.task.is_none() || config.delivery != Delivery::Write {
        tracing::debug!(topic, target, generation, "{record}");
    } else {
        tracing::info!(topic, target, generation, "{record}");
    }
}

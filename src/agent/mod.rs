//! `becalm agent`: Consul's HTTP API in front, watches and damping behind.
//!
//! A request for passing instances or for the list of services is answered from a damped list, which is read with the
//! caller's own token. Every other request is passed on as it came.

mod callers;
mod encode;
mod feed;
mod front;
mod guard;
mod news;
mod peer;
mod respond;
mod route;
mod state;

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::sync::watch;

use self::callers::Callers;
use self::front::Front;
use self::guard::Guard;
use self::news::{Clock, News};
use self::respond::Responder;
use self::state::StateSaver;
use crate::background::OwnedTask;
use crate::client::Client;
use crate::config::{Config, Fatal, Loaded};
use crate::engine::status::{AgentStatus, Detail, GuardStatus, Status};
use crate::engine::{Action, Generation};
use crate::model::{Server, Vars};
use crate::os::listeners::Listeners;
use crate::os::service::{self, PidFile, ServicePhase, Watchdog};
use crate::os::signals::{self, Signals};
use crate::os::{files, heap};
use crate::telemetry::health::Act;
use crate::telemetry::log;
use crate::telemetry::status::Question;

/// How often the lists that nobody asks for are ended.
const PRUNE_EVERY: Duration = Duration::from_secs(2);

struct Agent {
    config: Config,
    clock: Clock,
    callers: Arc<Callers>,
    front: Front,
    guard: Option<(watch::Receiver<GuardStatus>, OwnedTask)>,
    saver: Option<StateSaver>,
    listeners: Listeners,
    _pid_file: Option<PidFile>,
}

/// Runs until becalm is stopped.
pub fn run(loaded: &Loaded, env: &Vars) -> Result<(), Fatal> {
    // Before anything else opens a descriptor that could be taken for it.
    let passed = service::passed_socket(env).map_err(|error| Fatal::Mistake(format!("systemd's socket: {error}")))?;
    // Each blocked client takes a descriptor or two, and the agent starts no program that a high limit could upset.
    let _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build();
    let runtime = runtime.map_err(|error| Fatal::Failure(format!("cannot start: {error}")))?;
    let result = runtime.block_on(async {
        let _trimming = heap::start();
        let signals = signals::listen().map_err(|error| Fatal::Failure(format!("cannot handle signals: {error}")))?;
        let (agent, news) = Agent::start(loaded, env, passed).await?;
        agent.serve(signals, news).await;
        Ok(())
    });
    runtime.shutdown_background();
    result
}

impl Agent {
    async fn start(
        loaded: &Loaded,
        env: &Vars,
        passed: Option<socket2::Socket>,
    ) -> Result<(Self, UnboundedReceiver<News>), Fatal> {
        let (config, clock) = (loaded.config.clone(), Clock::start());
        let settings = config.agent.clone().unwrap_or_default();
        log::init(&config.log, files::open_to_append).map_err(Fatal::Failure)?;
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let consul = Client::new(Server::Consul, &config.consul.connection).map_err(Fatal::Mistake)?;
        let door = front::open(&config, passed, &consul)?;
        let (sender, news) = mpsc::unbounded_channel();
        let guard = match settings.guard {
            Some(mode) => Some(Guard::start(&config, mode, sender.clone()).await?),
            None => None,
        };
        let (saver, stored) = StateSaver::open(&config, env, &door.address).map_err(Fatal::Failure)?;
        let callers = Arc::new(Callers::new(&config, clock, stored, sender.clone()).map_err(Fatal::Mistake)?);
        let pid_file = config.process.pid_file.as_deref().map(PidFile::create).transpose().map_err(Fatal::Failure)?;
        let ask = move |question| _ = sender.send(News::Asked(question));
        let listeners = Listeners::start(&config, &Arc::default(), env, ask).map_err(Fatal::Failure)?;
        let front = Front::start(door, Responder::new(&config, consul, callers.clone(), clock));
        tracing::info!("serving Consul's API at {}", front.address);
        Ok((Self { config, clock, callers, front, guard, saver, listeners, _pid_file: pid_file }, news))
    }

    async fn serve(mut self, mut signals: Signals, mut news: UnboundedReceiver<News>) {
        service::notify(ServicePhase::Ready);
        let mut watchdog = Watchdog::from_env();
        let mut prune_at = self.clock.now();
        loop {
            let now = self.clock.now();
            if now >= prune_at {
                self.callers.prune();
                prune_at = now + PRUNE_EVERY;
            }
            let next_feed = watchdog.as_mut().map(|watchdog| watchdog.feed_if_due(now));
            let next_save = self.saver.as_mut().map(|saver| saver.save_if_due(now, &self.callers));
            let wake = next_feed.into_iter().chain(next_save).fold(prune_at, Duration::min);
            tokio::select! {
                signal = signals.recv() => if self.config.process.stop_signals.contains(&signal) {
                    tracing::info!("stopping on {signal}");
                    break;
                },
                Some(news) = news.recv() => self.take_in(news),
                () = self.clock.sleep_until(Some(wake)) => {}
            }
        }
        service::notify(ServicePhase::Stopping);
        self.guard = None;
        self.front.close().await;
        if let Some(saver) = self.saver {
            saver.close(&self.callers).await;
        }
    }

    fn take_in(&mut self, news: News) {
        heap::note_work();
        match news {
            News::Note(note) => self.listeners.note(&note),
            News::Generation(generation) => self.record(*generation),
            News::Health(key, health) => self.listeners.health_changed(&key, &health),
            News::Asked(Question::Health(reply)) => _ = self.listeners.health.clone().map(|it| reply.send(it)),
            News::ListsChanged => self.saver.iter_mut().for_each(StateSaver::lists_changed),
            News::Asked(Question::IsReady(reply)) => _ = reply.send(true),
            News::Asked(Question::Everything(detail, reply)) => {
                let history = self.listeners.history.clone().unwrap_or_default();
                let history = if detail == Detail::Values { history } else { history.only_counts() };
                let _ = reply.send((self.status(detail), history));
            }
            News::Asked(Question::Call { reply, .. }) => {
                let _ = reply
                    .send(Err("the agent renders nothing, so it answers only status, why and timeline".to_owned()));
            }
        }
    }

    fn record(&mut self, mut generation: Generation) {
        let counts = self.listeners.history.as_ref().and_then(|it| it.counts.generations.get(&generation.target));
        generation.number = counts.map_or(1, |(count, _)| count + 1);
        tracing::info!(
            topic = "generation",
            target = generation.target,
            generation = generation.number,
            "{generation}"
        );
        if generation.actions.contains(&Action::Restart) {
            self.listeners.acted(Act::Restart);
        }
        self.listeners.generation(generation, |_| Vec::new());
    }

    /// What some token has read is not for `--listen`, which anyone may ask. So that gets no names either.
    fn status(&self, detail: Detail) -> Status {
        let mut queries = self.callers.status();
        let mut guard = self.guard.as_ref().map(|(status, _)| status.borrow().clone());
        if detail == Detail::NamesOnly {
            for query in &mut queries {
                query.cause = None;
                let held = query.held.iter_mut().map(|held| &mut held.instance);
                held.chain([&mut query.query]).for_each(|name| *name = "***".to_owned());
            }
            let tasks = guard.iter_mut().flat_map(|guard| guard.stale.iter_mut().chain(&mut guard.unguarded));
            tasks.for_each(|name| *name = "***".to_owned());
        }
        let (address, connections) = (self.front.address.clone(), self.front.connections());
        Status {
            version: 1,
            ready: true,
            uptime_seconds: self.clock.now().as_millis() as f64 / 1000.0,
            task: None,
            targets: Vec::new(),
            queries,
            refused: Vec::new(),
            share: None,
            agent: Some(AgentStatus { address, connections, callers: self.callers.count(), guard }),
        }
    }
}

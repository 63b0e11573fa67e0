//! The loop's part in a reload: asking for it, and taking over what has been read.

use tracing::Level;

use super::Daemon;
use super::reload::{self, Reload, effective};
use super::report::Report;
use crate::background::{self, blocking, detach_blocking};
use crate::engine::{Event, Note, Topic};
use crate::os::files;
use crate::os::service::{self, ServicePhase};
use crate::source::NewSources;
use crate::telemetry::log;

impl Daemon {
    pub(super) fn reload(&mut self) {
        self.reloads.again = std::mem::replace(&mut self.reloads.reading, true);
        if self.reloads.again {
            return;
        }
        if self.ready {
            service::notify(ServicePhase::Reloading);
        }
        let (running, env, reports) = (self.loaded.clone(), self.own_env.clone(), self.reports.clone());
        background::spawn(async move {
            let read = blocking(move || reload::read(&running, &env)).await.flatten();
            reports.send(read.map_or_else(|cause| Report::Reloaded(Err(cause)), Report::ReloadRead));
        });
    }

    /// The config has been read. The sources that it needs are built next.
    pub(super) fn reload_read(&mut self, reload: Box<Reload>) {
        let build = self.sources.builder(&effective(&reload.loaded.config), self.engine.watched());
        let reports = self.reports.clone();
        background::spawn(async move {
            let sources = blocking(move || build().map_err(|mistakes| mistakes.message)).await.flatten();
            reports.send(Report::Reloaded(sources.map(|sources| (reload, sources))));
        });
    }

    pub(super) fn reloaded(&mut self, result: Result<(Box<Reload>, NewSources), String>) {
        self.reload_fault = result.and_then(|(reload, sources)| self.adopt(*reload, sources)).err();
        let (level, message) = match &self.reload_fault {
            None => (Level::INFO, "reloaded the config".to_owned()),
            Some(cause) => (Level::ERROR, format!("keeping the running config: {cause}")),
        };
        self.listeners.note(&Note { level, topic: Topic::Config, message });
        if self.ready {
            service::notify(ServicePhase::Ready);
        }
        if std::mem::take(&mut self.reloads).again {
            self.reload();
        }
    }

    fn adopt(
        &mut self,
        Reload { loaded, claims, slots, log, reach, pid_file }: Reload,
        sources: NewSources,
    ) -> Result<(), String> {
        let config = effective(&loaded.config);
        self.sources.reconfigure(&config, self.engine.watched(), sources).map_err(|mistakes| mistakes.message)?;
        log::install(log);
        loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.slots.pool.reconfigure(slots);
        if let (Some(supervisor), Some(reach)) = (&self.supervisor, reach) {
            supervisor.reconfigure(reach);
        }
        self.children.reconfigure(&config);
        self.loaded = loaded;
        let old_claims = std::mem::replace(&mut self.claims, claims);
        let old_pid_file = pid_file.map(|new| std::mem::replace(&mut self.pid_file, new));
        detach_blocking(move || {
            files::release(old_claims);
            // This removes the file.
            drop(old_pid_file);
        });
        if config.process.reload_reads_secrets {
            let watches = self.engine.refreshable(None, None).unwrap_or_default();
            watches.iter().filter(|(_, query)| query.is_secret()).for_each(|(id, _)| self.sources.refresh(*id));
        }
        self.handle(Event::Reconfigured(Box::new(config)));
        Ok(())
    }
}

//! The restart slot. A Nomad task with no `--ready` keeps its slot until its own checks pass.

use super::nomad_task::NomadSupervisor;
use super::report::{Report, Reports};
use crate::background::{OwnedTask, spawn_owned};
use crate::engine::{Event, JobId};
use crate::fleet::slot::RestartSlots;

pub struct Slots {
    pub pool: RestartSlots,
    reports: Reports,
    /// The request that the engine has made last, and whether it has been granted.
    request: Option<(JobId, bool)>,
    /// The engine is done with the slot, which is kept until this reports.
    awaiting_checks: Option<OwnedTask>,
}

impl Slots {
    pub fn new(pool: RestartSlots, reports: Reports) -> Self {
        Self { pool, reports, request: None, awaiting_checks: None }
    }

    pub fn take(&mut self, job: JobId) {
        self.request = Some((job, false));
        let reports = self.reports.clone();
        let granted = move || reports.event(Event::SlotGranted(job));
        if self.awaiting_checks.take().is_some() { granted() } else { self.pool.take(granted) }
    }

    pub fn granted(&mut self, job: JobId) {
        if let Some((asked, is_granted)) = &mut self.request {
            *is_granted |= *asked == job;
        }
    }

    /// `checked` is the task's supervisor, if its checks are to be waited for.
    pub fn release(&mut self, checked: Option<&NomadSupervisor>) {
        match (self.request.take(), checked) {
            (Some((_, true)), Some(supervisor)) => {
                let (healthy, reports) = (supervisor.until_healthy(), self.reports.clone());
                self.awaiting_checks = Some(spawn_owned(async move {
                    healthy.await;
                    reports.send(Report::ChecksPassed);
                }));
            }
            _ if self.awaits_checks() => {}
            _ => self.pool.release(),
        }
    }

    pub fn checks_passed(&mut self) {
        if self.awaiting_checks.take().is_some() {
            self.pool.release();
        }
    }

    pub fn awaits_checks(&self) -> bool {
        self.awaiting_checks.is_some()
    }
}

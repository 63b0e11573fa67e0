//! The commands of the control socket.

use std::sync::Arc;

use super::children;
use crate::config::Config;
use crate::engine::{Control, ControlError, Engine, Time};
use crate::source::Sources;
use crate::telemetry::status::{ControlCall, ControlReply, Verb};
use crate::template::Host;

/// What a call can reach.
pub struct Controls<'a> {
    pub now: Time,
    pub config: &'a Config,
    pub host: &'a Arc<Host>,
    pub engine: &'a mut Engine,
    pub sources: &'a mut Sources,
}

impl Controls<'_> {
    pub fn call(self, ControlCall { command, target }: ControlCall, by: &str) -> Result<ControlReply, String> {
        let (Self { now, engine, .. }, target) = (&self, target.as_deref());
        let refusal = |error: ControlError| error.to_string();
        let control = match command {
            Verb::Pause(time) => Control::Pause(time),
            Verb::Resume => Control::Resume,
            Verb::Rollback(number) => Control::Rollback(number),
            Verb::Pin { query, generation, time } => Control::Pin { query, generation, time },
            Verb::Unpin(query) => Control::Unpin(query),
            Verb::Plan => {
                let plans = engine.plan(*now, target).map_err(refusal)?;
                tracing::info!(topic = "control", "showing the plan, as {by} asked");
                return Ok(ControlReply::Plans(plans, self.host.clone()));
            }
            Verb::Refresh(query) => {
                let watches = engine.refreshable(query.as_deref(), target).map_err(refusal)?;
                watches.iter().for_each(|(id, _)| self.sources.refresh(*id));
                self.sources.check_leases();
                let what = match &watches[..] {
                    [(_, only)] => only.to_string(),
                    [] => "the state of each lease".to_owned(),
                    all => format!("{} queries", all.len()),
                };
                tracing::info!(topic = "control", "reading {what} again, as {by} asked");
                return Ok(ControlReply::Done(vec![format!("reading {what} again")]));
            }
            Verb::Exec => {
                let (vars, generation) = engine.variables(target).map_err(refusal)?;
                if generation == 0 {
                    return Err("there is no generation yet; `becalm status` says what it waits for".to_owned());
                }
                tracing::info!(
                    topic = "control",
                    "handing over the variables of generation {generation}, as {by} asked"
                );
                let task = self.config.task.as_ref().filter(|task| task.external.is_none());
                return Ok(ControlReply::Environment(children::environment(task, &vars, generation)));
            }
        };
        self.engine.control(self.now, control, target, by).map(ControlReply::Done).map_err(refusal)
    }
}

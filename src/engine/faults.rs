//! Tells of an outage once, however many queries it hits and however its symptoms change.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::event::{Outbox, Topic};
use super::time::Time;
use super::watch::{Watch, WatchFault};
use crate::model::Server;

/// A revoked token refuses every query at once. The first few tell the story.
const MAX_REFUSALS_LOGGED: usize = 10;
/// Within an outage, a new cause is news only after this long. One query that always fails then hides no real outage.
const SAME_OUTAGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Faults {
    /// How many watches have each fault.
    counts: BTreeMap<(Server, WatchFault), usize>,
    warned_at: HashMap<Server, Time>,
}

impl Faults {
    /// One watch of `server` has gone from one fault, or none, to another.
    pub fn replace(&mut self, server: Server, old: Option<&WatchFault>, new: Option<&WatchFault>) {
        if let Some(fault) = new {
            *self.counts.entry((server, fault.clone())).or_default() += 1;
        }
        if let Some(key) = old.map(|fault| (server, fault.clone()))
            && let Some(count @ 2..) = self.counts.remove(&key)
        {
            self.counts.insert(key, count - 1);
        }
    }

    /// Call it before the fault is counted.
    pub fn tell_start(&mut self, watch: &Watch, fault: &WatchFault, now: Time, out: &mut Outbox) {
        let (query, server) = (watch.name(), watch.query.server());
        let others = self.count(server, fault);
        let stands = if watch.believed.is_some() { "; the last answer stands" } else { "" };
        match fault {
            WatchFault::Refused(cause) if others < MAX_REFUSALS_LOGGED => {
                out.warn(Topic::Source, format!("can't read {query}: {cause}{stands}"));
            }
            WatchFault::Unreachable(cause) if others == 0 => {
                let message = format!("no answer from {server} for {query}: {cause}{stands}");
                if self.is_out(server) && self.warned_at.get(&server).is_some_and(|at| now < *at + SAME_OUTAGE) {
                    out.note(tracing::Level::DEBUG, Topic::Source, message);
                } else {
                    self.warned_at.insert(server, now);
                    out.warn(Topic::Source, message);
                }
            }
            _ => {}
        }
    }

    /// Call it once the fault is no longer counted.
    pub fn tell_end(&self, watch: &Watch, fault: &WatchFault, out: &mut Outbox) {
        let server = watch.query.server();
        match fault {
            WatchFault::Refused(_) if self.count(server, fault) < MAX_REFUSALS_LOGGED => {
                out.info(Topic::Source, format!("{} can be read again", watch.name()));
            }
            WatchFault::Unreachable(_) if !self.is_out(server) => {
                out.info(Topic::Source, format!("{server} answers again"))
            }
            _ => {}
        }
    }

    fn count(&self, server: Server, fault: &WatchFault) -> usize {
        self.counts.get(&(server, fault.clone())).copied().unwrap_or(0)
    }

    fn is_out(&self, server: Server) -> bool {
        self.counts.keys().any(|(of, fault)| *of == server && matches!(fault, WatchFault::Unreachable(_)))
    }
}

//! What a damper is given, and what it reports.

use std::sync::Arc;
use std::time::Duration;

use crate::config::Damping;
use crate::model::{Floor, Instance, Selection, Status};

pub type Instances = Arc<[Arc<Instance>]>;

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub damping: Damping,
    pub select: &'a Selection,
}

impl Rules<'_> {
    /// A template that asks to see failing instances wants the present, not a judgement.
    pub fn apply(&self) -> bool {
        let statuses = self.select.statuses;
        self.damping != Damping::OFF && statuses.contains(Status::Passing) && !statuses.contains(Status::Critical)
    }

    pub fn present(&self, instances: &Instances) -> Instances {
        let wanted = |instance: &Arc<Instance>| self.accepts(instance) && instance.has_tags(&self.select.tags);
        if instances.iter().all(wanted) {
            Arc::clone(instances)
        } else {
            instances.iter().filter(|instance| wanted(instance)).cloned().collect()
        }
    }

    pub fn floor(&self) -> Floor {
        self.select.floor.unwrap_or(self.damping.floor)
    }

    pub fn accepts(&self, instance: &Instance) -> bool {
        self.select.statuses.contains(instance.status)
    }
}

/// How far an answer can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trust {
    Full,
    /// The server has had an upset, and may be getting its instances back one by one.
    Shaken,
    /// It has been doubted for `hold` already, and is not held a second time.
    Overdue,
}

/// Why what templates see of an instance differs from the present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rising,
    Flapping,
    Falling(Status),
    Missing,
    Restarting,
    Last,
    BelowFloor,
}

impl Reason {
    /// Whether it keeps an instance out of the list, and not in it.
    pub fn keeps_out(self) -> bool {
        matches!(self, Self::Rising | Self::Flapping)
    }
}

/// A decision worth a line in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Held {
        instance: String,
        reason: Reason,
        time: Duration,
    },
    /// What was held against the instance ended before templates saw it.
    Absorbed {
        instance: String,
        reason: Reason,
    },
    /// Too few instances pass for any to be removed for failing.
    MassFailure {
        passing: usize,
        registered: usize,
        time: Duration,
    },
    /// The list is now empty, or has only this many.
    HoldEnded {
        left: usize,
    },
}

//! How work that is done off the loop reports back to it.

use std::path::PathBuf;

use tokio::sync::mpsc::UnboundedSender;

use super::reload::Reload;
use crate::engine::{Event, TemplateId};
use crate::model::{Update, WatchId};
use crate::os::files::{Claim, Stamps};
use crate::source::NewSources;
use crate::telemetry::status::Question;

/// What work that was done elsewhere comes back as.
pub enum Report {
    Event(Event),
    Update(WatchId, Update),
    /// These templates' files were left like this.
    Stamped(Vec<(TemplateId, Stamps)>),
    Touched(PathBuf),
    /// For a destination that may have moved.
    Claimed(PathBuf, Claim),
    Verified {
        template: TemplateId,
        check: u64,
        intact: bool,
    },
    /// The Nomad task's own checks have passed since its restart.
    ChecksPassed,
    Asked(Question),
    ReloadRead(Box<Reload>),
    Reloaded(Result<(Box<Reload>, NewSources), String>),
}

#[derive(Clone)]
pub struct Reports(pub UnboundedSender<Report>);

impl Reports {
    pub fn send(&self, report: Report) {
        // The receiver only goes when the program ends.
        let _ = self.0.send(report);
    }

    pub fn event(&self, event: Event) {
        self.send(Report::Event(event));
    }
}

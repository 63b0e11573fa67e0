//! Notices when something else changes or deletes a destination.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::report::{Report, Reports};
use crate::background::{self, blocking};
use crate::config::Destination;
use crate::engine::{StageRequest, TargetId, TemplateId};
use crate::os::files::{self, Stamps};
use crate::os::inotify::{Hints, Writers};

pub struct Guard {
    enabled: bool,
    hints: Option<Hints>,
    guarded: HashMap<TemplateId, Guarded>,
    /// More than one while a reload replaces a template.
    by_path: HashMap<PathBuf, Vec<TemplateId>>,
    /// The templates of each target's last commit.
    staged: HashMap<TargetId, Vec<TemplateId>>,
    last_check: u64,
    reports: Reports,
}

struct Guarded {
    destination: Destination,
    /// As the last commit left the files.
    stamps: Stamps,
    /// Unset while becalm itself is changing the files, or is about to restore them.
    is_armed: bool,
    /// The look that is under way.
    check: Option<u64>,
    /// It was touched while no look could be started.
    is_due: bool,
}

impl Guard {
    pub fn new(enabled: bool, reports: Reports) -> Self {
        Self {
            enabled,
            hints: None,
            guarded: HashMap::new(),
            by_path: HashMap::new(),
            staged: HashMap::new(),
            last_check: 0,
            reports,
        }
    }

    /// Returns the files of each request, as the last commit left them.
    pub fn staging(&mut self, target: TargetId, requests: &[StageRequest]) -> Vec<Stamps> {
        self.staged.insert(target, requests.iter().map(|request| request.template).collect());
        for request in requests.iter().filter(|_| self.enabled) {
            let Some(destination) = &request.spec.destination else { continue };
            self.guarded.entry(request.template).or_insert_with(|| {
                if !files::is_stream(&destination.path) {
                    let writers =
                        if destination.in_place || destination.items { Writers::All } else { Writers::Others };
                    self.hints.get_or_insert_with(|| listen(self.reports.clone())).watch(&destination.path, writers);
                }
                self.by_path.entry(destination.path.clone()).or_default().push(request.template);
                Guarded {
                    destination: destination.clone(),
                    stamps: Stamps::default(),
                    is_armed: false,
                    check: None,
                    is_due: false,
                }
            });
        }
        let left = |request: &StageRequest| self.guarded.get(&request.template).map(|it| it.stamps.clone());
        requests.iter().map(|request| left(request).unwrap_or_default()).collect()
    }

    pub fn publishing(&mut self, target: TargetId) {
        for template in self.staged.get(&target).into_iter().flatten() {
            if let Some(guarded) = self.guarded.get_mut(template) {
                guarded.is_armed = false;
                guarded.is_due |= guarded.check.take().is_some();
            }
        }
    }

    pub fn stamped(&mut self, stamps: Vec<(TemplateId, Stamps)>) {
        for (template, stamps) in stamps {
            let Some(guarded) = self.guarded.get_mut(&template) else { continue };
            guarded.stamps = stamps;
            guarded.is_armed = true;
            if guarded.is_due {
                self.look(template);
            }
        }
    }

    pub fn touched(&mut self, path: &Path) {
        self.by_path.get(path).cloned().into_iter().flatten().for_each(|template| self.look(template));
    }

    /// Takes the result of a look. One that began before the last commit says nothing.
    pub fn is_tampered(&mut self, template: TemplateId, check: u64, intact: bool) -> bool {
        let Some(guarded) = self.guarded.get_mut(&template).filter(|it| it.check == Some(check)) else { return false };
        guarded.check = None;
        if !intact {
            guarded.is_armed = false;
        } else if guarded.is_due {
            self.look(template);
        }
        !intact
    }

    pub fn forget(&mut self, template: TemplateId) {
        let Some(gone) = self.guarded.remove(&template) else { return };
        let others = self.by_path.entry(gone.destination.path.clone()).or_default();
        others.retain(|other| *other != template);
        if others.is_empty() {
            self.by_path.remove(&gone.destination.path);
            if let Some(hints) = &mut self.hints {
                hints.unwatch(&gone.destination.path);
            }
        }
    }

    /// Call it once after a batch of calls to `forget`.
    pub fn drop_forgotten_targets(&mut self) {
        self.staged.retain(|_, templates| templates.iter().any(|template| self.guarded.contains_key(template)));
    }

    fn look(&mut self, template: TemplateId) {
        let Some(guarded) = self.guarded.get_mut(&template) else { return };
        guarded.is_due = guarded.check.is_some() || !guarded.is_armed;
        if guarded.is_due {
            return;
        }
        let (stamps, destination) = (guarded.stamps.clone(), guarded.destination.clone());
        self.last_check += 1;
        let (check, reports) = (*guarded.check.insert(self.last_check), self.reports.clone());
        background::spawn(async move {
            let intact = blocking(move || stamps.intact()).await.unwrap_or(true);
            if !intact {
                claim_again(destination, &reports).await;
            }
            reports.send(Report::Verified { template, check, intact });
        });
    }
}

/// A claim is on a folder, and does not pass to one that has taken its place.
async fn claim_again(destination: Destination, reports: &Reports) {
    let path = destination.path.clone();
    match blocking(move || files::claim_again(&destination).map_err(|error| error.to_string())).await.flatten() {
        Ok(claim) => reports.send(Report::Claimed(path, claim)),
        Err(cause) => tracing::warn!("{cause}"),
    }
}

fn listen(reports: Reports) -> Hints {
    let (hints, mut touched) = Hints::new();
    background::spawn(async move {
        while let Some(path) = touched.recv().await {
            reports.send(Report::Touched(path));
        }
    });
    hints
}

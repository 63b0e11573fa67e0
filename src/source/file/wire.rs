//! A tripwire on a path. All wires share one inotify instance, as a user may have only about a hundred.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use notify::event::{AccessKind, EventKindMask, ModifyKind};
use notify::{Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use super::read;
use super::trail::Trail;
use crate::source::lock;

/// A path that changes faster than it can be armed this many times is polled for a turn.
const ARM_ATTEMPTS: usize = 4;

/// Held while waiting for notify's thread, which therefore never takes it.
static INOTIFY: Mutex<Inotify> = Mutex::new(Inotify { watcher: None, users: BTreeMap::new() });
/// Who wants to hear of each path.
static ALARMS: Mutex<BTreeMap<PathBuf, Vec<Listener>>> = Mutex::new(BTreeMap::new());

struct Inotify {
    watcher: Option<RecommendedWatcher>,
    /// How many wires need each watched path.
    users: BTreeMap<PathBuf, usize>,
}

struct Listener {
    alarm: Arc<Alarm>,
    /// The path is the wire's end, so its entries matter too if it is a folder.
    is_end: bool,
}

struct Alarm {
    touch: Mutex<Option<Touch>>,
    bell: Arc<Notify>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// Written to, and not yet closed.
    Writing,
    /// Closed after writing, renamed or removed.
    Finished,
    /// Tells nothing about writers.
    Other,
}

pub struct Wire {
    path: PathBuf,
    alarm: Arc<Alarm>,
    trail: Mutex<Trail>,
}

impl Wire {
    /// Hears nothing until it is armed.
    pub fn new(path: PathBuf, bell: Arc<Notify>) -> Self {
        Self { path, alarm: Arc::new(Alarm { touch: Mutex::new(None), bell }), trail: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The latest touch since the last call.
    pub fn take(&self) -> Option<Touch> {
        lock(&self.alarm.touch).take()
    }

    /// Lays the wire along the way that the path now takes, which any touch may have changed. Blocks. Returns whether
    /// events can be relied on; if not, the caller must poll.
    pub fn arm(&self) -> bool {
        if read::is_unnamed_pipe(&self.path) {
            return true;
        }
        for _ in 0..ARM_ATTEMPTS {
            let laid = self.lay(Trail::of(&self.path));
            let trail = Trail::of(&self.path);
            if trail == *lock(&self.trail) {
                return laid.inspect_err(|cause| report(&self.path, cause)).is_ok() && !trail.is_silent();
            }
        }
        false
    }

    fn lay(&self, new: Trail) -> notify::Result<()> {
        let mut old = lock(&self.trail);
        let mut alarms = lock(&ALARMS);
        for step in &old.steps {
            if let Some(listeners) = alarms.get_mut(step) {
                listeners.retain(|listener| !Arc::ptr_eq(&listener.alarm, &self.alarm));
                if listeners.is_empty() {
                    alarms.remove(step);
                }
            }
        }
        for step in &new.steps {
            let listener = Listener { alarm: self.alarm.clone(), is_end: *step == new.end };
            alarms.entry(step.clone()).or_default().push(listener);
        }
        drop(alarms);
        let result = lock(&INOTIFY).exchange(&old.watched, &new);
        *old = new;
        result
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        let _ = self.lay(Trail::default());
    }
}

impl Inotify {
    fn exchange(&mut self, old: &BTreeSet<PathBuf>, new: &Trail) -> notify::Result<()> {
        for path in new.watched.difference(old) {
            *self.users.entry(path.clone()).or_default() += 1;
        }
        for path in old.difference(&new.watched) {
            let users = self.users.entry(path.clone()).or_insert(1);
            *users -= 1;
            if *users == 0 {
                self.users.remove(path);
                // Fails if the watch went with its folder.
                let _ = self.watcher.as_mut().map(|watcher| watcher.unwatch(path));
            }
        }
        if new.watched.is_empty() {
            self.watcher.take_if(|_| self.users.is_empty());
            return Ok(());
        }
        let watcher = match &mut self.watcher {
            Some(watcher) => watcher,
            none => {
                let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
                none.insert(RecommendedWatcher::new(dispatch, notify::Config::default().with_event_kinds(kinds))?)
            }
        };
        // Also those that are watched already: a path may now name another folder.
        let mut result = Ok(());
        for path in &new.watched {
            if let Err(cause) = watcher.watch(path, RecursiveMode::NonRecursive)
                && (new.vital.contains(path) || matches!(cause.kind, notify::ErrorKind::MaxFilesWatch))
            {
                result = Err(cause);
            }
        }
        result
    }
}

/// Returns once every event so far has reached its wire. Blocks.
pub fn flush() {
    if let Some(watcher) = &mut lock(&INOTIFY).watcher {
        // notify drains the kernel's queue before it answers, and hands out the events before its next answer.
        for _ in 0..2 {
            let _ = watcher.update_paths(Vec::new());
        }
    }
}

/// Runs on notify's thread.
fn dispatch(event: notify::Result<Event>) {
    let alarms = lock(&ALARMS);
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        // Events were lost.
        return alarms.values().flatten().for_each(|listener| listener.alarm.trip(Touch::Finished));
    };
    let touch = match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => Touch::Writing,
        EventKind::Access(AccessKind::Close(_)) | EventKind::Modify(ModifyKind::Name(_)) | EventKind::Remove(_) => {
            Touch::Finished
        }
        _ => Touch::Other,
    };
    let listeners = |path: Option<&Path>| path.and_then(|path| alarms.get(path)).into_iter().flatten();
    for path in &event.paths {
        listeners(Some(path)).for_each(|listener| listener.alarm.trip(touch));
        let of_folder = listeners(path.parent()).filter(|listener| listener.is_end);
        of_folder.for_each(|listener| listener.alarm.trip(Touch::Other));
    }
}

impl Alarm {
    fn trip(&self, touch: Touch) {
        let mut latest = lock(&self.touch);
        if touch != Touch::Other || latest.is_none() {
            *latest = Some(touch);
        }
        self.bell.notify_one();
    }
}

fn report(path: &Path, cause: &notify::Error) {
    static REPORTED: AtomicBool = AtomicBool::new(false);
    if !REPORTED.swap(true, Ordering::Relaxed) {
        let cause = match &cause.kind {
            notify::ErrorKind::Io(cause) if cause.raw_os_error() == Some(nix::libc::EMFILE) => {
                "the limit fs.inotify.max_user_instances, or that on open files, is reached".to_owned()
            }
            notify::ErrorKind::Io(cause) => cause.kind().to_string(),
            notify::ErrorKind::MaxFilesWatch => "the limit fs.inotify.max_user_watches is reached".to_owned(),
            _ => cause.to_string(),
        };
        tracing::warn!("inotify can't watch {}: {cause}; such files are polled instead", path.display());
    }
}

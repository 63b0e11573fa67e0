//! A watch on one path. All of them share one inotify instance, as a user may have only about a hundred.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use foldhash::HashMap;
use notify::event::{AccessKind, EventKindMask, ModifyKind, RenameMode};
use notify::{Event, EventKind, PathOp, RecommendedWatcher, UpdatePathsError, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::symlink_chain::SymlinkChain;
use crate::os::files::{is_staged_here, is_unnamed_pipe};

/// The longest that a run of finished saves puts off a read.
pub const MAX_DEBOUNCE: Duration = Duration::from_millis(250);
/// Between reads where there are no events.
pub const POLL: Duration = Duration::from_secs(2);
/// A path that changes faster than it can be armed this many times is polled for a turn.
const ARM_ATTEMPTS: usize = 4;

/// Held while waiting for notify's thread, which therefore never takes it.
static INOTIFY: LazyLock<Mutex<Inotify>> = LazyLock::new(Mutex::default);
static SUBSCRIBERS: LazyLock<Mutex<HashMap<PathBuf, Subscribers>>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Inotify {
    watcher: Option<RecommendedWatcher>,
    /// How many path watches need each watched path.
    users: HashMap<PathBuf, usize>,
}

/// The mailboxes that subscribe to one path, by their addresses. A folder may be on the way to many thousands of files.
#[derive(Default)]
struct Subscribers {
    /// The path is a step in their symlink chains.
    passing: HashMap<usize, Arc<Mailbox>>,
    /// It is the end of their chains, so its entries matter too if it is a folder.
    ending: HashMap<usize, Arc<Mailbox>>,
}

struct Mailbox {
    touch: Mutex<Option<Touch>>,
    wake: Arc<Notify>,
    writers: Writers,
}

/// Whose changes a path watch hears of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    All,
    /// All but becalm's own, for a file that it replaces by renaming. The watch then holds through a commit, with no
    /// work after it.
    Others,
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

pub struct PathWatch {
    path: PathBuf,
    mailbox: Arc<Mailbox>,
    chain: Mutex<SymlinkChain>,
}

impl PathWatch {
    /// Gets no events until it is armed.
    pub fn new(path: PathBuf, writers: Writers, wake: Arc<Notify>) -> Self {
        Self { path, mailbox: Arc::new(Mailbox { touch: Mutex::new(None), wake, writers }), chain: Mutex::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The latest touch since the last call.
    pub fn take(&self) -> Option<Touch> {
        self.mailbox.touch.lock().take()
    }

    /// Watches the symlink chain that the path now has, which any touch may have changed. Blocks. Returns whether
    /// events can be relied on; if not, the caller must poll.
    pub fn arm(&self) -> bool {
        if is_unnamed_pipe(&self.path) {
            return true;
        }
        let walk = || SymlinkChain::of(&self.path, self.mailbox.writers == Writers::All);
        for _ in 0..ARM_ATTEMPTS {
            let subscribed = self.subscribe(walk());
            let chain = walk();
            if chain == *self.chain.lock() {
                return subscribed.inspect_err(|cause| report(&self.path, cause)).is_ok() && !chain.lacks_events();
            }
        }
        false
    }

    fn subscribe(&self, new: SymlinkChain) -> notify::Result<()> {
        let mut old = self.chain.lock();
        let mut subscribers = SUBSCRIBERS.lock();
        let address = Arc::as_ptr(&self.mailbox).addr();
        for step in &old.steps {
            if let Some(of_path) = subscribers.get_mut(step) {
                of_path.passing.remove(&address);
                of_path.ending.remove(&address);
                if of_path.passing.is_empty() && of_path.ending.is_empty() {
                    subscribers.remove(step);
                }
            }
        }
        for step in &new.steps {
            let Subscribers { passing, ending } = subscribers.entry(step.clone()).or_default();
            let mailboxes = if *step == new.end { ending } else { passing };
            mailboxes.insert(address, self.mailbox.clone());
        }
        drop(subscribers);
        let result = INOTIFY.lock().exchange(&old.watched, &new);
        *old = new;
        result
    }
}

impl Drop for PathWatch {
    fn drop(&mut self) {
        let _ = self.subscribe(SymlinkChain::default());
    }
}

impl Inotify {
    fn exchange(&mut self, old: &BTreeSet<PathBuf>, new: &SymlinkChain) -> notify::Result<()> {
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
        let mut left: Vec<_> = new.watched.iter().map(PathOp::watch_non_recursive).collect();
        while let Err(UpdatePathsError { source, origin, remaining, .. }) = watcher.update_paths(left) {
            let Some(failed) = origin else { return Err(source) };
            if new.required.contains(failed.as_path()) || matches!(source.kind, notify::ErrorKind::MaxFilesWatch) {
                result = Err(source);
            }
            left = remaining;
        }
        result
    }
}

/// Returns once every event so far has reached its path watch. Blocks.
pub fn flush() {
    if let Some(watcher) = &mut INOTIFY.lock().watcher {
        // notify drains the kernel's queue before it answers, and hands out the events before its next answer.
        for _ in 0..2 {
            let _ = watcher.update_paths(Vec::new());
        }
    }
}

/// Until a path watch notifies `wake`, or the deadline comes.
pub async fn wait(wake: &Notify, deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => drop(tokio::time::timeout_at(deadline, wake.notified()).await),
        None => wake.notified().await,
    }
}

/// Runs on notify's thread.
fn dispatch(event: notify::Result<Event>) {
    let subscribers = SUBSCRIBERS.lock();
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        // Events were lost.
        let all = subscribers.values().flat_map(|of_path| of_path.passing.values().chain(of_path.ending.values()));
        return all.for_each(|mailbox| mailbox.post(Touch::Finished));
    };
    let touch = match event.kind {
        EventKind::Modify(ModifyKind::Data(_)) => Touch::Writing,
        EventKind::Access(AccessKind::Close(_)) | EventKind::Modify(ModifyKind::Name(_)) | EventKind::Remove(_) => {
            Touch::Finished
        }
        _ => Touch::Other,
    };
    let is_own = is_own_rename(&event);
    for path in &event.paths {
        if let Some(Subscribers { passing, ending }) = subscribers.get(path) {
            let hearing = ending.values().filter(|mailbox| !is_own || mailbox.writers == Writers::All);
            passing.values().chain(hearing).for_each(|mailbox| mailbox.post(touch));
        }
        if let Some(of_folder) = path.parent().and_then(|folder| subscribers.get(folder)) {
            of_folder.ending.values().for_each(|mailbox| mailbox.post(Touch::Other));
        }
    }
}

/// Whether the event is part of putting a staged file in place. The first event of a rename has the old name, and the
/// others have the same tracker.
fn is_own_rename(event: &Event) -> bool {
    static LATEST: Mutex<Option<usize>> = Mutex::new(None);
    let mut latest = LATEST.lock();
    if event.kind == EventKind::Modify(ModifyKind::Name(RenameMode::From))
        && event.paths.iter().any(|it| is_staged_here(it))
    {
        *latest = event.tracker();
    }
    latest.is_some() && *latest == event.tracker()
}

impl Mailbox {
    fn post(&self, touch: Touch) {
        let mut latest = self.touch.lock();
        if touch != Touch::Other || latest.is_none() {
            *latest = Some(touch);
        }
        self.wake.notify_one();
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

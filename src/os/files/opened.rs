//! Tells whether a program has opened any of some files.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Unset if inotify is refused, and nothing can be told.
pub struct OpenWatch(Option<OwnedFd>);

impl OpenWatch {
    pub fn new<'a>(files: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        if let Some(events) = &events {
            for file in files {
                let _ = inotify::add_watch(events, file, WatchFlags::OPEN);
            }
        }
        Self(events)
    }

    pub fn has_seen_open(&self) -> bool {
        self.0.as_ref().is_some_and(|events| rustix::io::ioctl_fionread(events).is_ok_and(|bytes| bytes > 0))
    }
}

//! Everything on the way to a file whose change could change what its path reads.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

/// File systems whose content can change with no event on this host: NFS, SMB, CIFS, SMB2, 9p, FUSE, Ceph, proc, sysfs
/// and cgroup2.
const WITHOUT_EVENTS: [u32; 10] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x6573_5546, 0x00c3_6400, 0x9fa0, 0x6265_6572, 0x6367_7270];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct SymlinkChain {
    /// Each folder and link that the path goes through, and its end.
    pub steps: BTreeSet<PathBuf>,
    /// What to watch in order to hear of the steps.
    pub watched: BTreeSet<PathBuf>,
    /// The part of `watched` without which an ordinary save could be missed.
    pub required: BTreeSet<PathBuf>,
    /// Where the path leads, or the first thing on its way that is missing.
    pub end: PathBuf,
}

impl SymlinkChain {
    /// Without `watches_end`, the end is heard of only through its folder.
    pub fn of(path: &Path, watches_end: bool) -> Self {
        let mut chain = Self::default();
        let mut links = MAX_LINKS;
        let exists = chain.walk(&std::path::absolute(path).unwrap_or_default(), &mut links);
        chain.watch_folder_of(&chain.end.clone());
        if watches_end && exists && chain.end.metadata().is_ok_and(|found| found.is_file() || found.is_dir()) {
            // A file that is mounted alone is written through another folder, so only its own watch hears of it.
            chain.watched.insert(chain.end.clone());
        }
        chain
    }

    /// Returns whether the whole of `path` exists.
    fn walk(&mut self, path: &Path, links: &mut usize) -> bool {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(self.end.pop()),
                _ => {
                    self.end.push(component);
                    self.steps.insert(self.end.clone());
                    let Ok(found) = self.end.symlink_metadata() else { return false };
                    if found.is_symlink() {
                        self.watch_folder_of(&self.end.clone());
                        let (Ok(target), 1..) = (fs::read_link(&self.end), *links) else { return false };
                        *links -= 1;
                        self.end.pop();
                        if !self.walk(&target, links) {
                            return false;
                        }
                    } else if found.is_dir() && self.end.components().count() > 2 {
                        // It reports its own replacement. Folders such as /tmp are busy, and are not replaced.
                        self.watched.insert(self.end.clone());
                    }
                }
            }
        }
        true
    }

    fn watch_folder_of(&mut self, entry: &Path) {
        let folder = entry.parent().unwrap_or(entry);
        self.watched.insert(folder.to_owned());
        self.required.insert(folder.to_owned());
    }

    pub fn lacks_events(&self) -> bool {
        let found =
            rustix::fs::statfs(&self.end).or_else(|_| rustix::fs::statfs(self.end.parent().unwrap_or(&self.end)));
        found.is_ok_and(|found| WITHOUT_EVENTS.contains(&(found.f_type as u32)))
    }
}

//! Where a destination really is, and the names of the hidden files beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use sha2::{Digest, Sha256};

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// Leaves room for a prefix in a file name of 255 bytes.
const MAX_LABEL: usize = 220;
const RANDOM_LENGTH: usize = 8;

/// The absolute path that a write to `path` would reach, whether or not anything is there yet.
pub fn resolve(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    let mut links = MAX_LINKS;
    follow(&mut resolved, &std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), &mut links);
    resolved
}

fn follow(resolved: &mut PathBuf, path: &Path, links: &mut usize) {
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(resolved.pop()),
            _ => {
                resolved.push(component);
                // The link of an open descriptor is not followed: the file behind it is somebody's output.
                if *links > 0
                    && descriptor(resolved).is_none()
                    && let Ok(target) = fs::read_link(&*resolved)
                {
                    *links -= 1;
                    resolved.pop();
                    follow(resolved, &target, links);
                }
            }
        }
    }
}

/// The process and the descriptor that a resolved path such as `/proc/7/fd/1` names.
pub fn descriptor(resolved: &Path) -> Option<(u32, u32)> {
    let (process, number) = resolved.to_str()?.strip_prefix("/proc/")?.split_once("/fd/")?;
    Some((process.parse().ok()?, number.parse().ok()?))
}

/// Whether `path` is a device, a pipe or an open descriptor: something to write to, and never to replace.
pub fn is_stream(path: &Path) -> bool {
    descriptor(&resolve(path)).is_some() || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// Such as `/dev/stdin` in a pipeline, or a shell's `<(...)`.
pub fn is_unnamed_pipe(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()) && fs::canonicalize(path).is_err()
}

/// False on kernels before 5.8, where only the rename tells.
pub fn is_mount_point(path: &Path) -> bool {
    rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::empty())
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

pub fn folder_of(resolved: &Path) -> &Path {
    resolved.parent().unwrap_or(resolved)
}

pub fn backup_of(path: &Path) -> PathBuf {
    path.with_added_extension("bak")
}

/// The same in every process and release.
pub fn hash(text: &OsStr) -> u64 {
    Sha256::digest(text.as_bytes()).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte))
}

/// A file's name, shortened from the front if another name can't hold it.
pub fn label(path: &Path) -> OsString {
    let name = path.file_name().unwrap_or_default();
    if name.len() <= MAX_LABEL {
        return name.to_owned();
    }
    let text = name.to_string_lossy();
    format!("{:016x}{}", hash(name), &text[text.ceil_char_boundary(text.len() - (MAX_LABEL - 16))..]).into()
}

/// A staged file is called `PREFIX` `RANDOM` `.NAME`: hidden from globs, and ending as its destination does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    File,
    /// The names of items are not known at start, so their prefix is what tells their leftovers.
    Item,
}

impl Naming {
    fn prefix(self) -> &'static str {
        match self {
            Self::File => ".becalm-",
            Self::Item => ".becalm-item-",
        }
    }

    pub fn fresh(self, path: &Path) -> OsString {
        let random: String = std::iter::repeat_with(fastrand::alphanumeric).take(RANDOM_LENGTH).collect();
        let mut name = OsString::from(format!("{}{random}.", self.prefix()));
        name.push(label(path));
        name
    }

    /// A new name for `path` beside its staged file, which is cleared as a leftover when that is.
    pub fn beside(staged: &Path, path: &Path) -> PathBuf {
        let is_item = staged.file_name().and_then(|name| Self::Item.label_in(name)).is_some();
        staged.with_file_name(if is_item { Self::Item } else { Self::File }.fresh(path))
    }

    /// The label in the name of a staged file.
    fn label_in(self, name: &OsStr) -> Option<&OsStr> {
        let (random, rest) = name.as_bytes().strip_prefix(self.prefix().as_bytes())?.split_at_checked(RANDOM_LENGTH)?;
        rest.strip_prefix(b".").filter(|_| random.iter().all(u8::is_ascii_alphanumeric)).map(OsStr::from_bytes)
    }
}

/// Removes what a becalm that died had staged for the files at `paths`, at least `age` ago. Each folder is read once.
pub fn clear_leftovers<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, age: Duration) {
    let mut folders = BTreeMap::<_, BTreeSet<_>>::new();
    for path in paths {
        folders.entry(folder_of(path)).or_default().extend([label(path), label(&backup_of(path))]);
    }
    for (folder, labels) in folders {
        clear(folder, age, |name| Naming::File.label_in(name).is_some_and(|of| labels.contains(of)));
    }
}

pub fn clear_leftover_items(folder: &Path) {
    clear(folder, Duration::ZERO, |name| Naming::Item.label_in(name).is_some());
}

fn clear(folder: &Path, age: Duration, is_leftover: impl Fn(&OsStr) -> bool) {
    let age_of = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_leftover(&entry.file_name())
            && age_of(&entry).unwrap_or_default() >= age
            && fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path())).is_ok()
        {
            tracing::debug!("removed {}, which an earlier run left behind", entry.path().display());
        }
    }
}

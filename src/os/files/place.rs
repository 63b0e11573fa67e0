//! Where a destination really is, and the names of the hidden files beside it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use nix::unistd::geteuid;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxAttributes, StatxFlags, openat2};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::nofollow;

/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
/// Leaves room for a prefix in a file name of 255 bytes.
const MAX_LABEL: usize = 220;
const RANDOM_LENGTH: usize = 8;

/// The first half of the random part of each name that this process stages a file under.
static OWN_MARK: LazyLock<String> = LazyLock::new(random_half);

/// In a user namespace, the host's root may show under another number.
static ROOT_OWNER: LazyLock<u32> = LazyLock::new(|| fs::metadata("/").map_or(0, |root| root.uid()));

/// The absolute path that `path` leads to, whether or not anything is there yet.
pub fn resolve(path: &Path) -> PathBuf {
    follow_all(path, |_| true)
}

/// Like [`resolve`], but a link that another user could have planted stays in the path, where
/// [`super::nofollow`] refuses it.
pub fn for_writing(path: &Path) -> PathBuf {
    // The owner of a folder can move any link that is in it.
    follow_all(path, |link| link.ancestors().take(2).all(|it| it.symlink_metadata().is_ok_and(|it| is_trusted(&it))))
}

/// Whether it belongs to becalm's user or to root.
pub fn is_trusted(found: &Metadata) -> bool {
    found.uid() == 0 || found.uid() == geteuid().as_raw() || found.uid() == *ROOT_OWNER
}

fn follow_all(path: &Path, may_follow: fn(&Path) -> bool) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    if is_direct(&path) {
        return path.components().collect();
    }
    let (mut resolved, mut links) = (PathBuf::new(), MAX_LINKS);
    follow(&mut resolved, &path, &mut links, may_follow);
    resolved
}

/// Most paths pass through no link, and one call shows that.
fn is_direct(path: &Path) -> bool {
    let open = || openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    !path.components().any(|part| part == Component::ParentDir) && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

fn follow(resolved: &mut PathBuf, path: &Path, links: &mut usize, may_follow: fn(&Path) -> bool) {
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
                    && may_follow(resolved)
                    // Had it been swapped for a trusted one meanwhile, it would now read otherwise.
                    && fs::read_link(&*resolved).is_ok_and(|again| again == target)
                {
                    *links -= 1;
                    resolved.pop();
                    follow(resolved, &target, links, may_follow);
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
    is_stream_at(&for_writing(path))
}

/// For a path that is resolved already.
pub fn is_stream_at(resolved: &Path) -> bool {
    let is_special = |found: Metadata| !found.is_file() && !found.is_dir() && !found.is_symlink();
    descriptor(resolved).is_some() || resolved.symlink_metadata().is_ok_and(is_special)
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

/// A hidden file beside `path`, such as `.NAME.becalm-owed`.
pub fn hidden(path: &Path, kind: &str) -> PathBuf {
    path.with_file_name(OsString::from_iter([".".into(), label(path), ".becalm-".into(), kind.into()]))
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
        let mut name = OsString::from(format!("{}{}{}.", self.prefix(), *OWN_MARK, random_half()));
        name.push(label(path));
        name
    }

    /// The label in the name of a staged file.
    fn label_in(self, name: &OsStr) -> Option<&OsStr> {
        let (random, rest) = name.as_bytes().strip_prefix(self.prefix().as_bytes())?.split_at_checked(RANDOM_LENGTH)?;
        rest.strip_prefix(b".").filter(|_| random.iter().all(u8::is_ascii_alphanumeric)).map(OsStr::from_bytes)
    }
}

fn random_half() -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(RANDOM_LENGTH / 2).collect()
}

/// Whether `path` has the name of a file that this process has staged for a destination.
pub fn is_staged_here(path: &Path) -> bool {
    let random = path.file_name().and_then(|name| name.as_bytes().strip_prefix(Naming::File.prefix().as_bytes()));
    random.is_some_and(|random| random.starts_with(OWN_MARK.as_bytes()))
}

/// Removes what a becalm that died had staged for the files at `paths`, at least `age` ago. Each folder is read once.
pub fn clear_leftovers<'a>(paths: impl IntoIterator<Item = &'a PathBuf>, age: Duration) {
    let mut folders = HashMap::<_, HashSet<_>>::default();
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
            && nofollow::remove_file(&entry.path()).is_ok()
        {
            tracing::debug!("removed {}, which an earlier run left behind", entry.path().display());
        }
    }
}

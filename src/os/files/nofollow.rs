//! File operations that follow no symlink, in any part of a path.
//!
//! They take paths from [`super::place::for_writing`], which has already followed the links that can be trusted. A link
//! that is met here is therefore another user's, even if it was put there a moment ago.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Does not wait, should the file have become a pipe. `mode` is for a file that `flags` create.
pub fn open(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let (folder, name) = parent(path)?;
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode));
    file.map(File::from).map_err(|cause| explain(cause, path))
}

/// Of a symlink itself, if there is one at `path`.
pub fn metadata(path: &Path) -> io::Result<Metadata> {
    open(path, OFlags::PATH, 0)?.metadata()
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let (folder, name) = parent(from)?;
    Ok(rustix::fs::renameat(&folder, name, &folder, sibling(from, to)?)?)
}

/// Gives the file at `from` a second name in its folder.
pub fn link(from: &Path, to: &Path) -> io::Result<()> {
    let (folder, name) = parent(from)?;
    Ok(rustix::fs::linkat(&folder, name, &folder, sibling(from, to)?, AtFlags::empty())?)
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    let (folder, name) = parent(path)?;
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::empty())?)
}

pub fn create_folder(path: &Path, mode: u32) -> io::Result<()> {
    let (folder, name) = parent(path)?;
    Ok(rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(mode))?)
}

pub fn remove_folder(path: &Path) -> io::Result<()> {
    let (folder, name) = parent(path)?;
    Ok(rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR)?)
}

/// A handle on a folder, which gives no right to list it.
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let opened = match rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        // Before Linux 5.6, and under older container runtimes, the path is walked a part at a time.
        Err(Errno::NOSYS | Errno::PERM) => rustix::fs::open("/", flags, Mode::empty()).and_then(|root| {
            let step = |folder, part| rustix::fs::openat(folder, part, flags | OFlags::NOFOLLOW, Mode::empty());
            path.iter().skip(1).try_fold(root, step)
        }),
        opened => opened,
    };
    opened.map_err(|cause| explain(cause, path))
}

fn parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => Ok((open_folder(folder)?, name)),
        _ => Err(ErrorKind::IsADirectory.into()),
    }
}

fn sibling<'a>(of: &Path, path: &'a Path) -> io::Result<&'a OsStr> {
    path.file_name().filter(|_| path.parent() == of.parent()).ok_or_else(|| ErrorKind::CrossesDevices.into())
}

fn explain(cause: Errno, path: &Path) -> io::Error {
    let links = path.ancestors().filter(|part| matches!(cause, Errno::LOOP | Errno::NOTDIR) && part.is_symlink());
    match links.last() {
        Some(link) if link.metadata().is_err_and(|error| error.raw_os_error() == Some(Errno::LOOP.raw_os_error())) => {
            cause.into()
        }
        Some(link) => io::Error::other(format!(
            "{} is a symlink that another user could have planted; name the place that it leads to",
            link.display()
        )),
        None => cause.into(),
    }
}

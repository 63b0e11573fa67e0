//! The ways of putting bytes on disk.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit};
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use super::access::{self, Access, Ownership};
use super::error::{Doing, Error};
use super::nofollow;
use super::place::{self, Naming};

/// How long a pipe or a device may take nothing, in milliseconds.
const STALL: u16 = 5000;

/// A hidden file that is removed unless it is renamed.
pub struct Temporary(Option<PathBuf>);

impl Temporary {
    /// Writes the successor of `path` in `folder`. The returned file is still to be synced.
    pub fn write(folder: &Path, naming: Naming, path: &Path, bytes: &[u8]) -> Result<(Self, File), Error> {
        let hidden = folder.join(naming.fresh(path));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let mut file = nofollow::open(&hidden, flags, 0o600).map_err(|cause| match cause.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                Error::new("write", path, format!("no file can be made in the folder {}: {cause}", folder.display()))
            }
            _ => Error::new("write", path, cause),
        })?;
        let temporary = Self(Some(hidden));
        file.write_all(bytes).doing("write", path)?;
        Ok((temporary, file))
    }

    /// Like `write`, with the content, labels, mode and owner of the file at `from`, which is beside `path`.
    pub fn copy(
        from: &Path,
        found: &Metadata,
        naming: Naming,
        path: &Path,
        access: Access,
    ) -> Result<(Self, File), Error> {
        let (temporary, mut file) = Self::write(place::folder_of(path), naming, path, &[])?;
        let content = nofollow::open(from, OFlags::RDONLY, 0);
        content.and_then(|mut content| io::copy(&mut content, &mut file)).doing("back up", from)?;
        access::copy_labels(from, &file);
        access.apply(&file, Some(Ownership::of(found)), path)?;
        Ok((temporary, file))
    }

    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }

    pub fn rename(mut self, to: &Path) -> Result<(), Error> {
        match nofollow::rename(self.path(), to) {
            Ok(()) => {
                self.0 = None;
                Ok(())
            }
            Err(cause) if cause.kind() == ErrorKind::ResourceBusy => Err(Error::mount_point(to)),
            Err(cause) => Err(Error::new("replace", to, cause)),
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            // If this fails, the next start clears it.
            let _ = nofollow::remove_file(path);
        }
    }
}

/// Syncs the files of one commit together.
#[derive(Default)]
pub struct Syncs {
    /// With the device of each. Once there are many, only the first on each device.
    files: Vec<(u64, File, PathBuf)>,
    are_many: bool,
}

impl Syncs {
    /// Each sync waits for the disk. From here on, one for the whole file system costs less, although it also waits
    /// for what others have written.
    const MANY: usize = 128;

    pub fn add(&mut self, file: File, path: &Path) -> Result<(), Error> {
        let device = file.metadata().doing("examine", path)?.dev();
        if !self.are_many {
            // Files whose writing out began together share one commit of the file system's journal.
            // SAFETY: the call takes only numbers, and the descriptor is open. It is a hint, so it may fail.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        // Each file that waits holds a descriptor, and the lowest free number is always the next.
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let is_short = self.files.len() >= 2 && file.as_raw_fd() as u64 > limit / 2;
        self.files.push((device, file, path.to_owned()));
        self.are_many |= self.files.len() >= Self::MANY || is_short;
        if self.are_many {
            let mut seen = HashSet::default();
            self.files.retain(|(device, ..)| seen.insert(*device));
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Error> {
        self.files.iter().try_for_each(|(_, file, path)| {
            let synced = if self.are_many { rustix::fs::syncfs(file) } else { rustix::fs::fsync(file) };
            synced.doing("write", path)
        })
    }
}

/// Atomically replaces one of becalm's own files. Syncing the folder is left to the caller.
pub fn replace_private(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    stage_private(Naming::File, path, bytes)?.rename(path)
}

pub(super) fn stage_private(naming: Naming, path: &Path, bytes: &[u8]) -> Result<Temporary, Error> {
    let (temporary, file) = Temporary::write(place::folder_of(path), naming, path, bytes)?;
    file.sync_all().doing("write", path)?;
    Ok(temporary)
}

pub fn sync_folder(folder: &Path) -> Result<(), Error> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some file systems can't sync a folder, and some folders can be written but not opened.
        Err(cause)
            if matches!(
                cause.kind(),
                ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        result => result.doing("sync", folder),
    }
}

/// Creates what is missing of the absolute path `folder`, and adds each new folder to `created`, outermost first.
pub fn create_folders(folder: &Path, mode: u32, created: &mut Vec<PathBuf>) -> Result<(), Error> {
    let missing: Vec<_> = folder.ancestors().take_while(|path| nofollow::open_folder(path).is_err()).collect();
    for path in missing.into_iter().rev() {
        match nofollow::create_folder(path, mode) {
            Ok(()) => created.push(path.to_owned()),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => match nofollow::open_folder(path) {
                Ok(_) => {}
                Err(cause) if cause.kind() == ErrorKind::NotADirectory => {
                    return Err(Error::new("create the folder", path, "a file has that name"));
                }
                Err(cause) => return Err(Error::new("write in", folder, cause)),
            },
            Err(cause) => return Err(Error::new("create the folder", path, cause)),
        }
    }
    Ok(())
}

/// Opens a log, which is made with `mode` if it is new. A named pipe with no reader fails to open, instead of blocking.
pub fn open_to_append(path: &Path, mode: u32) -> io::Result<File> {
    let file = open_resolved(&place::for_writing(path), OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE, mode)?;
    rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

/// For a small file that nobody needs to see whole at all times.
pub fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
    open_resolved(&place::for_writing(path), flags, 0o666)?.write_all(bytes)
}

/// The link of an open descriptor is the kernel's own, and the only one that is followed.
fn open_resolved(resolved: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    if place::descriptor(resolved).is_none() {
        return nofollow::open(resolved, flags, mode);
    }
    let flags = flags | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(resolved, flags, Mode::empty())?.into())
}

/// Whether the file holds just `bytes` from `offset` on. One that can't be read does not.
pub fn holds(path: &Path, offset: u64, bytes: &[u8]) -> bool {
    let compare = || -> io::Result<bool> {
        let mut file = nofollow::open(path, OFlags::RDONLY, 0)?;
        io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
        let mut buffer = [0; 16 << 10];
        for expected in bytes.chunks(buffer.len()) {
            let found = &mut buffer[..expected.len()];
            file.read_exact(found)?;
            if found != expected {
                return Ok(false);
            }
        }
        Ok(file.read(&mut buffer)? == 0)
    };
    compare().unwrap_or(false)
}

/// Takes the room that a file will need, so that a full disk is met before the old content is harmed.
pub fn reserve(file: &File, length: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, length) {
        Err(cause @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Writes to a device, a pipe or an open descriptor.
pub fn stream(resolved: &Path, bytes: &[u8]) -> Result<(), Error> {
    // Opening these anew would fail for a socket, and lose their place in a file.
    let own = place::descriptor(resolved).filter(|(process, _)| *process == std::process::id());
    let file = match own {
        Some((_, 1)) => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        Some((_, 2)) => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        _ => open_resolved(resolved, OFlags::WRONLY | OFlags::APPEND, 0),
    };
    let mut file = match file {
        Err(cause) if cause.raw_os_error() == Some(libc::ENXIO) => {
            return Err(Error::new("write", resolved, "nothing reads from it"));
        }
        file => file.doing("write", resolved)?,
    };
    let mut rest = bytes;
    while !rest.is_empty() {
        match file.write(rest) {
            Ok(0) => return Err(Error::new("write", resolved, "it takes no more")),
            Ok(length) => rest = &rest[length..],
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                if poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)], STALL) == Ok(0) {
                    return Err(Error::new("write", resolved, "its reader has stalled"));
                }
            }
            Err(cause) => return Err(Error::new("write", resolved, cause)),
        }
    }
    Ok(())
}

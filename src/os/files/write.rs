//! The ways of putting bytes on disk.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::resource::{Resource, getrlimit};
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::access::{self, Access};
use super::error::{Doing, Error};
use super::place::{self, Naming};

/// How long a pipe or a device may take nothing, in milliseconds.
const STALL: u16 = 5000;

/// A hidden file that is removed unless it is renamed.
pub struct Temporary(Option<PathBuf>);

impl Temporary {
    /// Writes the successor of `path` in `folder`. The returned file is still to be synced.
    pub fn write(folder: &Path, naming: Naming, path: &Path, bytes: &[u8]) -> Result<(Self, File), Error> {
        let hidden = folder.join(naming.fresh(path));
        let mut file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&hidden).doing("write", path)?;
        let temporary = Self(Some(hidden));
        file.write_all(bytes).doing("write", path)?;
        Ok((temporary, file))
    }

    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(""))
    }

    pub fn rename(mut self, to: &Path) -> Result<(), Error> {
        match fs::rename(self.path(), to) {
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
            let _ = fs::remove_file(path);
        }
    }
}

/// Gives a staged file the access that it should have as the successor of the file at `old.0`.
pub fn inherit(file: &File, access: Access, old: Option<(&Path, &Metadata)>, path: &Path) -> Result<(), Error> {
    if let Some((old_path, _)) = old {
        access::copy_labels(old_path, file);
    }
    access.apply(file, old.map(|(_, found)| found), path)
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
            let mut seen = BTreeSet::new();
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
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.is_dir()).collect();
    for path in missing.into_iter().rev() {
        match DirBuilder::new().mode(mode).create(path) {
            Ok(()) => created.push(path.to_owned()),
            Err(_) if path.is_dir() => {}
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::new("create the folder", path, "a file has that name"));
            }
            Err(cause) => return Err(Error::new("create the folder", path, cause)),
        }
    }
    Ok(())
}

/// Opens a file without waiting, should it have become a pipe.
pub fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

/// Whether the file holds just `bytes` from `offset` on. One that can't be read does not.
pub fn holds(path: &Path, offset: u64, bytes: &[u8]) -> bool {
    let compare = || -> io::Result<bool> {
        let mut file = open(path, File::options().read(true))?;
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
        _ => open(resolved, File::options().append(true)),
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

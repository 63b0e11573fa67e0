//! The file system as it will be after a commit, for validators to run in.
//!
//! A mount namespace gives that under the real paths. Where becalm may not mount, a mirror made of symlinks gives it for
//! relative paths.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, ptr, thread};

use nix::errno::Errno;
use nix::libc;

use super::error::{Doing, Error};
use super::place::{self, Naming};

/// By resolved destination: the staged file that replaces it, or `None` if it is removed.
pub type Changes = BTreeMap<PathBuf, Option<PathBuf>>;

pub enum Preview {
    Namespace { namespace: File, root: File, working_folder: File },
    Mirror { root: PathBuf, working_folder: PathBuf },
}

impl Preview {
    /// Needs `CAP_SYS_ADMIN`. Without `move_in`, the working folder stays the real one, so what is made there lasts.
    pub fn namespace(changes: &Changes, move_in: bool) -> io::Result<Self> {
        // The thread that builds it can never leave it, so that is a thread of its own.
        let built = thread::scope(|scope| {
            thread::Builder::new().spawn_scoped(scope, || unshared(changes, move_in)).map(|thread| thread.join())
        });
        built?.unwrap_or_else(|_| Err(ErrorKind::Other.into()))
    }

    /// The mirror is hidden beside a staged file, and holds no content of its own.
    pub fn mirror(changes: &Changes, judged: &[PathBuf], move_in: bool) -> Result<Self, Error> {
        let beside = changes.iter().find_map(|(path, staged)| Some(Naming::beside(staged.as_ref()?, path)));
        let root = beside.unwrap_or_else(|| env::temp_dir().join(Naming::File.fresh(Path::new("preview"))));
        let real = env::current_dir().doing("examine", Path::new("."))?;
        DirBuilder::new().mode(0o700).create(&root).doing("create the folder", &root)?;
        let working_folder = if move_in { below(&root, &real) } else { real };
        let mirror = Self::Mirror { root: root.clone(), working_folder };
        let folders: BTreeSet<_> = changes.keys().chain(judged).flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in &folders {
            let copy = below(&root, folder);
            fs::create_dir_all(&copy).doing("create the folder", &copy)?;
            for (name, source) in entries(folder, changes) {
                if !folders.contains(&*folder.join(&name)) {
                    symlink(source, copy.join(&name)).doing("write in", &copy)?;
                }
            }
        }
        Ok(mirror)
    }

    /// Where a validator must open the new content of `destination` for its neighbours to be new too. `None` if anywhere.
    pub fn path_of(&self, destination: &Path) -> Option<PathBuf> {
        if let Self::Mirror { root, .. } = self { Some(below(root, destination)) } else { None }
    }

    /// Has `command` start in the preview, which must outlive the spawn.
    pub fn enter(&self, command: &mut Command) {
        match self {
            Self::Mirror { working_folder, .. } => _ = command.current_dir(working_folder),
            Self::Namespace { namespace, root, working_folder } => {
                let [namespace, root, working_folder] = [namespace, root, working_folder].map(AsRawFd::as_raw_fd);
                // SAFETY: the descriptors are open, and the one pointer is to a constant.
                let enter = move || unsafe {
                    Errno::result(libc::setns(namespace, libc::CLONE_NEWNS))?;
                    // Entering a namespace undoes a chroot.
                    Errno::result(libc::fchdir(root))?;
                    Errno::result(libc::chroot(c".".as_ptr()))?;
                    Ok(Errno::result(libc::fchdir(working_folder)).map(drop)?)
                };
                // SAFETY: `enter` makes system calls only.
                unsafe { command.pre_exec(enter) };
            }
        }
    }
}

impl Drop for Preview {
    fn drop(&mut self) {
        if let Self::Mirror { root, .. } = self {
            // If this fails, the next start clears it.
            let _ = fs::remove_dir_all(root);
        }
    }
}

/// Moves this thread to a new mount namespace, and mounts the staged files there.
fn unshared(changes: &Changes, move_in: bool) -> io::Result<Preview> {
    // SAFETY: the call takes no pointers.
    Errno::result(unsafe { libc::unshare(libc::CLONE_FS | libc::CLONE_NEWNS) })?;
    // From here on no mount reaches any other namespace.
    mount(Path::new(""), Path::new("/"), libc::MS_REC | libc::MS_PRIVATE, "")?;
    let (namespace, working_path, real) = (File::open("/proc/thread-self/ns/mnt")?, env::current_dir()?, handle(".")?);
    // Entering needs this capability too.
    std::os::unix::fs::chroot("/")?;
    let mut relisted = BTreeSet::new();
    for (path, staged) in changes {
        match staged {
            Some(staged) if !path.is_symlink() && path.exists() => mount(staged, path, libc::MS_BIND, "")?,
            _ => drop(relisted.insert(place::folder_of(path))),
        }
    }
    // Deepest first, so that each is carried along when the one above it is covered.
    relisted.into_iter().rev().try_for_each(|folder| cover(folder, changes))?;
    Ok(Preview::Namespace {
        namespace,
        root: handle("/")?,
        working_folder: if move_in { handle(working_path)? } else { real },
    })
}

/// A mount can't add or remove a name, so the folder is covered with an empty one, and each entry is mounted in that.
fn cover(folder: &Path, changes: &Changes) -> io::Result<()> {
    if folder.parent().is_none() {
        return Err(io::Error::other("the root folder can't be covered"));
    }
    let (entries, found) = (entries(folder, changes), folder.metadata()?);
    // Relative paths go on leading to what is covered.
    env::set_current_dir(folder)?;
    let options = format!("mode={:o}", found.mode() & 0o7777);
    mount(Path::new("tmpfs"), folder, 0, &options)?;
    let _ = std::os::unix::fs::chown(folder, Some(found.uid()), Some(found.gid()));
    for (name, source) in entries {
        let (source, target) = (source.strip_prefix(folder).unwrap_or(&source), folder.join(name));
        let added = source.symlink_metadata().and_then(|found| {
            match () {
                () if found.is_symlink() => return symlink(fs::read_link(source)?, &target),
                () if found.is_dir() => fs::create_dir(&target)?,
                () => drop(File::create(&target)?),
            }
            mount(source, &target, libc::MS_BIND | libc::MS_REC, "")
        });
        // Others go on using the folder.
        added.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// The names that `folder` will hold, and where the content of each is now.
fn entries(folder: &Path, changes: &Changes) -> BTreeMap<OsString, PathBuf> {
    let listed = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: BTreeMap<_, _> = listed.map(|entry| (entry.file_name(), entry.path())).collect();
    let inside = changes.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
    for (path, staged) in inside.filter(|(path, _)| path.parent() == Some(folder)) {
        let name = path.file_name().unwrap_or_default();
        match staged {
            Some(staged) => entries.insert(name.to_owned(), staged.clone()),
            None => entries.remove(name),
        };
    }
    entries
}

/// Mounts a tmpfs, unless `flags` ask for something else.
fn mount(source: &Path, target: &Path, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let (source, target) = (CString::new(source.as_os_str().as_bytes())?, CString::new(target.as_os_str().as_bytes())?);
    let options = CString::new(options)?;
    let options = if options.is_empty() { ptr::null() } else { options.as_ptr().cast() };
    // SAFETY: each pointer is null or to a live string.
    let result = unsafe { libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, options) };
    Ok(Errno::result(result).map(drop)?)
}

fn handle(folder: impl AsRef<Path>) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_PATH | libc::O_DIRECTORY).open(folder)
}

fn below(root: &Path, absolute: &Path) -> PathBuf {
    root.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

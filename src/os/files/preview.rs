//! The file system as it will be after a commit, for validators to run in: a mount namespace, in which the staged files
//! are mounted at their destinations.
//!
//! Without root that takes a user namespace too, which only a process with one thread can make. So a helper makes the
//! namespaces, and hands them to becalm. The helper is becalm itself, started as [`PREVIEW_HELPER`].

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, ptr};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{chroot, fchdir, getegid, geteuid};
use rustix::fs::OFlags;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use super::publish::Changes;
use super::{nofollow, place};
use crate::model::CollectSorted;

/// The helper's `argv[0]`.
pub const PREVIEW_HELPER: &str = "becalm-preview";
const HELPER_TIME: Duration = Duration::from_secs(30);
/// The mount namespace, the root folder, the working folder, and perhaps the user namespace.
const MOST_HANDLES: usize = 4;

pub struct Preview {
    mounts: OwnedFd,
    root: OwnedFd,
    working_folder: OwnedFd,
    users: Option<OwnedFd>,
    changes: Changes,
}

impl Preview {
    /// `spawn` starts the helper. The error says why the kernel, or a container's rules, allow no preview.
    pub fn new(changes: &Changes, spawn: impl FnOnce(Command) -> io::Result<()>) -> io::Result<Self> {
        let (mut socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(HELPER_TIME))?;
        socket.set_write_timeout(Some(HELPER_TIME))?;
        let mut helper = Command::new("/proc/self/exe");
        helper.arg0(PREVIEW_HELPER).env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0);
        spawn(helper)?;
        let paths = changes.iter().flat_map(|(path, staged)| [path, staged.as_deref().unwrap_or(Path::new(""))]);
        socket.write_all(&paths.map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0))?;
        socket.shutdown(std::net::Shutdown::Write)?;

        let (mut text, mut space) = ([0; 200], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_HANDLES))]);
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        // With a timeout set, any signal interrupts the call, and the helper's own exit sends one.
        let reply = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(&mut text)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        if let Some(RecvAncillaryMessage::ScmRights(mut handles)) = ancillary.drain().next()
            && let (Some(mounts), Some(root), Some(working_folder)) = (handles.next(), handles.next(), handles.next())
        {
            return Ok(Self { mounts, root, working_folder, users: handles.next(), changes: changes.clone() });
        }
        Err(io::Error::other(String::from_utf8_lossy(&text[..reply.bytes])))
    }

    /// In a user namespace, programs such as `sudo` gain no rights.
    pub fn has_user_namespace(&self) -> bool {
        self.users.is_some()
    }

    /// Moves a child that has just been forked into the preview. It makes system calls only.
    pub fn enter(&self) -> nix::Result<()> {
        if let Some(users) = &self.users {
            setns(users, CloneFlags::CLONE_NEWUSER)?;
        }
        setns(&self.mounts, CloneFlags::CLONE_NEWNS)?;
        // Entering a namespace undoes a chroot.
        fchdir(&self.root)?;
        chroot(c".")?;
        fchdir(&self.working_folder)
    }
}

/// Brings out the files that validators have made in the covered folders, such as their logs.
impl Drop for Preview {
    fn drop(&mut self) {
        let root = PathBuf::from(format!("/proc/self/fd/{}", self.root.as_raw_fd()));
        for folder in relisted(&self.changes) {
            let cover = root.join(folder.strip_prefix("/").unwrap_or(folder));
            for entry in fs::read_dir(&cover).into_iter().flatten().flatten() {
                let (inside, outside) = (entry.path(), folder.join(entry.file_name()));
                let made = entry.metadata().ok().filter(|it| it.is_file() && !place::is_mount_point(&inside));
                let Some(made) = made else { continue };
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                let from = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&inside);
                let _ = from.and_then(|mut from| {
                    io::copy(&mut from, &mut nofollow::open(&outside, flags, made.mode() & 0o777)?)
                });
            }
        }
    }
}

/// All that the helper does: it reads the changes from its stdin, and answers there with handles or with a cause.
pub fn serve_preview() -> io::Result<()> {
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let paths: Vec<_> = request.split(|byte| *byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path))).collect();
    let change = |[path, staged]: &[PathBuf; 2]| (path.clone(), staged.is_absolute().then(|| staged.clone()));
    let (text, files) = match unshared(&paths.as_chunks().0.iter().map(change).collect_sorted()) {
        Ok(files) => ("done".to_owned(), files),
        Err(cause) => (cause.to_string(), Vec::new()),
    };
    let handles: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_HANDLES))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&handles));
    rustix::net::sendmsg(io::stdin(), &[IoSlice::new(text.as_bytes())], &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Moves this process to a new mount namespace, and mounts the staged files there.
fn unshared(changes: &Changes) -> io::Result<Vec<File>> {
    let users = match unshare(CloneFlags::CLONE_NEWNS) {
        Ok(()) => None,
        Err(_) => Some(new_user_namespace()?),
    };
    // From here on no mount reaches any other namespace.
    mount(Path::new(""), Path::new("/"), libc::MS_REC | libc::MS_PRIVATE, "")?;
    let (mounts, working_path) = (File::open("/proc/self/ns/mnt")?, env::current_dir()?);
    // Entering needs this capability too.
    std::os::unix::fs::chroot("/")?;
    let relisted = relisted(changes);
    for (path, staged) in changes.iter().filter(|(path, _)| !relisted.contains(place::folder_of(path))) {
        staged.iter().try_for_each(|staged| mount(staged, path, libc::MS_BIND, ""))?;
    }
    // Deepest first, so that each is carried along when the one above it is covered.
    relisted.into_iter().rev().try_for_each(|folder| cover(folder, changes))?;
    Ok([mounts, handle("/")?, handle(working_path)?].into_iter().chain(users).collect())
}

/// One in which this process has the ids that it had, and may mount.
fn new_user_namespace() -> io::Result<File> {
    if !rustix::thread::capabilities(None)?.effective.is_empty() {
        return Err(io::Error::other("becalm may not mount, and has rights that a user namespace would take away"));
    }
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    File::open("/proc/self/ns/user")
}

/// The folders that gain or lose a name.
fn relisted(changes: &Changes) -> BTreeSet<&Path> {
    let is_replaced = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_file());
    let others = changes.iter().filter(|(path, staged)| staged.is_none() || !is_replaced(path));
    others.map(|(path, _)| place::folder_of(path)).collect_sorted()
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
    let mut entries: BTreeMap<_, _> = listed.map(|entry| (entry.file_name(), entry.path())).collect_sorted();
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

//! The private folders where control sockets lie by default, so that a client finds them with no flag.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::geteuid;

use crate::model::Vars;

/// What the address of a unix socket holds.
const MAX_SOCKET_PATH: usize = 107;
/// A socket refuses connections between its bind and its listen too.
const STALE_AFTER: Duration = Duration::from_secs(5);

/// A path that is short enough to bind or connect to, for as long as this lives.
pub struct SocketPath {
    pub usable: PathBuf,
    _folder: Option<File>,
}

impl SocketPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        match path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > MAX_SOCKET_PATH) {
            None => Ok(Self { usable: path.to_owned(), _folder: None }),
            Some((folder, name)) => {
                let folder = File::open(folder)?;
                let usable = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name);
                Ok(Self { usable, _folder: Some(folder) })
            }
        }
    }
}

/// The best first.
pub fn folders(env: &Vars) -> Vec<PathBuf> {
    let named = |name| env.get(name).map(Path::new).filter(|path| path.is_absolute());
    if let Some(secrets) = named("NOMAD_SECRETS_DIR") {
        return vec![secrets.join("becalm")];
    }
    let temporary = named("TMPDIR");
    let of_user = named("XDG_RUNTIME_DIR").map(|folder| folder.join("becalm"));
    let of_root = (geteuid().is_root() && temporary.is_none()).then(|| "/run/becalm".into());
    let shared = temporary.unwrap_or(Path::new("/tmp")).join(format!("becalm-{}", geteuid()));
    // A container with a read-only root file system can still write here.
    let in_memory = temporary.is_none().then(|| format!("/dev/shm/becalm-{}", geteuid()).into());
    of_user.into_iter().chain(of_root).chain([shared]).chain(in_memory).collect()
}

/// For root, the sockets in the usual places of other users, each with its owner's id. Those users fill these folders,
/// so nothing in them is removed.
pub fn sockets_of_others(env: &Vars) -> Vec<(PathBuf, u32)> {
    if !geteuid().is_root() || env.contains_key("NOMAD_SECRETS_DIR") {
        return Vec::new();
    }
    let patterns = match env.get("TMPDIR").filter(|path| path.starts_with('/')) {
        Some(temporary) => vec![format!("{}/becalm-[0-9]*", glob::Pattern::escape(temporary))],
        None => ["/run/user/*/becalm", "/tmp/becalm-[0-9]*", "/dev/shm/becalm-[0-9]*"].map(str::to_owned).into(),
    };
    let mut sockets = Vec::new();
    for folder in patterns.iter().filter_map(|pattern| glob::glob(pattern).ok()).flatten().flatten() {
        let Some(owner) = private_owner(&folder).filter(|owner| *owner != 0) else { continue };
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let is_socket = entry.metadata().is_ok_and(|found| found.file_type().is_socket() && found.uid() == owner);
            if is_socket && !is_abandoned(&entry.path()) {
                sockets.push((entry.path(), owner));
            }
        }
    }
    sockets
}

/// Makes the folder if need be, and refuses one that others can use.
pub fn make_private(folder: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if !is_private(folder) => Err(io::Error::other("it is not a private folder of this user")),
        _ => Ok(()),
    }
}

/// Makes the folder if need be, and gives a path in it for this process's socket.
pub fn new_socket(folder: &Path) -> io::Result<PathBuf> {
    make_private(folder)?;
    drop(live_sockets(folder));
    // Containers that share the folder may each have the same process id.
    Ok(folder.join(format!("{}-{:04x}.sock", std::process::id(), fastrand::u16(..))))
}

/// Removes those that a killed becalm has left. A folder that another user could have filled has none.
pub fn live_sockets(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().filter(|_| is_private(folder)).flatten().flatten();
    let mut live = Vec::new();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())) {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if !is_abandoned(&entry.path()) {
            live.push(entry.path());
        } else if age().is_some_and(|age| age > STALE_AFTER) {
            let _ = fs::remove_file(entry.path());
        }
    }
    live.sort_unstable();
    live
}

fn is_abandoned(socket: &Path) -> bool {
    let connected = SocketPath::new(socket).and_then(|path| connect(&path.usable));
    connected.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// Does not wait for a frozen process whose backlog is full.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM.nonblocking(), None)?;
    socket.connect(&socket2::SockAddr::unix(path)?).map(|()| socket.into())
}

pub fn is_private(folder: &Path) -> bool {
    private_owner(folder) == Some(geteuid().as_raw())
}

/// Unset unless it is a folder that only its owner can use.
fn private_owner(folder: &Path) -> Option<u32> {
    let found = folder.symlink_metadata().ok()?;
    (found.is_dir() && found.mode() & 0o077 == 0).then(|| found.uid())
}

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
    of_user.into_iter().chain(of_root).chain([shared]).collect()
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
        match SocketPath::new(&entry.path()).and_then(|path| connect(&path.usable)) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                age().filter(|age| *age > STALE_AFTER).inspect(|_| _ = fs::remove_file(entry.path()));
            }
            _ => live.push(entry.path()),
        }
    }
    live.sort();
    live
}

/// Does not wait for a frozen process whose backlog is full.
fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM.nonblocking(), None)?;
    socket.connect(&socket2::SockAddr::unix(path)?).map(|()| socket.into())
}

pub fn is_private(folder: &Path) -> bool {
    let found = folder.symlink_metadata();
    found.is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0)
}

//! Reading a file that may be huge, missing, or no file at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;

use crate::model::{Answer, Query, Secrecy};
use crate::os::files::is_unnamed_pipe;

const MAX_SIZE: u64 = 64 << 20;
/// How long the program behind a pipe may take to finish.
const PIPE_TIME: Duration = Duration::from_secs(10);
const DEV_NULL: libc::dev_t = libc::makedev(1, 3);

/// A pipe can be read only once, so what it held is kept, by inode.
static PIPES: LazyLock<Mutex<HashMap<u64, Reading>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reading {
    Text {
        bytes: Bytes,
        closed: Option<Closed>,
    },
    Absent,
    /// Why it can't be read, without its name.
    Fault(String),
}

/// What keeps other users from reading a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Closed {
    File,
    /// The nearest one above it that they may not enter.
    Folder(PathBuf),
}

impl Reading {
    /// The answer to `query`, which is for this file, or why there is none. `outputs` is a folder that holds every
    /// destination, if there is any: within a closed folder, a copy is as hidden as the file.
    pub fn answer(self, query: &Query, outputs: Option<&Path>) -> Result<Answer, String> {
        let (bytes, closed) = match self {
            Self::Text { bytes, closed } => (bytes, closed),
            Self::Absent => return Ok(Answer::Absent),
            Self::Fault(cause) => return Err(cause),
        };
        let has_tags = || [b"{{", b"{%"].iter().any(|tag| memchr::memmem::find(&bytes, *tag).is_some());
        let secrecy = match (query, closed) {
            // Config management often installs templates as 0640, which says nothing of who should read their output.
            (Query::Template(_), _) => Secrecy::Public,
            (_, Some(Closed::File)) => Secrecy::Secret,
            (Query::Include(_), _) if has_tags() => Secrecy::Public,
            (_, Some(Closed::Folder(folder))) if outputs.is_some_and(|outputs| !outputs.starts_with(&folder)) => {
                Secrecy::Secret
            }
            _ => Secrecy::Sensitive,
        };
        Ok(Answer::local(bytes, secrecy))
    }
}

pub fn read_for(query: &Query) -> Reading {
    match query {
        Query::SandboxedFile { path, sandbox } => read_inside(path, sandbox),
        _ => query.path().map_or(Reading::Absent, |path| read(path)),
    }
}

pub fn read(path: &Path) -> Reading {
    let found = match fs::metadata(path) {
        Ok(found) => found,
        Err(cause) => return reading(Err(cause)),
    };
    let fault = |cause: &str| Reading::Fault(cause.to_owned());
    if found.is_file() {
        reading(read_to_end(path, found.len()))
    } else if is_unnamed_pipe(path) {
        PIPES.lock().entry(found.ino()).or_insert_with(|| reading(read_to_end(path, 0))).clone()
    } else if found.file_type().is_char_device() && found.rdev() == DEV_NULL {
        Reading::Text { bytes: Bytes::new(), closed: None }
    } else if found.is_dir() {
        fault("it is a folder")
    } else {
        fault("it is a named pipe, a socket or a device, not a regular file")
    }
}

/// Reads a file only if it really is below the folder `sandbox`, whatever links lead to it.
pub(super) fn read_inside(path: &Path, sandbox: &Path) -> Reading {
    let real = match fs::canonicalize(path) {
        Ok(real) => real,
        Err(cause) => return reading(Err(cause)),
    };
    let is_inside = fs::canonicalize(sandbox).is_ok_and(|sandbox| real.starts_with(sandbox));
    // Looked at again, in case a link was put on the way meanwhile.
    let found = is_inside.then(|| read(&real)).filter(|_| !fs::canonicalize(&real).is_ok_and(|now| now != real));
    found.unwrap_or_else(|| Reading::Fault("it is outside sandbox_path".to_owned()))
}

fn reading(result: io::Result<Reading>) -> Reading {
    match result {
        Ok(reading) => reading,
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Reading::Absent,
        Err(cause) => Reading::Fault(cause.to_string().split(" (os error ").next().unwrap_or_default().to_owned()),
    }
}

fn closed_folder(path: &Path) -> Option<Closed> {
    let is_closed = |folder: &&Path| fs::metadata(folder).is_ok_and(|found| found.mode() & libc::S_IXOTH == 0);
    fs::canonicalize(path).ok()?.ancestors().skip(1).find(is_closed).map(|folder| Closed::Folder(folder.to_owned()))
}

fn read_to_end(path: &Path, expected: u64) -> io::Result<Reading> {
    let too_large = || io::Error::other(format!("it is larger than the limit of {} MiB", MAX_SIZE >> 20));
    if expected > MAX_SIZE {
        return Err(too_large());
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let closed = if file.metadata()?.mode() & libc::S_IROTH == 0 { Some(Closed::File) } else { closed_folder(path) };
    let mut limited = (&file).take(MAX_SIZE + 1);
    let mut bytes = Vec::with_capacity(expected as usize);
    let deadline = Instant::now() + PIPE_TIME;
    loop {
        match limited.read_to_end(&mut bytes) {
            Ok(_) if limited.limit() == 0 => return Err(too_large()),
            Ok(_) => return Ok(Reading::Text { bytes: bytes.into(), closed }),
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
            Err(_) => {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                    return Err(io::Error::other(format!("its writer did not finish within {}s", PIPE_TIME.as_secs())));
                };
                let left = PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO);
                // Whatever ends the wait, the next read tells how things stand.
                let _ = poll(&mut [PollFd::new(file.as_fd(), PollFlags::POLLIN)], left);
            }
        }
    }
}

//! Writes the file of `--record`, on a thread of its own.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, Thread};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::files::{self, Error};
use crate::engine::Health;
use crate::telemetry::health::recording::{self, HEADER, LineKind, RecordedLine, RecordingEncoder};
use crate::telemetry::health::{ListKey, Millis};

/// While the disk stalls, lines beyond this are dropped. The whole state is then written in their place.
const MAX_PENDING: usize = 20_000;
/// The thread writes what has gathered in this time, so that a busy service does not wake it for each change.
const GATHER: Duration = Duration::from_secs(1);
const LAST_WRITE: Duration = Duration::from_secs(1);

/// Dropping it ends the recording.
pub struct Recorder {
    /// Never locked while the disk is used.
    pending: Arc<Mutex<PendingLines>>,
    thread: Thread,
    /// Closed when the thread has ended.
    ended: Receiver<()>,
}

#[derive(Default)]
struct PendingLines {
    encoder: RecordingEncoder,
    lines: Vec<RecordedLine>,
    has_dropped: bool,
    is_last: bool,
}

impl Recorder {
    /// Blocks.
    pub fn start(path: &Path) -> Result<Self, String> {
        let file = RecordingFile::open(path, recording::MAX_BYTES);
        let file = file.map_err(|cause| Error::new("record in", path, cause).to_string())?;
        let (pending, (running, ended)) = (Arc::<Mutex<PendingLines>>::default(), mpsc::channel());
        let shared = pending.clone();
        let write = move || {
            file.follow(&shared);
            drop(running);
        };
        let thread = thread::Builder::new().spawn(write).map_err(|error| format!("cannot start to record: {error}"))?;
        Ok(Self { pending, thread: thread.thread().clone(), ended })
    }

    pub fn note(&self, now: Millis, key: &ListKey, health: &Health) {
        if self.pending.lock().add(now, key, health) {
            self.thread.unpark();
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.pending.lock().is_last = true;
        self.thread.unpark();
        let _ = self.ended.recv_timeout(LAST_WRITE);
    }
}

impl PendingLines {
    /// Returns true if this gave the first line since the last write.
    fn add(&mut self, now: Millis, key: &ListKey, health: &Health) -> bool {
        let Some(line) = self.encoder.line(now, key, health) else { return false };
        if self.lines.len() < MAX_PENDING {
            self.lines.push(line);
        } else {
            self.has_dropped = true;
        }
        self.lines.len() == 1
    }
}

struct RecordingFile {
    path: PathBuf,
    file: File,
    size: u64,
    max_bytes: u64,
    /// The last write failed, so the next has to say all that there is.
    is_failing: bool,
}

impl RecordingFile {
    fn open(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let (file, size) = open_checked(path)?;
        let mut own = Self { path: path.to_owned(), file, size, max_bytes, is_failing: false };
        own.append(&[marker(LineKind::Start)])?;
        Ok(own)
    }

    fn follow(mut self, pending: &Mutex<PendingLines>) {
        let is_last = || pending.lock().is_last;
        while !is_last() {
            thread::park();
            if !is_last() {
                thread::park_timeout(GATHER);
            }
            self.write(pending);
        }
        self.write(pending);
        let _ = self.append(&[marker(LineKind::Stop)]);
    }

    fn write(&mut self, pending: &Mutex<PendingLines>) {
        let is_full = self.size >= self.max_bytes;
        let mut pending = pending.lock();
        let (lines, has_dropped) = (std::mem::take(&mut pending.lines), std::mem::take(&mut pending.has_dropped));
        let Some(time) = lines.last().map(|line| line.time) else { return };
        let whole =
            if is_full || has_dropped || self.is_failing { pending.encoder.checkpoint(time) } else { Vec::new() };
        drop(pending);
        if has_dropped {
            tracing::warn!("the disk does not keep up, so the recording lacks some changes");
        }
        // After a failure, these lines may tell of lists that the file does not have.
        let mut result = if self.is_failing { Ok(()) } else { self.append(&lines) };
        if is_full {
            result = self.rotate();
        }
        if !whole.is_empty() {
            result = result.and_then(|()| self.append(&whole));
        }
        if let Err(cause) = &result
            && !self.is_failing
        {
            tracing::error!("{}; changes go unrecorded until it is fixed", Error::new("record in", &self.path, cause));
        }
        self.is_failing = result.is_err();
    }

    fn rotate(&mut self) -> io::Result<()> {
        match fs::rename(&self.path, recording::older(&self.path)) {
            // The limit holds even where no second file can be made.
            Err(error) if error.kind() != io::ErrorKind::NotFound => self.file.set_len(0)?,
            _ => self.file = open_checked(&self.path)?.0,
        }
        self.size = 0;
        Ok(())
    }

    /// Leaves no half of a line behind.
    fn append(&mut self, lines: &[RecordedLine]) -> io::Result<()> {
        // Someone may have emptied the file.
        self.size = self.file.metadata()?.len();
        let mut bytes = if self.size == 0 { Vec::from(HEADER) } else { Vec::new() };
        for line in lines {
            serde_json::to_writer(&mut bytes, line)?;
            bytes.push(b'\n');
        }
        self.file.write_all(&bytes).inspect_err(|_| _ = self.file.set_len(self.size))?;
        self.size += bytes.len() as u64;
        Ok(())
    }
}

/// Refuses a file that holds something else, or that another becalm records in. Also gives its size.
fn open_checked(path: &Path) -> io::Result<(File, u64)> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = files::open_to_append(path, 0o640)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(io::Error::other("another becalm is already recording there"));
    }
    let size = file.metadata()?.len();
    if size > 0 {
        let (reader, mut start, mut last) = (File::open(path)?, Vec::new(), [0]);
        (&reader).take(256).read_to_end(&mut start)?;
        let start = String::from_utf8_lossy(&start);
        recording::check_header(start.lines().next().unwrap_or_default()).map_err(io::Error::other)?;
        reader.read_exact_at(&mut last, size - 1)?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
    }
    Ok((file, size))
}

fn marker(event: LineKind) -> RecordedLine {
    RecordedLine { time: Timestamp::now().as_millisecond(), event, ..RecordedLine::default() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::mapping::service_query;
    use crate::model::{Instance, Status};

    #[test]
    fn a_full_file_is_set_aside_and_the_next_begins_with_the_whole_list() {
        let folder = tempfile::tempdir().unwrap();
        let (path, key) = (folder.path().join("r"), ListKey { query: service_query("web").unwrap(), caller: 0 });
        let (mut file, pending) = (RecordingFile::open(&path, 2000).unwrap(), Mutex::<PendingLines>::default());
        for time in 0..500 {
            let status = if time % 2 == 0 { Status::Passing } else { Status::Critical };
            let instances = [Arc::new(Instance { status, ..Instance::default() })].into();
            pending.lock().add(time, &key, &Health::Reported { instances, is_upset: false });
            file.write(&pending);
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
        for text in [&path, &recording::older(&path)].map(|path| fs::read_to_string(path).unwrap()) {
            assert!(text.len() < 2300 && text.starts_with(HEADER), "{text}");
            assert!(text.lines().nth(1).unwrap().contains(r#""event":"list""#), "{text}");
        }
    }

    #[test]
    fn a_file_that_is_in_use_or_holds_something_else_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let [used, other] = ["used", "other"].map(|name| folder.path().join(name));
        let _first = Recorder::start(&used).unwrap();
        assert!(Recorder::start(&used).err().unwrap().ends_with("another becalm is already recording there"));
        fs::write(&other, "notes").unwrap();
        assert!(Recorder::start(&other).err().unwrap().ends_with("it is not a recording of becalm's"));
        assert_eq!(fs::read_to_string(other).unwrap(), "notes");
    }
}

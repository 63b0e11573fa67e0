//! The file in the shared folder that says that the first generation is there, and which run was last found current.
//! Everything here blocks.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::model::SpawnId;

const VERSION: u64 = 1;
/// The kernel stamps files by a clock that lags by up to one tick.
const TICK: SignedDuration = SignedDuration::from_millis(10);

pub fn path(shared_folder: &Path, task: &str) -> PathBuf {
    shared_folder.join(format!(".becalm-{task}.json"))
}

/// Without one, the task is judged by when it began, which costs at most one restart.
pub fn read(path: &Path) -> Option<(SpawnId, Timestamp)> {
    let saved: Value =
        serde_json::from_slice(&fs::read(path).ok()?).ok().filter(|it: &Value| it["version"] == VERSION)?;
    Some((SpawnId(saved["run"].as_u64()?), saved["at"].as_str()?.parse().ok()?))
}

pub fn write(path: &Path, checkpoint: Option<(SpawnId, Timestamp)>) -> io::Result<()> {
    let (run, at) = checkpoint.map(|(run, at)| (run.0, at.to_string())).unzip();
    replace(path, &json!({"version": VERSION, "run": run, "at": at}))
}

/// Writes a file that every task of the allocation can read, and none sees half written.
pub fn replace(path: &Path, content: &Value) -> io::Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(".becalm-")
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{content}")?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// No earlier than the last time that the file was written or renamed into place.
pub fn changed_at(file: &Path) -> Option<Timestamp> {
    let about = fs::metadata(file).ok()?;
    Timestamp::new(about.ctime(), about.ctime_nsec().try_into().ok()?).ok()?.checked_add(TICK).ok()
}

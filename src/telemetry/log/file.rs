//! A log file that is set aside by size or age.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::config::LogFile;

/// The name used when the path is a folder.
const DEFAULT_NAME: &str = "becalm.log";
/// An old file is `NAME-TIME.EXTENSION`, with the nanoseconds since 1970 in this many digits.
const TIME_DIGITS: usize = 19;

const MODE: u32 = 0o640;

/// Opens a file for appending, and makes it with this mode if it is new.
pub type Opener = fn(&Path, u32) -> io::Result<File>;

pub struct RotatingFile {
    opener: Opener,
    settings: LogFile,
    file: File,
    begun: SystemTime,
}

impl RotatingFile {
    pub fn open(settings: &LogFile, opener: Opener) -> io::Result<Self> {
        let mut settings = settings.clone();
        if settings.path.is_dir() || settings.path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            settings.path.push(DEFAULT_NAME);
        }
        let file = opener(&settings.path, MODE)?;
        let begun = file.metadata()?.created().unwrap_or_else(|_| SystemTime::now());
        Ok(Self { opener, settings, file, begun })
    }

    /// The line is written even if the file should have been rotated and could not be.
    pub fn write(&mut self, line: &[u8], now: SystemTime) -> io::Result<()> {
        let prepared = self.prepare(line.len() as u64, now);
        self.file.write_all(line).and(prepared)
    }

    fn prepare(&mut self, more: u64, now: SystemTime) -> io::Result<()> {
        let LogFile { path, rotate_bytes, rotate_after, .. } = &self.settings;
        let open = self.file.metadata()?;
        // Something like logrotate has moved it.
        if !fs::metadata(path).is_ok_and(|named| (named.dev(), named.ino()) == (open.dev(), open.ino())) {
            return self.begin(now);
        }
        let is_full = rotate_bytes.is_some_and(|most| open.len() + more > most);
        let is_old = rotate_after.is_some_and(|most| now.duration_since(self.begun).is_ok_and(|age| age >= most));
        // A device, or a link such as /dev/stdout, must stay where it is.
        if (is_full || is_old) && open.len() > 0 && fs::symlink_metadata(path)?.is_file() {
            self.rotate(now)?;
        }
        Ok(())
    }

    fn begin(&mut self, now: SystemTime) -> io::Result<()> {
        self.file = (self.opener)(&self.settings.path, MODE)?;
        self.begun = now;
        Ok(())
    }

    fn rotate(&mut self, now: SystemTime) -> io::Result<()> {
        let mut times = self.old_times()?;
        let since_1970 = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        // Later than every other, even if the clock has gone back.
        let time = times.last().map_or(since_1970, |last| since_1970.max(last + 1));
        fs::rename(&self.settings.path, self.old_path(time))?;
        self.begin(now)?;
        times.push(time);
        let surplus = self.settings.keep.map_or(0, |keep| times.len().saturating_sub(keep));
        times[..surplus].iter().try_for_each(|&time| fs::remove_file(self.old_path(time)))
    }

    /// Oldest first.
    fn old_times(&self) -> io::Result<Vec<u128>> {
        let folder = self.settings.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut times: Vec<u128> = fs::read_dir(folder.unwrap_or(Path::new(".")))?
            .flatten()
            .filter_map(|entry| {
                let path = entry.path();
                let name = if self.settings.path.extension().is_some() { path.file_stem() } else { path.file_name() };
                let time = name?.to_string_lossy().rsplit_once('-')?.1.parse::<u64>().ok()?.into();
                (self.old_path(time).file_name() == path.file_name()).then_some(time)
            })
            .collect();
        times.sort_unstable();
        Ok(times)
    }

    fn old_path(&self, time: u128) -> PathBuf {
        let path = &self.settings.path;
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{time:0TIME_DIGITS$}"));
        if let Some(extension) = path.extension() {
            name.push(".");
            name.push(extension);
        }
        path.with_file_name(name)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::os::files::open_to_append;

    fn settings(path: PathBuf) -> LogFile {
        LogFile { path, rotate_bytes: None, rotate_after: None, keep: None }
    }

    /// In the order of the files' names.
    fn contents(folder: &Path) -> Vec<String> {
        let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
    }

    #[test]
    fn a_full_file_is_set_aside_and_only_its_own_oldest_are_removed() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("app-2.log"), "another's").unwrap();
        let settings = LogFile { rotate_bytes: Some(4), keep: Some(2), ..settings(folder.path().join("app.log")) };
        let mut file = RotatingFile::open(&settings, open_to_append).unwrap();
        for line in ["a\n", "b\n", "c\n", "d\n", "longer\n", "e\n"] {
            file.write(line.as_bytes(), SystemTime::UNIX_EPOCH).unwrap();
        }
        assert_eq!(contents(folder.path()), ["c\nd\n", "longer\n", "another's", "e\n"]);
    }

    #[test]
    fn an_old_file_is_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let hour = Duration::from_secs(3600);
        let settings = LogFile { rotate_after: Some(2 * hour), ..settings(folder.path().to_owned()) };
        let mut file = RotatingFile::open(&settings, open_to_append).unwrap();
        for (hours, line) in [(0, "a"), (1, "b"), (3, "c"), (4, "d")] {
            file.write(line.as_bytes(), SystemTime::now() + hours * hour).unwrap();
        }
        assert_eq!(contents(folder.path()), ["ab", "cd"]);
        assert!(folder.path().join(DEFAULT_NAME).exists());
    }

    #[test]
    fn a_file_that_was_moved_away_is_begun_again() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.log");
        let mut file = RotatingFile::open(&settings(path.clone()), open_to_append).unwrap();
        file.write(b"a", SystemTime::now()).unwrap();
        fs::rename(&path, folder.path().join("app.log.1")).unwrap();
        file.write(b"b", SystemTime::now()).unwrap();
        assert_eq!(contents(folder.path()), ["b", "a"]);
    }
}

//! Reads a recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::model::text;
use crate::os::files::Error;
use crate::telemetry::health::Millis;
use crate::telemetry::health::recording::{self, LineKind, RecordedLine, RecordedQuery};

/// A file passes the size at which it is set aside by one write.
const MAX_FILE: u64 = 2 * recording::MAX_BYTES;
/// How long a run with no `stop` line is taken to go on after its last line, so that the last change has its effect.
const UNRECORDED_END: Millis = 10_000;
const MAX_LISTS: usize = 20_000;

/// What one becalm recorded, from its start to its end.
#[derive(Default)]
pub struct RecordedRun {
    pub lists: Vec<RecordedQuery>,
    /// In the order of time. Each one's `list` is a place in `lists`.
    pub lines: Vec<RecordedLine>,
    pub ended: Millis,
}

#[derive(Default)]
pub struct RecordingReader<'a> {
    /// Only the lists of this service are kept.
    service: Option<&'a str>,
    services: BTreeSet<String>,
    runs: Vec<RecordedRun>,
    run: RecordedRun,
    /// By a list's number in the file, its place in the run if it is kept.
    places: HashMap<u64, Option<u64>>,
    latest: Millis,
}

/// Those of the file, after those of the older file beside it.
pub fn runs(path: &Path, service: Option<&str>) -> Result<Vec<RecordedRun>, String> {
    let mut reader = RecordingReader { service, ..RecordingReader::default() };
    let older = recording::older(path);
    for path in [&*older].into_iter().filter(|older| older.is_file()).chain([path]) {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
        if read.map_err(|cause| Error::new("read", path, cause).to_string())? as u64 > MAX_FILE {
            return Err(format!("{}: a recording has at most {} MiB", path.display(), MAX_FILE >> 20));
        }
        let text = text::decode(&bytes).map_err(|cause| format!("{}: {cause}", path.display()))?;
        reader.read(&text).map_err(|(line, cause)| format!("{}:{line}: {cause}", path.display()))?;
    }
    reader.finish(Timestamp::now().as_millisecond()).map_err(|cause| format!("{}: {cause}", path.display()))
}

impl RecordingReader<'_> {
    /// An error has the number of its line.
    pub fn read(&mut self, text: &str) -> Result<(), (usize, String)> {
        // A crash of the host can leave zeros in place of the last write.
        let lines = text.lines().map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\0'));
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).peekable();
        let (number, header) = lines.next().ok_or((1, "the file is empty".to_owned()))?;
        recording::check_header(header).map_err(|cause| (number, cause))?;
        while let Some((number, text)) = lines.next() {
            let is_start = |text| serde_json::from_str(text).is_ok_and(|it: RecordedLine| it.event == LineKind::Start);
            match serde_json::from_str(text) {
                Ok(line) => self.take(line).map_err(|cause| (number, cause))?,
                // A becalm was killed while it wrote, or is writing now.
                Err(error) if error.is_eof() && lines.peek().is_none_or(|(_, next)| is_start(next)) => {}
                // Files have been joined.
                Err(_) if recording::check_header(text).is_ok() => {}
                Err(error) => {
                    let cause = error.to_string().replace(" at line 1 column ", " at column ");
                    return Err((number, crate::commands::text::harmless(&cause)));
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self, now: Millis) -> Result<Vec<RecordedRun>, String> {
        self.cut_run(now);
        match self.service {
            _ if !self.runs.is_empty() => Ok(self.runs),
            Some(name) => {
                let hint = text::suggestion(name, self.services.iter().map(String::as_str));
                Err(format!("it has no service {name:?}{}", crate::commands::text::harmless(&hint)))
            }
            None => Err("no service has been recorded in it yet".to_owned()),
        }
    }

    fn take(&mut self, mut line: RecordedLine) -> Result<(), String> {
        if line.time < 0 || Timestamp::from_millisecond(line.time).is_err() {
            return Err("the time is not a number of milliseconds since 1970".to_owned());
        }
        // The clock may have been set back.
        line.time = line.time.max(self.latest);
        self.latest = line.time;
        match line.event {
            LineKind::Start => {
                self.cut_run(line.time);
                return Ok(());
            }
            LineKind::Stop => {
                self.end_run(line.time);
                return Ok(());
            }
            LineKind::List if !self.places.contains_key(&line.list) => {
                let about = line.about.take().ok_or("a whole list needs the field `about`")?;
                if self.places.len() >= MAX_LISTS {
                    return Err(format!("a run can have at most {MAX_LISTS} lists"));
                }
                self.services.insert(about.service.clone());
                let is_kept = self.service.is_none_or(|service| service == about.service);
                self.places.insert(line.list, is_kept.then_some(self.run.lists.len() as u64));
                self.run.lists.extend(is_kept.then_some(about));
            }
            _ => {}
        }
        let place = self.places.get(&line.list).ok_or_else(|| format!("no earlier line gives list {}", line.list))?;
        self.run.lines.extend(place.map(|list| RecordedLine { list, ..line }));
        Ok(())
    }

    /// For a becalm that still runs, or was killed.
    fn cut_run(&mut self, at_latest: Millis) {
        let last = self.run.lines.last().map_or(0, |line| line.time);
        self.end_run(at_latest.clamp(last, last + UNRECORDED_END));
    }

    fn end_run(&mut self, ended: Millis) {
        let run = RecordedRun { ended, ..std::mem::take(&mut self.run) };
        self.runs.extend((!run.lines.is_empty()).then_some(run));
        self.places.clear();
    }
}

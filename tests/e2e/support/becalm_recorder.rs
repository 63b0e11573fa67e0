//! A task that notes each of its starts, reload signals and stops.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use nix::unistd::Pid;

use super::becalm::read;

/// Takes the folder for its notes, and the seconds that a stop takes.
const SCRIPT: &str = r#"
exec 2>/dev/null
notes=$1 stop_takes=$2
note() { echo "$$ $1" >>"$notes/life"; }
stop() {
    trap '' TERM INT QUIT
    note "$1"
    kill -KILL $!
    [ "$stop_takes" = 0 ] || sleep "$stop_takes"
    note stop
    exit 0
}
cat "/proc/$$/environ" >"$notes/$$.env"
for signal in TERM INT QUIT; do trap "stop $signal" $signal; done
for signal in HUP USR1 USR2 WINCH; do trap "note $signal" $signal; done
note start
while :; do sleep 600 & wait $!; kill -KILL $!; done
"#;

pub(super) fn argv(notes: &Path, stop_takes: Duration) -> Vec<OsString> {
    let mut argv: Vec<OsString> = ["/bin/sh", "-c", SCRIPT, "recorder"].map(OsString::from).into();
    argv.extend([notes.into(), stop_takes.as_secs_f64().to_string().into()]);
    argv
}

#[derive(Debug, Default)]
pub struct Record {
    /// In order: `start`, the name of each signal without `SIG`, and `stop` at the end of a stop.
    pub life: Vec<String>,
    pub starts: Vec<Start>,
}

#[derive(Debug)]
pub struct Start {
    pub pid: Pid,
    pub env: BTreeMap<String, String>,
}

impl Record {
    /// A task that was stopped before it noted its start is left out.
    pub(super) fn read(notes: &Path) -> Self {
        let mut record = Self::default();
        for line in read(&notes.join("life")).split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let (pid, event) = line.split_once(' ').unwrap();
            let pid = Pid::from_raw(pid.parse().unwrap());
            if event == "start" {
                let dump = read(&notes.join(format!("{pid}.env")));
                let pairs = dump.split('\0').filter_map(|pair| pair.split_once('='));
                let env = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
                record.starts.push(Start { pid, env });
            }
            if record.starts.iter().any(|start| start.pid == pid) {
                record.life.push(event.to_owned());
            }
        }
        record
    }

    /// How often `event` is in the life.
    pub fn count(&self, event: &str) -> usize {
        self.life.iter().filter(|noted| *noted == event).count()
    }
}

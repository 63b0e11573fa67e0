//! The processes that /proc lists, for what a signal to a group can't tell or reach.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

#[derive(Debug, PartialEq, Eq)]
struct Stat {
    pid: Pid,
    parent: Pid,
    group: Pid,
    session: Pid,
    is_zombie: bool,
    started: Ticks,
}

/// Hundredths of a second since the host started, which is how /proc gives times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(u64);

impl Ticks {
    pub fn ago(time: Duration) -> Self {
        let now = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(Duration::MAX, Duration::from);
        Self((now.saturating_sub(time).as_millis() / 10).try_into().unwrap_or(u64::MAX))
    }
}

/// The live processes of a group.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Members {
    /// They were there when the group was signalled, or work for one that was.
    pub signalled: Vec<Pid>,
    /// They began later, and no process is left that could stop them.
    pub late: Vec<Pid>,
}

pub fn members(group: Pid, signalled_at: Ticks) -> Members {
    members_among(entries(), group, signalled_at)
}

fn members_among(mut entries: Vec<Stat>, group: Pid, signalled_at: Ticks) -> Members {
    entries.retain(|entry| entry.group == group);
    let signalled = descendants_among(&entries, |entry| entry.started < signalled_at);
    let live = entries.iter().filter(|entry| !entry.is_zombie).map(|entry| entry.pid);
    let (signalled, late) = live.partition(|pid| signalled.contains(pid));
    Members { signalled, late }
}

/// False when it can't be told.
pub fn has_only_zombies(group: Pid) -> bool {
    let members: Vec<_> = entries().into_iter().filter(|entry| entry.group == group).collect();
    !members.is_empty() && members.iter().all(|entry| entry.is_zombie)
}

/// The live processes of a session, and their descendants in any session.
pub fn descendants(session: Pid) -> HashSet<Pid> {
    descendants_among(&entries(), |entry| entry.session == session)
}

fn descendants_among(entries: &[Stat], is_root: impl Fn(&Stat) -> bool) -> HashSet<Pid> {
    let mut found = HashSet::new();
    loop {
        let known = found.len();
        for entry in entries.iter().filter(|entry| !entry.is_zombie) {
            if is_root(entry) || found.contains(&entry.parent) {
                found.insert(entry.pid);
            }
        }
        if found.len() == known {
            return found;
        }
    }
}

/// Empty if /proc is missing or belongs to another PID namespace, whose numbers mean nothing here.
fn entries() -> Vec<Stat> {
    if !fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&Pid::this().to_string())) {
        return Vec::new();
    }
    let listed = fs::read_dir("/proc").into_iter().flatten().flatten();
    listed
        .filter(|item| item.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit))
        .filter_map(|item| parse(&String::from_utf8_lossy(&fs::read(item.path().join("stat")).ok()?)))
        .collect()
}

fn parse(stat: &str) -> Option<Stat> {
    let pid = |field: &str| field.parse().ok().map(Pid::from_raw);
    // The name between the brackets may hold anything.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ([state, parent, group, session, ..], threads) = (fields.as_slice(), *fields.get(17)?) else { return None };
    Some(Stat {
        pid: pid(stat.split_once(' ')?.0)?,
        parent: pid(parent)?,
        group: pid(group)?,
        session: pid(session)?,
        // A process whose first thread has ended shows as a zombie while its other threads run.
        is_zombie: *state == "Z" && threads == "1",
        started: Ticks(fields.get(19)?.parse().ok()?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(pid: i32, state: char, parent: i32, session: i32, threads: u32) -> Stat {
        parse(&format!(
            "{pid} (a) S 9 (b) {state} {parent} {pid} {session} 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 {pid}"
        ))
        .unwrap()
    }

    #[test]
    fn a_process_with_live_threads_is_no_zombie() {
        assert!(entry(5, 'Z', 1, 5, 1).is_zombie);
        assert!(!entry(5, 'Z', 1, 5, 2).is_zombie);
    }

    #[test]
    fn a_session_and_its_descendants_are_found_in_any_order() {
        let entries = [
            entry(2, 'S', 30, 30, 1),
            entry(30, 'S', 10, 30, 1),
            entry(10, 'S', 1, 10, 1),
            entry(11, 'S', 1, 10, 1),
            entry(12, 'Z', 10, 10, 1),
            entry(40, 'S', 1, 40, 1),
        ];
        let found = descendants_among(&entries, |entry| entry.session == Pid::from_raw(10));
        assert_eq!(found, [2, 10, 11, 30].map(Pid::from_raw).into());
    }

    #[test]
    fn a_process_that_began_after_the_signal_is_late_unless_one_that_got_the_signal_started_it() {
        let group = Pid::from_raw(5);
        let member = |(pid, parent)| Stat { group, ..entry(pid, 'S', parent, 1, 1) };
        let mut entries = Vec::from([(10, 1), (30, 10), (31, 30), (40, 1), (41, 40)].map(member));
        entries.push(entry(50, 'S', 1, 1, 1));
        let (signalled, late) = ([10, 30, 31].map(Pid::from_raw).into(), [40, 41].map(Pid::from_raw).into());
        assert_eq!(members_among(entries, group, Ticks(20)), Members { signalled, late });
    }

    #[test]
    fn this_process_is_listed() {
        assert!(entries().iter().any(|entry| entry.pid == Pid::this() && entry.parent == Pid::parent()));
    }
}

//! The promises, as checks on the diary of a random history.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::world::{Files, Seen};
use crate::config::Config;
use crate::engine::{Time, Topic};

pub struct Trace<'a> {
    pub config: &'a Config,
    pub diary: &'a [(Time, Seen)],
    /// The damped list and the keys `x` and `y`, from each time on.
    pub inputs: &'a [(Time, [String; 3])],
    pub crashes: usize,
}

pub fn check(trace: &Trace) {
    latest(trace);
    once(trace);
    whole(trace);
    last_good(trace);
    explained(trace);
}

fn expected_files([web, x, y]: &[String; 3]) -> Files {
    let (with_x, with_y) = (format!("{web} {x}"), format!("{web} {y}"));
    let files =
        [("task.env", &with_x), ("restart.conf", x), ("signal.conf", y), ("first.conf", &with_y), ("second.conf", y)];
    files.map(|(name, text)| (name.to_owned(), text.clone())).into()
}

/// Once the data is still, the files match it, and everything has been told of those files.
fn latest(trace: &Trace) {
    let inputs = &trace.inputs.last().unwrap().1;
    let expected = expected_files(inputs);
    let (mut on_disk, mut task, mut signalled, mut commanded, mut running) = (None, None, None, None, None);
    let mut paid = false;
    for (_, seen) in trace.diary {
        match seen {
            Seen::Published { files, .. } => on_disk = Some(files),
            Seen::Spawned { vars, files, .. } => {
                (task, signalled) =
                    (Some([&vars["web"], &vars["x"], &files["restart.conf"]]), Some(&files["signal.conf"]));
            }
            Seen::Signal { files, .. } => signalled = Some(&files["signal.conf"]),
            Seen::Run { files, .. } => (running, paid) = (Some([&files["first.conf"], &files["second.conf"]]), false),
            Seen::Ran { passed, .. } => commanded = running.filter(|_| *passed),
            Seen::ClearOwed => paid = true,
            _ => {}
        }
    }
    assert_eq!(on_disk, Some(&expected), "the files are stale");
    assert_eq!(task, Some([&inputs[0], &inputs[1], &inputs[1]]), "the task is stale");
    assert_eq!(signalled, Some(&inputs[2]), "a signal was lost");
    assert_eq!(commanded, Some([&expected["first.conf"], &expected["second.conf"]]), "a command was lost");
    assert!(paid, "the command is still marked as owed");
}

/// Nothing is stopped, signalled or run without a difference, and there are no more restarts than changes.
fn once(trace: &Trace) {
    let (mut on_disk, mut spawned_on, mut last_generation) = (None::<&Files>, None::<&Files>, 0);
    let (mut needless_stops, mut starts, mut started_at) = (0, 0, Time::ZERO);
    let (mut signal_due, mut command_due) = (false, true);
    let differs = |a: Option<&Files>, b: Option<&Files>, names: &[&str]| {
        names.iter().any(|name| a.and_then(|a| a.get(*name)) != b.and_then(|b| b.get(*name)))
    };
    for (time, seen) in trace.diary {
        match seen {
            Seen::Published { files, .. } => {
                signal_due |= differs(on_disk, Some(files), &["signal.conf"]);
                command_due |= differs(on_disk, Some(files), &["first.conf", "second.conf"]);
                on_disk = Some(files);
            }
            // A generation that failed part-way is completed later, perhaps with no further change on disk.
            Seen::Note(note) if note.topic == Topic::Commit => command_due = true,
            Seen::Spawned { files, generation, .. } => {
                assert!(*generation >= last_generation, "a generation went back");
                (spawned_on, last_generation, started_at) = (Some(files), *generation, *time);
                (starts, signal_due) = (starts + 1, false);
            }
            Seen::Stop(Signal::SIGTERM) if !differs(on_disk, spawned_on, &["task.env", "restart.conf"]) => {
                needless_stops += 1
            }
            Seen::Signal { .. } => {
                assert!(std::mem::take(&mut signal_due), "a needless signal at {time:?}");
                assert!(*time >= started_at + Duration::from_secs(1), "a signal to a task that has just started");
            }
            Seen::Run { .. } => assert!(std::mem::take(&mut command_due), "a needless command at {time:?}"),
            Seen::Ran { passed: false, .. } => command_due = true,
            _ => {}
        }
    }
    // The group of a task that exits by itself is signalled too.
    assert!(needless_stops <= trace.crashes, "a needless restart");
    let changes = trace.inputs.windows(2).filter(|pair| pair[0].1[..2] != pair[1].1[..2]).count();
    // A template that breaks in mid-window falls back, which can split one change in two.
    let faults = trace.inputs.iter().filter(|(_, inputs)| inputs[1].parse::<u8>().is_err()).count();
    assert!(starts <= 1 + changes + faults + trace.crashes, "{starts} starts for {changes} changes");
    let by_default = trace.config.templates[0].settle.is_none();
    if by_default
        && trace.crashes == 0
        && trace.inputs.windows(2).skip(1).all(|it| it[1].0 - it[0].0 < Duration::from_millis(500))
    {
        let span = trace.inputs.last().unwrap().0 - trace.inputs.get(1).unwrap_or(&trace.inputs[0]).0;
        assert!(starts <= 2 || span > Duration::from_secs(9), "one burst cost {starts} starts");
    }
}

/// Whatever is told to read the files finds those of one generation, and none is started while they are replaced.
fn whole(trace: &Trace) {
    let mut previous = &Files::new();
    for (index, (time, seen)) in trace.diary.iter().enumerate() {
        match seen {
            Seen::Spawned { vars, files, .. } => {
                assert_eq!(
                    files["task.env"],
                    format!("{} {}", vars["web"], vars["x"]),
                    "variables of another generation"
                );
                assert_eq!(files["restart.conf"], vars["x"], "the task was started on mixed files");
            }
            Seen::Run { files, .. } => {
                assert!(files["first.conf"].ends_with(&files["second.conf"]), "the command was run on mixed files");
            }
            Seen::Published { began, files } => {
                let replaced = |name: &str| previous.get(name) != files.get(name);
                for (at, seen) in trace.diary[..index].iter().rev().take_while(|(at, _)| at > began) {
                    let early = match seen {
                        Seen::Spawned { .. } | Seen::Signal { .. } => replaced("task.env") || replaced("signal.conf"),
                        Seen::Run { .. } => replaced("first.conf"),
                        _ => false,
                    };
                    assert!(!early, "{seen:?} at {at:?}, during a commit that ended at {time:?}");
                }
                previous = files;
            }
            _ => {}
        }
    }
}

/// Every file that is ever written is a good render of what templates could see at some earlier time.
fn last_good(trace: &Trace) {
    let views: Vec<_> = trace.inputs.iter().map(|(time, inputs)| (time, expected_files(inputs))).collect();
    for (time, seen) in trace.diary {
        assert!(!matches!(seen, Seen::Exit(_)), "becalm ended");
        let Seen::Published { files, .. } = seen else { continue };
        for (name, text) in files {
            assert!(text.ends_with(|c: char| c.is_ascii_digit()), "{name} was written without its key: {text:?}");
            assert!(
                views.iter().any(|(since, view)| *since <= time && view[name] == *text),
                "{name} was never {text:?}"
            );
        }
    }
}

/// Each generation after the first names a cause, and no start goes unlogged.
fn explained(trace: &Trace) {
    let count = |test: &dyn Fn(&Seen) -> bool| trace.diary.iter().filter(|(_, seen)| test(seen)).count();
    let logged = count(&|seen| matches!(seen, Seen::Note(note) if note.message.starts_with("started the task")));
    assert_eq!(logged, count(&|seen| matches!(seen, Seen::Spawned { .. })));
    for (time, seen) in trace.diary {
        if let Seen::Generation(line) = seen {
            let has_cause = line.contains("service web: ") || line.contains("key ");
            assert!(has_cause || line.starts_with("generation 1 "), "no cause at {time:?}: {line}");
        }
    }
}

//! What is left of the task's group once its leader has exited.
//!
//! A signal to a group reaches only the processes that exist at that moment. A shell that was about to start a program
//! still starts it, and nothing would then tell that program to stop.

use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::procfs::{self, Ticks};

/// A shell's child loses a signal that comes before its exec, so one this young counts as late too.
const BEFORE_EXEC: Duration = Duration::from_millis(100);
/// Each look reads all of /proc, and most groups are gone before the first.
const FIRST_LOOK: Duration = Duration::from_millis(90);
const LATER_LOOKS: Duration = Duration::from_millis(490);
const SILENCE: Duration = Duration::from_secs(2);

pub(super) struct Stragglers {
    signal: Signal,
    signalled_at: Ticks,
    signalled_since: Vec<Pid>,
    next_look: Option<Instant>,
    explain_at: Option<Instant>,
}

impl Stragglers {
    /// The group is being sent `signal`.
    pub fn new(signal: Signal) -> Self {
        let (signalled_at, explain_at) = (Ticks::ago(BEFORE_EXEC), Some(Instant::now() + SILENCE));
        Self { signal, signalled_at, signalled_since: Vec::new(), next_look: None, explain_at }
    }

    /// Sends the signal to those of `group` that missed it, and says which others are waited for.
    pub fn look(&mut self, group: Pid) {
        let now = Instant::now();
        if now < *self.next_look.get_or_insert(now + FIRST_LOOK) {
            return;
        }
        self.next_look = Some(now + LATER_LOOKS);
        let mut members = procfs::members(group, self.signalled_at);
        for pid in members.late {
            if self.signalled_since.contains(&pid) {
                members.signalled.push(pid);
            } else {
                let _ = kill(pid, self.signal);
                self.signalled_since.push(pid);
            }
        }
        if let Some(pid) = members.signalled.first()
            && self.explain_at.take_if(|at| *at <= now).is_some()
        {
            tracing::info!(topic = "task", "the task has exited; waiting for the rest of its group, such as pid {pid}");
        }
    }
}

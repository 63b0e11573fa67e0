//! Each start of the task, from its spawn until its group is gone.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::libc::{self, c_int};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::{Pid, getpgid, gettid, setpgid};
use tokio::sync::mpsc::UnboundedSender;

use super::account::Account;
use super::kill_guard::KillGuard;
use super::launch::Launch;
use super::procfs;
use super::program::Program;
use super::stragglers::Stragglers;
use super::terminal::Terminal;
use crate::model::{SpawnId, TaskEvent};

/// A spawn takes two descriptors for the kill guard, and two while it waits for the exec.
const RESERVED_DESCRIPTORS: usize = 4;
/// How long a group may take to end after SIGKILL. A process of another user, or one stuck in the kernel, never does.
const AFTER_KILL: Duration = Duration::from_secs(10);
/// How long a restart waits for a process, a descriptor or memory that was taken during the stop.
const FOR_ROOM: Duration = Duration::from_secs(10);

pub struct Tasks {
    groups: Vec<ProcessGroup>,
    terminal: Option<Terminal>,
    events: UnboundedSender<(SpawnId, TaskEvent)>,
    /// Held from one start to the next, so that nothing else can take the descriptors that a restart needs.
    reserve: Vec<UnixDatagram>,
    /// A restart that waits for the host to have room, and since when.
    postponed: Option<(Spawn, Instant)>,
    has_started: bool,
}

#[derive(Clone)]
pub struct Spawn {
    pub id: SpawnId,
    pub argv: Vec<OsString>,
    /// The task's whole environment. Later pairs win.
    pub env: Vec<(OsString, OsString)>,
    pub heeded: SigSet,
    /// Unset: becalm's own.
    pub account: Option<Account>,
}

struct ProcessGroup {
    id: SpawnId,
    /// The leader's, and so the group's.
    pid: Pid,
    leader: Leader,
    /// The signals that becalm has sent to any of the group.
    sent: Vec<Signal>,
    killed_at: Option<Instant>,
    /// Set once the group has been told to stop.
    stragglers: Option<Stragglers>,
    _kill_guard: KillGuard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Running,
    Stopped,
    Exited,
}

impl Tasks {
    pub fn new(events: UnboundedSender<(SpawnId, TaskEvent)>, terminal: Option<Terminal>) -> Self {
        Self { groups: Vec::new(), terminal, events, reserve: Vec::new(), postponed: None, has_started: false }
    }

    pub fn spawn(&mut self, spawn: Spawn) {
        let (id, since) = (spawn.id, self.postponed.take().map(|(_, since)| since));
        let program = Program::find(&spawn.argv, &spawn.env);
        let mut launch = Launch::default();
        // SAFETY: the closure makes one system call.
        unsafe { launch.before_exec(|| setpgid(Pid::from_raw(0), Pid::from_raw(0))) };
        if let Some(account) = &spawn.account {
            account.assume_in(&mut launch);
        }
        // Covers a leader that moves to another group. The signal comes when the spawning thread ends.
        if gettid() == Pid::this() {
            // SAFETY: the closure makes one system call.
            unsafe { launch.before_exec(|| set_pdeathsig(Signal::SIGKILL).or(Ok(()))) };
        }
        if let Some(terminal) = &mut self.terminal {
            terminal.lend_at_spawn(&mut launch);
        }
        self.reserve.clear();
        let spawned = KillGuard::spawn(&program, launch, spawn.heeded);
        let _ = self.fill_reserve();
        let event = match spawned {
            Ok((pid, kill_guard)) => {
                self.has_started = true;
                self.groups.push(ProcessGroup {
                    id,
                    pid,
                    leader: Leader::Running,
                    sent: Vec::new(),
                    killed_at: None,
                    stragglers: None,
                    _kill_guard: kill_guard,
                });
                TaskEvent::Spawned { pid: pid.as_raw().cast_unsigned() }
            }
            Err(error) => {
                self.terminal.iter_mut().for_each(Terminal::take_back);
                let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
                let as_whom = if spawn.account.is_some() { " as another user" } else { "" };
                let cause = format!("cannot run {}{as_whom}: {}", program.name().display(), program.explain(&error));
                if self.has_started && is_shortage(&error) && since.is_none_or(|since| since.elapsed() < FOR_ROOM) {
                    if since.is_none() {
                        tracing::error!(topic = "task", "{cause}; retrying until resources are free");
                    }
                    self.postponed = Some((spawn, since.unwrap_or_else(Instant::now)));
                    return;
                }
                TaskEvent::SpawnFailed { status, cause }
            }
        };
        let _ = self.events.send((id, event));
    }

    pub fn fill_reserve(&mut self) -> io::Result<()> {
        while self.reserve.len() < RESERVED_DESCRIPTORS {
            self.reserve.push(UnixDatagram::unbound()?);
        }
        Ok(())
    }

    pub fn signal_leader(&mut self, id: SpawnId, signal: Signal) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.id == id && group.has_leader()) {
            group.note(signal);
            let _ = kill(group.pid, signal);
        }
    }

    pub fn signal_group(&mut self, id: SpawnId, signal: Signal) {
        if let Some(group) = self.groups.iter_mut().find(|group| group.id == id) {
            group.note(signal);
            group.stragglers = Some(Stragglers::new(signal));
            group.signal(signal);
            // A stopped process acts on no signal but SIGKILL.
            if group.leader == Leader::Stopped {
                group.signal(Signal::SIGCONT);
            }
        }
    }

    /// Passes on a real-time signal, which `Signal` can't name.
    pub fn forward(&self, signal: c_int) {
        for group in self.groups.iter().filter(|group| group.has_leader()) {
            // SAFETY: the call takes no pointers.
            unsafe { libc::kill(group.pid.as_raw(), signal) };
        }
    }

    /// On Ctrl-Z while becalm has the terminal. If there is a task, becalm stops when that does.
    pub fn suspend(&mut self) {
        match (self.groups.iter().find(|group| group.leader == Leader::Running), &mut self.terminal) {
            (Some(group), _) => group.signal(Signal::SIGTSTP),
            (None, Some(terminal)) => terminal.stop_job(Signal::SIGTSTP),
            (None, None) => {}
        }
    }

    pub fn resume(&mut self) {
        for group in self.groups.iter().filter(|group| group.has_leader()) {
            self.terminal.iter_mut().for_each(|terminal| terminal.resume(group.pid));
            group.signal(Signal::SIGCONT);
        }
    }

    /// Takes in what `waitpid` said of any child.
    pub fn changed(&mut self, pid: Pid, status: ExitStatus) {
        let Some(group) = self.groups.iter_mut().find(|group| group.pid == pid && group.has_leader()) else { return };
        if status.continued() {
            group.leader = Leader::Running;
        } else if let Some(signal) = status.stopped_signal() {
            group.leader = Leader::Stopped;
            self.follow_stop(pid, signal);
        } else {
            group.leader = Leader::Exited;
            let signal = status.signal().and_then(|signal| Signal::try_from(signal).ok());
            let from_terminal = self.terminal.as_ref().is_some_and(Terminal::is_lent)
                && matches!(signal, Some(key @ (Signal::SIGINT | Signal::SIGQUIT)) if !group.sent.contains(&key));
            match &mut self.terminal {
                Some(terminal) if status.signal().is_some() => terminal.take_back_and_reset(),
                Some(terminal) => terminal.take_back(),
                None => {}
            }
            let status = status.signal().map(|signal| 128 + signal).or(status.code()).unwrap_or_default() as u8;
            let _ = self.events.send((group.id, TaskEvent::Exited { status, signal, from_terminal }));
        }
    }

    /// Reports the groups that are gone, and retries a postponed spawn. Tells whether to call it again soon.
    pub fn sweep(&mut self) -> bool {
        for group in self.groups.extract_if(.., |group| group.is_gone()) {
            let _ = self.events.send((group.id, TaskEvent::Gone));
        }
        for group in self.groups.extract_if(.., |group| group.killed_at.is_some_and(|at| at.elapsed() >= AFTER_KILL)) {
            let cause = "a process in it is another user's, or is stuck in the kernel";
            tracing::error!(
                topic = "task",
                "the task's group {} outlived SIGKILL, and is left behind: {cause}",
                group.pid
            );
            let killed = TaskEvent::Exited { status: 137, signal: Some(Signal::SIGKILL), from_terminal: false };
            let ending = group.has_leader().then_some(killed).into_iter().chain([TaskEvent::Gone]);
            ending.for_each(|event| _ = self.events.send((group.id, event)));
            self.terminal.iter_mut().for_each(Terminal::take_back);
        }
        for group in self.groups.iter_mut().filter(|group| !group.has_leader()) {
            if let Some(stragglers) = &mut group.stragglers {
                stragglers.look(group.pid);
            }
        }
        if let Some((spawn, _)) = self.postponed.clone() {
            self.spawn(spawn);
        }
        self.postponed.is_some() || self.groups.iter().any(|group| !group.has_leader() || group.killed_at.is_some())
    }

    fn follow_stop(&mut self, group: Pid, signal: c_int) {
        let Some(terminal) = &mut self.terminal else { return };
        match Signal::try_from(signal) {
            Ok(signal @ (Signal::SIGTTIN | Signal::SIGTTOU)) => {
                if terminal.lend(group) {
                    let _ = killpg(group, Signal::SIGCONT);
                } else {
                    terminal.stop_job(signal);
                }
            }
            // Whoever stopped a task in the background will continue it. In the foreground, some editors stop so.
            Ok(Signal::SIGSTOP) if !terminal.is_lent() => {}
            _ => {
                terminal.stop_job(Signal::SIGTSTP);
                self.resume();
            }
        }
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE | libc::ENFILE))
}

impl ProcessGroup {
    fn has_leader(&self) -> bool {
        self.leader != Leader::Exited
    }

    fn note(&mut self, signal: Signal) {
        if !self.sent.contains(&signal) {
            self.sent.push(signal);
            self.killed_at = self.killed_at.or((signal == Signal::SIGKILL).then(Instant::now));
        }
    }

    fn signal(&self, signal: Signal) {
        let _ = killpg(self.pid, signal);
        if self.has_leader() && getpgid(Some(self.pid)).is_ok_and(|group| group != self.pid) {
            let _ = kill(self.pid, signal);
        }
    }

    /// A zombie whose parent has left the group and never reaps it would otherwise hold up the task for ever.
    fn is_gone(&self) -> bool {
        !self.has_leader()
            && (killpg(self.pid, None) == Err(nix::Error::ESRCH)
                || self.sent.contains(&Signal::SIGKILL) && procfs::has_only_zombies(self.pid))
    }
}

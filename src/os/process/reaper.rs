//! becalm's children, and the one task that reaps them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use nix::libc;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::Pid;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::{Notify, oneshot};

use super::account::Account;
use super::inherited;
use super::program::{Program, describe};
use super::task::{Spawn, Tasks};
use super::terminal::Terminal;
use crate::background;
use crate::model::{SpawnId, TaskEvent};
use crate::os::signals::SignalStream;

/// A process that leaves its group, or whose parent has, ends with no signal to becalm. So a group that has outlived
/// its leader is also looked at this often.
const LEFTOVER_CHECK: Duration = Duration::from_millis(100);

/// A handle on becalm's children. They are killed when the last handle and the runtime are dropped, or becalm dies.
#[derive(Clone)]
pub struct Processes {
    children: Arc<Mutex<ChildTable>>,
    /// Has the reaper look again, as it may now need its timer.
    wake: Arc<Notify>,
}

/// Locked during each spawn, so that no child is reaped before it is known.
pub(super) struct ChildTable {
    tasks: Tasks,
    pub commands: HashMap<Pid, oneshot::Sender<ExitStatus>>,
}

impl Processes {
    /// Call it once, inside the runtime, before any thread is started. From then on every child of this process is
    /// reaped here, and real-time signals are passed on to the task, if there is one.
    pub fn start() -> io::Result<(Self, UnboundedReceiver<(SpawnId, TaskEvent)>)> {
        inherited::raise_descriptor_limit();
        // Where this is refused, orphans go to init and the leftover check notices their end.
        let _ = set_child_subreaper(true);

        let terminal = Terminal::open();
        // If becalm was started with it ignored, the kernel would reap the children itself, and tell nobody.
        // SAFETY: this installs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let job_control = terminal.iter().flat_map(|_| [libc::SIGTSTP, libc::SIGCONT]);
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let signals = SignalStream::new(job_control.chain(real_time).chain([libc::SIGCHLD]))?;

        let (events, received) = unbounded_channel();
        let children = ChildTable { tasks: Tasks::new(events, terminal), commands: HashMap::new() };
        let processes = Self { children: Arc::new(Mutex::new(children)), wake: Arc::default() };
        background::spawn(processes.clone().reap_forever(signals));
        Ok((processes, received))
    }

    pub fn spawn_task(&self, spawn: Spawn) {
        self.children().tasks.spawn(spawn);
        self.wake.notify_one();
    }

    /// Finds out whether the program `name` could be started now, and calls `report` with the result. Ask it before
    /// stopping the task that runs.
    pub fn check_spawn(
        &self,
        name: OsString,
        env: Vec<(OsString, OsString)>,
        account: Option<Account>,
        report: impl Fn(Result<(), String>) + Clone + Send + 'static,
    ) {
        let checked = report.clone();
        let check = move || {
            let program = Program::find(std::slice::from_ref(&name), &env);
            let result = account.as_ref().map_or(Ok(()), Account::assume_in_thread).and_then(|()| program.check());
            checked(result.map_err(|error| program.explain(&error)));
        };
        let reserved = self.children().tasks.fill_reserve();
        // A new thread also shows that there is room, as it counts against the same limits as a process.
        if let Err(error) = reserved.and_then(|()| thread::Builder::new().spawn(check)) {
            report(Err(describe(&error)));
        }
    }

    /// Does nothing once the leader has exited.
    pub fn signal_leader(&self, id: SpawnId, signal: Signal) {
        self.children().tasks.signal_leader(id, signal);
    }

    /// Does nothing once the group is gone.
    pub fn signal_group(&self, id: SpawnId, signal: Signal) {
        let mut children = self.children();
        // The leader may have been stopped a moment ago, and would then have to be woken.
        children.reap();
        children.tasks.signal_group(id, signal);
        self.wake.notify_one();
    }

    /// Starts a program whose end nobody waits for.
    pub fn spawn_helper(&self, mut command: std::process::Command) -> std::io::Result<()> {
        // If the exec fails, the spawn reaps the child itself, so the reaper must stay away meanwhile.
        let _children = self.children();
        crate::os::signals::with_all_blocked(|| command.spawn()).map(drop)
    }

    pub(super) fn children(&self) -> MutexGuard<'_, ChildTable> {
        self.children.lock()
    }

    async fn reap_forever(self, mut signals: SignalStream) {
        loop {
            let has_leftovers = self.children().reap();
            tokio::select! {
                signal = signals.recv() => match signal {
                    libc::SIGCHLD => {}
                    libc::SIGTSTP => self.children().tasks.suspend(),
                    libc::SIGCONT => self.children().tasks.resume(),
                    real_time => self.children().tasks.forward(real_time),
                },
                () = tokio::time::sleep(LEFTOVER_CHECK), if has_leftovers => {}
                () = self.wake.notified() => {}
            }
        }
    }
}

impl ChildTable {
    /// Reaps until nothing is left. Tells whether to look again soon.
    fn reap(&mut self) -> bool {
        while let Some((pid, status)) = next_change() {
            let has_ended = status.code().is_some() || status.signal().is_some();
            if has_ended && let Some(waiter) = self.commands.remove(&pid) {
                let _ = waiter.send(status);
            } else {
                self.tasks.changed(pid, status);
            }
        }
        self.tasks.sweep()
    }
}

/// nix's `waitpid` would lose the status of a child that a real-time signal killed.
fn next_change() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

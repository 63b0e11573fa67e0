//! Job control: lends the controlling terminal to the task, as a shell does.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};

use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, raise, sigaction};
use nix::sys::stat::fstat;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use super::launch::Launch;
use crate::os::signals::{controlling_terminal, with_all_blocked, with_unblocked};

pub struct Terminal {
    device: File,
    /// Whether the task gets the terminal without asking. In a pipeline, or with another stdin, some other process of
    /// becalm's group may need it, so the task gets it only when it tries to use it.
    unasked: bool,
    is_lent: bool,
    /// As they were before the task started.
    modes: Option<Termios>,
}

impl Terminal {
    pub fn open() -> Option<Self> {
        let unasked = io::stdin().is_terminal() && !is_pipe(io::stdout()) && !is_pipe(io::stderr());
        Some(Self { device: controlling_terminal()?, unasked, is_lent: false, modes: None })
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// Has the child take the terminal before exec, so that it never finds itself in the background.
    pub fn lend_at_spawn(&mut self, launch: &mut Launch) {
        self.modes = None;
        if !self.unasked || !self.is_held_by(getpgrp()) {
            return;
        }
        self.modes = tcgetattr(&self.device).ok();
        self.is_lent = true;
        let device = self.device.as_raw_fd();
        // SAFETY: the closure makes system calls only, on a descriptor that stays open during the spawn.
        unsafe {
            launch.before_exec(move || {
                libc::tcsetpgrp(device, libc::getpid());
                Ok(())
            })
        };
    }

    /// Tells whether the group has the terminal now. It can't while becalm is in the background.
    pub fn lend(&mut self, group: Pid) -> bool {
        if self.is_held_by(getpgrp()) {
            self.modes = self.modes.take().or_else(|| tcgetattr(&self.device).ok());
            self.give_to(group);
        }
        self.is_lent = self.is_held_by(group);
        self.is_lent
    }

    /// After `fg` or `bg`.
    pub fn resume(&mut self, group: Pid) {
        if self.unasked {
            self.lend(group);
        } else {
            self.is_lent = self.is_held_by(group);
        }
    }

    pub fn take_back(&mut self) {
        if std::mem::take(&mut self.is_lent) {
            self.give_to(getpgrp());
        }
    }

    /// For a task that was killed, and so could not undo its raw mode.
    pub fn take_back_and_reset(&mut self) {
        if let Some(modes) = self.modes.as_ref().filter(|_| self.is_lent) {
            let _ = with_all_blocked(|| tcsetattr(&self.device, SetArg::TCSANOW, modes));
        }
        self.take_back();
    }

    /// Stops becalm, so that the shell sees its job stop. Returns once becalm is continued, or at once if no shell could
    /// continue it: the kernel drops these signals for an orphaned group and for PID 1.
    pub fn stop_job(&mut self, signal: Signal) {
        // Had the task been in becalm's group, the terminal would have stopped all of that.
        let whole_group = self.is_lent || signal != Signal::SIGTSTP;
        self.take_back();
        let default = SigAction::new(SigHandler::SigDfl, SaFlags::empty(), SigSet::empty());
        // SAFETY: this installs no handler.
        let Ok(previous) = (unsafe { sigaction(signal, &default) }) else { return };
        let _ = with_unblocked(signal, || if whole_group { killpg(Pid::from_raw(0), signal) } else { raise(signal) });
        // SAFETY: this puts back what was there.
        let _ = unsafe { sigaction(signal, &previous) };
    }

    fn is_held_by(&self, group: Pid) -> bool {
        tcgetpgrp(&self.device) == Ok(group)
    }

    fn give_to(&self, group: Pid) {
        // From the background, the call would otherwise raise SIGTTOU.
        let _ = with_all_blocked(|| tcsetpgrp(&self.device, group));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back_and_reset();
    }
}

fn is_pipe(stream: impl AsFd) -> bool {
    fstat(stream).is_ok_and(|stat| matches!(stat.st_mode & libc::S_IFMT, libc::S_IFIFO | libc::S_IFSOCK))
}

//! Has the kernel kill a process group when becalm dies, however it dies.
//!
//! When one end of a pipe is closed, Linux signals the owner of the other end, if that end is in `O_ASYNC` mode. The
//! owner may be a process group, and the signal may be SIGKILL. becalm holds both ends, each set up in this way, so the
//! group is killed as soon as either is closed. That needs no helper process, which could be killed too, and it happens
//! before becalm's parent learns of the death and can start another.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};

use nix::libc::{self, c_int};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;

use super::launch::Launch;
use super::program::Program;

/// The libc crate lacks it.
const F_SETSIG: c_int = 10;

/// Dropping it kills the group.
pub struct KillGuard(PipeReader, PipeWriter);

impl KillGuard {
    /// Spawns a program that `launch` makes the leader of a group, with the signals and limits that becalm inherited.
    /// It ignores and blocks none of `heeded`.
    pub fn spawn(program: &Program, mut launch: Launch, heeded: SigSet) -> io::Result<(Pid, Self)> {
        let kill_guard = io::pipe().map(|(reader, writer)| Self(reader, writer))?;
        let ends = kill_guard.ends();
        // The child shares the two open files, and arms them itself, so that there is no moment when it runs loose.
        let arm = move || {
            for end in ends {
                control(end, libc::F_SETOWN, -Pid::this().as_raw());
                control(end, F_SETSIG, libc::SIGKILL);
                control(end, libc::F_SETFL, libc::O_ASYNC);
            }
            Ok(())
        };
        // SAFETY: `arm` makes system calls only, and neither allocates nor locks.
        unsafe { launch.before_exec(arm) };
        super::inherited::restore_in(&mut launch, heeded);
        Ok((program.spawn(launch)?, kill_guard))
    }

    /// Lets the group live on.
    pub fn release(self) {
        for end in self.ends() {
            control(end, libc::F_SETFL, 0);
        }
    }

    fn ends(&self) -> [RawFd; 2] {
        [self.0.as_raw_fd(), self.1.as_raw_fd()]
    }
}

/// A sandbox that refuses these calls should still run the program, so failure is ignored.
fn control(end: RawFd, operation: c_int, value: c_int) {
    // SAFETY: each of the operations used here takes an integer, and the descriptor is open.
    unsafe { libc::fcntl(end, operation, value) };
}

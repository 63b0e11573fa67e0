//! Starts a child, with steps of its own before the exec.
//!
//! std forks for such steps. A fork copies the page tables, so it costs more the more becalm holds, and each page that
//! becalm writes afterwards faults. Here the child borrows becalm's memory until its exec, as with `posix_spawn`.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;

use nix::errno::Errno;
use nix::libc::{self, c_char};
use nix::sched::{CloneFlags, clone};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};

use crate::model::CollectSorted;
use crate::os::signals::with_all_blocked;

/// The child's stack, besides room for a copy of the list of arguments.
const STACK: usize = 32 << 10;

#[derive(Default)]
pub struct Launch<'a> {
    steps: Vec<Box<dyn Fn() -> nix::Result<()> + 'a>>,
    /// Set it for a step that changes the user or the user namespace, which must not share becalm's memory.
    pub forks: bool,
}

impl<'a> Launch<'a> {
    /// Steps run in the order that they were added, and start with all signals blocked.
    ///
    /// # Safety
    ///
    /// `step` may only make system calls. It must not allocate, lock, panic or write to memory outside its own stack.
    pub unsafe fn before_exec(&mut self, step: impl Fn() -> nix::Result<()> + 'a) {
        self.steps.push(Box::new(step));
    }

    /// `path` has a slash, and later pairs of `env` win. A child that fails is reaped here, so the reaper must stay away.
    pub fn spawn(self, path: &Path, argv: &[OsString], env: &[(OsString, OsString)]) -> io::Result<Pid> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        let argv = argv.iter().map(|arg| CString::new(arg.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let env: BTreeMap<&OsStr, &OsStr> = env.iter().map(|(name, value)| (&**name, &**value)).collect_sorted();
        let env = env.iter().map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
        let env = env.collect::<Result<Vec<_>, _>>()?;
        let (arg_pointers, env_pointers) = (pointers(&argv), pointers(&env));

        // An exec closes the pipe. A failure is written to it.
        let (mut failure, writer) = io::pipe()?;
        let child = || {
            let errno = self.steps.iter().try_for_each(|step| step()).err().unwrap_or_else(|| {
                // SAFETY: both lists are of live strings, and end in a null. This call, unlike `execve`, gives a script
                // with no `#!` line to the shell.
                unsafe { libc::execvpe(path.as_ptr(), arg_pointers.as_ptr(), env_pointers.as_ptr()) };
                Errno::last()
            });
            let _ = nix::unistd::write(&writer, &(errno as i32).to_ne_bytes());
            127
        };
        let pid = with_all_blocked(|| start(&child, self.forks, STACK + size_of_val(&*arg_pointers)))?;
        drop(writer);
        let mut errno = [0; 4];
        if failure.read_exact(&mut errno).is_err() {
            return Ok(pid);
        }
        while waitpid(pid, None) == Err(Errno::EINTR) {}
        Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)))
    }
}

/// `child` makes system calls only, and gives its exit status.
fn start(child: &dyn Fn() -> isize, forks: bool, stack: usize) -> nix::Result<Pid> {
    if !forks {
        let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
        // SAFETY: this thread sleeps until the child's exec or exit, so the stack and all that it reads outlive it.
        return unsafe { clone(Box::new(child), &mut vec![0; stack], flags, Some(libc::SIGCHLD)) };
    }
    // SAFETY: the child takes no lock that another thread may have held.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok(child),
        // SAFETY: the child ends without running any of becalm's handlers.
        ForkResult::Child => unsafe { libc::_exit(child() as libc::c_int) },
    }
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}

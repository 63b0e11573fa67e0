//! A program on a pseudo-terminal, with a person at the keys.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::sync::{Arc, Mutex};
use std::thread;

use nix::fcntl::OFlag;
use nix::libc;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, tcgetpgrp};

use super::becalm::{Becalm, Launch, until};

pub const CTRL_C: &str = "\x03";
pub const CTRL_Z: &str = "\x1a";

pub struct Terminal {
    pub program: Becalm,
    keys: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen earlier expectations have used up.
    seen: usize,
}

impl Terminal {
    pub fn start(launch: Launch) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let name = ptsname_r(&master).unwrap();
        let side = || File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(&name).unwrap();
        let program = launch
            .env("TERM", "dumb")
            .with(|command| {
                // SAFETY: one system call. The harness has already made the child a session leader.
                unsafe { command.pre_exec(|| Ok(nix::Error::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?)) };
                command.stdin(side()).stdout(side()).stderr(side())
            })
            .start();

        let keys = File::from(master.as_fd().try_clone_to_owned().unwrap());
        let screen = Arc::new(Mutex::new(Vec::new()));
        let shown = screen.clone();
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(count @ 1..) = (&master).read(&mut chunk) {
                shown.lock().unwrap().extend_from_slice(&chunk[..count]);
            }
        });
        Self { program, keys, screen, seen: 0 }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for the text to appear after whatever was last expected. What is typed appears too.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        until(&format!("{text:?} on the screen"), || {
            let screen = self.screen.lock().unwrap();
            let found = screen[self.seen..].windows(text.len()).position(|window| window == text.as_bytes());
            found.map(|at| self.seen += at + text.len()).is_some()
        });
        self
    }

    pub fn foreground_group(&self) -> Pid {
        tcgetpgrp(&self.keys).unwrap()
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.keys).unwrap().local_flags.contains(LocalFlags::ECHO)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking()
            && let Ok(screen) = self.screen.lock()
        {
            eprintln!("--- the screen\n{}", String::from_utf8_lossy(&screen));
        }
    }
}

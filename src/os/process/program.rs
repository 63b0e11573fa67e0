//! A program with its arguments and environment: where it is, and why it did not start.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::libc;
use nix::unistd::{AccessFlags, Pid, SysconfVar, access, faccessat, sysconf};

use super::launch::Launch;
use crate::config::Inherit;

pub struct Program<'a> {
    argv: &'a [OsString],
    /// Later pairs win.
    env: &'a [(OsString, OsString)],
    path: Option<PathBuf>,
}

impl<'a> Program<'a> {
    pub fn find(argv: &'a [OsString], env: &'a [(OsString, OsString)]) -> Self {
        Self { argv, path: argv.first().and_then(|name| locate(name, env)), env }
    }

    pub fn name(&self) -> &OsStr {
        self.argv.first().map_or(OsStr::new(""), OsString::as_os_str)
    }

    pub fn spawn(&self, launch: Launch) -> io::Result<Pid> {
        launch.spawn(self.path.as_ref().ok_or(io::ErrorKind::NotFound)?, self.argv, self.env)
    }

    /// Whether the calling thread could execute it, and its interpreter if it is a script.
    pub fn check(&self) -> io::Result<()> {
        let path = self.path.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let may_execute = |path: &Path| faccessat(AT_FDCWD, path, AccessFlags::X_OK, AtFlags::AT_EACCESS);
        may_execute(path)?;
        if !path.is_file() {
            return Err(nix::Error::EACCES.into());
        }
        Ok(interpreter(path).map_or(Ok(()), |interpreter| may_execute(&interpreter))?)
    }

    pub fn explain(&self, error: &io::Error) -> String {
        match (error.kind(), &self.path) {
            (io::ErrorKind::NotFound, None) => "not found in PATH".to_owned(),
            (io::ErrorKind::NotFound, Some(path)) if path.exists() => {
                "its interpreter was not found; check its #! line, and that it has no CRLF line ends".to_owned()
            }
            _ => describe(error),
        }
    }
}

pub fn describe(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |code| nix::Error::from_raw(code).desc().to_lowercase())
}

/// The program that a script's `#!` line names, read as the kernel does: a carriage return is part of the name.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let name = line.split(|byte| b" \t\0".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(name).into())
}

/// Those of becalm's own variables that a child may have.
pub fn inherited_variables(inherit: &Inherit) -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        !inherit.pristine && inherit.admits(&name) && !inherit.withheld.iter().any(|withheld| *withheld == name)
    })
}

/// Searches the child's `PATH`, or becalm's own if the child is given none. A file that can't be executed counts only
/// if there is no other.
fn locate(name: &OsStr, env: &[(OsString, OsString)]) -> Option<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let given = env.iter().rfind(|(variable, _)| variable == "PATH").map(|(_, value)| value.clone());
    let folders = given.or_else(|| std::env::var_os("PATH")).unwrap_or_else(|| "/bin:/usr/bin".into());
    let paths = || std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
    let files = || paths().filter(|path| path.is_file());
    files().find(|path| access(path, AccessFlags::X_OK).is_ok()).or_else(|| files().next())
}

/// How many bytes of arguments and environment a program can be given. Each string costs its length, a NUL and a
/// pointer.
pub fn exec_budget() -> usize {
    const KERNEL_LEAST: usize = 128 << 10;
    const KERNEL_MOST: usize = 6 << 20;
    /// The kernel adds the program's path, and for a script its interpreter's.
    const PATHS: usize = 2 * libc::PATH_MAX as usize;
    let most = sysconf(SysconfVar::ARG_MAX).ok().flatten().and_then(|most| usize::try_from(most).ok());
    most.unwrap_or(KERNEL_LEAST).clamp(KERNEL_LEAST, KERNEL_MOST) - PATHS
}

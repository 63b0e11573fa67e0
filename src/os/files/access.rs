//! A file's mode and owner.

use std::fs::{File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::LazyLock;

use nix::sys::stat::{Mode, umask};
use nix::unistd::{Group, User, getegid};

use super::error::{Doing, Error};

const MODE_BITS: u32 = 0o7777;
const GROUP_BITS: u32 = 0o070;
const OTHER_BITS: u32 = 0o007;

/// Reading the umask changes it for a moment, so this must first be used before there are other threads.
pub static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let mask = umask(Mode::from_bits_truncate(0o077));
    umask(mask);
    mask.bits()
});

/// The mode and owner that a file has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ownership {
    mode: u32,
    user: u32,
    group: u32,
}

impl Ownership {
    pub fn of(file: &Metadata) -> Self {
        Self { mode: file.mode() & MODE_BITS, user: file.uid(), group: file.gid() }
    }
}

/// What the settings ask for. Whatever is unset stays as the existing file has it.
#[derive(Clone, Copy, Default)]
pub struct Access {
    mode: Option<u32>,
    user: Option<u32>,
    group: Option<u32>,
    /// For a new file, when `mode` is unset.
    new_mode: u32,
    /// The file holds a secret. Unless `mode` is set, other users may not read it.
    pub is_secret: bool,
}

impl Access {
    /// Looks up the user and the group, each a name or a number. `path` is for messages.
    pub fn new(path: &Path, mode: Option<u32>, owner: [Option<&str>; 2], new_mode: u32) -> Result<Self, Error> {
        let id = |name: Option<&str>, kind: &str, find: fn(&str) -> Option<u32>| {
            let Some(name) = name.map(str::trim).filter(|name| !name.is_empty()) else { return Ok(None) };
            let unknown = || Error::new("set the owner of", path, format!("there is no {kind} \"{name}\""));
            name.parse().ok().or_else(|| find(name)).map(Some).ok_or_else(unknown)
        };
        Ok(Self {
            mode: mode.map(|mode| mode & MODE_BITS),
            user: id(owner[0], "user", |name| Some(User::from_name(name).ok()??.uid.as_raw()))?,
            group: id(owner[1], "group", |name| Some(Group::from_name(name).ok()??.gid.as_raw()))?,
            new_mode: new_mode & !*UMASK,
            is_secret: false,
        })
    }

    /// For the backup of a file with this access. It keeps the old file's, but is no more open than the new one may be.
    pub fn of_backup(self) -> Self {
        Self { is_secret: self.is_secret && self.mode.is_none(), ..Self::default() }
    }

    pub fn names_user(self, file: &Metadata) -> bool {
        self.user == Some(file.uid())
    }

    pub fn is_met_by(self, file: Ownership) -> bool {
        self.mode_after(Some(file)) == file.mode
            && self.user.is_none_or(|user| user == file.user)
            && self.group.is_none_or(|group| group == file.group)
    }

    /// Gives `file` the mode and owner that it should have as the successor of `old`, which may be itself.
    pub fn apply(self, file: &File, old: Option<Ownership>, path: &Path) -> Result<(), Error> {
        let now = Ownership::of(&file.metadata().doing("examine", path)?);
        let user = self.user.or(old.map(|old| old.user)).filter(|user| *user != now.user);
        let group = self.group.or(old.map(|old| old.group)).filter(|group| *group != now.group);
        let mut mode = self.mode_after(old);
        // Apart, because someone who may not give a file away may still choose its group.
        for (user, group, told) in [(None, group, self.group.is_some()), (user, None, self.user.is_some())] {
            if user.or(group).is_some()
                && let Err(cause) = fchown(file, user, group)
            {
                if told {
                    return Err(Error::new("set the owner of", path, cause));
                }
                if group.is_some() && self.mode.is_none() {
                    // The rights of the old group are not handed to another.
                    mode &= !GROUP_BITS | (mode & OTHER_BITS) << 3;
                }
                let part = if user.is_some() { "keep the owner of" } else { "keep the group of" };
                tracing::warn!("{}; the file gets becalm's user or group instead", Error::new(part, path, cause));
            }
        }
        if let Some(old) = old.filter(|old| self.mode.is_none() && self.is_secret && old.mode & !mode & 0o044 != 0) {
            let (path, old) = (path.display(), old.mode);
            tracing::warn!(
                "{path} holds a secret, so its mode goes from {old:04o} to {mode:04o}; set --mode or perms to override"
            );
        }
        // After the owner, whose change clears the set-id bits.
        if mode != now.mode || user.or(group).is_some() {
            file.set_permissions(Permissions::from_mode(mode)).doing("set the mode of", path)?;
        }
        Ok(())
    }

    fn mode_after(self, old: Option<Ownership>) -> u32 {
        if let Some(mode) = self.mode {
            return mode;
        }
        let mode = old.map_or(self.new_mode, |old| old.mode);
        if !self.is_secret {
            return mode;
        }
        // A group keeps its rights if someone chose it, or gave it rights that the others lack.
        let is_chosen = match old {
            _ if self.group.is_some() => true,
            Some(old) => old.group != getegid().as_raw() || mode & 0o004 == 0,
            None => false,
        };
        mode & !OTHER_BITS & if is_chosen { MODE_BITS } else { !GROUP_BITS }
    }
}

/// Carries over a file's access list and security label where that is allowed. They are as much a part of who may
/// read it as its mode is.
pub fn copy_labels(from: &Path, to: &File) {
    let mut value = [0; 4096];
    for name in ["system.posix_acl_access", "security.selinux"] {
        if let Ok(length) = rustix::fs::lgetxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], rustix::fs::XattrFlags::empty());
        }
    }
}

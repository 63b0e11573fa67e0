//! A file's mode and owner.

use std::fs::{File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::unistd::{Group, User};

use super::error::{Doing, Error};

const MODE_BITS: u32 = 0o7777;

/// What the settings ask for. Whatever is unset stays as the existing file has it.
#[derive(Clone, Copy, Default)]
pub struct Access {
    mode: Option<u32>,
    user: Option<u32>,
    group: Option<u32>,
    /// For a new file, when `mode` is unset.
    new_mode: u32,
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
            new_mode,
        })
    }

    pub fn is_met_by(self, file: &Metadata) -> bool {
        self.mode.is_none_or(|mode| mode == file.mode() & MODE_BITS)
            && self.user.is_none_or(|user| user == file.uid())
            && self.group.is_none_or(|group| group == file.gid())
    }

    /// Gives `file` the mode and owner that it should have as the successor of `old`, which may be itself.
    pub fn apply(self, file: &File, old: Option<&Metadata>, path: &Path) -> Result<(), Error> {
        let now = file.metadata().doing("examine", path)?;
        let user = self.user.or(old.map(Metadata::uid)).filter(|user| *user != now.uid());
        let group = self.group.or(old.map(Metadata::gid)).filter(|group| *group != now.gid());
        // Apart, because someone who may not give a file away may still choose its group.
        for (user, group, told) in [(None, group, self.group.is_some()), (user, None, self.user.is_some())] {
            if user.or(group).is_some()
                && let Err(cause) = fchown(file, user, group)
            {
                if told {
                    return Err(Error::new("set the owner of", path, cause));
                }
                let part = if user.is_some() { "keep the owner of" } else { "keep the group of" };
                tracing::warn!("{}; it gets becalm's own", Error::new(part, path, cause));
            }
        }
        let mode = self.mode.or(old.map(|old| old.mode() & MODE_BITS)).unwrap_or(self.new_mode);
        // After the owner, whose change clears the set-id bits.
        if mode != now.mode() & MODE_BITS || user.or(group).is_some() {
            file.set_permissions(Permissions::from_mode(mode)).doing("set the mode of", path)?;
        }
        Ok(())
    }
}

/// Carries over a file's access list and security label where that is allowed. They are as much a part of who may
/// read it as its mode is.
pub fn copy_labels(from: &Path, to: &File) {
    let mut value = [0; 4096];
    for name in ["system.posix_acl_access", "security.selinux"] {
        if let Ok(length) = rustix::fs::getxattr(from, name, &mut value[..]) {
            let _ = rustix::fs::fsetxattr(to, name, &value[..length], rustix::fs::XattrFlags::empty());
        }
    }
}

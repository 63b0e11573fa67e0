//! The user that `--user` starts the task as.

use std::ffi::{CString, OsString};
use std::io;

use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid, getgrouplist, setgid, setgroups, setuid};
use rustix::thread;

use super::launch::Launch;

#[derive(Clone)]
pub struct Account {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
    /// `HOME`, `USER` and `LOGNAME`.
    pub variables: Vec<(OsString, OsString)>,
}

impl Account {
    /// For `USER[:GROUP]`, each a name or a number. A number needs no entry in the user database. Blocks.
    pub fn find(text: &str) -> Result<Self, String> {
        let (name, group) = text.split_once(':').map_or((text, None), |(name, group)| (name, Some(group)));
        // The greatest number tells the kernel to change nothing.
        let number = |text: &str| text.parse::<u32>().ok().filter(|number| *number != u32::MAX);
        let user = number(name).map_or_else(|| User::from_name(name), |uid| User::from_uid(uid.into())).ok().flatten();
        let uid = user.as_ref().map(|user| user.uid).or(number(name).map(Uid::from));
        let uid = uid.ok_or_else(|| format!("there is no user {name:?}"))?;
        let (gid, groups) = match (group, &user) {
            (Some(group), _) => {
                let gid = number(group).map(Gid::from).or_else(|| Some(Group::from_name(group).ok()??.gid));
                let gid = gid.ok_or_else(|| format!("there is no group {group:?}"))?;
                (gid, vec![gid])
            }
            (None, Some(user)) => {
                let groups = CString::new(&*user.name).ok().and_then(|name| getgrouplist(&name, user.gid).ok());
                (user.gid, groups.unwrap_or_else(|| vec![user.gid]))
            }
            (None, None) => (uid.as_raw().into(), vec![uid.as_raw().into()]),
        };
        let (name, home) = user.map_or_else(|| (name.to_owned(), "/".into()), |user| (user.name, user.dir));
        let variables = [("HOME", home.into()), ("USER", OsString::from(&name)), ("LOGNAME", name.into())];
        Ok(Self { uid, gid, groups, variables: variables.map(|(name, value)| (name.into(), value)).into() })
    }

    /// Add this before the other steps, as a change of user clears the signal for the parent's death.
    pub(super) fn assume_in(&self, launch: &mut Launch) {
        if self.is_own() {
            return;
        }
        let Self { uid, gid, groups, .. } = self.clone();
        let assume = move || {
            setgroups(&groups)?;
            setgid(gid)?;
            setuid(uid)
        };
        launch.forks = true;
        // SAFETY: `assume` makes system calls only, and neither allocates nor locks.
        unsafe { launch.before_exec(assume) };
    }

    /// Gives the calling thread the user's rights to files, for good. Its real user stays, so the user can't signal it.
    pub(super) fn assume_in_thread(&self) -> io::Result<()> {
        if self.is_own() {
            return Ok(());
        }
        let group = |gid: &Gid| thread::Gid::from_raw(gid.as_raw());
        thread::set_thread_groups(&self.groups.iter().map(group).collect::<Vec<_>>())?;
        thread::set_thread_res_gid(None, group(&self.gid), None)?;
        Ok(thread::set_thread_res_uid(None, thread::Uid::from_raw(self.uid.as_raw()), None)?)
    }

    fn is_own(&self) -> bool {
        !self.uid.is_root() && self.uid == geteuid() && self.gid == getegid()
    }
}

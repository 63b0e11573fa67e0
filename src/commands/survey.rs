//! Finds the becalms of this host, and tells which of them a command is for.

use std::path::PathBuf;
use std::time::Duration;

use nix::unistd::geteuid;
use serde::Serialize;

use super::request::{self, AskError};
use super::text;
use crate::client::Request;
use crate::config::Listen;
use crate::engine::status::Status;
use crate::model::Vars;
use crate::os::runtime_dir;

/// One that is frozen must not keep the others from being seen.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
pub struct Surveyed {
    pub control: PathBuf,
    pub user: String,
    /// Unset if it does not answer.
    pub status: Option<Status>,
}

/// Whose becalms a command looks among, if root gives it.
#[derive(Clone, Copy, PartialEq)]
pub enum Owners {
    Own,
    /// Other users' only if root has none, or names a target.
    OwnFirst,
    All,
}

/// The sockets, each with its owner's id. With a `target`, only of those that have it.
pub fn sockets(env: &Vars, owners: Owners, target: Option<&str>) -> Result<Vec<(PathBuf, u32)>, AskError> {
    let folders = runtime_dir::folders(env);
    let own = folders.iter().flat_map(|folder| runtime_dir::live_sockets(folder));
    let mut sockets: Vec<_> = own.map(|socket| (socket, geteuid().as_raw())).collect();
    if owners == Owners::All || owners == Owners::OwnFirst && (sockets.is_empty() || target.is_some()) {
        sockets.extend(runtime_dir::sockets_of_others(env));
    }
    if sockets.is_empty() {
        let folders: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
        return Err(AskError::Which(format!(
            "no becalm of this user has a socket in {}; name one with --control PATH, or as root with --target, or for status and why, with \
             --listen ADDR or BECALM_LISTEN",
            folders.join(" or ")
        )));
    }
    let Some(target) = target.filter(|_| sockets.len() > 1) else { return Ok(sockets) };
    let all = survey(&sockets);
    let has_it = |it: &&Surveyed| it.status.iter().flat_map(|it| &it.targets).any(|it| it.is_called(target));
    sockets.retain(|(socket, _)| all.iter().filter(has_it).any(|it| it.control == *socket));
    if sockets.is_empty() {
        return Err(AskError::Which(format!("none of these has a target {target:?}:\n{}", listing(&all))));
    }
    Ok(sockets)
}

/// The socket, if there is just one.
pub fn only(sockets: &[(PathBuf, u32)]) -> Result<Listen, AskError> {
    match sockets {
        [(only, _)] => Ok(Listen::Unix(only.clone())),
        several => Err(AskError::Which(format!(
            "several are running; name one with --control, or with a --target that no other has:\n{}",
            listing(&survey(several))
        ))),
    }
}

/// Asks each for its status. They are sorted by name.
pub fn survey(sockets: &[(PathBuf, u32)]) -> Vec<Surveyed> {
    let ask = |(socket, uid): &(PathBuf, u32)| {
        let at = Listen::Unix(socket.clone());
        let status = request::send_within(&at, Request::get("/status"), Some(PATIENCE));
        let user = nix::unistd::User::from_uid((*uid).into()).ok().flatten();
        Surveyed {
            control: socket.clone(),
            user: user.map_or_else(|| uid.to_string(), |user| user.name),
            status: status.and_then(|response| request::read(&at, &response)).ok(),
        }
    };
    let mut all: Vec<_> = sockets.iter().map(ask).collect();
    all.sort_by_cached_key(Surveyed::name);
    all
}

/// With a row for each.
pub fn table(all: &[Surveyed]) -> String {
    let mut rows = vec![["NAME", "USER", "UP", "STATE", "CONTROL"].map(str::to_owned)];
    for it in all {
        let uptime = it.status.as_ref().map_or("-".to_owned(), |status| text::time(status.uptime_seconds));
        let state = it.trouble().unwrap_or("ok").to_owned();
        rows.push([it.name(), it.user.clone(), uptime, state, it.control.display().to_string()]);
    }
    text::columns(&rows)
}

fn listing(all: &[Surveyed]) -> String {
    let line = |it: &Surveyed| format!("  --control {}  ({})", it.control.display(), it.name());
    text::sentences(all.iter().map(line).collect()).trim_end().to_owned()
}

impl Surveyed {
    pub fn trouble(&self) -> Option<&'static str> {
        self.status.as_ref().map_or(Some("no answer"), text::trouble)
    }

    /// That of its first target. The usual names say little, so a template's is added to those.
    pub fn name(&self) -> String {
        let Some(status) = &self.status else { return "-".to_owned() };
        let Some(first) = status.targets.first() else { return "agent".to_owned() };
        let mut name = first.name.clone();
        if let Some(template) = first.templates.first().filter(|_| ["task", "files"].contains(&&*name)) {
            name += &format!(" {template}");
        }
        if status.targets.len() > 1 {
            name += &format!(" +{}", status.targets.len() - 1);
        }
        name
    }
}

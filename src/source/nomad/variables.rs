//! Tells an empty list of variables from a denial. Nomad leaves out those that the token may not list.

use std::sync::Arc;

use super::location::Location;
use crate::client::{Fault, Request};
use crate::source::watch::Watcher;

/// Every task's identity may read this path.
const OF_ALL_JOBS: &str = "nomad/jobs";

pub struct VariableList {
    pub watcher: Arc<Watcher>,
    pub prefix: String,
    pub scope: Location,
}

impl VariableList {
    /// For an empty list. `last_path` is one that the list has held.
    ///
    /// Unlike a listing, a read of one variable is refused outright. The right to read one includes the right to list it.
    pub async fn establish_right(&self, last_path: Option<&str>) -> Result<(), Fault> {
        let (prefix, folder) = (self.prefix.as_str(), self.prefix.trim_end_matches('/'));
        let guesses = [
            format!("{prefix}becalm-probe"),
            format!("{folder}/becalm-probe"),
            folder.to_owned(),
            OF_ALL_JOBS.to_owned(),
        ];
        let paths = last_path.map_or(guesses.to_vec(), |path| vec![path.to_owned()]);
        for path in paths.iter().filter(|path| path.starts_with(prefix) && !path.is_empty() && !path.starts_with('/')) {
            let request = self.scope.apply(Request::get("/v1/var").path(path).flag("stale"));
            let response = self.watcher.fetch(&request).await?;
            match response.status {
                200 | 404 => return Ok(()),
                403 => {}
                _ => return Err(Fault::of(&response)),
            }
        }
        Err(Fault::Refused("ACLs may hide it: the token, if there is one, may read no variable there".to_owned()))
    }
}

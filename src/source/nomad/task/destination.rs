//! Where a template block's file is.

use std::path::{Component, Path, PathBuf};

/// Relative to the allocation's folder. Nomad takes any other path than its folders', even an absolute one, as within
/// the task's folder. Unset if it names another variable, or leaves the allocation.
pub fn path_in_allocation(destination: &str, task: &str) -> Option<PathBuf> {
    let folders =
        [("${NOMAD_ALLOC_DIR}", "../alloc"), ("${NOMAD_TASK_DIR}", "local"), ("${NOMAD_SECRETS_DIR}", "secrets")];
    let within = |(variable, folder): &(&str, &str)| Some(format!("{folder}{}", destination.strip_prefix(variable)?));
    let path = folders.iter().find_map(within).unwrap_or_else(|| destination.to_owned());
    let mut parts = vec![task];
    for component in Path::new(&path).components() {
        match component {
            Component::Normal(part) => parts.push(part.to_str().filter(|part| !part.contains("${"))?),
            Component::ParentDir => _ = parts.pop()?,
            _ => {}
        }
    }
    Some(parts.into_iter().collect())
}

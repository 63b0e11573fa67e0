//! The ACL policy that lets becalm drive a task, as a command to paste.

use std::collections::BTreeMap;

use crate::config::LockPlace;
use crate::model::CollectSorted;
use crate::source::nomad::policy::apply_command;

/// The task that becalm runs as. A policy for a periodic or dispatched job is bound to its parent.
pub struct Workload<'a> {
    pub namespace: &'a str,
    pub job: &'a str,
    /// The group and the task. Unset: every task of the job.
    pub task: Option<(&'a str, &'a str)>,
}

impl Workload<'_> {
    /// `variables` are the paths of Nomad variables to read as well, and `places` are those of locks and shared reads.
    pub fn policy_command<'a>(&self, variables: &[String], places: impl IntoIterator<Item = &'a LockPlace>) -> String {
        let written = places.into_iter().filter_map(|place| match place {
            LockPlace::Nomad { path } => Some((format!("{path}/*"), "write")),
            LockPlace::Consul { .. } => None,
        });
        let rights: BTreeMap<_, _> =
            variables.iter().map(|path| (path.clone(), "list")).chain(written).collect_sorted();
        let rule = |(path, right)| format!(" path {path:?} {{ capabilities = [\"read\", {right:?}] }}");
        let paths: String = rights.into_iter().map(rule).collect();
        let variables = if paths.is_empty() { paths } else { format!(" variables {{{paths} }}") };
        let rules = format!(
            "namespace {:?} {{ capabilities = [\"read-job\", \"alloc-lifecycle\"]{variables} }}",
            self.namespace
        );
        let task = self.task.into_iter().flat_map(|(group, task)| [("group", group), ("task", task)]);
        let scope: Vec<_> = [("namespace", self.namespace), ("job", self.job)].into_iter().chain(task).collect();
        // Applying a policy replaces any of the same name, so each task gets a name of its own.
        let name: String = scope.iter().flat_map(|(_, value)| ["-", value]).collect();
        apply_command(&rules, &scope, &format!("becalm{name:.120}"))
    }
}

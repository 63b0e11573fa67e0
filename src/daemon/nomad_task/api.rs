//! How becalm reaches the task beside it, and the servers that the task depends on.

use super::policy::Workload;
use crate::client::{self, Client};
use crate::config::{Config, Connection, NomadTask};
use crate::model::{Server, Vars};
use crate::source::nomad::task::TaskApi;

pub struct Reach {
    pub api: TaskApi,
    pub consul: Connection,
    pub vault: Connection,
}

/// Contacts nothing. The error is a mistake in the settings.
pub fn reach(config: &Config, task: &NomadTask, env: &Vars) -> Result<Reach, String> {
    let connection = client::nomad_task::connection(&config.nomad);
    let variable = |name: &str| env.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let workload = Workload {
        namespace: variable("NOMAD_NAMESPACE").unwrap_or("default"),
        job: variable("NOMAD_JOB_PARENT_ID").or(variable("NOMAD_JOB_ID")).unwrap_or("JOB"),
        task: variable("NOMAD_GROUP_NAME").zip(variable("NOMAD_TASK_NAME")),
    };
    let remedy = if connection.token.is_some() || connection.token_file.is_some() {
        let lock = config.task.as_ref().and_then(|task| Some(&task.lock.as_ref()?.place));
        let command = workload.policy_command(&[], lock.into_iter().chain(&config.share));
        format!("becalm needs read-job and alloc-lifecycle; to grant them, run: {command}")
    } else {
        "becalm has no token; give its task `identity { file = true }`".to_owned()
    };
    let destinations = config.templates.iter().filter_map(|it| Some(it.destination.as_ref()?.path.clone()));
    let api = TaskApi {
        client: Client::new(Server::Nomad, &connection)?,
        allocation: task.allocation.clone(),
        task: task.name.clone(),
        namespace: connection.namespace,
        destinations: destinations.collect(),
        remedy,
    };
    Ok(Reach { api, consul: config.consul.connection.clone(), vault: config.vault.connection.clone() })
}

//! The calls to Nomad that follow, restart and signal one task.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::allocation::{Allocation, Run};
use super::policy::Workload;
use crate::client::{self, Client, Method, Request, Response};
use crate::config::{Config, NomadTask};
use crate::model::{Reply, RunState, Server, SpawnId, Vars};

const WAIT: Duration = Duration::from_secs(30);
/// The answer comes only when the old process is gone.
const RESTART_TIMEOUT: Duration = Duration::from_secs(300);

pub struct TaskApi {
    client: Client,
    task: NomadTask,
    namespace: Option<String>,
    destinations: Vec<PathBuf>,
    /// What to do about a denial.
    remedy: String,
}

pub fn id_of(run: &Run) -> SpawnId {
    SpawnId(run.started.as_nanosecond().try_into().unwrap_or_default())
}

impl TaskApi {
    /// Contacts nothing. The error is a mistake in the settings.
    pub fn new(config: &Config, task: &NomadTask, env: &Vars) -> Result<Self, String> {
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
        Ok(Self {
            client: Client::new(Server::Nomad, &connection)?,
            task: task.clone(),
            namespace: connection.namespace,
            destinations: destinations.collect(),
            remedy,
        })
    }

    /// The task's latest run, and the index to wait on for the next change.
    pub async fn observe(&self, index: Option<u64>) -> Result<(Option<Run>, Option<u64>), String> {
        let mut request = Request::get("/v1/allocation").segment(&self.task.allocation);
        if let Some(index) = index {
            request = request.blocking(index, WAIT);
        }
        let failed = |cause| format!("cannot read the allocation from Nomad: {cause}");
        let response = self.send(request).await.map_err(failed)?;
        if response.status != 200 {
            return Err(failed(self.explain(&response)));
        }
        let allocation: Allocation = response.json().map_err(|error| failed(error.to_string()))?;
        let index = response.header("x-nomad-index").and_then(|index| index.parse().ok());
        Ok((allocation.run(&self.task.name, &self.destinations, Timestamp::now())?, index))
    }

    pub async fn restart(&self, run: SpawnId) -> Reply {
        self.act(run, "restart", json!({"TaskName": self.task.name})).await
    }

    pub async fn signal(&self, run: SpawnId, signal: &str) -> Reply {
        self.act(run, "signal", json!({"Task": self.task.name, "Signal": signal})).await
    }

    /// Says so if restarts will be denied. Nomad checks the right before it finds that no task has this name.
    pub async fn check_rights(&self) -> Result<(), String> {
        let response = self.send(self.lifecycle("signal", &json!({"Task": "becalm/no-such-task"}))).await;
        response.ok().filter(|response| response.status == 403).map_or(Ok(()), |denial| Err(self.explain(&denial)))
    }

    /// Nomad acts on whichever run there is, even one that it is stopping, so this looks once more first.
    async fn act(&self, run: SpawnId, action: &str, body: Value) -> Reply {
        let failed = |cause| Reply::Failed(format!("cannot {action} the task: {cause}"));
        match self.observe(None).await {
            Ok((Some(latest), _)) if id_of(&latest) == run && latest.state == RunState::Running => {}
            Ok(_) => return Reply::NotRunning,
            Err(cause) => return failed(cause),
        }
        match self.send(self.lifecycle(action, &body).timeout(RESTART_TIMEOUT)).await {
            Ok(response) if response.status == 200 => Reply::Accepted,
            Ok(response) if response.complaint().contains("Task not running") => Reply::NotRunning,
            Ok(response) => failed(self.explain(&response)),
            Err(cause) => failed(cause),
        }
    }

    fn lifecycle(&self, action: &str, body: &Value) -> Request {
        Request::new(Method::POST, "/v1/client/allocation").segment(&self.task.allocation).segment(action).json(body)
    }

    async fn send(&self, request: Request) -> Result<Response, String> {
        let request = request.query_if("namespace", self.namespace.as_ref());
        self.client.send(&request).await.map_err(|error| error.to_string())
    }

    /// To a token without `read-job`, an allocation is unknown.
    fn explain(&self, response: &Response) -> String {
        let complaint = response.complaint();
        let is_denial = matches!(response.status, 401 | 403) || complaint.contains("Unknown allocation");
        if is_denial { format!("{complaint}; {}", self.remedy) } else { complaint }
    }
}

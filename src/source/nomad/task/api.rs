//! The calls to Nomad that follow, restart and signal one task.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::allocation::{Allocation, Run};
use crate::client::{Client, Method, Request, Response};
use crate::model::{Reply, RunState, SpawnId};
use crate::source::nomad::checks::{self, Results};

/// The answer comes only when the old process is gone.
const RESTART_TIMEOUT: Duration = Duration::from_secs(300);

pub struct TaskApi {
    pub client: Client,
    pub allocation: String,
    pub task: String,
    pub namespace: Option<String>,
    /// The files that becalm writes for the task.
    pub destinations: Vec<PathBuf>,
    /// What to do about a denial.
    pub remedy: String,
}

pub fn id_of(run: &Run) -> SpawnId {
    SpawnId(run.started.as_nanosecond().try_into().unwrap_or_default())
}

impl TaskApi {
    /// The task's latest run, and the index to wait on for the next change. Given an index, it waits at most that long.
    pub async fn observe(&self, index: Option<(u64, Duration)>) -> Result<(Option<Run>, Option<u64>), String> {
        let (allocation, index) = self.allocation(index).await?;
        Ok((allocation.run(&self.task, &self.destinations, Timestamp::now())?, index))
    }

    /// The latest results of the checks that Nomad itself runs in the allocation.
    pub async fn checks(&self) -> Result<Results, String> {
        let response =
            self.send(Request::get("/v1/client/allocation").segment(&self.allocation).segment("checks")).await?;
        if response.status == 200 { checks::results(&response.body) } else { Err(self.explain(&response)) }
    }

    pub async fn allocation(&self, index: Option<(u64, Duration)>) -> Result<(Allocation, Option<u64>), String> {
        let mut request = Request::get("/v1/allocation").segment(&self.allocation);
        if let Some((index, wait)) = index {
            request = request.blocking(index, wait);
        }
        let failed = |cause| format!("cannot read the allocation from Nomad: {cause}");
        let response = self.send(request).await.map_err(failed)?;
        if response.status != 200 {
            return Err(failed(self.explain(&response)));
        }
        let allocation: Allocation = response.json().map_err(|error| failed(error.to_string()))?;
        let index = response.header("x-nomad-index").and_then(|index| index.parse().ok());
        Ok((allocation, index))
    }

    pub async fn restart(&self, run: SpawnId) -> Reply {
        self.act(run, "restart", json!({"TaskName": self.task})).await
    }

    pub async fn signal(&self, run: SpawnId, signal: &str) -> Reply {
        self.act(run, "signal", json!({"Task": self.task, "Signal": signal})).await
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
        Request::new(Method::POST, "/v1/client/allocation").segment(&self.allocation).segment(action).json(body)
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

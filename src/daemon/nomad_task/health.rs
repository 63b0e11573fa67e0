//! Whether the task's own checks, in Nomad or Consul, have passed since it was started.

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::api::Reach;
use crate::client::{Client, Request};
use crate::model::{RunState, Server};
use crate::source::nomad::task::CheckStatus;
use crate::source::nomad::task::allocation::Check;

#[derive(Deserialize)]
struct ConsulCheck {
    #[serde(rename = "ServiceID")]
    service_id: String,
    #[serde(rename = "Status")]
    status: String,
}

/// The error says what has not passed yet.
pub async fn check(reach: &Reach) -> Result<(), String> {
    let Reach { api, .. } = reach;
    let ((allocation, _), now) = (api.allocation(None).await?, Timestamp::now());
    let Some(task) = allocation.tasks().find(|task| task.name == api.task) else { return Ok(()) };
    if allocation.is_over() {
        return Ok(());
    }
    let run =
        allocation.run(&api.task, &[], now)?.filter(|run| run.state == RunState::Running).ok_or("it is not running")?;
    let checks_of = |is_nomads: bool| -> Vec<&Check> {
        let services = allocation.services_of(task).filter(|service| (service.provider == "nomad") == is_nomads);
        services.flat_map(|service| &service.checks).flatten().collect()
    };
    if !checks_of(true).is_empty() {
        let results = api.checks().await?;
        let own: Vec<_> = results.values().filter(|result| result.task.is_empty() || result.task == api.task).collect();
        // Nomad keeps the old process's results.
        let failing =
            own.iter().find(|it| it.status != CheckStatus::Success || it.timestamp <= run.started.as_second());
        if own.is_empty() || failing.is_some() {
            return Err(format!("its check {:?} has not passed", failing.map_or("", |result| &result.check)));
        }
    }
    let in_consul = checks_of(false);
    if let Some(interval) = in_consul.iter().map(|check| SignedDuration::from_nanos(check.interval)).max() {
        // Consul does not say when a check last ran.
        if now.duration_since(run.started) < interval {
            return Err("its checks in Consul may not have run yet".to_owned());
        }
        let consul = Client::new(Server::Consul, &reach.consul)?;
        let response =
            consul.send(&Request::get("/v1/agent/checks")).await.map_err(|error| format!("Consul: {error}"))?;
        let checks: HashMap<String, ConsulCheck> =
            response.json().map_err(|_| format!("Consul: {}", response.complaint()))?;
        let starts = [&*api.task, "group"].map(|owner| format!("_nomad-task-{}-{owner}-", api.allocation));
        let own = checks.values().filter(|check| starts.iter().any(|start| check.service_id.starts_with(start)));
        let passing = own.filter(|check| check.status == "passing").count();
        if passing < in_consul.len() {
            return Err(format!("Consul shows {passing} of its {} checks as passing", in_consul.len()));
        }
    }
    Ok(())
}

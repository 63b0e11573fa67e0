//! With `render_templates`, Nomad renders every block of a task before each start. If one of them reads a server that
//! is away, a task that is stopped now stays down, where it could have run on.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::api::Reach;
use super::reads::BlockReads;
use crate::background::blocking;
use crate::client::{Client, Request};
use crate::config::Connection;
use crate::model::Server;
use crate::source::nomad::task::allocation::{AllocatedTask, is_at};

const TIMEOUT: Duration = Duration::from_secs(3);

/// The error says why Nomad could not start the task again now.
pub async fn check(reach: &Reach) -> Result<(), String> {
    let (allocation, _) = reach.api.allocation(None).await?;
    let Some(task) = allocation.tasks().find(|task| task.name == reach.api.task && task.renders_at_each_start()) else {
        return Ok(());
    };
    for server in servers_read(task, reach).await {
        let own = if server == Server::Vault { &reach.vault } else { &reach.consul };
        let connection = match own.address {
            Some(_) => Some(own.clone()),
            None => nomads_connection(reach, server, allocation.is_isolated()).await,
        };
        let Some(connection) = connection else {
            let flag = server.to_string().to_lowercase();
            tracing::warn!(
                topic = "task",
                "the task needs {server} to start; set --{flag}-addr so that becalm can check before a restart"
            );
            continue;
        };
        probe(server, connection).await.map_err(|cause| {
            format!("the task is left running, as Nomad could not render its other blocks to start it again: {cause}")
        })?;
    }
    Ok(())
}

/// Which of Consul and Vault the blocks read that Nomad renders by itself.
async fn servers_read(task: &AllocatedTask, reach: &Reach) -> BTreeSet<Server> {
    let (mut servers, mut texts) = (BTreeSet::new(), Vec::new());
    for block in task.templates.iter().flatten() {
        if block.source_path.is_empty() {
            let config =
                json!({"left_delimiter": block.left_delim, "right_delimiter": block.right_delim, "syntax": "go"});
            texts.push((block.embedded_tmpl.clone(), config));
        } else if !reach.api.destinations.iter().any(|path| is_at(&block.source_path, path)) {
            // Its text is not in the job.
            servers.extend(task.vault.is_some().then_some(Server::Vault));
        }
    }
    let read = move || {
        texts
            .iter()
            .flat_map(|(text, config)| BlockReads::of(text, config))
            .flat_map(|it| it.servers)
            .collect::<Vec<_>>()
    };
    servers.extend(blocking(read).await.unwrap_or_default());
    servers.retain(|server| matches!(server, Server::Consul | Server::Vault));
    servers
}

/// Where the Nomad agent has that server, if it tells, and if that can be reached from here.
async fn nomads_connection(reach: &Reach, server: Server, is_isolated: bool) -> Option<Connection> {
    let agent: Value = reach.api.client.send(&Request::get("/v1/agent/self")).await.ok()?.json().ok()?;
    let settings = &agent["config"][format!("{server}s")][0];
    let address = settings["Addr"].as_str().filter(|address| !address.is_empty() && !address.starts_with("unix"))?;
    let needs_certificate =
        ["CertFile", "TLSCertFile"].iter().any(|key| settings[key].as_str().is_some_and(|it| !it.is_empty()));
    if is_loopback(address) && is_isolated || needs_certificate {
        return None;
    }
    let mut connection = Connection { address: Some(address.to_owned()), ..Connection::default() };
    // The probe sends no credential, and learns only whether the server is up.
    connection.tls.skip_verify = true;
    connection.tls.enabled = settings["EnableSSL"] == true;
    Some(connection)
}

pub fn is_loopback(address: &str) -> bool {
    let host = address.rsplit("://").next().unwrap_or_default();
    ["127.", "localhost", "[::1]"].iter().any(|start| host.starts_with(start))
}

async fn probe(server: Server, connection: Connection) -> Result<(), String> {
    let request = match server {
        Server::Vault => Request::get("/v1/sys/health").query("standbyok", true).query("perfstandbyok", true),
        _ => Request::get("/v1/status/leader"),
    };
    let client = Client::new(server, &Connection { login: None, ..connection })?;
    let response =
        client.send(&request.token(None).timeout(TIMEOUT)).await.map_err(|error| format!("{server}: {error}"))?;
    match response.status {
        503 if server == Server::Vault => Err("Vault is sealed".to_owned()),
        200 if response.body.trim_ascii() == b"\"\"" => Err("Consul has no leader".to_owned()),
        200 => Ok(()),
        _ => Err(format!("{server}: {}", response.complaint())),
    }
}

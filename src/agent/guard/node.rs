//! Finds the Nomad node that the agent runs on, and checks that the guard has its rights there.

use std::io::ErrorKind;
use std::path::PathBuf;

use serde_json::Value;

use super::facts::GuardedTask;
use crate::background::blocking;
use crate::client::{Client, Fault, Request, Response};
use crate::source::nomad::policy::apply_command;
use crate::source::nomad::task::TaskApi;

const POLICY_NAME: &str = "becalm-agent";
const POLICY: &str = "agent { policy = \"read\" } node { policy = \"read\" } \
                      namespace \"*\" { capabilities = [\"read-job\", \"alloc-lifecycle\"] }";
/// A name that no namespace and no job has.
const PROBE: &str = "becalm-probe";

pub struct Node {
    pub id: String,
    /// Where its allocations' folders are.
    pub folder: PathBuf,
}

/// What to do about a denial.
pub fn remedy() -> String {
    format!(
        "the guard needs one policy, the same on every node:\n  {}\n  \
         nomad acl token create -name {POLICY_NAME} -policy {POLICY_NAME}\n\
         Put the token's secret ID in a file, and name that with --nomad-token-file",
        apply_command(POLICY, &[], POLICY_NAME)
    )
}

/// It is `Refused` if the guard lacks what it needs.
pub async fn find(nomad: &Client) -> Result<Node, Fault> {
    let agent: Value = ask(nomad, Request::get("/v1/agent/self")).await?.json()?;
    let Some(id) = agent["stats"]["client"]["node_id"].as_str() else {
        return Err(Fault::Refused(
            "the guard needs this node's own Nomad client, and --nomad-addr is a server's".to_owned(),
        ));
    };
    ask(nomad, Request::get("/v1/node").segment(id)).await?;
    // Only a rule for every namespace covers one that does not exist.
    ask(nomad, Request::get("/v1/job").segment(PROBE).query("namespace", PROBE)).await?;
    let path = |value: &Value| value.as_str().filter(|path| !path.is_empty()).map(PathBuf::from);
    let config = &agent["config"];
    let Some(folder) = path(&config["Client"]["AllocDir"]).or_else(|| Some(path(&config["DataDir"])?.join("alloc")))
    else {
        return Err(Fault::Refused("the guard can't find Nomad's allocations, as Nomad has no data_dir".to_owned()));
    };
    let tried = folder.join(".");
    let found = blocking(move || std::fs::metadata(tried).map(drop)).await.unwrap_or(Ok(()));
    match found {
        Ok(()) => Ok(Node { id: id.to_owned(), folder }),
        Err(error) => {
            let advice = match error.kind() {
                ErrorKind::PermissionDenied => "run it as root, or with CAP_DAC_READ_SEARCH",
                _ => "run it on the node, where it sees Nomad's data_dir",
            };
            Err(Fault::Refused(format!("the guard can't look into {}: {}; {advice}", folder.display(), error.kind())))
        }
    }
}

pub fn api_for(nomad: &Client, task: &GuardedTask) -> TaskApi {
    TaskApi {
        client: nomad.clone(),
        allocation: task.allocation.clone(),
        task: task.name.clone(),
        namespace: Some(task.namespace.clone()),
        destinations: Vec::new(),
        remedy: remedy(),
    }
}

async fn ask(nomad: &Client, request: Request) -> Result<Response, Fault> {
    let response = nomad.send(&request).await?;
    match response.status {
        200 | 404 => Ok(response),
        // Nomad takes a token that is no UUID for an identity, and fails to parse it.
        500 if response.says("JWS") => Err(Fault::Refused(format!("the Nomad token is malformed; {}", remedy()))),
        401 | 403 => Err(Fault::Refused(format!("Nomad answers {}; {}", response.complaint(), remedy()))),
        _ => Err(Fault::Unreachable(response.complaint())),
    }
}

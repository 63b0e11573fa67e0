//! The parts of a job that converting depends on. Nomad reads JSON keys in any letter case, so these do too.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::daemon::nomad_task::first_start::named_task;
use crate::model::{CollectSorted, Vars};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Job {
    pub id: String,
    pub name: String,
    pub namespace: String,
    #[serde(rename = "taskgroups")]
    pub groups: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Group {
    pub name: String,
    pub tasks: Vec<JobTask>,
    pub networks: Vec<Network>,
    pub services: Vec<Service>,
    pub consul: Option<Cluster>,
    #[serde(rename = "shutdowndelay")]
    pub shutdown_delay: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct JobTask {
    pub name: String,
    pub driver: String,
    pub config: BTreeMap<String, Value>,
    #[serde(deserialize_with = "strings")]
    pub env: Vars,
    #[serde(deserialize_with = "strings")]
    pub meta: Vars,
    pub lifecycle: Lifecycle,
    pub resources: Resources,
    pub templates: Vec<Block>,
    pub services: Vec<Service>,
    pub consul: Option<Cluster>,
    pub vault: Option<Cluster>,
    #[serde(rename = "shutdowndelay")]
    pub shutdown_delay: u64,
}

/// A `template` block. Times are in nanoseconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Block {
    #[serde(rename = "sourcepath")]
    pub source: String,
    #[serde(rename = "destpath")]
    pub destination: String,
    #[serde(rename = "embeddedtmpl")]
    pub text: String,
    #[serde(rename = "changemode")]
    pub change_mode: Option<String>,
    #[serde(rename = "changesignal")]
    pub change_signal: Option<String>,
    #[serde(rename = "leftdelim")]
    pub left_delimiter: String,
    #[serde(rename = "rightdelim")]
    pub right_delimiter: String,
    #[serde(rename = "envvars")]
    pub env: bool,
    #[serde(rename = "errmissingkey")]
    pub error_on_missing_key: bool,
    pub splay: Option<u64>,
    pub wait: Wait,
    pub perms: Option<String>,
    pub uid: Option<i64>,
    pub gid: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub min: Option<u64>,
    pub max: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Lifecycle {
    pub hook: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub cpu: Option<i64>,
    pub cores: i64,
    #[serde(rename = "memorymb")]
    pub memory: Option<i64>,
    #[serde(rename = "memorymaxmb")]
    pub memory_max: i64,
    pub networks: Vec<Network>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub mode: String,
    #[serde(rename = "reservedports")]
    pub reserved_ports: Vec<Port>,
    #[serde(rename = "dynamicports")]
    pub dynamic_ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Port {
    pub label: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    pub provider: String,
    pub checks: Vec<Value>,
}

/// A `consul` or `vault` block.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub namespace: String,
}

impl Job {
    pub fn read(job: &Value) -> Result<Self, String> {
        if !job.is_object() {
            return Err("it is not a JSON object".to_owned());
        }
        // With one field a line, an error's line tells its field.
        let text = format!("{:#}", normalize(job));
        let job: Self = serde_json::from_str(&text).map_err(|error| {
            let key = text.lines().nth(error.line().saturating_sub(1)).and_then(|line| line.trim().split_once("\": "));
            let place = key.map(|(key, _)| format!("the key {key}\": ")).unwrap_or_default();
            format!("{place}{}", error.to_string().split(" at line ").next().unwrap_or_default())
        })?;
        if job.groups.iter().all(|group| group.tasks.is_empty()) {
            return Err("it has no TaskGroups with Tasks".to_owned());
        }
        Ok(job)
    }
}

impl JobTask {
    /// The task that this one is a becalm for, or holds back until that becalm is ready.
    pub fn driven_task(&self) -> Option<&str> {
        let args: Vec<_> = self.config.get("args")?.as_array()?.iter().filter_map(Value::as_str).collect();
        if let ["nomad", "wait", .., task] = args[..] {
            return Some(task);
        }
        named_task(args)
    }
}

impl Group {
    /// Whether its tasks have a network namespace of their own, and so a loopback that is not the node's.
    pub fn is_isolated(&self) -> bool {
        self.networks.first().is_some_and(|network| !["", "host"].contains(&&*network.mode))
    }
}

/// With keys in lower case, but for those that the job's author chose, and without the nulls that mean unset.
fn normalize(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(normalize).collect(),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, value)| !value.is_null());
            let field = |(key, value): (&String, &Value)| match key.to_ascii_lowercase() {
                key if ["env", "meta", "config"].contains(&&*key) => (key, value.clone()),
                key => (key, normalize(value)),
            };
            Value::Object(set.map(field).collect_sorted())
        }
        other => other.clone(),
    }
}

fn strings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vars, D::Error> {
    let map = BTreeMap::<String, Option<String>>::deserialize(deserializer)?;
    Ok(map.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect_sorted())
}

/// A field in any letter case, or null.
pub fn get<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, value)| value)
}

/// The same, to change. It is added if it is missing, and what is no object becomes one.
pub fn entry<'a>(object: &'a mut Value, name: &str) -> &'a mut Value {
    if !object.is_object() {
        *object = Map::new().into();
    }
    let key = object.as_object().and_then(|fields| fields.keys().find(|key| key.eq_ignore_ascii_case(name)).cloned());
    &mut object[key.as_deref().unwrap_or(name)]
}

/// The items of a field that is a list.
pub fn items<'a>(object: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    let field = object.as_object_mut().into_iter().flatten().find(|(key, _)| key.eq_ignore_ascii_case(name));
    field.and_then(|(_, list)| list.as_array_mut()).into_iter().flatten()
}

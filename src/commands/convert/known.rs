//! The kinds of job that have been seen to behave the same once converted. A task that has anything else in it, or in
//! its group or job, is left whole.

use serde_json::Value;

use super::job::get;

/// The keys that may be set at each level, as Nomad's JSON has them.
const JOB: &str = "ID Name Region Namespace Type Priority AllAtOnce Datacenters NodePool Constraints Affinities Spreads \
    TaskGroups Update Reschedule Migrate Meta UI Stop Status StatusDescription Stable Version VersionTag SubmitTime \
    CreateIndex ModifyIndex JobModifyIndex NomadTokenID";
const GROUP: &str = "Name Count Constraints Affinities Spreads Tasks Volumes RestartPolicy ReschedulePolicy Disconnect \
    EphemeralDisk Update Migrate Networks Meta Services ShutdownDelay Scaling Consul StopAfterClientDisconnect \
    MaxClientDisconnect PreventRescheduleOnLost";
const NETWORK: &str = "Mode MBits ReservedPorts DynamicPorts";
const SERVICE: &str = "Name Provider Cluster Tags CanaryTags EnableTagOverride PortLabel AddressMode Address Checks \
    CheckRestart Meta CanaryMeta TaggedAddresses TaskName OnUpdate Identity Weights";
const TASK: &str = "Name Driver User Config Constraints Affinities Env Meta Services Resources RestartPolicy LogConfig \
    KillTimeout KillSignal ShutdownDelay Leader Templates VolumeMounts ScalingPolicies Consul Vault Identity Identities \
    Actions";
const BLOCK: &str = "DestPath EmbeddedTmpl ChangeMode ChangeSignal Splay Wait Perms Uid Gid LeftDelim RightDelim Envvars \
    ErrMissingKey VaultGrace";
const CONSUL: &str = "Cluster Namespace";

/// The values that some of those keys may have.
const JOB_TYPES: [&str; 3] = ["service", "system", "batch"];
const NETWORK_MODES: [&str; 2] = ["host", "bridge"];
const CLUSTERS: [&str; 1] = ["default"];
pub const DRIVERS: [&str; 3] = ["docker", "exec", "raw_exec"];

/// Functions whose result depends on where or when they run. Sprig's are named without `sprig_`, and by their start.
const PLACE_OR_TIME: [&str; 5] = ["file", "plugin", "writeToFile", "sockaddr", "timestamp"];
const SPRIG_PLACE_OR_TIME: [&str; 13] = [
    "env",
    "expandenv",
    "getHostByName",
    "now",
    "ago",
    "rand",
    "uuid",
    "shuffle",
    "gen",
    "bcrypt",
    "htpasswd",
    "encryptAES",
    "date",
];

/// The error names the first thing that is not known.
pub fn check(job: &Value, group: &Value, task: &Value) -> Result<(), String> {
    keys("its job", job, JOB)?;
    value("its job", job, "Type", &JOB_TYPES)?;
    keys("its group", group, GROUP)?;
    for network in list(group, "Networks") {
        keys("its network", network, NETWORK)?;
        value("its network", network, "Mode", &NETWORK_MODES)?;
    }
    keys("it", task, TASK)?;
    value("it", task, "Driver", &DRIVERS)?;
    for block in list(task, "Templates") {
        keys(&format!("the block for {}", get(block, "DestPath").as_str().unwrap_or("a file")), block, BLOCK)?;
    }
    for holder in list(group, "Tasks").chain([group]) {
        for service in list(holder, "Services") {
            keys("a service of its group", service, SERVICE)?;
            value("a service of its group", service, "Cluster", &CLUSTERS)?;
        }
    }
    for consul in [get(group, "Consul"), get(task, "Consul")] {
        keys("its consul block", consul, CONSUL)?;
        value("its consul block", consul, "Cluster", &CLUSTERS)?;
    }
    value("its vault block", get(task, "Vault"), "Cluster", &CLUSTERS)
}

/// In a block that moves, such a function would run in another task. In one that stays, it would run again at each
/// restart.
pub fn depends_on_place_or_time(function: &str) -> bool {
    match function.strip_prefix("sprig_") {
        Some(name) => SPRIG_PLACE_OR_TIME.iter().any(|start| name.starts_with(start)),
        None => PLACE_OR_TIME.contains(&function),
    }
}

pub fn list<'a>(object: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    get(object, name).as_array().into_iter().flatten()
}

/// What a key of the job's JSON is called in a job file.
fn in_hcl(key: &str) -> String {
    if let Some((_, name)) = [("Artifacts", "artifact"), ("SourcePath", "source")].iter().find(|(json, _)| *json == key)
    {
        return (*name).to_owned();
    }
    let mut name = String::new();
    let mut is_in_word = false;
    for letter in key.chars() {
        if letter.is_ascii_uppercase() && is_in_word {
            name.push('_');
        }
        is_in_word = letter.is_ascii_lowercase();
        name.push(letter.to_ascii_lowercase());
    }
    name
}

fn keys(subject: &str, object: &Value, known: &str) -> Result<(), String> {
    for (key, value) in object.as_object().into_iter().flatten() {
        let is_unset = value.is_null()
            || *value == false
            || *value == 0
            || *value == ""
            || value.as_array().is_some_and(Vec::is_empty);
        if !is_unset && !known.split_whitespace().any(|known| known.eq_ignore_ascii_case(key)) {
            let key = in_hcl(key);
            return Err(format!("{subject} sets `{key}`, with which a converted task may behave differently"));
        }
    }
    Ok(())
}

fn value(subject: &str, object: &Value, key: &str, known: &[&str]) -> Result<(), String> {
    match get(object, key).as_str() {
        Some(value) if !value.is_empty() && !known.contains(&value) => {
            Err(format!("{subject} has the {key} {value:?}, with which a converted task may behave differently"))
        }
        _ => Ok(()),
    }
}

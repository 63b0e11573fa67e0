//! What `nomad convert` is asked to do.

use std::path::PathBuf;

use crate::config::tree::Entry;

pub struct Options {
    /// Unset: standard input.
    pub file: Option<PathBuf>,
    /// The flags that give `nomad` the variables of a job in HCL.
    pub variables: Vec<String>,
    /// In place of the job's own.
    pub namespace: Option<String>,
    /// Of becalm's own tasks.
    pub driver: String,
    pub program: BecalmProgram,
    /// In MB.
    pub memory: u32,
    /// Convert a task whose blocks read any live data, and not only one that reads services.
    pub all: bool,
    pub shared_secrets: bool,
    /// Fail if a block that reads services stays with Nomad.
    pub strict: bool,
    pub watch_flags: Vec<WatchFlag>,
}

/// How becalm gets to a node.
pub enum BecalmProgram {
    Binary(String),
    Artifact(String),
    Image(String),
}

/// One of the flags after `--`.
pub struct WatchFlag {
    pub name: &'static str,
    /// Unset for a switch.
    pub value: Option<String>,
    /// The config key that it sets, and the same as an entry.
    pub key: &'static str,
    pub entry: Entry,
    /// Its value is a path.
    pub is_path: bool,
}

impl Options {
    pub fn has_flag(&self, name: &str) -> bool {
        self.watch_flags.iter().any(|flag| flag.name == name)
    }

    /// Whether a restart lock or shared reads are kept in Consul.
    pub fn coordinates_in_consul(&self) -> bool {
        let places = self.watch_flags.iter().filter(|flag| ["restart-lock", "share"].contains(&flag.name));
        places.filter_map(|flag| flag.value.as_ref()).any(|place| place.to_ascii_lowercase().starts_with("consul:"))
    }
}

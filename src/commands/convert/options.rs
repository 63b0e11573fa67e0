//! What `nomad convert` is asked to do.

use std::path::PathBuf;

use crate::config::LockPlace;

pub struct Options {
    /// Unset: standard input.
    pub file: Option<PathBuf>,
    /// The flags that give `nomad` the variables of a job in HCL.
    pub variables: Vec<String>,
    /// Of becalm's own tasks.
    pub driver: String,
    pub program: BecalmProgram,
    /// In MB.
    pub memory: u32,
    /// Move blocks that read any live data, not only services.
    pub all: bool,
    pub shared_secrets: bool,
    pub watch_flags: Vec<String>,
    /// Where those keep restart slots or shared reads.
    pub places: Vec<LockPlace>,
}

/// How becalm gets to a node.
pub enum BecalmProgram {
    Binary(String),
    Artifact(String),
    Image(String),
}

impl Options {
    /// Whether `watch` is given a flag that starts like this.
    pub fn has_flag(&self, start: &str) -> bool {
        self.watch_flags.iter().any(|flag| flag.starts_with(start))
    }
}

//! The resolved settings: what flags, the environment and config files come to.

mod agent;
mod command;
pub mod duration;
mod env_format;
mod error;
#[cfg(test)]
pub mod fuzz;
pub mod hcl;
pub mod mapping;
mod paths;
mod process;
mod resolve;
mod section;
mod servers;
mod task;
mod template;
pub mod tree;
pub mod words;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use agent::{Agent, GuardMode};
pub use command::{Command, CommandRules, Inherit};
pub use env_format::EnvFormat;
pub use error::{Fatal, Mistakes};
pub use process::{ControlSocket, Listen, Log, LogFile, LogFormat, Process, State, Syslog};
pub use resolve::{ConfigRequest, Mode, resolve};
pub use servers::{
    CloudIdentity, Connection, Consul, ConsulLogin, Credential, LoginMethod, Nomad, Removal, Retry, Tls, Token, Vault,
    VaultLogin,
};
pub use task::{LockPlace, NomadTask, Restart, RestartLock, Task};
pub use template::{Destination, GoOptions, OnChange, OnMissing, Syntax, Template, TemplateSource, Window};

use crate::model::Floor;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// Stop after the first generation.
    pub once: bool,
    /// What becomes of the output.
    pub delivery: Delivery,
    /// With `Delivery::Diff`, a difference gives the exit status 1.
    pub fails_on_diff: bool,
    pub templates: Vec<Template>,
    pub task: Option<Task>,
    pub commands: CommandRules,
    /// Variables without which there is no generation.
    pub require: Vec<String>,
    pub damping: Damping,
    /// The most that a restart, signal or command is put off, at random.
    pub splay: Duration,
    /// How long to wait for the first generation.
    pub timeout: Option<Duration>,
    /// A file that answers in place of the servers.
    pub data: Option<PathBuf>,
    /// Where replicas elect one reader and keep its answers. Unset with `once` or `data`.
    pub share: Option<LockPlace>,
    pub consul: Consul,
    pub nomad: Nomad,
    pub vault: Vault,
    pub state: Option<State>,
    pub listen: Option<Listen>,
    pub control: ControlSocket,
    /// Where changes of health are appended.
    pub record: Option<PathBuf>,
    pub log: Log,
    pub process: Process,
    /// Set for `becalm agent`, which has no templates and no task.
    pub agent: Option<Agent>,
}

/// A config, and what it takes to read it again.
#[derive(Clone)]
pub struct Loaded {
    pub config: Config,
    /// Each names a setting that has no effect.
    pub warnings: Vec<String>,
    /// Reads the config files again, under the same flags and environment. Blocks.
    pub reload: Arc<dyn Fn() -> Result<Loaded, Mistakes> + Send + Sync>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// Write each destination, and print the templates that have none if there is no task to take them.
    #[default]
    Write,
    /// Print every output under its destination's name, and write and run nothing.
    Dry,
    /// Print how the destinations would change, and write and run nothing.
    Diff,
    /// Print what the templates read as a data file, and write and run nothing.
    Snapshot { with_secrets: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damping {
    /// How long an instance that appears already passing must keep passing.
    pub rise: Duration,
    /// How long an instance must keep failing.
    pub fall: Duration,
    /// How long the last instances stay, and how long an empty answer is doubted after an upset.
    pub hold: Duration,
    pub floor: Floor,
}

impl Damping {
    pub const OFF: Self = Self { rise: Duration::ZERO, fall: Duration::ZERO, hold: Duration::ZERO, floor: Floor::NONE };
}

impl Default for Damping {
    fn default() -> Self {
        Self { rise: Duration::from_secs(2), fall: Duration::from_secs(2), hold: Duration::from_secs(60), ..Self::OFF }
    }
}

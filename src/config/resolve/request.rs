//! What a config is wanted for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::config::Delivery;
use crate::model::Vars;

/// The subcommand. It decides the defaults, and what can apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    Watch,
    Render,
    Snapshot,
    Check,
    Agent,
    Record,
    ConsulTemplate,
    Envconsul,
    VaultAgent,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Watch => "watch",
            Self::Render => "render",
            Self::Snapshot => "snapshot",
            Self::Check => "check",
            Self::Agent => "agent",
            Self::Record => "record",
            Self::ConsulTemplate => "consul-template",
            Self::Envconsul => "envconsul",
            Self::VaultAgent => "vault-agent",
        }
    }

    pub fn is_older_tool(self) -> bool {
        matches!(self, Self::ConsulTemplate | Self::Envconsul | Self::VaultAgent)
    }

    pub(super) fn is_one_shot(self) -> bool {
        matches!(self, Self::Render | Self::Snapshot)
    }
}

/// What the settings are for, and the facts beside them that defaults depend on.
#[derive(Clone)]
pub struct ConfigRequest {
    pub mode: Mode,
    pub delivery: Delivery,
    pub fails_on_diff: bool,
    /// Nothing will be rendered or run, so nothing that only a run needs is demanded.
    pub check_only: bool,
    /// The task from the command line, if there is one.
    pub task: Vec<OsString>,
    pub config_paths: Vec<PathBuf>,
    pub env: Arc<Vars>,
}

impl ConfigRequest {
    pub fn new(mode: Mode, env: &Vars) -> Self {
        Self {
            mode,
            delivery: Delivery::Write,
            fails_on_diff: false,
            check_only: mode == Mode::Check,
            task: Vec::new(),
            config_paths: Vec::new(),
            env: Arc::new(env.clone()),
        }
    }
}

//! The settings of `becalm agent`.

use super::process::Listen;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    /// Unset: the socket that systemd passes.
    pub bind: Option<Listen>,
    pub guard: Option<GuardMode>,
    /// The datacenter `nomad` stands for Nomad's own services.
    pub nomad_services: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardMode {
    /// Ask again for a restart or signal that Nomad has dropped.
    Repeat,
    Report,
}

//! Turns entries into a `Config`: every key, its default, and the rules between keys.

mod exported;
mod mapping;
mod pasted;
mod process;
mod servers;
mod share;
mod task;
mod template;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::section::{Mistakes, Report, Section};
use super::tree::Entry;
use super::{CommandRules, Config, Damping, Delivery, Window, words};
use crate::model::{Floor, Vars};

/// How long `render` and `snapshot` wait for their data.
const ONE_SHOT_TIMEOUT: Duration = Duration::from_secs(30);

/// The subcommand. It decides the defaults, and what can apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Run,
    Watch,
    Render,
    Snapshot,
    Check,
    ConsulTemplate,
    Envconsul,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Watch => "watch",
            Self::Render => "render",
            Self::Snapshot => "snapshot",
            Self::Check => "check",
            Self::ConsulTemplate => "consul-template",
            Self::Envconsul => "envconsul",
        }
    }

    pub fn is_older_tool(self) -> bool {
        matches!(self, Self::ConsulTemplate | Self::Envconsul)
    }

    fn is_one_shot(self) -> bool {
        matches!(self, Self::Render | Self::Snapshot)
    }
}

/// What the settings are for, and the facts beside them that defaults depend on.
#[derive(Clone)]
pub struct Request {
    pub mode: Mode,
    pub delivery: Delivery,
    /// Nothing will be rendered or run, so nothing that only a run needs is demanded.
    pub check_only: bool,
    /// The task from the command line, if there is one.
    pub task: Vec<OsString>,
    pub config_paths: Vec<PathBuf>,
    pub env: Vars,
}

impl Request {
    pub fn new(mode: Mode, env: &Vars) -> Self {
        Self {
            mode,
            delivery: Delivery::Write,
            check_only: mode == Mode::Check,
            task: Vec::new(),
            config_paths: Vec::new(),
            env: env.clone(),
        }
    }
}

/// The config and its warnings, or every mistake.
pub fn resolve(entries: &[Entry], request: &Request) -> Result<(Config, Vec<String>), Mistakes> {
    let report = Report::default();
    let config = Section::read(entries, &report, |top| read(top, request));
    report.finish().map(|warnings| (config, warnings))
}

fn read(top: &Section, request: &Request) -> Config {
    let one_shot = request.mode.is_one_shot();
    let command_timeout = top.parsed("command_timeout", words::limit).unwrap_or(Some(super::Command::DEFAULT_TIMEOUT));
    let exec = task::read(top, request, command_timeout);
    let mut config = Config {
        once: top.switch("once").unwrap_or(false) || one_shot,
        delivery: request.delivery,
        templates: template::read_all(top, request, &exec, command_timeout),
        task: exec.task,
        commands: CommandRules {
            serial: request.mode == Mode::ConsulTemplate,
            at_start: top.switch("command_at_start").unwrap_or(false),
            interval: top.duration("command_interval").unwrap_or_default(),
        },
        require: top.list("require", words::variable_name),
        damping: top.block("damping", damping),
        splay: top.duration("splay").or(exec.splay).unwrap_or_default(),
        timeout: top.parsed("timeout", words::limit).unwrap_or(one_shot.then_some(ONE_SHOT_TIMEOUT)),
        data: top.path("data"),
        ..Config::default()
    };
    if top.switch("run_commands") == Some(false) {
        config.templates.iter_mut().for_each(|template| template.command = None);
    }
    servers::read(top, request, &mut config);
    process::read(top, request, &mut config);
    if request.mode == Mode::ConsulTemplate {
        exported::add_to_children(&mut config);
    }
    if config.templates.is_empty() {
        top.refuse_block("no template is given: name one with --template or --env, or in a file given to --config");
    } else if !config.require.is_empty() && config.templates.iter().all(|template| template.env.is_none()) {
        top.refuse("require", "needs an env template, to take the variable from");
    }
    config.share = share::read(top, &config);
    if top.switch("err_on_failed_lookup") == Some(true) {
        top.unused("err_on_failed_lookup", "becalm waits for missing data; `timeout` limits the wait at start");
    }
    config
}

fn damping(block: &Section) -> Damping {
    let usual = Damping::default();
    let damping = Damping {
        rise: block.duration("rise").unwrap_or(usual.rise),
        fall: block.duration("fall").unwrap_or(usual.fall),
        hold: block.duration("hold").unwrap_or(usual.hold),
        floor: block.parsed("floor", |text| Floor::parse(text).map_err(str::to_owned)).unwrap_or_default(),
    };
    if block.switch("enabled") != Some(false) {
        return damping;
    }
    let rank = |key| block.origin(key).map(super::tree::Origin::rank);
    for key in ["rise", "fall", "hold", "floor"].into_iter().filter(|key| rank(key) >= rank("enabled")) {
        block.refuse(key, "can't apply, as damping is switched off");
    }
    Damping::OFF
}

/// `settle`, or the older tools' `wait`. They differ only in the default for the maximum.
fn settle(block: &Section) -> Option<Window> {
    let window = |key, factor| {
        let read = |window: &Section| {
            let (min, max) = (window.duration("min"), window.duration("max"));
            if window.switch("enabled") == Some(false) {
                return Some(Window { min: Duration::ZERO, max: Duration::ZERO });
            }
            min.or(max)?;
            let between = words::window_between(min.unwrap_or_default(), max, factor);
            between.map_err(|cause| window.refuse("max", &cause)).ok()
        };
        block.block_or_text(key, read, |text| words::window(text, factor))
    };
    let (settle, wait) = (window("settle", 10), window("wait", 4));
    if block.latest("settle", "wait") == "wait" { wait } else { settle }
}

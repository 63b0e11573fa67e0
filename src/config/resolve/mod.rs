//! Turns entries into a `Config`: every key, its default, and the rules between keys.

mod agent;
mod exported;
mod logins;
mod mapping;
mod pasted;
mod process;
mod request;
mod servers;
mod share;
mod sinks;
mod task;
mod template;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::request::{ConfigRequest, Mode};
use super::paths::PathVariables;
use super::section::{Diagnostics, Section};
use super::tree::Entry;
use super::{CommandRules, Config, Damping, Delivery, Mistakes, words};
use crate::model::Floor;

/// How long `render` and `snapshot` wait for their data.
const ONE_SHOT_TIMEOUT: Duration = Duration::from_secs(30);

/// The config and its warnings, or every mistake.
pub fn resolve(entries: &[Entry], request: &ConfigRequest) -> Result<(Config, Vec<String>), Mistakes> {
    let report = Diagnostics::new(PathVariables { env: request.env.clone(), may_be_unset: request.check_only });
    let config = Section::read(entries, &report, |top| read(top, request));
    report.finish().map(|warnings| (config, warnings))
}

fn read(top: &Section, request: &ConfigRequest) -> Config {
    let is_agents = request.mode == Mode::Check && top.origin("agent").is_some();
    if request.mode == Mode::Agent || is_agents {
        return agent::read(top, request, top.block("damping", damping));
    }
    if request.mode == Mode::Record {
        let mut config = Config { data: top.path("data"), ..Config::default() };
        servers::read(top, request, &mut config);
        process::read(top, request, &mut config);
        return config;
    }
    let one_shot = request.mode.is_one_shot();
    let command_timeout = top.parsed("command_timeout", words::limit).unwrap_or(Some(super::Command::DEFAULT_TIMEOUT));
    let exec = task::read(top, request, command_timeout);
    let mut config = Config {
        once: top.switch("once").unwrap_or(false) || one_shot,
        delivery: request.delivery,
        fails_on_diff: request.fails_on_diff,
        templates: template::read_all(top, request, &exec, command_timeout),
        task: exec.task,
        commands: CommandRules {
            serial: matches!(request.mode, Mode::ConsulTemplate | Mode::VaultAgent),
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
    if request.delivery != Delivery::Write {
        // A dry run leaves Vault as it found it.
        config.vault.renew_token = false;
        config.vault.revoke_on_exit = true;
    }
    process::read(top, request, &mut config);
    if matches!(request.mode, Mode::ConsulTemplate | Mode::VaultAgent) {
        exported::add_to_children(&mut config, request.mode == Mode::ConsulTemplate);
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

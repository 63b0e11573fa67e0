//! The keys of `becalm agent`.

use super::{ConfigRequest, process, servers};
use crate::config::section::Section;
use crate::config::{Agent, Config, Damping, GuardMode, words};

const GUARD_MODES: [(&str, Option<GuardMode>); 3] =
    [("true", Some(GuardMode::Repeat)), ("report", Some(GuardMode::Report)), ("false", None)];

pub fn read(top: &Section, request: &ConfigRequest, damping: Damping) -> Config {
    let agent = top.block("agent", |block| Agent {
        bind: block.parsed("bind", words::listen),
        guard: block.parsed("guard", words::one_of(&GUARD_MODES)).flatten(),
        nomad_services: block.switch("nomad_services").unwrap_or(false),
    });
    let mut config = Config { agent: Some(agent), damping, ..Config::default() };
    servers::read(top, request, &mut config);
    process::read(top, request, &mut config);
    // Each request to Consul carries its caller's credentials and names, and no others.
    let consul = &mut config.consul.connection;
    let has_credentials = [consul.token.take().is_some(), consul.token_file.take().is_some()].contains(&true)
        | consul.login.take().is_some()
        | consul.basic_auth.take().is_some();
    if has_credentials {
        top.warn_block("the agent uses no Consul token or password of its own: each caller brings its own");
    }
    consul.namespace = None;
    config.consul.partition = None;
    if config.consul.connection.address.as_ref().is_some_and(|address| address.contains('@')) {
        top.refuse_block("the agent lends no rights, so Consul's address may hold no user or password");
    }
    // Nomad's whole traffic depends on the agent, so it never gives up.
    config.consul.connection.retry.attempts = None;
    config.nomad.connection.retry.attempts = None;
    config
}

//! The built program, tried from outside, beside real servers.

// A failed expectation in a test helper should panic.
#![allow(clippy::expect_used, clippy::panic, clippy::print_stderr, clippy::unwrap_used)]

mod agent;
mod agent_node;
mod cli;
mod cluster;
mod commands;
mod config;
mod consul;
mod consul_access;
mod consul_budget;
mod consul_documents;
mod consul_faults;
mod consul_streaming;
mod consul_template;
mod control;
mod data;
mod demo;
mod denials;
mod dry_runs;
mod endurance;
mod envconsul;
mod envfile;
mod examples;
mod files;
mod go_certificates;
mod go_corpus;
mod go_effects;
mod go_random;
mod jinja;
mod leaks;
mod main_job;
mod manual;
mod modes_and_links;
mod nomad;
mod nomad_acl;
mod nomad_cluster;
mod nomad_jobs;
mod offline;
mod proxy_faults;
mod ready_templates;
mod relayed_secrets;
mod rolling;
mod share;
mod status;
mod stored;
mod support;
mod values;
mod vault_certificates;
mod vault_leases;
mod vault_secrecy;
mod vault_secrets;
mod vault_tokens;
mod wrapper;

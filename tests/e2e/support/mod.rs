//! What the tests share: the program in a folder of its own, and servers.

pub mod becalm;
pub mod becalm_recorder;
pub mod becalm_terminal;
pub mod cloud;
pub mod consul;
pub mod docker;
pub mod engine;
pub mod nomad;
pub mod nomad_cluster;
mod nomad_job;
pub mod postgres;
pub mod proxy;
pub mod servers;
mod servers_http;
pub mod streaming;
pub mod vault;

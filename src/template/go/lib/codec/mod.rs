//! JSON, YAML and TOML, byte for byte as the Go libraries behind consul-template read and write them.

pub mod base64;
pub mod json;
mod scalars;
pub mod toml;
pub mod yaml;

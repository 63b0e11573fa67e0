mod cli;
mod config;
mod engine;
mod model;
mod os;
mod source;
mod telemetry;
mod template;

fn main() {}

mod config;
mod model;
mod os;
mod source;
mod template;

fn main() {}

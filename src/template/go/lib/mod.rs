//! The functions beyond Go's own. Each module has a table, `FUNCTIONS`, that is named in [`LIBRARY`]. `data` gives the
//! model's answers their Go shapes, and `codec` reads and writes JSON, YAML and TOML.

mod codec;
mod collections;
mod consul;
mod data;
mod encoding;
mod grammar;
mod local;
mod math;
mod nomad;
mod regexes;
mod sockaddr;
mod spew;
mod sprig;
mod text;
mod time;
mod vault;

use std::sync::LazyLock;

use super::lang::Table;

pub static LIBRARY: LazyLock<Table> = LazyLock::new(|| {
    let own = [
        collections::FUNCTIONS,
        consul::FUNCTIONS,
        encoding::FUNCTIONS,
        local::FUNCTIONS,
        math::FUNCTIONS,
        nomad::FUNCTIONS,
        regexes::FUNCTIONS,
        sockaddr::FUNCTIONS,
        spew::FUNCTIONS,
        text::FUNCTIONS,
        vault::FUNCTIONS,
    ];
    Table::new(&[&own, sprig::TABLES].concat()).with_methods(data::method)
});

//! Keeps the manual's flag reference equal to the grammar, and its other pages free of flags that don't exist.

use std::fs;
use std::path::{Path, PathBuf};

use super::grammar;
use super::tables::{self, cell, leaves, usage};
use crate::cli::flags::{self, Flag};
use crate::config::Mode;

const MARK: &str = "<!-- The rest is generated: BECALM_UPDATE_DOCS=1 cargo test --bin becalm flag_reference -->\n";
const SERVERS: [&str; 3] = ["consul", "nomad", "vault"];

#[test]
fn the_page_is_current() {
    let path = docs().join("reference/flags.md");
    let page = fs::read_to_string(&path).unwrap();
    let current = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, generated());
    if std::env::var_os("BECALM_UPDATE_DOCS").is_some() {
        return fs::write(path, current).unwrap();
    }
    assert!(page == current, "{} is outdated. {MARK}", path.display());
}

#[test]
fn the_manual_names_no_other_flag() {
    let of_others = ["", "help", "env-file", "only", "plot"];
    let own =
        leaves(&grammar::command(), "").into_iter().flat_map(|(_, leaf)| Vec::from_iter(leaf.get_arguments().cloned()));
    let known: Vec<String> = own.filter_map(|arg| arg.get_long().map(str::to_owned)).collect();
    let pages = glob::glob(&format!("{}/**/*.md", glob::Pattern::escape(docs().to_str().unwrap()))).unwrap();
    for path in pages.map(Result::unwrap).filter(|path| !path.ends_with("benchmark.md")) {
        for rest in fs::read_to_string(&path).unwrap().split("`--").skip(1) {
            let name = rest.split([' ', '\n', '`', '=', '[']).next().unwrap().replace("SERVER", "nomad");
            assert!(known.contains(&name) || of_others.contains(&&*name), "--{name} in {}", path.display());
        }
    }
}

fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

fn generated() -> String {
    let mut text = format!("\n## Subcommands\n\n{}", tables::subcommands());
    let mut tables: Vec<(&str, String)> = Vec::new();
    for (heading, row) in flags::groups().flat_map(|group| group.flags.iter().filter_map(|it| row(group.heading, it))) {
        match tables.iter_mut().find(|table| table.0 == heading) {
            Some(table) => table.1 += &row,
            None => tables.push((heading, row)),
        }
    }
    for (heading, rows) in tables {
        text += &format!("\n## {heading}\n\n| Flag | Meaning | Key | Only in |\n|---|---|---|---|\n{rows}");
    }
    format!(
        "{text}\n## Other subcommands\n\n{}\n## Environment variables\n\n{}",
        tables::other_arguments(),
        tables::environment()
    )
}

/// With its heading. A flag that is alike for all servers gets one row.
fn row(heading: &'static str, flag: &Flag) -> Option<(&'static str, String)> {
    let (server, rest) = flag.name.split_once('-').unwrap_or_default();
    let has_it =
        |other| flags::all().any(|it| it.name == format!("{other}-{rest}") && cell(it.help) == cell(flag.help));
    let (mut heading, mut name, mut key) = (heading, usage(&grammar::arg(flag)), flag.key.to_owned());
    if SERVERS.contains(&server) && SERVERS.into_iter().all(has_it) {
        (server == SERVERS[0]).then_some(())?;
        (heading, name, key) = ("Each server", name.replace(server, "SERVER"), key.replace(server, "SERVER"));
    }
    let short = flag.short().map(|short| format!(", `-{short}`")).unwrap_or_default();
    let key = if key.is_empty() { key } else { format!("`{key}`{} ", if flag.is_negative() { " false" } else { "" }) };
    let lacking: Vec<_> = flags::EVERY.iter().filter(|mode| !flag.modes.contains(mode)).collect();
    let modes: String = match lacking[..] {
        [] => String::new(),
        [only] => format!("all but {} ", only.name()),
        _ => flag.modes.iter().filter(|mode| **mode != Mode::Check).map(|mode| format!("{} ", mode.name())).collect(),
    };
    Some((heading, format!("| `{name}`{short} | {} | {key}| {modes}|\n", cell(flag.help).replace('<', "\\<"))))
}

//! `check`: finds mistakes in templates without running them, and lists what they read.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::{fs, thread};

use super::convert::advice_for_job;
use super::policy;
use crate::client::check_address;
use crate::config::{Config, Fatal, Loaded, Template, TemplateSource};
use crate::daemon::inspect;
use crate::model::{CollectSorted, Query, Server, text};
use crate::source::data;
use crate::template::{Inspection, STACK_SIZE};

/// The report for stdout, or every mistake.
pub fn run(loaded: &Loaded, is_strict: bool) -> Result<String, Fatal> {
    let (mut report, mut warnings) = (String::new(), Warnings::default());
    for (template, inspection) in inspect_all(loaded, &mut warnings)? {
        let reads: BTreeSet<_> =
            inspection.reads.iter().filter(|it| !template.is_read_by(it)).map(describe).collect_sorted();
        let computed =
            inspection.computed.iter().map(|(name, line)| format!("{name}(...) on line {line}, known at run time"));
        let lines: Vec<_> = reads.into_iter().chain(computed).collect();
        let _ = writeln!(report, "{} reads{}", template.name(), if lines.is_empty() { " nothing" } else { ":" });
        lines.iter().for_each(|line| _ = writeln!(report, "  {line}"));
    }
    warnings.verdict(is_strict).map(|()| report)
}

/// The ACL policies of these servers for stdout, or every mistake.
pub fn policies(loaded: &Loaded, servers: &[Server], is_strict: bool) -> Result<String, Fatal> {
    let (mut reads, mut warnings) = (Vec::new(), Warnings::default());
    for (template, inspection) in inspect_all(loaded, &mut warnings)? {
        for (name, line) in &inspection.computed {
            warnings.print(&format!(
                "{}:{line}: no rule covers {name}(...), as it is known only at run time",
                template.name()
            ));
        }
        reads.extend(inspection.reads);
    }
    warnings.verdict(is_strict).map(|()| policy::write(&loaded.config, &reads, servers))
}

fn inspect_all<'a>(loaded: &'a Loaded, warnings: &mut Warnings) -> Result<Vec<(&'a Template, Inspection)>, Fatal> {
    loaded.warnings.iter().for_each(|warning| warnings.print(warning));
    let checked = thread::scope(|scope| {
        let checker =
            thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || check(&loaded.config, warnings));
        checker.ok()?.join().ok()
    });
    checked.unwrap_or_else(|| Err(Fatal::Failure("cannot start a thread to check on".to_owned())))
}

fn check<'a>(config: &'a Config, warnings: &mut Warnings) -> Result<Vec<(&'a Template, Inspection)>, Fatal> {
    let (mut inspections, mut mistakes) = (Vec::new(), Vec::new());
    mistakes.extend(config.data.iter().filter_map(|path| data::check(path).err()));
    let servers = [
        (Server::Consul, &config.consul.connection),
        (Server::Nomad, &config.nomad.connection),
        (Server::Vault, &config.vault.connection),
    ];
    mistakes.extend(servers.into_iter().filter_map(|(server, connection)| check_address(server, connection).err()));
    for template in &config.templates {
        let inspection = inspect(template, &config.templates);
        inspection.warnings.iter().for_each(|warning| warnings.print(&format!("{}: {warning}", template.name())));
        job_advice(template).into_iter().for_each(|advice| warnings.print(&format!("{}: {advice}", template.name())));
        mistakes.extend(inspection.mistakes.iter().map(ToString::to_string));
        inspections.push((template, inspection));
    }
    if mistakes.is_empty() { Ok(inspections) } else { Err(Fatal::Mistake(mistakes.join("\n"))) }
}

/// A template may well make a job, so this is no mistake.
fn job_advice(template: &Template) -> Option<&'static str> {
    let TemplateSource::File(path) = &template.source else { return None };
    advice_for_job(&text::decode(&fs::read(Some(path).filter(|path| path.is_file())?).ok()?).ok()?)
}

/// How many have been printed.
#[derive(Default)]
struct Warnings(usize);

impl Warnings {
    fn print(&mut self, warning: &str) {
        self.0 += 1;
        let _ = writeln!(io::stderr(), "becalm: warning: {warning}");
    }

    fn verdict(&self, is_strict: bool) -> Result<(), Fatal> {
        if is_strict && self.0 > 0 { Err(Fatal::Mistake("--strict allows no warning".to_owned())) } else { Ok(()) }
    }
}

fn describe(query: &Query) -> String {
    if query.is_write() { format!("{query}, by a write to Vault") } else { query.to_string() }
}

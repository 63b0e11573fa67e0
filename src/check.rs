//! `check`: finds mistakes in templates without running them, and lists what they read.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::sync::Arc;
use std::thread;

use crate::cli::{Loaded, Refusal};
use crate::config::{self, Config};
use crate::model::{Answer, Query, Server, Snapshot};
use crate::source::{check_address, data, file};
use crate::template::{Error, Inputs, Inspection, Pass, STACK_SIZE, Template};

/// The report for stdout, or every mistake.
pub fn run(loaded: &Loaded) -> Result<String, Refusal> {
    loaded.warnings.iter().for_each(|warning| warn(warning));
    let checked = thread::scope(|scope| {
        let checker = thread::Builder::new().stack_size(STACK_SIZE).spawn_scoped(scope, || report(&loaded.config));
        checker.ok()?.join().ok()
    });
    checked.unwrap_or_else(|| Err(Refusal { message: "cannot start a thread to check on".to_owned(), status: 1 }))
}

fn report(config: &Config) -> Result<String, Refusal> {
    let (mut report, mut mistakes) = (String::new(), Vec::new());
    mistakes.extend(config.data.iter().filter_map(|path| data::check(path).err()));
    let servers = [
        (Server::Consul, &config.consul.connection),
        (Server::Nomad, &config.nomad.connection),
        (Server::Vault, &config.vault.connection),
    ];
    mistakes.extend(servers.into_iter().filter_map(|(server, connection)| check_address(server, connection).err()));
    for template in &config.templates {
        let inspection = inspect(template);
        inspection.warnings.iter().for_each(|warning| warn(&format!("{}: {warning}", template.name())));
        mistakes.extend(inspection.mistakes.iter().map(ToString::to_string));
        let reads: BTreeSet<_> = inspection.reads.iter().filter(|it| !template.is_read_by(it)).map(describe).collect();
        let computed =
            inspection.computed.iter().map(|(name, line)| format!("{name}(...) on line {line}, known at run time"));
        let lines: Vec<_> = reads.into_iter().chain(computed).collect();
        let _ = writeln!(report, "{} reads{}", template.name(), if lines.is_empty() { " nothing" } else { ":" });
        lines.iter().for_each(|line| _ = writeln!(report, "  {line}"));
    }
    if mistakes.is_empty() {
        Ok(report)
    } else {
        Err(Refusal { message: mistakes.join("\n"), status: config.process.mistake_status })
    }
}

fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "becalm: warning: {warning}");
}

fn describe(query: &Query) -> String {
    if query.is_write() { format!("{query}, by a write to Vault") } else { query.to_string() }
}

/// Reads the template and its includes from disk. Blocks, and needs the stack of a render.
pub fn inspect(spec: &config::Template) -> Inspection {
    let mut template = Template::new(spec.clone());
    let mut answers = Arc::new(Snapshot::default());
    loop {
        let mut pass = Pass::new(Inputs { answers: Arc::clone(&answers), ..Inputs::default() });
        let inspection = template.inspect(&mut pass);
        let unread = pass.into_reads().into_iter().filter(|query| !answers.contains_key(query));
        let paths: Vec<_> =
            unread.filter_map(|query| if let Query::File(path) = query { Some(path) } else { None }).collect();
        if paths.is_empty() {
            return inspection;
        }
        for path in paths {
            let answer = match file::read(&path) {
                file::Reading::Text(text) => Answer::Text(text),
                file::Reading::Absent => Answer::Absent,
                file::Reading::Fault(cause) => {
                    let mistakes = vec![Error::mistake(path.display().to_string(), cause)];
                    return Inspection { mistakes, ..Inspection::default() };
                }
            };
            Arc::make_mut(&mut answers).insert(Query::File(path), answer);
        }
    }
}

//! What can be told of a template together with the files that it names.

use std::sync::Arc;

use foldhash::HashSet;

use super::fault::JinjaFault;
use super::files::Loaded;
use super::filters::Filter;
use super::lookups::LOOKUPS;
use super::names::{FUNCTIONS, MAIN};
use super::shared::Shared;
use super::source::File;
use crate::model::text::suggestion;
use crate::template::{Error, Inspection};

/// What minijinja itself provides.
const GIVEN: [&str; 6] = ["caller", "dict", "loop", "namespace", "self", "super"];
/// Placing a mistake takes a walk over the file.
const MAX_MISTAKES: usize = 100;
const MAX_WARNINGS: usize = 10;

pub struct Inspector {
    files: Vec<Arc<File>>,
    /// Includes that can't be read.
    broken: Vec<Error>,
    /// Includes that don't exist, which matters only to a pass that reaches them.
    missing: Vec<Error>,
    /// Every file that could define a name has been seen.
    complete: bool,
}

impl Inspector {
    /// Reads, through the pass, every file whose name is written out.
    pub fn new(shared: &Shared) -> Self {
        let files = Vec::from_iter(shared.files().get(MAIN).cloned());
        let mut inspector = Self { files, broken: Vec::new(), missing: Vec::new(), complete: true };
        let (mut seen, mut next) = (HashSet::default(), 0);
        while let Some(file) = inspector.files.get(next).cloned() {
            next += 1;
            for include in file.analysis.includes.iter().filter(|include| seen.insert(include.name.clone())) {
                match shared.load(&include.name) {
                    Ok(Loaded::File(file)) => inspector.files.push(file),
                    Ok(Loaded::Unanswered) => inspector.complete = false,
                    Ok(Loaded::Absent) if include.optional => {}
                    Ok(Loaded::Absent) => inspector.missing.push(file.mistake(include.offset, include.missing())),
                    Err(fault) => {
                        inspector.complete = false;
                        inspector.broken.push(match fault {
                            JinjaFault::Placed(error) => error,
                            fault => file.mistake(include.offset, fault.in_full()),
                        });
                    }
                }
            }
        }
        inspector
    }

    /// The mistakes that fail every pass, wherever they stand.
    pub fn mistakes(&self) -> impl Iterator<Item = Error> {
        let in_files = self.files.iter().flat_map(|file| {
            let mut found = file.analysis.mistakes.clone();
            found.extend(self.unknown_names(file).take(MAX_MISTAKES));
            let findings = file.analysis.findings.iter().chain(&file.analysis.advice);
            found.extend(findings.filter(|it| it.is_mistake).take(MAX_MISTAKES).map(|it| (it.offset, it.text.clone())));
            found.sort_unstable();
            found.into_iter().map(|(offset, cause)| file.mistake(offset, cause))
        });
        self.broken.iter().cloned().chain(in_files).take(MAX_MISTAKES)
    }

    /// An include sees the names of the file that includes it, so any file may define a name for any other.
    fn unknown_names<'a>(&'a self, file: &'a File) -> impl Iterator<Item = (usize, String)> {
        let functions = || {
            let own = LOOKUPS.iter().map(|lookup| lookup.signature).chain(FUNCTIONS);
            own.map(|signature| signature.name).chain(GIVEN)
        };
        let open = self.files.iter().any(|file| file.analysis.open);
        file.analysis.used.iter().filter(|_| self.complete).filter_map(move |(offset, name, called)| {
            if functions().any(|known| known == name)
                || self.files.iter().any(|file| file.analysis.defined.contains(name))
            {
                return None;
            }
            let defined = self.files.iter().flat_map(|file| &file.analysis.defined).map(String::as_str);
            let near = suggestion(name, defined.chain(functions().filter(|_| *called).map(|name| name as &str)));
            let cause = match called {
                true if Filter::named(name).is_some() => format!("\"{name}\" is a filter: write VALUE | {name}"),
                true if !open || !near.is_empty() => format!("unknown function \"{name}\"{near}"),
                false if !open => format!("nothing defines \"{name}\"{near}"),
                _ => return None,
            };
            Some((*offset, cause))
        })
    }

    /// What is likely a mistake, but may be meant.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let each = self.files.iter().flat_map(|file| file.analysis.findings.iter().map(move |finding| (file, finding)));
        let doubts = each.filter(|(_, finding)| !finding.is_mistake).take(MAX_WARNINGS);
        doubts.map(|(file, finding)| file.warning(finding.offset, &finding.text))
    }

    pub fn inspection(self) -> Inspection {
        let mut inspection = Inspection { mistakes: self.mistakes().collect(), ..Inspection::default() };
        inspection.mistakes.extend(self.missing);
        for file in &self.files {
            let doubts = file.analysis.findings.iter().chain(&file.analysis.advice).filter(|it| !it.is_mistake);
            inspection.warnings.extend(doubts.take(MAX_MISTAKES).map(|it| file.warning(it.offset, &it.text)));
            inspection.reads.extend(file.origin.iter().map(|(query, _)| query).chain(&file.analysis.reads).cloned());
            let computed =
                file.analysis.computed.iter().map(|(offset, name)| ((*name).to_owned(), file.line_of(*offset)));
            inspection.computed.extend(computed);
        }
        inspection
    }
}

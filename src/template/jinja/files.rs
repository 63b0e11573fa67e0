//! The template and what it has included, kept from pass to pass.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::fault::JinjaFault;
use super::names::MAIN;
use super::source::File;
use crate::config::{self, TemplateSource};
use crate::model::{Answer, Query, Secrecy, Snapshot};
use crate::template::{Error, Pass};

const MAX_FILES: usize = 10_000;
const OUTPUT_WITH_TAGS: &str = "this is another template's output, and an include would run the Jinja tags in it; \
    read it with file() instead";

pub struct Files {
    spec: config::Template,
    /// By the name that the include gives.
    files: BTreeMap<String, Arc<File>>,
    /// Changes whenever `files` does.
    version: u64,
}

/// What is known of an included file.
pub enum Loaded {
    File(Arc<File>),
    Absent,
    Unanswered,
}

impl Files {
    pub fn new(spec: config::Template, main: File) -> Self {
        Self { spec, files: BTreeMap::from([(MAIN.to_owned(), Arc::new(main))]), version: 0 }
    }

    pub fn main_name(&self) -> String {
        self.spec.name()
    }

    pub fn get(&self, name: &str) -> Option<&Arc<File>> {
        self.files.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &File)> {
        self.files.iter().map(|(name, file)| (name.as_str(), &**file))
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn has_conditional_secret(&self) -> bool {
        self.files.values().any(|file| file.analysis.conditional_secret)
    }

    /// Reads an included file through the pass.
    pub fn load(&mut self, name: &str, pass: &mut Pass) -> Result<Loaded, JinjaFault> {
        let path = self.path_of(name)?;
        let text = match pass.read(Query::Include(path.clone())) {
            None => return Ok(Loaded::Unanswered),
            Some(Answer::Local(text)) => text,
            Some(_) => return Ok(Loaded::Absent),
        };
        if let Some(file) = self.files.get(name) {
            return Ok(Loaded::File(file.clone()));
        }
        if self.files.len() > MAX_FILES {
            return Err(JinjaFault::new("the template includes over 10,000 files"));
        }
        if text.is_output && text.bytes.windows(2).any(|pair| matches!(pair, [b'{', b'{' | b'%' | b'#'])) {
            return Err(JinjaFault::Placed(Error::at_run_time(path.display().to_string(), OUTPUT_WITH_TAGS)));
        }
        let is_secret = text.secrecy == Secrecy::Secret;
        let file = File::read(path.display().to_string(), &text.bytes, self.spec.env.is_some(), is_secret);
        let mut file = file.map_err(JinjaFault::Placed)?;
        self.version += 1;
        file.origin = Some((Query::Include(path), Answer::Local(text)));
        Ok(Loaded::File(self.files.entry(name.to_owned()).or_insert(Arc::new(file)).clone()))
    }

    /// Drops the included files that have changed or are no longer watched, and gives their names.
    pub fn drop_stale(&mut self, answers: &Snapshot) -> Vec<String> {
        let is_stale = |file: &File| file.origin.as_ref().is_some_and(|(query, was)| answers.get(query) != Some(was));
        let stale: Vec<_> = self.files.extract_if(.., |_, file| is_stale(file)).map(|(name, _)| name).collect();
        self.version += stale.len() as u64;
        stale
    }

    fn path_of(&self, name: &str) -> Result<PathBuf, JinjaFault> {
        let outside =
            || JinjaFault::quoting("an included file must be in the template's folder or below", format!("{name:?}"));
        let mut below = PathBuf::new();
        for part in Path::new(name).components() {
            match part {
                Component::Normal(part) => below.push(part),
                Component::CurDir => {}
                Component::ParentDir if below.pop() => {}
                _ => return Err(outside()),
            }
        }
        if below.as_os_str().is_empty() || name.contains(char::is_control) {
            return Err(outside());
        }
        Ok(match &self.spec.source {
            TemplateSource::File(path) => path.with_file_name(below),
            _ => below,
        })
    }
}

//! What a template's functions, filters and loader share during a pass.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use foldhash::HashSet;
use minijinja::Value;

use super::call::{Args, Fault};
use super::ledger::Ledger;
use super::lookups::Lookup;
use super::patterns::Patterns;
use super::source::File;
use super::{encode, values};
use crate::config::{self, TemplateSource};
use crate::model::text::suggestion;
use crate::model::{Answer, Query, Server};
use crate::template::Pass;
use crate::template::envfile::{self, EnvTemplate};

/// The name that minijinja knows the template itself by. No include can have it.
pub const MAIN: &str = "";
const MAX_FILES: usize = 10_000;
/// A runaway loop would otherwise open a watch with every turn.
const MAX_UNANSWERED: usize = 100_000;

/// minijinja wants its callbacks to be `Sync`. Only the rendering thread ever takes the lock.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Session>>);

impl Shared {
    pub fn new(spec: config::Template, main: File) -> Self {
        Self(Arc::new(Mutex::new(Session {
            env: EnvTemplate::new(&spec, main.text.as_bytes()),
            spec,
            files: BTreeMap::from([(MAIN.to_owned(), Arc::new(main))]),
            pass: Pass::default(),
            ledger: Ledger::default(),
            patterns: Patterns::default(),
            binary: None,
            unanswered: HashSet::default(),
            guessing: false,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, Session> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Session {
    pub spec: config::Template,
    pub env: EnvTemplate,
    /// The template and what it has included, by the name that the include gives. Kept from pass to pass.
    pub files: BTreeMap<String, Arc<File>>,
    pub pass: Pass,
    pub ledger: Ledger,
    pub patterns: Patterns,
    /// Bytes that are not text, on their way to the output.
    pub binary: Option<Value>,
    /// The hashes of the queries that have been waited for.
    unanswered: HashSet<u64>,
    /// A stand-in for something other than a secret has been given out, so a branch may have been taken wrongly.
    guessing: bool,
}

/// What is known of an included file.
pub enum Loaded {
    File(Arc<File>),
    Absent,
    Unanswered,
}

impl Session {
    /// Takes `pass` for the length of a run, or gives it back, and forgets the run.
    pub fn exchange(&mut self, pass: &mut Pass) {
        std::mem::swap(&mut self.pass, pass);
        (self.ledger, self.patterns, self.binary, self.unanswered, self.guessing) = Default::default();
    }

    pub fn is_env(&self) -> bool {
        self.spec.env.is_some()
    }

    pub fn look_up(&mut self, lookup: &Lookup, args: &[Value]) -> Result<Value, Fault> {
        let args = lookup.signature.bind(args, self.pass.is_waiting())?;
        let Some(query) = lookup.query(&args)?.filter(|query| !self.must_put_off(query)) else {
            return Ok(lookup.gives.stand_in());
        };
        let (server, hash) =
            (query.server(), self.pass.is_waiting().then(|| self.unanswered.hasher().hash_one(&query)));
        if let Some(value) = lookup.read(query, &args, &mut self.pass)? {
            return Ok(value);
        }
        self.guessing |= server != Server::Vault;
        self.unanswered.extend(hash);
        if self.unanswered.len() > MAX_UNANSWERED {
            self.pass.abandon();
            return Err(Fault::new("the template waits for over 100,000 different lookups"));
        }
        Ok(lookup.gives.stand_in())
    }

    /// Asking Vault may issue a credential, which a branch that was taken on a guess must not do.
    fn must_put_off(&self, query: &Query) -> bool {
        self.guessing
            && query.server() == Server::Vault
            && !self.pass.inputs.answers.contains_key(query)
            && self.files.values().any(|file| file.facts.conditional_secret)
    }

    pub fn env(&self, args: &Args) -> Result<Value, Fault> {
        let (name, env) = (args.required_text("name")?, &self.pass.inputs.host.env);
        env.get(&name).map(Value::from).or_else(|| args.raw("default").cloned()).ok_or_else(|| {
            let near = suggestion(&name, env.keys().map(String::as_str));
            Fault::quoting("an environment variable is not set, and env is given no default", format!("{name:?}{near}"))
        })
    }

    pub fn emit(&mut self, content: &Value, args: &Args) -> Result<Value, Fault> {
        let name = args.required_text("name")?;
        let bytes = match (self.is_env(), content.as_bytes()) {
            (true, _) => self.env_file(content).map_err(|error| {
                let cause = error.redacted(|name| self.env.public_names.contains(name));
                let detail = Some(error.to_string()).filter(|full| *full != cause);
                Fault::Data { cause: format!("in an emitted file, {cause}"), detail }
            })?,
            (false, Some(bytes)) => Bytes::copy_from_slice(bytes),
            (false, None) => encode::text(content)?.into_owned().into(),
        };
        self.pass.emit(&name, bytes).map_err(|cause| Fault::quoting(cause, format!("{name:?}")))?;
        Ok(Value::from(""))
    }

    fn env_file(&self, content: &Value) -> Result<Bytes, envfile::Error> {
        let lines = match self.ledger.block(content) {
            Some(block) => envfile::lines(block.pieces()),
            None => envfile::lines([envfile::Piece::Data(content.as_str().unwrap_or_default())]),
        };
        Ok(self.env.write(lines?)?.bytes)
    }

    pub fn make_safe(&mut self, value: &Value) -> Result<Value, Fault> {
        values::check(value)?;
        Ok(if self.is_env() { self.ledger.make_safe(value) } else { value.clone() })
    }

    /// Reads an included file through the pass.
    pub fn load(&mut self, name: &str) -> Result<Loaded, Fault> {
        let path = self.path_of(name)?;
        let text = match self.pass.read(Query::File(path.clone())) {
            None => return Ok(Loaded::Unanswered),
            Some(Answer::Text(text)) => text,
            Some(_) => return Ok(Loaded::Absent),
        };
        if let Some(file) = self.files.get(name) {
            return Ok(Loaded::File(file.clone()));
        }
        if self.files.len() > MAX_FILES {
            return Err(Fault::new("the template includes over 10,000 files"));
        }
        let mut file = File::read(path.display().to_string(), &text, self.is_env()).map_err(Fault::Placed)?;
        file.origin = Some((Query::File(path), Answer::Text(text)));
        Ok(Loaded::File(self.files.entry(name.to_owned()).or_insert(Arc::new(file)).clone()))
    }

    /// Drops the included files that have changed or are no longer watched, and gives their names.
    pub fn drop_stale_files(&mut self) -> Vec<String> {
        let answers = &self.pass.inputs.answers;
        let is_stale = |file: &File| file.origin.as_ref().is_some_and(|(query, was)| answers.get(query) != Some(was));
        self.files.extract_if(.., |_, file| is_stale(file)).map(|(name, _)| name).collect()
    }

    fn path_of(&self, name: &str) -> Result<PathBuf, Fault> {
        let outside =
            || Fault::quoting("an included file must be in the template's folder or below", format!("{name:?}"));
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

//! One template: where it comes from, where it goes, and what follows a change.

use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::Command;
use super::env_format::EnvFormat;
use super::mapping::Mapping;
use crate::model::Query;

#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    pub source: TemplateSource,
    pub syntax: Syntax,
    /// The name of its target. Templates with one name are committed together.
    pub target: Option<String>,
    /// Set if the output is an env file: how it is written.
    pub env: Option<EnvFormat>,
    /// Set if the whole output is the value of this one variable. `env` is then set too.
    pub variable: Option<String>,
    /// The variables of the dynamic linker that a name from data may set.
    pub allowed_names: Vec<String>,
    pub destination: Option<Destination>,
    /// For an env template, what a change in its variables does.
    pub on_change: OnChange,
    pub on_missing: OnMissing,
    /// It is rendered at start, and follows no change.
    pub once: bool,
    pub command: Option<Command>,
    pub validate: Option<Command>,
    /// Unset: by what follows the change.
    pub settle: Option<Window>,
    /// Unset: the config's.
    pub splay: Option<Duration>,
    /// End becalm when the template fails, instead of keeping its last good output.
    pub error_fatal: bool,
    pub go: GoOptions,
}

impl Template {
    pub fn new(source: TemplateSource) -> Self {
        let syntax = match &source {
            TemplateSource::File(path) => Syntax::of(path),
            TemplateSource::Inline { .. } | TemplateSource::Mapping(_) => Syntax::Go,
        };
        Self {
            source,
            syntax,
            target: None,
            env: None,
            variable: None,
            allowed_names: Vec::new(),
            destination: None,
            on_change: OnChange::Restart,
            on_missing: OnMissing::Freeze,
            once: false,
            command: None,
            validate: None,
            settle: None,
            splay: None,
            error_fatal: false,
            go: GoOptions::default(),
        }
    }

    /// Whether it fills the same destination as `other`, or is the same template if neither has one.
    pub fn has_place_of(&self, other: &Self) -> bool {
        match (&self.destination, &other.destination) {
            (Some(own), Some(other)) => own.path == other.path,
            (None, None) => self.name() == other.name(),
            _ => false,
        }
    }

    /// Its destination, or its own name if it has none.
    pub fn place(&self) -> String {
        self.destination.as_ref().map_or_else(|| self.name(), |destination| destination.path.display().to_string())
    }

    /// Whether `query` is the one for the template's own file.
    pub fn is_read_by(&self, query: &Query) -> bool {
        matches!((&self.source, query), (TemplateSource::File(own), Query::Template(path)) if own == path)
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        match &self.source {
            TemplateSource::File(path) => path.display().to_string(),
            TemplateSource::Inline { name, .. } => name.clone(),
            TemplateSource::Mapping(_) => Mapping::NAME.to_owned(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TemplateSource {
    File(PathBuf),
    /// Text from a config file.
    Inline {
        name: String,
        text: String,
    },
    /// No text at all: variables named after keys, services and secrets.
    Mapping(Box<Mapping>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Jinja,
    Go,
}

impl Syntax {
    pub fn of(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default();
        let jinja = ["j2", "jinja", "jinja2"].iter().any(|known| extension.eq_ignore_ascii_case(known));
        if jinja { Self::Jinja } else { Self::Go }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub path: PathBuf,
    /// `path` is a folder, which gets one file for each item that the template emits.
    pub items: bool,
    /// Unset: an existing file keeps its own, as with `user` and `group`.
    pub mode: Option<u32>,
    /// A name or a number.
    pub user: Option<String>,
    pub group: Option<String>,
    pub create_folders: bool,
    /// Keep the previous content in `PATH.bak`.
    pub backup: bool,
    /// Overwrite the file instead of replacing it. Readers may see it half written, but a bind mount follows.
    pub in_place: bool,
    /// Without `mode`, a file that holds a secret is closed to other users.
    pub closes_secrets: bool,
}

impl Destination {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            items: false,
            mode: None,
            user: None,
            group: None,
            create_folders: true,
            backup: false,
            in_place: false,
            closes_secrets: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnChange {
    Restart,
    Signal(Signal),
    Nothing,
}

/// What a template does when something that it needs goes missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMissing {
    /// All of its last good output stays.
    Freeze,
    /// That one thing keeps its last good value.
    Keep,
}

/// Changed output is committed once it has been still for `min`, or has differed for `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub min: Duration,
    pub max: Duration,
}

impl Window {
    pub const BEFORE_RESTART: Self = Self { min: Duration::from_secs(1), max: Duration::from_secs(10) };
    pub const OTHERWISE: Self = Self { min: Duration::from_millis(50), max: Duration::from_secs(1) };
}

/// Settings that only Go templates have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GoOptions {
    pub left_delimiter: Option<String>,
    pub right_delimiter: Option<String>,
    pub error_on_missing_key: bool,
    /// Names or globs of functions that fail when called.
    pub function_denylist: Vec<String>,
    /// The folder that `file` may not leave.
    pub sandbox_path: Option<PathBuf>,
}

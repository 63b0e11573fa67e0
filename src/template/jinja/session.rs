//! What a template's functions and filters share during a pass.

use std::hash::BuildHasher;

use bytes::Bytes;
use foldhash::HashSet;
use minijinja::Value;

use super::call::Args;
use super::env_values::EnvValues;
use super::fault::JinjaFault;
use super::lookups::Lookup;
use super::reuse::Reuse;
use super::unknown::UnknownKind;
use super::{encode, fuel, objects, values};
use crate::model::text::suggestion;
use crate::model::{Query, Server};
use crate::template::Pass;
use crate::template::envfile::{self, EnvTemplate};
use crate::template::functions::Patterns;

/// A runaway loop would otherwise open a watch with every turn.
const MAX_UNANSWERED: usize = 100_000;

#[derive(Default)]
pub struct Session {
    /// Set for an env template.
    pub env: Option<EnvTemplate>,
    pub pass: Pass,
    pub env_values: EnvValues,
    /// These two are kept from pass to pass.
    pub patterns: Patterns,
    pub reuse: Reuse,
    /// The hashes of the queries that have been waited for.
    unanswered: HashSet<u64>,
    /// An unknown value for something other than a secret has been given out, so a branch may have been taken wrongly.
    speculative: bool,
}

impl Session {
    pub fn new(env: Option<EnvTemplate>) -> Self {
        Self { env, ..Self::default() }
    }

    /// Takes `pass` for the length of a run, or gives it back, and forgets the run.
    pub fn exchange(&mut self, pass: &mut Pass) {
        std::mem::swap(&mut self.pass, pass);
        fuel::begin(self.pass.inputs.cancelled.clone());
        (self.env_values, self.unanswered, self.speculative) = Default::default();
    }

    pub fn is_env(&self) -> bool {
        self.env.is_some()
    }

    /// `is_conditional` tells whether the template may read a secret in some branches only.
    pub fn look_up(
        &mut self,
        lookup: &Lookup,
        args: &[Value],
        is_conditional: impl Fn() -> bool,
    ) -> Result<Value, JinjaFault> {
        let args = lookup.signature.bind(args, self.pass.is_waiting())?;
        let Some(query) = lookup
            .query(&args, |name| self.pass.is_listed(name))?
            .filter(|query| !(self.must_defer(query) && is_conditional()))
        else {
            return Ok(lookup.gives.unknown());
        };
        let (server, hash) =
            (query.server(), self.pass.is_waiting().then(|| self.unanswered.hasher().hash_one(&query)));
        if let Some(value) = lookup.read(query, &args, &mut self.pass)? {
            return Ok(value);
        }
        self.speculative |= server != Server::Vault;
        self.unanswered.extend(hash);
        if self.unanswered.len() > MAX_UNANSWERED {
            self.pass.abandon();
            return Err(JinjaFault::new("the template waits for over 100,000 different lookups"));
        }
        Ok(lookup.gives.unknown())
    }

    /// Asking Vault may issue a credential, which a branch that was taken on a guess must not do.
    fn must_defer(&self, query: &Query) -> bool {
        self.speculative && query.server() == Server::Vault && !self.pass.inputs.answers.contains_key(query)
    }

    pub fn env(&mut self, args: &Args) -> Result<Value, JinjaFault> {
        let name = args.required_text("name")?;
        self.pass.env(&name).map(Value::from).or_else(|advice| {
            args.raw("default").cloned().ok_or_else(|| {
                let near = || suggestion(&name, self.pass.inputs.host.env.keys().map(String::as_str));
                let detail = advice.unwrap_or_else(|| format!("{name:?}{}", near()));
                JinjaFault::quoting("an environment variable is not set, and env is given no default", detail)
            })
        })
    }

    pub fn sticky(&mut self, list: &Value, args: &Args) -> Result<Value, JinjaFault> {
        let list = objects::instances_in(list).ok_or_else(|| JinjaFault::new("sticky needs a list of instances"))?;
        let count = args.count("count")?;
        let spread = args.get("spread").is_none_or(Value::is_true);
        fuel::spend(8 * (1 + list.len()))?;
        let Some(picked) = self.pass.sticky(&list, count.unwrap_or(1), spread).map_err(JinjaFault::new)? else {
            self.speculative = true;
            return Ok(UnknownKind::Any.unknown());
        };
        let picked = Value::from_object(objects::Instances(picked.into()));
        Ok(if count.is_some() { picked } else { picked.get_item_by_index(0).unwrap_or_default() })
    }

    pub fn emit(&mut self, content: &Value, args: &Args) -> Result<Value, JinjaFault> {
        let name = args.required_text("name")?;
        let bytes = match (&self.env, content.as_bytes()) {
            (Some(env), _) => Self::env_file(env, &self.env_values, content, &mut self.pass).map_err(|error| {
                let cause = error.redacted(|name| env.public_names.contains(name));
                let detail = Some(error.to_string()).filter(|full| *full != cause);
                JinjaFault::Data { cause: format!("in an emitted file, {cause}"), detail }
            })?,
            (None, Some(bytes)) => Bytes::copy_from_slice(bytes),
            (None, None) => encode::text(content)?.into_owned().into(),
        };
        self.pass.emit(&name, bytes).map_err(|cause| JinjaFault::quoting(cause, format!("{name:?}")))?;
        Ok(Value::from(""))
    }

    fn env_file(
        env: &EnvTemplate,
        values: &EnvValues,
        content: &Value,
        pass: &mut Pass,
    ) -> Result<Bytes, envfile::Error> {
        let lines = match values.block(content) {
            Some(block) => envfile::lines(block.pieces()),
            None => envfile::lines([envfile::Piece::Data(content.as_str().unwrap_or_default())]),
        };
        Ok(env.write(lines?, pass)?.bytes)
    }

    pub fn make_safe(&mut self, value: &Value) -> Result<Value, JinjaFault> {
        values::check(value)?;
        Ok(if self.is_env() { self.env_values.make_safe(value) } else { value.clone() })
    }
}

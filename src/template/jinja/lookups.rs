//! The functions that read data: from arguments to a query, and from its answer to a value.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Args, Signature, scalar};
use super::convert::{from_bytes, from_json, from_pairs};
use super::fault::JinjaFault;
use super::unknown::UnknownKind;
use super::values::pairs;
use super::{fuel, objects};
use crate::model::text::suggestion;
use crate::model::{Answer, Floor, Labels, Pair, Query, Selection, Status, StatusSet, consul, nomad, vault};
use crate::template::functions::{choose, clean_path, is_safe_path, service_name};
use crate::template::{Pass, Wait};

const IF_REFUSED: &str = "if_refused:";
const STEPS_PER_LOOKUP: usize = 8;

pub struct Lookup {
    pub signature: Signature,
    pub gives: UnknownKind,
    build: fn(&Args) -> Result<Query, JinjaFault>,
}

const fn lookup(
    name: &'static str,
    params: &'static [&'static str],
    gives: UnknownKind,
    build: fn(&Args) -> Result<Query, JinjaFault>,
) -> Lookup {
    Lookup { signature: Signature { name, params }, gives, build }
}

pub static LOOKUPS: [Lookup; 13] = [
    lookup(
        "service",
        &[
            "name",
            "tag=",
            "tags=",
            "status=",
            "min=",
            "choose=",
            "key=",
            "near=",
            "dc=",
            "ns=",
            "partition=",
            "peer=",
            "floor=",
            IF_REFUSED,
        ],
        UnknownKind::Any,
        |args| {
            let (name, select, near) = (name(args)?, selection(args)?, qualifier(args, "near")?);
            in_consul(args, consul::Item::Service { name, select, near, connect: false })
        },
    ),
    lookup("services", &["dc=", "ns=", "partition=", IF_REFUSED], UnknownKind::Any, |args| {
        in_consul(args, consul::Item::Services)
    }),
    lookup("nodes", &["near=", "dc=", "partition=", IF_REFUSED], UnknownKind::Any, |args| {
        in_consul(args, consul::Item::Nodes { near: qualifier(args, "near")? })
    }),
    lookup("key", &["path", "default=", "dc=", "ns=", "partition=", IF_REFUSED], UnknownKind::Text, |args| {
        in_consul(args, consul::Item::Key { path: filled(args, "path", address(args, "path")?)? })
    }),
    lookup("ls", &["path", "dc=", "ns=", "partition=", IF_REFUSED], UnknownKind::Any, prefix),
    lookup("tree", &["path", "dc=", "ns=", "partition=", IF_REFUSED], UnknownKind::Any, prefix),
    lookup(
        "nomad_service",
        &["name", "tag=", "tags=", "status=", "min=", "choose=", "key=", "ns=", "region=", "floor=", IF_REFUSED],
        UnknownKind::Any,
        |args| in_nomad(args, nomad::Item::Service { name: name(args)?, select: selection(args)? }),
    ),
    lookup("nomad_services", &["ns=", "region=", IF_REFUSED], UnknownKind::Any, |args| {
        in_nomad(args, nomad::Item::Services)
    }),
    lookup("nomad_var", &["path", "default=", "ns=", "region=", IF_REFUSED], UnknownKind::Any, |args| {
        in_nomad(args, nomad::Item::Variable { path: path(args)? })
    }),
    lookup("nomad_vars", &["prefix=", "ns=", "region=", IF_REFUSED], UnknownKind::Any, |args| {
        let prefix = qualifier(args, "prefix")?.unwrap_or_default().trim_start_matches('/').to_owned();
        in_nomad(args, nomad::Item::Variables { prefix })
    }),
    lookup(
        "secret",
        &["path", "default=", "version=", "query=", "write=", IF_REFUSED, "..."],
        UnknownKind::Any,
        secret,
    ),
    lookup("secrets", &["path", IF_REFUSED], UnknownKind::Any, |args| {
        Ok(Query::Vault(vault::Query::List { path: path(args)? }))
    }),
    lookup("file", &["path", "default=", IF_REFUSED], UnknownKind::Text, |args| {
        Ok(Query::File(filled(args, "path", args.required_text("path")?)?.into()))
    }),
];

impl Lookup {
    pub fn named(name: &str) -> Option<&'static Self> {
        LOOKUPS.iter().find(|lookup| lookup.signature.name == name)
    }

    /// `None` if it would be built from an unknown value. A name that `is_listed` in a catalog is never an error, as
    /// anyone may have registered it.
    pub fn query(&self, args: &Args, is_listed: impl Fn(&str) -> bool) -> Result<Option<Query>, JinjaFault> {
        let query = (self.build)(args)?;
        if service_name(&query).is_some_and(|name| !is_safe_path(name) && !is_listed(name)) {
            return Err(unsafe_path(args, "name"));
        }
        let query = Some(query).filter(|_| !args.has_unknown());
        // These play no part in the query, but a mistake in them should show before its answer comes.
        args.count("min")?;
        args.count("choose")?;
        args.text("key")?;
        match (args.raw("choose"), args.raw("key")) {
            (Some(_), None) | (None, Some(_)) => {
                Err(JinjaFault::Mistake(format!("{} takes \"choose\" and \"key\" together", self.signature.name)))
            }
            _ => Ok(query),
        }
    }

    /// Advice, if the name or path has what a Go template would read as more than that.
    pub fn go_syntax(query: &Query) -> Option<&'static str> {
        let (text, marks): (&str, &[u8]) = match query {
            Query::Consul(query) if let consul::Item::Key { path } | consul::Item::Prefix { path } = &query.item => {
                (path, b"@?")
            }
            Query::Nomad(query) if let nomad::Item::Variable { path } = &query.item => (path, b"@?"),
            Query::Vault(vault::Query::Read { path, .. }) => (path, b"?"),
            _ => (service_name(query)?, b".|@~?"),
        };
        Some(match (text.bytes().find(|byte| marks.contains(byte))?, query) {
            (b'.', _) => "a dot is part of the name here; for a tag, write tag=",
            (b'|', _) => "a bar is part of the name here; for a status, write status=",
            (b'~', _) => "a tilde is part of the name here; to sort by distance, write near=",
            (b'@', Query::Consul(_)) => "an @ is part of the name here; for a datacenter, write dc=",
            (b'@', _) => "an @ is part of the name here; for a namespace or a region, write ns= or region=",
            (_, Query::Vault(_)) => "a question mark is part of the path here; write version= or query=",
            _ => "a question mark is part of the name here; write ns= or partition=",
        })
    }

    /// `None` if the pass must wait.
    pub fn read(&self, query: Query, args: &Args, pass: &mut Pass) -> Result<Option<Value>, JinjaFault> {
        fuel::spend(STEPS_PER_LOOKUP)?;
        if let Some(value) = args.raw("if_refused")
            && let Some(spare) = pass.skip_if_refused(&query)
        {
            return Ok(Some(match spare {
                Some(Answer::Secret(secret)) => Value::from_object(objects::Secret(secret)),
                _ => value.clone(),
            }));
        }
        let advice = Self::go_syntax(&query).map(|advice| (query.clone(), advice));
        let least = args.count("min")?.map(|need| (need, query.clone()));
        let default = args.raw("default");
        let may_be_absent = self.signature.params.contains(&"default=") && default.is_none();
        let Some(answer) = (if may_be_absent { pass.require(query) } else { pass.read(query) }) else {
            return Ok(None);
        };
        if let Some((query, advice)) = advice.filter(|_| answer.is_empty())
            && !service_name(&query).is_some_and(|name| pass.is_listed(name))
        {
            pass.warn(format!("{query} gives nothing: {advice}"), format!("a lookup gives nothing: {advice}"));
        }
        if let Some((need, query)) = least {
            let have = if let Answer::Instances(instances) = &answer { instances.len() } else { 0 };
            if have < need {
                pass.wait_for(Wait::TooFew { query, have, need });
                return Ok(None);
            }
        }
        fuel::spend(match &answer {
            Answer::Pairs(pairs) => pairs.iter().map(|pair| 1 + pair.value.len() / 64).sum(),
            Answer::Nodes(nodes) => 4 * nodes.len(),
            Answer::Services(services) => services.len(),
            _ => 0,
        })?;
        Ok(Some(match answer {
            Answer::Absent if matches!(self.signature.name, "ls" | "tree") => minijinja::context! {},
            Answer::Absent => default.cloned().unwrap_or_else(|| Vec::<Value>::new().into()),
            Answer::Instances(_) if args.has_unknown() => return Ok(None),
            Answer::Instances(all) => Value::from_object(objects::Instances(match args.count("choose")? {
                Some(count) => {
                    let key = args.required_text("key")?;
                    fuel::spend(all.len() * (8 + key.len() / 16))?;
                    choose(&all, count, &key).into()
                }
                None => all,
            })),
            Answer::Services(services) => objects::services(&services),
            Answer::Nodes(nodes) => nodes.iter().map(|node| objects::node(node)).collect(),
            Answer::Text(text) => from_bytes(&text),
            Answer::Local(text) => from_bytes(&text.bytes),
            Answer::Pairs(pairs) => keys(&pairs, &address(args, "path")?, self.signature.name == "tree"),
            Answer::Document(document) => from_json(&document),
            Answer::Variable(variable) => Value::from_object(objects::Variable(variable)),
            Answer::Variables(variables) => variables.iter().map(|variable| &variable.path).collect(),
            Answer::Secret(secret) => Value::from_object(objects::Secret(secret)),
            Answer::Names(names) => names.iter().collect(),
        }))
    }
}

/// By their path below `folder`, without the folders.
fn keys(pairs: &[Pair], folder: &str, deep: bool) -> Value {
    from_pairs(pairs.iter().filter_map(|pair| {
        let name = pair.path.strip_prefix(folder.trim_matches('/'))?;
        let name = name.strip_prefix('/').unwrap_or(name);
        let wanted = !name.is_empty() && !name.ends_with('/') && (deep || !name.contains('/'));
        wanted.then(|| (name, from_bytes(&pair.value)))
    }))
}

fn unsafe_path(args: &Args, param: &str) -> JinjaFault {
    args.wrong(param, "at most 4,096 bytes, with no control character and no part that is . or ..")
}

/// Text that goes into a URL's path, where `..` would lead to some other thing.
fn address(args: &Args, param: &str) -> Result<String, JinjaFault> {
    let text = args.required_text(param)?;
    is_safe_path(&text).then(|| clean_path(&text)).flatten().ok_or_else(|| unsafe_path(args, param))
}

fn filled(args: &Args, param: &str, text: String) -> Result<String, JinjaFault> {
    if text.is_empty() && !args.has_unknown() { Err(args.wrong(param, "text that is not empty")) } else { Ok(text) }
}

fn name(args: &Args) -> Result<String, JinjaFault> {
    filled(args, "name", args.required_text("name")?)
}

fn path(args: &Args) -> Result<String, JinjaFault> {
    filled(args, "path", address(args, "path")?.trim_matches('/').to_owned())
}

/// Empty text counts as left out, so that `dc=env("DC", default="")` works.
fn qualifier(args: &Args, param: &str) -> Result<Option<String>, JinjaFault> {
    match args.text(param)? {
        Some(text) if text.contains(char::is_control) => Err(args.wrong(param, "text with no control character")),
        text => Ok(text.filter(|text| !text.is_empty())),
    }
}

fn selection(args: &Args) -> Result<Selection, JinjaFault> {
    let mut tags = list(args, "tags", args.get("tags"))?;
    tags.extend(qualifier(args, "tag")?);
    tags.retain(|tag| !tag.is_empty());
    tags.sort();
    tags.dedup();
    let statuses = match list(args, "status", args.get("status"))?.join(",").as_str() {
        "" => StatusSet::PASSING,
        text => StatusSet::parse(text).map_err(|word| {
            let near = suggestion(word, Status::ALL.map(Status::name).into_iter().chain(["any"]));
            JinjaFault::quoting(
                "a status must be passing, warning, critical, maintenance or any",
                format!("{word:?}{near}"),
            )
        })?,
    };
    let floor = qualifier(args, "floor")?.map(|text| Floor::parse(&text)).transpose().map_err(JinjaFault::new)?;
    Ok(Selection { tags, statuses, floor })
}

/// One text, or a list of them.
fn list(args: &Args, param: &str, value: Option<&Value>) -> Result<Vec<String>, JinjaFault> {
    let text = |value: &Value| match value.kind() {
        ValueKind::Bool => Some(value.is_true().to_string()),
        _ => scalar(value),
    };
    let texts = match value {
        None => Some(Vec::new()),
        Some(value) if matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) => {
            value.try_iter().into_iter().flatten().map(|item| text(&item)).collect()
        }
        Some(value) => text(value).map(|text| vec![text]),
    };
    texts.ok_or_else(|| args.wrong(param, "text or a list of texts"))
}

fn in_consul(args: &Args, item: consul::Item) -> Result<Query, JinjaFault> {
    let scope = consul::Scope {
        datacenter: qualifier(args, "dc")?,
        namespace: qualifier(args, "ns")?,
        partition: qualifier(args, "partition")?,
        peer: qualifier(args, "peer")?,
        ..consul::Scope::default()
    };
    Ok(Query::from(consul::Query { item, scope }))
}

fn prefix(args: &Args) -> Result<Query, JinjaFault> {
    in_consul(args, consul::Item::Prefix { path: address(args, "path")?.trim_matches('/').to_owned() })
}

fn in_nomad(args: &Args, item: nomad::Item) -> Result<Query, JinjaFault> {
    Ok(Query::from(nomad::Query { item, namespace: qualifier(args, "ns")?, region: qualifier(args, "region")? }))
}

fn secret(args: &Args) -> Result<Query, JinjaFault> {
    let path = path(args)?;
    if args.raw("write").is_none() && args.rest.is_empty() {
        let version = args.count("version")?.map(|version| ("version".to_owned(), Value::from(version)));
        let params = fields(args, "query", version)?;
        return Ok(Query::Vault(vault::Query::Read { path, params }));
    }
    // A guess such as `field=` would otherwise overwrite the secret that it was meant to read.
    let issues = matches!(path.rsplit('/').nth(1), Some("issue" | "sign"));
    if let Some((name, _)) = args.rest.first().filter(|_| !issues && args.raw("write").is_none()) {
        let hint = "read a field as secret(path).NAME, or write to Vault with write={...}";
        return Err(JinjaFault::Mistake(format!("secret has no argument \"{name}\"; {hint}")));
    }
    if let Some(param) = ["default", "version", "query"].into_iter().find(|param| args.raw(param).is_some()) {
        return Err(JinjaFault::Mistake(format!(
            "secret takes \"{param}\" for a read, but is also given fields to write"
        )));
    }
    Ok(Query::Vault(vault::Query::Write { path, data: fields(args, "write", args.rest.clone())? }))
}

/// The entries of the map `param`, and `more`. Vault takes a list as text joined by commas.
fn fields(args: &Args, param: &str, more: impl IntoIterator<Item = (String, Value)>) -> Result<Labels, JinjaFault> {
    let map = args.get(param);
    if map.is_some_and(|map| map.kind() != ValueKind::Map) {
        return Err(args.wrong(param, "a map"));
    }
    let mut fields = Vec::new();
    for (name, value) in map.into_iter().flat_map(pairs).map(|(name, value)| (name.to_string(), value)).chain(more) {
        if let Some(value) = args.known(&value) {
            let unfit = |_| {
                JinjaFault::quoting("a field for Vault must be text, a number, a boolean or a list of those", &name)
            };
            let text = list(args, param, Some(value)).map_err(unfit)?.join(",");
            fields.push((name, text));
        }
    }
    Ok(fields.into_iter().collect())
}

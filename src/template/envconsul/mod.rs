//! envconsul's mapping: keys, services and secrets become variables, with no template text.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use super::functions::clean_path;
use super::{Error, Inspection, Output, Pass, envfile};
use crate::config::EnvFormat;
use crate::config::mapping::{Keys, Mapping, SERVICE_FIELDS, Service};
use crate::model::{Answer, Instance, Query, Status, StatusSet, Vars, consul, vault};

pub fn render(mapping: &Mapping, allowed_names: &[String], pass: &mut Pass) -> Result<Output, Error> {
    let mut found = Vec::new();
    mapping.prefixes.iter().for_each(|keys| read_prefix(keys, pass, &mut found));
    mapping.services.iter().for_each(|service| read_service(service, pass, &mut found));
    mapping.secrets.iter().for_each(|keys| read_secret(keys, pass, &mut found));

    let (mut vars, mut public_names) = (Vars::new(), BTreeSet::new());
    let explain = |error: envfile::Error, public_names: &BTreeSet<String>| {
        let redacted = error.redacted(|name| public_names.contains(name.trim_matches('"')));
        Error::at_run_time(Mapping::NAME, error.to_string()).redacted_as(redacted)
    };
    for Variable { mut name, value, is_public, is_computed } in found {
        if mapping.sanitize {
            name = sanitize(&name);
        }
        if mapping.upcase {
            name = name.to_uppercase();
        }
        if is_computed && !envfile::admit_computed_name(&name, allowed_names, pass) {
            continue;
        }
        public_names.extend(is_public.then(|| name.clone()));
        let fault = |cause| explain(envfile::Error::Variable { name: format!("{name:?}"), cause }, &public_names);
        // With an equals sign in its name, a key could set another variable.
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(fault("has a name that can't be passed to a program"));
        }
        let value = value.ok_or_else(|| fault("is not UTF-8 text"))?;
        vars.insert(name, value);
    }
    // Of the formats, only JSON carries every name.
    let format = mapping.written_as.unwrap_or(EnvFormat::Json);
    let text = envfile::write(&vars, format).map_err(|error| explain(error, &public_names))?;
    let text = if vars.is_empty() && mapping.written_as.is_none() { String::new() } else { text };
    Ok(Output { public_names: Arc::new(public_names), ..Output::env(text, vars) })
}

pub fn inspect(mapping: &Mapping) -> Inspection {
    let queries = |keys: &[Keys]| keys.iter().map(|keys| cleaned(&keys.query)).collect::<Vec<_>>();
    let services = mapping.services.iter().map(|service| service.query.clone()).collect();
    let reads = [queries(&mapping.prefixes), services, queries(&mapping.secrets)].concat();
    Inspection { reads, ..Inspection::default() }
}

struct Variable {
    name: String,
    /// Unset if it is not text.
    value: Option<String>,
    /// The name is not that of a secret's field, or the config spells that field out.
    is_public: bool,
    /// The config does not spell out the name.
    is_computed: bool,
}

fn cleaned(query: &Query) -> Query {
    let mut query = query.clone();
    let path = match &mut query {
        Query::Consul(query) => match &mut Arc::make_mut(query).item {
            consul::Item::Prefix { path } => Some(path),
            _ => None,
        },
        Query::Vault(vault::Query::Read { path, .. }) => Some(path),
        _ => None,
    };
    if let Some(path) = path
        && let Some(clean) = clean_path(path)
    {
        *path = clean;
    }
    query
}

fn read_prefix(keys: &Keys, pass: &mut Pass, found: &mut Vec<Variable>) {
    let query = cleaned(&keys.query);
    let answer = pass.read(query.clone());
    let Some(Answer::Pairs(pairs)) = answer else { return };
    if pairs.is_empty() {
        let warning = format!("{query} has no key, so it gives no variables; --require waits for them");
        pass.warn(warning.clone(), warning);
    }
    let Query::Consul(query) = &query else { return };
    let consul::Item::Prefix { path } = &query.item else { return };
    for pair in pairs.iter() {
        let key = pair.path.strip_prefix(path.as_str()).unwrap_or_default().trim_start_matches('/');
        if !key.trim().is_empty() {
            let value = str::from_utf8(&pair.value).ok().map(str::to_owned);
            found.push(Variable { name: full_name(keys, key), value, is_public: true, is_computed: true });
        }
    }
}

fn read_service(service: &Service, pass: &mut Pass, found: &mut Vec<Variable>) {
    let Some(last) = healthiest(service, pass) else {
        let warning = format!("{} has no instance, so it gives no variables; --require waits for them", service.query);
        return pass.warn(warning.clone(), warning);
    };
    let values = [
        last.id.to_string(),
        last.name.to_string(),
        last.address.to_string(),
        last.tags.join(","),
        last.port.to_string(),
    ];
    for ((field, format), value) in SERVICE_FIELDS.into_iter().zip(&service.formats).zip(values) {
        let name = format.as_ref().map_or_else(|| format!("{}/{field}", last.name), |f| f.apply(field, &last.name));
        found.push(Variable { name, value: Some(value), is_public: true, is_computed: false });
    }
}

/// The last instance that passes, as damping lists them. If none does, the last of the least sick that the block accepts.
fn healthiest(service: &Service, pass: &mut Pass) -> Option<Arc<Instance>> {
    let mut instances = |query| match pass.read(query) {
        Some(Answer::Instances(instances)) => instances,
        _ => Arc::default(),
    };
    let mut passing = service.query.clone();
    if let Query::Consul(query) = &mut passing
        && let consul::Item::Service { select, .. } = &mut Arc::make_mut(query).item
        && select.statuses.contains(Status::Passing)
    {
        select.statuses = StatusSet::PASSING;
    }
    let lists = [instances(passing), instances(service.query.clone())];
    lists.iter().find_map(|list| list.iter().rev().min_by_key(|instance| instance.status)).cloned()
}

fn read_secret(keys: &Keys, pass: &mut Pass, found: &mut Vec<Variable>) {
    let Some(Answer::Secret(secret)) = pass.require(cleaned(&keys.query)) else { return };
    // envconsul tells KV v2 by its shape, so it also unwraps such a secret that was copied to KV v1.
    let has_version = secret.data.get("metadata").is_some_and(|metadata| !metadata["version"].is_null());
    let copied = secret.data.get("data").and_then(|data| data.as_object()).filter(|_| has_version);
    for (field, value) in copied.unwrap_or(secret.fields()).iter().filter(|(field, _)| !field.trim().is_empty()) {
        let selected = || keys.selected.iter().filter(|(name, _)| name == field);
        let mut names: Vec<String> =
            selected().filter_map(|(_, format)| Some(format.as_ref()?.apply(field, ""))).collect();
        if names.is_empty() && (keys.selected.is_empty() || selected().next().is_some()) {
            names.push(field.clone());
        }
        let is_public = !keys.selected.is_empty();
        let is_scalar = value.is_number() || value.is_boolean();
        match value.as_str().map(str::to_owned).or_else(|| is_scalar.then(|| value.to_string())) {
            Some(value) => found.extend(names.iter().map(|name| Variable {
                name: full_name(keys, name),
                value: Some(value.clone()),
                is_public,
                is_computed: keys.selected.is_empty(),
            })),
            None if names.is_empty() || value.is_null() => {}
            None => {
                let warning =
                    format!("{}: the field {field:?} is a list or a map, so it gives no variable", keys.query);
                pass.warn(warning.clone(), warning);
            }
        }
    }
}

fn full_name(keys: &Keys, key: &str) -> String {
    let name = keys.name_prefix.as_ref().map_or_else(|| key.to_owned(), |path| format!("{}_{key}", sanitize(path)));
    keys.format.as_ref().map(|format| format.apply(&name, "")).unwrap_or(name)
}

fn sanitize(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}

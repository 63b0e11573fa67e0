//! The functions that read from Consul.

use super::grammar::{LITERAL, Parts, cleaned, with_odd_name};
use crate::model::consul::{self, Item, Scope};
use crate::model::{Answer, Query, Selection};
use crate::template::Wait;
use crate::template::go::lang::instance::{self, HEALTH_SERVICES};
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Result, Str, Value};
use crate::template::go::lib::data::{self, KeyPair, documents};

pub const FUNCTIONS: &[Function] = &[
    Function::new("service", 0, |context, args| service(context, args, false)).variadic().lookup(),
    Function::new("serviceNamed", 1, service_named).up_to(2).lookup(),
    Function::new("connect", 0, |context, args| service(context, args, true)).variadic().lookup(),
    Function::new("services", 0, services).variadic().lookup(),
    Function::new("node", 0, node).variadic().lookup(),
    Function::new("nodes", 0, nodes).variadic().lookup(),
    Function::new("datacenters", 0, datacenters).up_to(1).lookup(),
    Function::new("key", 1, key).lookup(),
    Function::new("keyExists", 1, |context, args| optional_key(context, args, |text| text.is_some().into())).lookup(),
    Function::new("keyOrDefault", 2, key_or_default).lookup(),
    Function::new("ls", 1, |context, args| pairs(context, args, Depth::Top, false)).lookup(),
    Function::new("safeLs", 1, |context, args| pairs(context, args, Depth::Top, true)).lookup(),
    Function::new("tree", 1, |context, args| pairs(context, args, Depth::All, false)).lookup(),
    Function::new("safeTree", 1, |context, args| pairs(context, args, Depth::All, true)).lookup(),
    Function::new("caRoots", 0, |context, _| document(context, Item::ConnectRoots, Scope::default(), documents::roots))
        .variadic()
        .lookup(),
    Function::new("caLeaf", 0, ca_leaf).variadic().lookup(),
    Function::new("peerings", 0, peerings).variadic().lookup(),
    Function::new("partitions", 0, |context, _| {
        document(context, Item::Partitions, Scope::default(), documents::partitions)
    })
    .lookup(),
    Function::new("exportedServices", 0, |context, args| {
        document(context, Item::ExportedServices, partition(args)?, documents::exported_services)
    })
    .up_to(1)
    .lookup(),
    Function::new("importedServices", 1, imported_services).lookup(),
];

fn query(item: Item, scope: Scope) -> Query {
    Query::from(consul::Query { item, scope })
}

fn service(context: &mut Context, args: Args, connect: bool) -> Result<Value> {
    if args.is_empty() || args.str(0)?.is_empty() {
        return Ok(List::typed(HEALTH_SERVICES, []).into());
    }
    let text = if args.len() == 1 { args.text(0)? } else { args.texts(0)?.join("|").into() };
    let (name, options) = with_odd_name(context, &text, parse_service)?;
    read_service(context, name, options, connect)
}

/// The second argument is a query string without the name.
fn service_named(context: &mut Context, args: Args) -> Result<Value> {
    let rest = args.texts(1)?.concat();
    let (tag, suffixes) = rest.split_at(rest.find(['?', '@', '~', '|']).unwrap_or(rest.len()));
    let tag = tag.strip_suffix('.').unwrap_or(tag);
    let (_, options) = parse_service(&[tag, if tag.is_empty() { "" } else { "." }, LITERAL, suffixes].concat())?;
    match args.text(0)?.into_owned() {
        name if name.is_empty() => Ok(List::typed(HEALTH_SERVICES, []).into()),
        name => read_service(context, name, options, false),
    }
}

/// Which instances, near which node, and where.
type ServiceOptions = (Selection, Option<String>, Scope);

fn parse_service(text: &str) -> Result<(String, ServiceOptions)> {
    let mut parts = Parts::new(text, "[TAG.]NAME[?QUERY][@DATACENTER][~NEAR][|STATUS]");
    let (statuses, near, scope) = (parts.statuses()?, parts.suffix(b'~', ".-")?, parts.scope()?);
    let (name, select) = parts.service(statuses)?;
    if scope.peer.is_some() && scope.sameness_group.is_some() {
        return Err(parts.fault("peer and sameness-group can't be used together"));
    }
    Ok((name, (select, near, scope)))
}

fn read_service(context: &mut Context, name: String, options: ServiceOptions, connect: bool) -> Result<Value> {
    let (select, near, scope) = options;
    Ok(match context.read(query(Item::Service { name, select, near, connect }, scope))? {
        Some(Answer::Instances(instances)) => instance::instances(HEALTH_SERVICES, &instances),
        Some(_) => instance::instances(HEALTH_SERVICES, &[]),
        None => Value::Unknown,
    })
}

fn services(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.texts(0)?.concat();
    let mut parts = Parts::new(&text, "[?QUERY][@DATACENTER]");
    let scope = parts.local_scope()?;
    parts.end()?;
    let answer = context.read(query(Item::Services, scope))?;
    Ok(answer.map_or(Value::Unknown, |answer| data::catalog(answer, "[]*dependency.CatalogSnippet")))
}

fn node(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.texts(0)?.concat();
    let mut parts = Parts::new(&text, "NAME[?QUERY][@DATACENTER]");
    let scope = parts.local_scope()?;
    let name = if text.is_empty() { None } else { Some(parts.word(parts.rest, ".-")?.to_owned()) };
    document(context, Item::Node { name }, scope, documents::node)
}

fn nodes(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.texts(0)?.concat();
    let mut parts = Parts::new(&text, "[?QUERY][@DATACENTER][~NEAR]");
    let (near, scope) = (parts.suffix(b'~', ".-")?, parts.local_scope()?);
    parts.end()?;
    Ok(match context.read(query(Item::Nodes { near }, scope))? {
        Some(Answer::Nodes(nodes)) => data::nodes(&nodes),
        Some(_) => data::nodes(&[]),
        None => Value::Unknown,
    })
}

fn datacenters(context: &mut Context, args: Args) -> Result<Value> {
    let skip_failing = !args.is_empty() && args.bool(0)?;
    document(context, Item::Datacenters { skip_failing }, Scope::default(), documents::datacenters)
}

/// A clean path, and where to look. `None` for an empty query, which reads nothing.
fn kv_path(context: &Context, args: Args) -> Result<Option<(String, Scope)>> {
    let text = args.text(0)?;
    let mut parts = Parts::new(&text, "PATH[?QUERY][@DATACENTER]");
    let scope = parts.local_scope()?;
    match parts.rest {
        _ if text.is_empty() => Ok(None),
        "" => Err(parts.invalid()),
        path => Ok(Some((cleaned(context, path)?, scope))),
    }
}

fn key(context: &mut Context, args: Args) -> Result<Value> {
    let Some((path, scope)) = kv_path(context, args)? else { return Ok(Value::EMPTY) };
    Ok(match context.require(query(Item::Key { path }, scope))? {
        Some(Answer::Text(text)) => text.into(),
        _ => Value::Unknown,
    })
}

fn optional_key(context: &mut Context, args: Args, result: impl FnOnce(Option<Str>) -> Value) -> Result<Value> {
    let Some((path, scope)) = kv_path(context, args)? else { return Ok(result(None)) };
    Ok(match context.read(query(Item::Key { path }, scope))? {
        Some(Answer::Text(text)) => result(Some(text.into())),
        Some(_) => result(None),
        None => Value::Unknown,
    })
}

fn key_or_default(context: &mut Context, args: Args) -> Result<Value> {
    let default = args.str(1)?;
    optional_key(context, args, |text| text.filter(|text| !text.is_empty()).unwrap_or_else(|| default.clone()).into())
}

#[derive(Clone, Copy, PartialEq)]
enum Depth {
    Top,
    All,
}

fn pairs(context: &mut Context, args: Args, depth: Depth, needs_some: bool) -> Result<Value> {
    const TYPE: &str = "[]*dependency.KeyPair";
    let Some((mut path, scope)) = kv_path(context, args)? else { return Ok(List::typed(TYPE, []).into()) };
    path.truncate(path.trim_end_matches('/').len());
    let (skip, query) = (path.len(), query(Item::Prefix { path }, scope));
    let all = match context.read(query.clone())? {
        Some(Answer::Pairs(all)) => all,
        Some(_) => [].into(),
        None => return Ok(Value::Unknown),
    };
    context.spend(all.len())?;
    let wanted =
        |key: &str| !key.is_empty() && if depth == Depth::Top { !key.contains('/') } else { !key.ends_with('/') };
    let list = List::typed(TYPE, KeyPair::all(&all, skip).filter(|pair| wanted(pair.key())).map(Value::object));
    if needs_some && list.is_empty() { context.wait(Wait::TooFew { query, have: 0, need: 1 }) } else { Ok(list.into()) }
}

/// Reads an item that is answered in the API's own JSON. One that is absent reads as `null`.
fn document(context: &mut Context, item: Item, scope: Scope, shape: fn(&serde_json::Value) -> Value) -> Result<Value> {
    Ok(match context.read(query(item, scope))? {
        Some(Answer::Document(json)) => shape(&json),
        Some(_) => shape(&serde_json::Value::Null),
        None => Value::Unknown,
    })
}

fn ca_leaf(context: &mut Context, args: Args) -> Result<Value> {
    if args.is_empty() || args.str(0)?.is_empty() {
        return Ok(Value::Nil);
    }
    let item = Item::ConnectLeaf { service: args.text(0)?.into_owned() };
    Ok(match context.require(query(item, Scope::default()))? {
        Some(Answer::Document(json)) => documents::leaf(&json),
        _ => Value::Unknown,
    })
}

fn peerings(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.texts(0)?.concat();
    let mut parts = Parts::new(&text, "[?partition=NAME]");
    let Scope { partition, datacenter: None, .. } = parts.scope()? else { return Err(parts.invalid()) };
    parts.end()?;
    document(context, Item::Peerings, Scope { partition, ..Scope::default() }, documents::peerings)
}

fn partition(args: Args) -> Result<Scope> {
    Ok(Scope { partition: Some(args.texts(0)?.concat()).filter(|name| !name.is_empty()), ..Scope::default() })
}

fn imported_services(context: &mut Context, args: Args) -> Result<Value> {
    if args.str(0)?.is_empty() {
        return Err(GoFault::new("the partition's name is empty"));
    }
    document(context, Item::ImportedServices, partition(args)?, documents::imported_services)
}

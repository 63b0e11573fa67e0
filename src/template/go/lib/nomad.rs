//! The functions that read from Nomad.

use super::grammar::{Parts, cleaned, with_odd_name};
use crate::model::nomad::{self, Item};
use crate::model::{Answer, Query};
use crate::template::Wait;
use crate::template::functions::choose;
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Value, instance};
use crate::template::go::lib::data::{self, variables};

pub const FUNCTIONS: &[Function] = &[
    Function::new("nomadService", 1, service).up_to(3).lookup(),
    Function::new("nomadServices", 0, services).variadic().lookup(),
    Function::new("nomadVar", 1, variable).lookup(),
    Function::new("nomadVarExists", 1, variable_exists).lookup(),
    Function::new("nomadVarList", 0, |context, args| list_variables(context, args, false)).up_to(1).lookup(),
    Function::new("nomadVarListSafe", 0, |context, args| list_variables(context, args, true)).up_to(1).lookup(),
];

fn service(context: &mut Context, args: Args) -> Result<Value> {
    const TYPE: &str = "[]*dependency.NomadService";
    let choice = match args.len() {
        1 => None,
        2 => return Err(GoFault::new("takes a service, or a count, a key and a service")),
        _ => Some((
            usize::try_from(args.int(0)?).map_err(|_| GoFault::new("the count can't be negative"))?,
            args.text(1)?,
        )),
    };
    let text = args.text(args.len() - 1)?;
    let (name, (select, namespace, region)) = with_odd_name(context, &text, |text| {
        let mut parts = Parts::new(text, "[TAG.]NAME[?ns=NAMESPACE&floor=PERCENT][@REGION][|STATUS]");
        let (statuses, region) = (parts.statuses()?, parts.suffix(b'@', ".-")?);
        let namespace = parts.namespace()?;
        parts.service(statuses).map(|(name, select)| (name, (select, namespace, region)))
    })?;
    let query = nomad::Query { item: Item::Service { name, select }, namespace, region };
    Ok(match (context.read(query.into())?, choice) {
        (Some(Answer::Instances(instances)), Some((count, key))) => {
            context.spend(instances.len() * (16 + key.len() / 16))?;
            instance::instances(TYPE, &choose(&instances, count, &key))
        }
        (Some(Answer::Instances(instances)), None) => instance::instances(TYPE, &instances),
        (Some(_), _) => instance::instances(TYPE, &[]),
        (None, _) => Value::Unknown,
    })
}

fn services(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.texts(0)?.concat();
    let mut parts = Parts::new(&text, "[?ns=NAMESPACE][@REGION]");
    let (region, namespace) = (parts.suffix(b'@', ".-")?, parts.namespace()?);
    if parts.has_floor() {
        return Err(parts.invalid());
    }
    parts.end()?;
    let answer = context.read(Query::from(nomad::Query { item: Item::Services, namespace, region }))?;
    Ok(answer.map_or(Value::Unknown, |answer| data::catalog(answer, "[]*dependency.NomadServicesSnippet")))
}

/// Reads `PATH[@NAMESPACE[.REGION]]`.
fn variable_query(text: &str, item: impl FnOnce(String) -> Result<Item>) -> Result<Query> {
    let mut parts = Parts::new(text, "PATH[@NAMESPACE[.REGION]]");
    let place = parts.suffix(b'@', "-.*")?.unwrap_or_default();
    let (namespace, region) = place.split_once('.').unwrap_or((&place, ""));
    let item = item(parts.rest.trim_start_matches('/').to_owned())?;
    let every_namespace = namespace == "*" && matches!(item, Item::Variables { .. });
    if (place.contains('*') && !every_namespace)
        || region.contains(['.', '*'])
        || item == (Item::Variable { path: String::new() })
    {
        return Err(parts.invalid());
    }
    let unless_empty = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    Ok(Query::from(nomad::Query { item, namespace: unless_empty(namespace), region: unless_empty(region) }))
}

/// `None` for an empty query, which reads nothing.
fn one_variable(context: &Context, args: Args) -> Result<Option<Query>> {
    let text = args.text(0)?;
    (!text.is_empty())
        .then(|| {
            variable_query(text.trim().trim_matches('/'), |path| Ok(Item::Variable { path: cleaned(context, &path)? }))
        })
        .transpose()
}

fn variable(context: &mut Context, args: Args) -> Result<Value> {
    let Some(query) = one_variable(context, args)? else { return Ok(variables::items(&Default::default())) };
    Ok(match context.require(query)? {
        Some(Answer::Variable(variable)) => variables::items(&variable),
        _ => Value::Unknown,
    })
}

fn variable_exists(context: &mut Context, args: Args) -> Result<Value> {
    let Some(query) = one_variable(context, args)? else { return Ok(false.into()) };
    Ok(context.read(query)?.map_or(Value::Unknown, |answer| matches!(answer, Answer::Variable(_)).into()))
}

fn list_variables(context: &mut Context, args: Args, needs_some: bool) -> Result<Value> {
    let query = variable_query(&args.texts(0)?.concat(), |prefix| Ok(Item::Variables { prefix }))?;
    match context.read(query.clone())? {
        Some(Answer::Variables(list)) if !list.is_empty() => Ok(variables::list(&list)),
        Some(_) if needs_some => context.wait(Wait::TooFew { query, have: 0, need: 1 }),
        Some(_) => Ok(variables::list(&[])),
        None => Ok(Value::Unknown),
    }
}

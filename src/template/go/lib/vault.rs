//! The functions that read from Vault, and write to it.

use percent_encoding::percent_decode_str;

use super::grammar::cleaned;
use crate::model::{Answer, Labels, Query, vault};
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Result, Value};
use crate::template::go::lib::data::secrets;

pub const FUNCTIONS: &[Function] = &[
    Function::new("secret", 0, |context, args| match args.len() {
        ..=1 => secret(context, args, false, |answer| Ok(secrets::secret(answer))),
        _ => secret(context, args, true, written),
    })
    .variadic()
    .lookup(),
    Function::new("pkiCert", 0, |context, args| secret(context, args, true, certificate)).variadic().lookup(),
    Function::new("optionalSecret", 1, optional_secret).lookup(),
    Function::new("secrets", 1, list).lookup(),
];

/// What `vault kv get` takes.
const READ_OPTIONS: [&str; 3] = ["version", "field", "mount"];
const NO_SECRET: Value = Value::NilPointer("*dependency.Secret");

/// Reads `PATH[?NAME=VALUE&...]`, in which `%XX` stands for a byte.
fn path_and_params(context: &Context, args: Args) -> Result<(String, Labels)> {
    let text = args.text(0)?;
    let (path, params) = text.trim().split_once('?').unwrap_or((text.trim(), ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let path = cleaned(context, decode(path).trim_matches('/'))?;
    if path.is_empty() {
        return Err(GoFault::new("the path is empty"));
    }
    // Backwards, so that the first of two values wins.
    let params = params.rsplit('&').filter(|param| !param.is_empty()).map(|param| {
        let param = param.replace('+', " ");
        let (name, value) = param.split_once('=').unwrap_or((&param, ""));
        (decode(name), decode(value))
    });
    Ok((path, params.collect()))
}

fn data(args: Args) -> Result<Labels> {
    let pairs = args.texts(1)?;
    let pairs = pairs.iter().enumerate().filter(|(_, pair)| !pair.is_empty()).map(|(index, pair)| {
        // What is written may be a secret, so it is not quoted.
        let malformed = || GoFault::new(format!("argument {} must have the form NAME=VALUE", index + 2));
        pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())).ok_or_else(malformed)
    });
    let data: Labels = pairs.collect::<Result<_>>()?;
    // Arguments make it a write, which would replace the very secret that was to be read.
    if !data.is_empty()
        && data
            .iter()
            .all(|(name, _)| READ_OPTIONS.iter().any(|it| it.eq_ignore_ascii_case(name.trim_start_matches(['-', '?']))))
    {
        return Err(GoFault::new(
            "with a second argument this would write to Vault, and overwrite the secret; \
             read a version as \"PATH?version=N\", and a field as .Data.data.NAME",
        ));
    }
    Ok(data)
}

fn secret(
    context: &mut Context,
    args: Args,
    writes: bool,
    shape: fn(&vault::Secret) -> Result<Value>,
) -> Result<Value> {
    if args.is_empty() {
        return Ok(Value::Nil);
    }
    let (path, params) = path_and_params(context, args)?;
    let query =
        if writes { vault::Query::Write { path, data: data(args)? } } else { vault::Query::Read { path, params } };
    Ok(match context.require(Query::Vault(query))? {
        Some(Answer::Secret(secret)) => shape(&secret)?,
        _ => Value::Unknown,
    })
}

/// Many writes are answered with nothing at all.
fn written(answer: &vault::Secret) -> Result<Value> {
    Ok(if *answer == vault::Secret::default() { NO_SECRET } else { secrets::secret(answer) })
}

fn certificate(answer: &vault::Secret) -> Result<Value> {
    let is_empty = *answer == vault::Secret::default();
    if is_empty { Err(GoFault::new("Vault's answer holds no certificate")) } else { Ok(secrets::certificate(answer)) }
}

fn optional_secret(context: &mut Context, args: Args) -> Result<Value> {
    let (path, params) = path_and_params(context, args)?;
    Ok(match context.read(Query::Vault(vault::Query::Read { path, params }))? {
        Some(Answer::Secret(secret)) => secrets::secret(&secret),
        Some(_) => NO_SECRET,
        None => Value::Unknown,
    })
}

fn list(context: &mut Context, args: Args) -> Result<Value> {
    let text = args.text(0)?;
    let path = cleaned(context, text.trim().trim_matches('/'))?;
    if path.is_empty() {
        return if text.is_empty() {
            Ok(List::nil(List::STRINGS).into())
        } else {
            Err(GoFault::new("the path is empty"))
        };
    }
    Ok(match context.read(Query::Vault(vault::Query::List { path }))? {
        Some(Answer::Names(names)) => List::strings(names.iter()).or_nil().into(),
        Some(_) => List::nil(List::STRINGS).into(),
        None => Value::Unknown,
    })
}

//! `sockaddr`, which picks among the host's addresses with a template in go-sockaddr's language.

mod address;
mod error;
mod net;
mod rfc;
mod select;

use std::sync::LazyLock;

use address::Address;
use error::unknown;
use select::{filter, sort};

use super::text;
use crate::template::go::lang::run::evaluate;
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Result, Str, Table, Value};

pub const FUNCTIONS: &[Function] = &[Function::new("sockaddr", 0, |context, args| {
    static TABLE: LazyLock<Table> = LazyLock::new(|| Table::new(&[LANGUAGE]));
    let words = (0..args.len()).map(|index| args.str(index).cloned()).collect::<Result<Vec<_>>>()?;
    let (source, dot) = ([b"{{ ", &*text::join(b" ", &words)?, b" }}"].concat(), list(all(context)));
    evaluate(context, &source, &TABLE, dot).map(Value::Str)
})
.variadic()];

const LANGUAGE: &[Function] = &[
    Function::new("GetAllInterfaces", 0, |context, _| Ok(list(all(context)))),
    Function::new("GetDefaultInterfaces", 0, |context, _| {
        let found: Vec<_> = all(context).into_iter().filter(|address| address.interface().has_default_route).collect();
        if found.is_empty() { Err(GoFault::new("no interface has a default route")) } else { Ok(list(found)) }
    }),
    Function::new("GetPrivateInterfaces", 0, |context, _| usable(context, true).map(list)),
    Function::new("GetPublicInterfaces", 0, |context, _| usable(context, false).map(list)),
    Function::new("GetPrivateIP", 0, |context, _| first_ip(&usable(context, true)?)),
    Function::new("GetPublicIP", 0, |context, _| first_ip(&usable(context, false)?)),
    Function::new("GetPrivateIPs", 0, |context, _| {
        ips(by_size(context)?.iter().filter(|address| address.net.is_private() && address.net.is_forwardable()))
    }),
    Function::new("GetPublicIPs", 0, |context, _| {
        ips(by_size(context)?.iter().filter(|found| !found.net.is_private()))
    }),
    Function::new("GetInterfaceIP", 1, |context, args| {
        let mut found = named(context, args.str(0)?)?;
        found.retain(|address| address.net.is_forwardable());
        first_ip(&sort(context, "type,size", found)?)
    }),
    Function::new("GetInterfaceIPs", 1, |context, args| {
        let found = named(context, args.str(0)?)?;
        ips(&sort(context, "type,size", found)?)
    }),
    Function::new("include", 3, |context, args| choose(context, args, true)),
    Function::new("exclude", 3, |context, args| choose(context, args, false)),
    Function::new("sort", 2, |context, args| sort(context, &args.text(0)?, addresses(args, 1)?).map(list)),
    Function::new("attr", 2, |_, args| {
        let name = args.text(0)?.to_lowercase();
        match args[1].downcast::<Address>() {
            Some(address) => address.attribute(&name).map(Value::Str),
            None => addresses(args, 1)?.first().map_or(Ok(Str::EMPTY), |first| first.attribute(&name)).map(Value::Str),
        }
    }),
    Function::new("join", 3, |_, args| join(&args.text(0)?.to_lowercase(), args.str(1)?, &addresses(args, 2)?)),
    Function::new("limit", 2, |_, args| {
        let most = usize::try_from(args.int(0)?).map_err(|_| GoFault::new("the limit can't be negative"))?;
        Ok(list(addresses(args, 1)?.into_iter().take(most)))
    }),
    Function::new("offset", 2, offset),
    Function::new("unique", 2, unique),
    Function::new("math", 3, |_, args| {
        let (operation, operand) = (args.text(0)?.to_lowercase(), args.text(1)?);
        let mut found = addresses(args, 2)?;
        for address in &mut found {
            address.net = address.net.compute(&operation, &operand)?;
        }
        Ok(list(found))
    }),
];

fn all(context: &Context) -> Vec<Address> {
    Address::all(&context.pass.inputs.host)
}

fn list(addresses: impl IntoIterator<Item = Address>) -> Value {
    List::typed("sockaddr.IfAddrs", addresses.into_iter().map(Value::object)).into()
}

fn addresses(args: Args, index: usize) -> Result<Vec<Address>> {
    let found = args.list(index).ok().and_then(|list| list.iter().map(|item| item.downcast().cloned()).collect());
    found.ok_or_else(|| args.wrong(index, "a list of addresses"))
}

fn by_size(context: &mut Context) -> Result<Vec<Address>> {
    sort(context, "type,size", all(context))
}

fn named(context: &mut Context, pattern: &Str) -> Result<Vec<Address>> {
    filter(context, "name", pattern, all(context), true)
}

/// The forwardable addresses of interfaces that are up, those of the default route first.
fn usable(context: &mut Context, private: bool) -> Result<Vec<Address>> {
    let mut found = all(context);
    found.retain(|address| {
        address.net.is_forwardable() && address.has_flag("up") && address.net.is_private() == private
    });
    sort(context, "default,type,size", found)
}

fn join<'a>(attribute: &str, separator: &[u8], addresses: impl IntoIterator<Item = &'a Address>) -> Result<Value> {
    let parts = addresses.into_iter().map(|address| address.attribute(attribute)).collect::<Result<Vec<_>>>()?;
    text::join(separator, &parts).map(Value::Str)
}

fn ips<'a>(addresses: impl IntoIterator<Item = &'a Address>) -> Result<Value> {
    join("address", b" ", addresses)
}

fn first_ip(addresses: &[Address]) -> Result<Value> {
    ips(addresses.first())
}

fn choose(context: &mut Context, args: Args, matching: bool) -> Result<Value> {
    filter(context, &args.text(0)?.to_lowercase(), args.str(1)?, addresses(args, 2)?, matching).map(list)
}

/// A negative offset counts from the end.
fn offset(_: &mut Context, args: Args) -> Result<Value> {
    let (offset, found) = (args.int(0)?, addresses(args, 1)?);
    let len = found.len() as i64;
    if !(-len..=len).contains(&offset) {
        return Err(GoFault::new(format!("the offset {offset} is past the {len} addresses")));
    }
    Ok(list(found.into_iter().skip(if offset < 0 { len + offset } else { offset } as usize)))
}

/// Only neighbours are compared, so the list should be sorted.
fn unique(_: &mut Context, args: Args) -> Result<Value> {
    let mut found = addresses(args, 1)?;
    match &*args.text(0)?.to_lowercase() {
        "address" => found.dedup_by(|a, b| a.net == b.net),
        "name" => found.dedup_by(|a, b| a.interface().name == b.interface().name),
        other if !found.is_empty() => return Err(unknown("key", other, "address and name")),
        _ => {}
    }
    Ok(list(found))
}

//! Filters and sorts addresses.

use std::cmp::Ordering;
use std::net::IpAddr;

use ipnet::IpNet;

use super::address::Address;
use super::error::unknown;
use super::net::Net;
use super::rfc;
use crate::template::go::lang::limits::check_items;
use crate::template::go::lang::{Context, GoFault, Result, Str};
use crate::template::go::lib::regexes::with_pattern;

const SELECTORS: &str = "address, flags, name, network, port, rfc, size and type";
const FLAGS: &str = "broadcast, down, forwardable, global unicast, interface-local multicast, link-local multicast, \
                     link-local unicast, loopback, multicast, point-to-point, unspecified and up";

/// The addresses that match `wanted`, or those that don't. As in go-sockaddr, each of several alternatives for a
/// network, an RFC or a type is applied alone and the results are strung together, so an address can come twice.
pub fn filter(
    context: &mut Context,
    selector: &str,
    wanted: &Str,
    mut addresses: Vec<Address>,
    matching: bool,
) -> Result<Vec<Address>> {
    let text = wanted.text().to_lowercase();
    if matches!(selector, "network" | "rfc" | "rfcs" | "type" | "flag" | "flags") {
        let tests = text.split('|').count().saturating_mul(addresses.len().max(1));
        check_items(tests)?;
        context.spend(8 * tests)?;
    }
    match selector {
        "address" | "name" | "port" => {
            let attribute = if selector == "address" { "string" } else { selector };
            return with_pattern(context, wanted, |pattern, spend| {
                let mut kept = Vec::new();
                for address in addresses {
                    if pattern.is_match(&address.attribute(attribute)?, spend)? == matching {
                        kept.push(address);
                    }
                }
                Ok(kept)
            });
        }
        "flag" | "flags" => {
            let flags = Flags::parse(&text)?;
            addresses.retain(|address| flags.accept(address) == matching);
        }
        "size" => {
            let fits = |size: &u8| addresses.iter().all(|address| *size <= address.net.width());
            let size = text.parse().ok().filter(fits).ok_or_else(|| {
                GoFault::new("the size must be a prefix length that every address can have")
                    .detail(format_args!("{wanted:?}"))
            })?;
            addresses.retain(|address| (address.net.prefix() == size) == matching);
        }
        "type" => {
            let kinds = text.split('|').map(families).collect::<Result<Vec<_>>>()?;
            let copies = |address: &Address| {
                kinds.iter().filter(|widths| widths.contains(&address.net.width()) == matching).count()
            };
            return Ok(addresses.iter().flat_map(|address| vec![address.clone(); copies(address)]).collect());
        }
        "network" | "rfc" | "rfcs" => {
            let mut kept = Vec::new();
            for alternative in text.split('|') {
                let blocks = blocks(selector, alternative)?;
                let is_inside = |address: &Address| blocks.iter().any(|block| block.contains(&address.net.0));
                kept.extend(addresses.iter().filter(|address| is_inside(address) == matching).cloned());
            }
            return Ok(kept);
        }
        _ => return Err(unknown("selector", selector, SELECTORS)),
    }
    Ok(addresses)
}

/// The widths of the addresses of a type.
fn families(name: &str) -> Result<&'static [u8]> {
    match name {
        "ip" => Ok(&[32, 128]),
        "ipv4" => Ok(&[32]),
        "ipv6" => Ok(&[128]),
        "unix" => Ok(&[]),
        _ => Err(unknown("type", name, "ip, ipv4, ipv6 and unix")),
    }
}

fn blocks(selector: &str, text: &str) -> Result<Vec<IpNet>> {
    let (blocks, cause) = match selector {
        "network" => (Net::parse(text).map(|net| vec![net.0]), "this is not an IP address or a network"),
        _ => (text.parse().ok().and_then(rfc::blocks), "no addresses are known for this RFC"),
    };
    blocks.ok_or_else(|| GoFault::new(cause).detail(format_args!("{text:?}")))
}

/// An address passes if its interface has all of the interface's flags, or it has any of the address's.
#[derive(Default)]
struct Flags<'a> {
    of_interface: Option<Vec<&'a str>>,
    of_address: Vec<fn(Net) -> bool>,
}

impl<'a> Flags<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut flags = Self::default();
        for name in text.split('|') {
            let test = address_test(name);
            flags.of_address.extend(test);
            match name {
                "up" | "broadcast" | "loopback" | "multicast" => flags.of_interface.get_or_insert_default().push(name),
                "point-to-point" => flags.of_interface.get_or_insert_default().push("pointtopoint"),
                // It only takes back an `up`, so alone it passes everything.
                "down" => flags.of_interface.get_or_insert_default().retain(|flag| *flag != "up"),
                _ if test.is_none() => return Err(unknown("flag", name, FLAGS)),
                _ => {}
            }
            if let Some(names) = &mut flags.of_interface {
                names.sort_unstable();
                names.dedup();
            }
        }
        Ok(flags)
    }

    fn accept(&self, address: &Address) -> bool {
        self.of_interface.as_ref().is_some_and(|flags| flags.iter().all(|flag| address.has_flag(flag)))
            || self.of_address.iter().any(|test| test(address.net))
    }
}

fn address_test(name: &str) -> Option<fn(Net) -> bool> {
    Some(match name {
        "forwardable" => Net::is_forwardable,
        "loopback" => |net| net.ip().is_loopback(),
        "multicast" => |net| net.ip().is_multicast(),
        "unspecified" => |net| net.ip().is_unspecified(),
        "link-local unicast" => is_link_local,
        "interface-local multicast" => |net| multicast_scope(net) == Some(1),
        "link-local multicast" => |net| multicast_scope(net) == Some(2),
        "global unicast" => |net| {
            let ip = net.ip();
            let is_broadcast = ip == IpAddr::from([255; 4]);
            !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(net) || is_broadcast)
        },
        _ => return None,
    })
}

fn is_link_local(net: Net) -> bool {
    match net.ip() {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

fn multicast_scope(net: Net) -> Option<u8> {
    match net.ip() {
        IpAddr::V4(ip) => ip.octets().starts_with(&[224, 0, 0]).then_some(2),
        IpAddr::V6(ip) => ip.is_multicast().then_some(ip.octets()[1] & 15),
    }
}

type Comparison = fn(&Address, &Address) -> Ordering;

/// Addresses of two families have no order by address or by size.
fn comparison(key: &str) -> Result<Comparison> {
    Ok(match key {
        "address" => {
            |a, b| if a.net.width() == b.net.width() { a.net.0.addr().cmp(&b.net.0.addr()) } else { Ordering::Equal }
        }
        "size" => {
            |a, b| if a.net.width() == b.net.width() { a.net.prefix().cmp(&b.net.prefix()) } else { Ordering::Equal }
        }
        "default" => |a, b| b.interface().has_default_route.cmp(&a.interface().has_default_route),
        "name" => |a, b| a.interface().name.cmp(&b.interface().name),
        "port" => |_, _| Ordering::Equal,
        // go-sockaddr takes an address of the other family for a public one.
        "private" => |a, b| (a.net.width() == b.net.width() && b.net.is_private()).cmp(&a.net.is_private()),
        "type" => |a, b| a.net.width().cmp(&b.net.width()),
        _ => return Err(unknown("key", key, "address, default, name, port, private, size and type")),
    })
}

/// The comparisons make no total order, so the result depends on the method. Go sorts short lists by insertion too.
pub fn sort(context: &mut Context, keys: &str, mut addresses: Vec<Address>) -> Result<Vec<Address>> {
    let read = |key: &str| {
        let key = key.trim();
        let sought = if key.starts_with('-') { Ordering::Greater } else { Ordering::Less };
        Ok((comparison(key.strip_prefix(['+', '-']).unwrap_or(key))?, sought))
    };
    check_items(keys.len())?;
    let keys = keys.to_lowercase().split(',').map(read).collect::<Result<Vec<_>>>()?;
    let is_before = |a: &Address, b: &Address| {
        let mut orders = keys.iter().map(|(compare, sought)| (compare(a, b), *sought));
        orders.find(|(order, _)| order.is_ne()).is_some_and(|(order, sought)| order == sought)
    };
    for next in 1..addresses.len() {
        let passed = addresses[..next].iter().rev().take_while(|earlier| is_before(&addresses[next], earlier)).count();
        addresses[next - passed..=next].rotate_right(1);
        context.spend((1 + passed) * keys.len())?;
    }
    Ok(addresses)
}

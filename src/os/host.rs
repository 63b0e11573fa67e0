//! Facts of the machine that templates may read.

use std::fs;
use std::net::IpAddr;
use std::sync::LazyLock;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{LinkAddr, SockaddrStorage};

use crate::model::CollectSorted;
use crate::template::{Host, Interface};

const FLAGS: [(InterfaceFlags, &str); 6] = [
    (InterfaceFlags::IFF_UP, "up"),
    (InterfaceFlags::IFF_BROADCAST, "broadcast"),
    (InterfaceFlags::IFF_LOOPBACK, "loopback"),
    (InterfaceFlags::IFF_POINTOPOINT, "pointtopoint"),
    (InterfaceFlags::IFF_MULTICAST, "multicast"),
    (InterfaceFlags::IFF_RUNNING, "running"),
];

/// What can't be read, as in a sandbox, is left out.
pub fn read() -> Host {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    Host {
        env: std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect_sorted(),
        interfaces: LazyLock::new(Box::new(interfaces)),
        zone: LazyLock::new(Box::new(|| jiff::tz::TimeZone::try_system().ok())),
    }
}

fn interfaces() -> Vec<Interface> {
    let default = default_interface();
    let all: Vec<_> = getifaddrs().into_iter().flatten().collect();
    let links: Vec<_> =
        all.iter().filter_map(|found| Some((&*found.interface_name, *found.address?.as_link_addr()?))).collect();
    let mut interfaces: Vec<_> = all.iter().filter_map(|found| interface(found, &links, default.as_deref())).collect();
    interfaces.sort_by_key(|interface| interface.index);
    interfaces
}

fn interface(found: &InterfaceAddress, links: &[(&str, LinkAddr)], default: Option<&str>) -> Option<Interface> {
    let address = ip(&found.address?)?;
    let prefix_length = match ip(&found.netmask?)? {
        IpAddr::V4(mask) => mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().count_ones(),
    };
    // An address with a label, such as `eth0:1`, belongs to the interface before the colon.
    let name = found.interface_name.split(':').next()?.to_owned();
    let link = links.iter().find(|(known, _)| *known == name).map(|(_, link)| link);
    let mtu = fs::read_to_string(format!("/sys/class/net/{name}/mtu")).ok().and_then(|mtu| mtu.trim().parse().ok());
    Some(Interface {
        index: link.map_or(0, |link| link.ifindex() as u32),
        mtu: mtu.unwrap_or(0),
        hardware_address: link.and_then(LinkAddr::addr).filter(|bytes| *bytes != [0; 6]),
        has_default_route: default == Some(&name),
        name,
        address,
        prefix_length: prefix_length as u8,
        flags: FLAGS.iter().filter(|(flag, _)| found.flags.contains(*flag)).map(|(_, name)| *name).collect(),
    })
}

fn ip(address: &SockaddrStorage) -> Option<IpAddr> {
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

fn default_interface() -> Option<String> {
    let table = |name| fs::read_to_string(name).unwrap_or_default();
    best_default(&table("/proc/net/route"), v4_default)
        .or_else(|| best_default(&table("/proc/net/ipv6_route"), v6_default))
}

/// The metric and interface of a row of a routing table, if it is a default route.
type RowReader = for<'a> fn(&[&'a str]) -> Option<(u32, &'a str)>;

fn best_default(table: &str, read_row: RowReader) -> Option<String> {
    let routes = table.lines().filter_map(|line| read_row(&line.split_whitespace().collect::<Vec<_>>()));
    routes.min_by_key(|(metric, _)| *metric).map(|(_, name)| name.to_owned())
}

fn v4_default<'a>(row: &[&'a str]) -> Option<(u32, &'a str)> {
    match *row {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] if name != "*" => Some((metric.parse().ok()?, name)),
        _ => None,
    }
}

fn v6_default<'a>(row: &[&'a str]) -> Option<(u32, &'a str)> {
    match *row {
        // The kernel lists its "unreachable" default under `lo`.
        [_, "00", _, _, _, metric, _, _, _, name] if name != "lo" => {
            Some((u32::from_str_radix(metric, 16).ok()?, name))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loopback_address_is_listed_with_its_prefix_and_flags() {
        let host = read();
        let loopback = host.interfaces.iter().find(|found| found.address == IpAddr::from([127, 0, 0, 1])).unwrap();
        assert_eq!((loopback.prefix_length, loopback.has_default_route), (8, false));
        assert_eq!(loopback.flags, ["up", "loopback", "running"]);
    }

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let v4 = "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
                  wlan0 00000000 0100000A 0003 0 0 600 00000000 0 0 0\n\
                  tun0 00000000 0100000A 0003 0 0 0 00000080 0 0 0\n\
                  eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0\n";
        assert_eq!(best_default(v4, v4_default).as_deref(), Some("eth0"));
        let v6 = "0 00 0 00 0 00000000 1 0 00200200 lo\n0 00 0 00 fe80 00000400 1 0 00000003 eth1\n";
        assert_eq!(best_default(v6, v6_default).as_deref(), Some("eth1"));
    }
}

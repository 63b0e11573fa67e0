//! On a host with more kinds of address than the corpus is likely to meet.

use super::*;
use crate::template::{Host, Interface};

const ADDRESSES: [(&str, &str, u8); 9] = [
    ("lo", "127.0.0.1", 8),
    ("docker0", "172.17.0.1", 16),
    ("eth0", "10.1.2.3", 24),
    ("eth0", "10.9.0.1", 16),
    ("eth0", "fd00::3", 64),
    ("eth0", "fe80::3", 64),
    ("eth1", "2600:1::5", 48),
    ("eth1", "93.184.0.5", 29),
    ("idle0", "192.168.0.1", 8),
];

fn evaluate(addresses: &[(&str, &str, u8)], pipeline: &str) -> Rendered {
    let interface = |&(name, address, prefix_length): &(&str, &str, u8)| Interface {
        name: name.to_owned(),
        address: address.parse().unwrap(),
        prefix_length,
        flags: if name == "idle0" { vec![] } else { vec!["up"] },
        has_default_route: name == "eth0",
        index: 1,
        mtu: 1500,
        hardware_address: None,
    };
    let interfaces = addresses.iter().map(interface).collect();
    let host = Arc::new(Host { interfaces: std::sync::LazyLock::new(Box::new(move || interfaces)), ..Host::default() });
    template(&format!("{{{{ sockaddr `{pipeline}` }}}}"), GoOptions::default())
        .render(&Inputs { host, ..Inputs::default() })
}

#[track_caller]
fn gives(pipeline: &str, expected: &str) {
    assert_eq!(printed(evaluate(&ADDRESSES, pipeline)), expected);
}

#[test]
fn the_private_address_is_the_default_routes_on_its_widest_network() {
    gives("GetPrivateIP", "10.9.0.1");
    gives(r#"GetPrivateInterfaces | join "address" " ""#, "10.9.0.1 10.1.2.3 fd00::3 172.17.0.1");
    gives("GetPrivateIPs", "172.17.0.1 10.9.0.1 10.1.2.3 fd00::3");
}

#[test]
fn a_public_address_is_ipv4_first_and_on_an_interface_that_is_up() {
    gives(r#"GetPublicInterfaces | join "address" " ""#, "93.184.0.5 2600:1::5");
    // Its network reaches beyond the private block.
    gives("GetPublicIPs", "192.168.0.1 93.184.0.5 2600:1::5");
}

#[test]
fn the_default_interfaces_are_those_of_the_default_route() {
    gives(r#"GetDefaultInterfaces | unique "name" | join "name" " ""#, "eth0");
    gives(r#". | sort "-default" | offset -1 | attr "address""#, "fe80::3");
    assert!(failure(evaluate(&ADDRESSES[..2], "GetDefaultInterfaces")).contains("no interface has a default route"));
}

#[test]
fn a_host_with_no_address_gives_empty_text() {
    assert_eq!(printed(evaluate(&[], r#"print GetPrivateIP GetPublicIPs (GetInterfaceIP ".") (attr "name" .)"#)), "");
}

#[test]
fn the_widest_and_narrowest_networks_do_not_overflow() {
    let edges = [("a", "0.0.0.0", 0), ("a", "255.255.255.255", 32), ("a", "ffff::", 0), ("a", "::", 128)];
    let all =
        |attribute: &str| printed(evaluate(&edges, &format!(r#". | math "network" "-1" | join "{attribute}" " ""#)));
    assert_eq!(all("size"), "4294967296 1 340282366920938463463374607431768211456 1");
    assert_eq!(all("first_usable"), "0.0.0.1 255.255.255.255 :: ::");
}

#[test]
fn a_mistake_lists_what_would_do() {
    assert!(failure(evaluate(&ADDRESSES, r#". | include "nmae" "a""#)).contains("address, flags, name"));
}

//! The address blocks that go-sockaddr ascribes to each RFC. In places it is wider than the RFC, and so is this.

use std::sync::LazyLock;

use ipnet::IpNet;

const PRIVATE_USE: &str = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16";
const DOCUMENTATION: &str = "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24";
const THIS_HOST: &str = "0.0.0.0/8 127.0.0.0/8";
const LINK_LOCAL: &str = "169.254.0.0/16";
const BENCHMARKS: &str = "198.18.0.0/15";
const MULTICAST: &str = "224.0.0.0/4";
const RESERVED: &str = "240.0.0.0/4";
const MAPPED: &str = "::ffff:0:0/96";
/// What RFC 6890 says a router must not forward, as far as go-sockaddr follows it.
const LOCAL_ONLY: [&str; 6] = [
    THIS_HOST,
    LINK_LOCAL,
    DOCUMENTATION,
    RESERVED,
    MAPPED,
    "192.0.0.0/24 ::/128 ::1/128 2001:10::/28 2001:db8::/32 fe80::/10",
];

pub static NOT_FORWARDED: LazyLock<Vec<IpNet>> = LazyLock::new(|| parse(&LOCAL_ONLY));
pub static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let forwarded = "100.64.0.0/10 192.88.99.0/24 64:ff9b::/96 100::/64 2001::/16 2002::/16 fc00::/7";
    [parse(&LOCAL_ONLY), parse(&[PRIVATE_USE, BENCHMARKS, forwarded])].concat()
});

fn parse(lists: &[&str]) -> Vec<IpNet> {
    lists.iter().flat_map(|list| list.split(' ')).filter_map(|block| block.parse().ok()).collect()
}

pub fn blocks(rfc: u32) -> Option<Vec<IpNet>> {
    Some(parse(match rfc {
        919 => &["255.255.255.255/32"],
        1112 | 3171 => &[MULTICAST],
        1122 => &[THIS_HOST],
        1918 => &[PRIVATE_USE],
        2544 => &[BENCHMARKS],
        2765 | 4038 => &[MAPPED],
        2928 => &["2001::/16"],
        3056 => &["2002::/16"],
        3068 => &["192.88.99.0/24 2002:c058:6301::/120"],
        3330 => &[THIS_HOST, PRIVATE_USE, LINK_LOCAL, BENCHMARKS, MULTICAST, RESERVED, "192.0.2.0/24 192.88.99.0/24"],
        3849 => &["2001:db8::/32"],
        3927 => &[LINK_LOCAL],
        4193 => &["fc00::/7"],
        4291 => &[MAPPED, "::/96 fe80::/10 fec0::/10 ff00::/8"],
        4380 => &["2001::/32"],
        4773 => &["2001::/23"],
        4843 => &["2001:10::/28"],
        5180 => &["2001:200::/48"],
        5735 => &[DOCUMENTATION, BENCHMARKS],
        5737 => &[DOCUMENTATION],
        6052 => &["64:ff9b::/96"],
        6333 | 7335 => &["192.0.0.0/29"],
        6598 => &["100.64.0.0/10"],
        6666 => &["100::/64"],
        6890 => return Some(SPECIAL.clone()),
        u32::MAX => &LOCAL_ONLY,
        _ => return None,
    }))
}

//! An IP address with the length of its network's prefix.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::error::unknown;
use super::rfc;
use crate::template::go::lang::{GoFault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Net(pub IpNet);

fn bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl Net {
    /// A prefix that is too long is the whole address.
    pub fn new(ip: IpAddr, prefix: u8) -> Self {
        Self(IpNet::new(ip, prefix).unwrap_or_else(|_| ip.into()))
    }

    /// An address, with or without a prefix length. No name is looked up.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.replace(['[', ']'], "");
        if text.contains('/') { text.parse().ok() } else { text.parse::<IpAddr>().ok().map(IpNet::from) }.map(Self)
    }

    pub fn ip(self) -> IpAddr {
        self.0.addr().to_canonical()
    }

    pub fn prefix(self) -> u8 {
        self.0.prefix_len()
    }

    /// 32 or 128.
    pub fn width(self) -> u8 {
        self.0.max_prefix_len()
    }

    pub fn is_v4(self) -> bool {
        self.0.addr().is_ipv4()
    }

    /// The address of this family that has the lowest of `bits`.
    fn address(self, bits: u128) -> IpAddr {
        if self.is_v4() { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).into() }
    }

    /// Whether it has any special purpose: to go-sockaddr, a loopback address is private too.
    pub fn is_private(self) -> bool {
        rfc::SPECIAL.iter().any(|block| block.contains(&self.0))
    }

    pub fn is_forwardable(self) -> bool {
        !rfc::NOT_FORWARDED.iter().any(|block| block.contains(&self.0))
    }

    pub fn attribute(self, name: &str) -> Option<String> {
        let (net, ip) = (self.0, |ip: IpAddr| ip.to_canonical().to_string());
        let (number, width) = (bits(net.addr()), usize::from(self.width()));
        Some(match name {
            "address" | "host" => ip(net.addr()),
            "network" => ip(net.network()),
            "netmask" => ip(net.netmask()),
            "first_usable" => ip(net.hosts().next()?),
            "last_usable" => ip(net.hosts().next_back()?),
            "broadcast" if self.is_v4() => ip(net.broadcast()),
            "mask_bits" => self.prefix().to_string(),
            "size" => (num_bigint::BigUint::from(bits(net.hostmask())) + 1u32).to_string(),
            "binary" => format!("{number:0width$b}"),
            "hex" => format!("{number:00$x}", width / 4),
            "octets" => number.to_be_bytes().map(|octet| octet.to_string())[16 - width / 8..].join(" "),
            "uint32" if self.is_v4() => number.to_string(),
            "uint128" if !self.is_v4() => number.to_string(),
            "port" => "0".to_owned(),
            "type" => if self.is_v4() { "IPv4" } else { "IPv6" }.to_owned(),
            "string" => self.to_string(),
            _ => return None,
        })
    }

    /// go-sockaddr's `math`. An `address` wraps around all addresses, and a `network` around its own.
    pub fn compute(self, operation: &str, operand: &str) -> Result<Self> {
        let invalid =
            |wanted| GoFault::new(format!("the operand must be {wanted}")).detail(format_args!("{operand:?}"));
        let signed = || {
            let fits = |number: &i64| !self.is_v4() || (-1 << 32..1 << 32).contains(number);
            let number = operand.parse().ok().filter(|number| operand.starts_with(['+', '-']) && fits(number));
            number.map(i128::from).ok_or_else(|| invalid("a number with a sign, such as \"+1\""))
        };
        let at = |bits| Self::new(self.address(bits), self.prefix());
        Ok(match operation {
            "address" => at(bits(self.0.addr()).wrapping_add_signed(signed()?)),
            "network" => at(bits(self.0.network()) | (signed()? as u128 & bits(self.0.hostmask()))),
            "mask" => {
                let prefix = operand.parse().ok().filter(|_| !operand.starts_with('+'));
                let masked = prefix.and_then(|prefix| IpNet::new(self.0.addr(), prefix).ok());
                let masked = masked.ok_or_else(|| invalid("a prefix length that the address can have"))?;
                Self::new(masked.network(), masked.prefix_len().min(self.prefix()))
            }
            _ => return Err(unknown("operation", operation, "address, network and mask")),
        })
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.prefix() == self.width() { self.ip().fmt(f) } else { write!(f, "{}/{}", self.ip(), self.prefix()) }
    }
}

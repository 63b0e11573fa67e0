//! An IP address with the length of its network's prefix.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{rfc, unknown};
use crate::template::go::{Fault, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Net {
    pub bits: u128,
    pub prefix: u32,
    /// 32 or 128.
    pub width: u32,
}

impl Net {
    pub fn new(ip: IpAddr, prefix: u32) -> Self {
        let (bits, width) = match ip {
            IpAddr::V4(ip) => (ip.to_bits().into(), 32),
            IpAddr::V6(ip) => (ip.to_bits(), 128),
        };
        Self { bits, prefix: prefix.min(width), width }
    }

    /// An address, with or without a prefix length. No name is looked up.
    pub fn parse(text: &str) -> Option<Self> {
        let (ip, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        let host = Self::new(ip.trim_start_matches('[').trim_end_matches(']').parse().ok()?, u32::MAX);
        let prefix = prefix.map_or(Some(host.width), |prefix| prefix.parse().ok())?;
        (prefix <= host.width).then_some(Self { prefix, ..host })
    }

    pub fn ip(self) -> IpAddr {
        self.ip_of(self.bits)
    }

    fn ip_of(self, bits: u128) -> IpAddr {
        if self.is_v4() { Ipv4Addr::from_bits(bits as u32).into() } else { Ipv6Addr::from_bits(bits).to_canonical() }
    }

    pub fn is_v4(self) -> bool {
        self.width == 32
    }

    fn all_ones(self) -> u128 {
        u128::MAX >> (128 - self.width)
    }

    /// The bits that tell the network's hosts apart.
    fn host_mask(self) -> u128 {
        self.all_ones().checked_shr(self.prefix).unwrap_or(0)
    }

    fn first(self) -> u128 {
        self.bits & !self.host_mask()
    }

    fn last(self) -> u128 {
        self.bits | self.host_mask()
    }

    /// Whether all of the other's network lies in this one.
    pub fn contains(self, other: Self) -> bool {
        self.width == other.width && self.first() <= other.first() && other.last() <= self.last()
    }

    /// Whether it has any special purpose: to go-sockaddr, a loopback address is private too.
    pub fn is_private(self) -> bool {
        rfc::SPECIAL.iter().any(|block| block.contains(self))
    }

    pub fn is_forwardable(self) -> bool {
        !rfc::NOT_FORWARDED.iter().any(|block| block.contains(self))
    }

    pub fn attribute(self, name: &str) -> Option<String> {
        let ip = |bits| self.ip_of(bits).to_string();
        let (width, reserved) = (self.width as usize, u128::from(self.is_v4() && self.prefix < 31));
        Some(match name {
            "address" | "host" => ip(self.bits),
            "network" => ip(self.first()),
            "netmask" => ip(self.all_ones() ^ self.host_mask()),
            "first_usable" => ip(self.first() + reserved),
            "last_usable" => ip(self.last() - reserved),
            "broadcast" if self.is_v4() => ip(self.last()),
            "mask_bits" => self.prefix.to_string(),
            "size" => (num_bigint::BigUint::from(self.host_mask()) + 1u32).to_string(),
            "binary" => format!("{:0width$b}", self.bits),
            "hex" => format!("{:01$x}", self.bits, width / 4),
            "octets" => self.bits.to_be_bytes().map(|octet| octet.to_string())[16 - width / 8..].join(" "),
            "uint32" if self.is_v4() => self.bits.to_string(),
            "uint128" if !self.is_v4() => self.bits.to_string(),
            "port" => "0".to_owned(),
            "type" => if self.is_v4() { "IPv4" } else { "IPv6" }.to_owned(),
            "string" => self.to_string(),
            _ => return None,
        })
    }

    /// go-sockaddr's `math`. An `address` wraps around all addresses, and a `network` around its own.
    pub fn compute(self, operation: &str, operand: &str) -> Result<Self> {
        let invalid = |wanted| Fault::new(format!("the operand must be {wanted}")).detail(format_args!("{operand:?}"));
        let signed = || {
            let fits = |number: &i64| !self.is_v4() || (-1 << 32..1 << 32).contains(number);
            let number = operand.parse().ok().filter(|number| operand.starts_with(['+', '-']) && fits(number));
            number.map(i128::from).ok_or_else(|| invalid("a number with a sign, such as \"+1\""))
        };
        Ok(match operation {
            "address" => Self { bits: self.bits.wrapping_add_signed(signed()?) & self.all_ones(), ..self },
            "network" => Self { bits: self.first() | (signed()? as u128 & self.host_mask()), ..self },
            "mask" => {
                let prefix = operand.parse().ok().filter(|prefix| *prefix <= self.width && !operand.starts_with('+'));
                let prefix = prefix.ok_or_else(|| invalid("a prefix length that the address can have"))?;
                Self { bits: Self { prefix, ..self }.first(), prefix: prefix.min(self.prefix), ..self }
            }
            _ => return Err(unknown("operation", operation, "address, network and mask")),
        })
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.prefix == self.width { self.ip().fmt(f) } else { write!(f, "{}/{}", self.ip(), self.prefix) }
    }
}

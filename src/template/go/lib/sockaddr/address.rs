//! An address together with its interface, as a `sockaddr` template sees it.

use std::sync::Arc;

use super::error::unknown;
use super::net::Net;
use crate::template::go::lang::value::record;
use crate::template::go::lang::{Args, Object, Result, Str, Value, format};
use crate::template::{Host, Interface};

const ATTRIBUTES: &str = "address, binary, first_usable, flags, hex, host, last_usable, mask_bits, name, netmask, \
                          network, octets, port, size, string, type, IPv4's broadcast and uint32, and IPv6's uint128";

#[derive(Clone)]
pub struct Address {
    pub net: Net,
    host: Arc<Host>,
    position: usize,
}

impl Address {
    pub fn all(host: &Arc<Host>) -> Vec<Self> {
        let address = |(position, found): (usize, &Interface)| Self {
            net: Net::new(found.address, found.prefix_length),
            host: Arc::clone(host),
            position,
        };
        host.interfaces.iter().enumerate().map(address).collect()
    }

    pub fn interface(&self) -> &Interface {
        &self.host.interfaces[self.position]
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.interface().flags.contains(&flag)
    }

    pub fn attribute(&self, name: &str) -> Result<Str> {
        let Interface { name: interface, flags, .. } = self.interface();
        match name {
            "name" => Ok(interface.into()),
            "flags" => Ok(if flags.is_empty() { "0".into() } else { flags.join("|").into() }),
            _ => self.net.attribute(name).map(Str::from).ok_or_else(|| unknown("attribute", name, ATTRIBUTES)),
        }
    }

    fn link(&self) -> Option<Value> {
        let found = self.interface();
        let octets = found.hardware_address.map(|octets| octets.map(|octet| format!("{octet:02x}")).join(":"));
        let link = record!("net.Interface" {
            Index: found.index as usize,
            MTU: found.mtu as usize,
            Name: &found.name,
            HardwareAddr: octets.unwrap_or_default(),
            Flags: self.attribute("flags").ok()?,
        });
        Some(link.into())
    }
}

impl Object for Address {
    fn type_name(&self) -> &'static str {
        "sockaddr.IfAddr"
    }

    fn fields(&self) -> &'static [&'static str] {
        &["SockAddr", "Interface"]
    }

    fn field(&self, name: &str) -> Option<Value> {
        match name {
            "SockAddr" => Some(Value::object(self.net)),
            "Interface" => self.link(),
            _ => self.link()?.as_object()?.field(name),
        }
    }

    fn call(&self, host: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        match name {
            "Attr" => Some(args.exactly(1).and_then(|args| self.attribute(&args.text(0)?)).map(Value::Str)),
            "Type" => self.net.call(host, name, args),
            _ => None,
        }
    }

    fn string(&self) -> Option<Str> {
        format::print(&[Value::object(self.net), self.link()?]).ok()
    }
}

impl Object for Net {
    fn type_name(&self) -> &'static str {
        if self.is_v4() { "sockaddr.IPv4Addr" } else { "sockaddr.IPv6Addr" }
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        let net = |attribute, prefix: u8| {
            let found = Self::parse(&self.attribute(attribute)?)?;
            Some(Value::object(Self::new(found.ip(), prefix)))
        };
        let value = match name {
            "Type" => self.attribute("type")?.into(),
            "NetIP" => self.attribute("address")?.into(),
            "AddressBinString" => self.attribute("binary")?.into(),
            "AddressHexString" => self.attribute("hex")?.into(),
            "Maskbits" => Value::int(self.prefix().into()),
            "Network" => net("network", self.prefix())?,
            "Host" => net("host", self.width())?,
            "FirstUsable" => net("first_usable", self.width())?,
            "LastUsable" => net("last_usable", self.width())?,
            "Broadcast" => net("broadcast", self.width())?,
            _ => return None,
        };
        Some(args.exactly(0).map(|_| value))
    }

    fn string(&self) -> Option<Str> {
        Some(self.to_string().into())
    }
}

//! An instance of a service.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::{Labels, Status, consul, nomad};

/// One instance of a service, the same from Consul and Nomad. `node` and `id` together identify it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub id: CompactString,
    pub name: CompactString,
    pub node: CompactString,
    /// The node's address when the service gives none.
    pub address: CompactString,
    pub port: u16,
    /// Sorted.
    pub tags: Vec<String>,
    pub meta: Labels,
    pub status: Status,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Consul(consul::Details),
    Nomad(Box<nomad::Details>),
}

impl Default for Origin {
    fn default() -> Self {
        Self::Consul(consul::Details::default())
    }
}

impl Origin {
    /// Names where it differs from `other`.
    pub fn differing_part(&self, other: &Self) -> &'static str {
        match (self, other) {
            (Self::Consul(own), Self::Consul(other)) if own.node != other.node => "node",
            (Self::Consul(own), Self::Consul(other)) if own.checks != other.checks => "checks",
            (Self::Consul(own), Self::Consul(other)) if own.weights != other.weights => "weights",
            _ => "details",
        }
    }
}

impl Instance {
    /// A copy with the status and checks of `healthy`, so that a template that prints them sees no flap either.
    pub fn with_health_of(&self, healthy: &Self) -> Self {
        let mut instance = Self { status: healthy.status, ..self.clone() };
        if let (Origin::Consul(details), Origin::Consul(before)) = (&mut instance.origin, &healthy.origin) {
            details.checks.clone_from(&before.checks);
            if let (Some(entry), Some(before)) = (&mut details.entry, &before.entry)
                && let Some((name, checks)) = before.0.get_key_value(consul::Entry::CHECKS)
            {
                entry.0.insert(name.clone(), checks.clone());
            }
        }
        instance
    }

    /// What a list is sorted by, unless that is distance.
    pub fn order(&self) -> (&str, &str) {
        match self.origin {
            Origin::Consul(_) => (&self.node, &self.id),
            Origin::Nomad(_) => (&self.id, &self.node),
        }
    }

    /// Consul compares tags in any letter case; Nomad's are compared exactly.
    pub fn has_tags(&self, wanted: &[String]) -> bool {
        let any_case = matches!(self.origin, Origin::Consul(_));
        let same = |a: &str, b: &str| a == b || (any_case && a.eq_ignore_ascii_case(b));
        wanted.iter().all(|wanted| self.tags.iter().any(|tag| same(tag, wanted)))
    }

    /// `address:port`, with an IPv6 address in brackets.
    pub fn endpoint(&self) -> String {
        if self.address.contains(':') && !self.address.starts_with('[') {
            format!("[{}]:{}", self.address, self.port)
        } else {
            format!("{}:{}", self.address, self.port)
        }
    }
}

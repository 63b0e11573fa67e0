//! The namespace and region of a request.

use std::fmt;

use super::decode::Registration;
use crate::client::Request;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub namespace: String,
    /// Unset: the region of the agent that is asked.
    pub region: Option<String>,
}

impl Location {
    pub fn of(region: Option<&str>, registration: &Registration) -> Self {
        Self { namespace: registration.namespace.clone(), region: region.map(str::to_owned) }
    }

    pub fn apply(&self, request: Request) -> Request {
        request.query("namespace", &self.namespace).query_if("region", self.region.as_ref())
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "namespace {}", self.namespace)?;
        self.region.as_ref().map_or(Ok(()), |region| write!(f, " of region {region}"))
    }
}

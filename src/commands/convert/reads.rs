//! What a template reads, in any branch, as far as that decides whether it can move.

use std::collections::BTreeSet;

use crate::model::{Query, Server, consul, nomad};
use crate::template::Inspection;

#[derive(Default)]
pub struct BlockReads {
    /// For people.
    pub lookups: Vec<String>,
    pub servers: BTreeSet<Server>,
    pub services: bool,
    pub secrets: bool,
    pub nomad_variables: bool,
    /// The Nomad services of which it sees only the healthy instances.
    pub checked_services: Vec<String>,
}

impl BlockReads {
    pub fn of(inspection: &Inspection) -> Self {
        let mut reads = Self::default();
        for query in &inspection.reads {
            reads.lookups.push(query.to_string());
            reads.servers.insert(query.server());
            reads.secrets |= query.is_secret();
            match query {
                Query::Consul(query) => {
                    reads.services |= matches!(query.item, consul::Item::Service { .. } | consul::Item::Services);
                }
                Query::Nomad(query) => match &query.item {
                    nomad::Item::Service { name, select } => {
                        reads.services = true;
                        reads.checked_services.extend((!select.statuses.is_any()).then(|| name.clone()));
                    }
                    nomad::Item::Services => reads.services = true,
                    _ => reads.nomad_variables = true,
                },
                _ => {}
            }
        }
        for function in inspection.computed.iter().map(|(function, _)| &**function).collect::<BTreeSet<_>>() {
            reads.lookups.push(format!("{function} ..."));
            reads.servers.insert(match function {
                "secret" | "secrets" | "pkiCert" => Server::Vault,
                "file" | "plugin" => Server::Local,
                _ if function.starts_with("nomad") => Server::Nomad,
                _ => Server::Consul,
            });
            reads.services |= matches!(function, "service" | "services" | "connect" | "nomadService" | "nomadServices");
            reads.secrets |= matches!(function, "secret" | "pkiCert" | "caLeaf" | "nomadVar" | "nomadVarExists");
            reads.nomad_variables |= function.starts_with("nomadVar");
        }
        reads
    }
}

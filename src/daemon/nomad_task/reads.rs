//! What a Nomad job's template block reads and calls, in any branch.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::config::{self, ConfigRequest, Mode, hcl};
use crate::daemon::inspect::inspect;
use crate::model::{CollectSorted, Query, Server, Vars, consul, nomad};
use crate::template::Inspection;

#[derive(Default)]
pub struct BlockReads {
    /// For people.
    pub lookups: Vec<String>,
    pub servers: BTreeSet<Server>,
    pub services: bool,
    pub secrets: bool,
    pub nomad_variables: bool,
    /// The services of which it sees only the healthy instances. An unset name is known only at run time.
    pub checked_services: Vec<Option<String>>,
    /// It reads something that it would wait for, if that were absent.
    pub may_wait: bool,
    pub functions: BTreeSet<&'static str>,
}

impl BlockReads {
    /// `config` is the block in becalm's words, without its text. The error is its first mistake. Needs the stack of a
    /// render.
    pub fn of(text: &str, config: &Value) -> Result<Self, String> {
        let mut inline = config.clone();
        inline["contents"] = json!(text);
        let entries = hcl::parse("template", &json!({"template": inline}).to_string())?;
        let (config, _) =
            config::resolve(&entries, &ConfigRequest::new(Mode::Check, &Vars::new())).map_err(|it| it.message)?;
        let inspection = config.templates.first().map(|template| inspect(template, &[])).unwrap_or_default();
        match inspection.mistakes.first().map(ToString::to_string) {
            Some(mistake) => Err(mistake.lines().next().unwrap_or_default().replacen("(template:1):", "line ", 1)),
            None => Ok(Self::found_in(inspection)),
        }
    }

    /// Whether it reads from a server.
    pub fn is_live(&self) -> bool {
        self.servers.iter().any(|server| *server != Server::Local)
    }

    fn found_in(inspection: Inspection) -> Self {
        let mut reads = Self { functions: inspection.functions, ..Self::default() };
        reads.may_wait =
            ["key", "secret", "pkiCert", "nomadVar", "caLeaf"].iter().any(|it| reads.functions.contains(it));
        for query in &inspection.reads {
            reads.lookups.push(query.to_string());
            reads.servers.insert(query.server());
            reads.secrets |= query.is_secret();
            let checked = query.service().filter(|(_, select)| !select.statuses.is_any());
            reads.checked_services.extend(checked.map(|(name, _)| Some(name.to_owned())));
            match query {
                Query::Consul(query) => {
                    reads.services |= matches!(query.item, consul::Item::Service { .. } | consul::Item::Services);
                }
                Query::Nomad(query) => match &query.item {
                    nomad::Item::Service { .. } | nomad::Item::Services => reads.services = true,
                    _ => reads.nomad_variables = true,
                },
                _ => {}
            }
        }
        for function in inspection.computed.iter().map(|(function, _)| &**function).collect_sorted::<BTreeSet<_>>() {
            reads.lookups.push(format!("{function} ..."));
            reads.servers.insert(match function {
                "secret" | "secrets" | "pkiCert" => Server::Vault,
                "file" | "plugin" => Server::Local,
                _ if function.starts_with("nomad") => Server::Nomad,
                _ => Server::Consul,
            });
            reads.services |= matches!(function, "service" | "services" | "connect" | "nomadService" | "nomadServices");
            reads.secrets |= matches!(function, "secret" | "pkiCert" | "caLeaf" | "nomadVar" | "nomadVarExists");
            reads.checked_services.extend(matches!(function, "service" | "connect" | "nomadService").then_some(None));
            reads.nomad_variables |= function.starts_with("nomadVar");
        }
        reads
    }
}

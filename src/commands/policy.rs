//! The ACL policies that let a token read what the templates read. Nothing is asked of a server.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;

use crate::config::Config;
use crate::model::{Query, Server, consul, nomad, vault};

/// Mounts, and parts after a mount, that show a path not to be a KV v2 secret written short.
const NOT_KV_MOUNTS: [&str; 4] = ["auth", "sys", "identity", "cubbyhole"];
const NOT_KV_PARTS: [&str; 14] = [
    "data",
    "metadata",
    "subkeys",
    "creds",
    "static-creds",
    "static-cred",
    "sts",
    "issue",
    "issuer",
    "sign",
    "cert",
    "encrypt",
    "decrypt",
    "datakey",
];

/// One policy for each of `servers` that is read, each under a comment with its name.
pub fn write(config: &Config, reads: &[Query], servers: &[Server]) -> String {
    let mut rules = Rules::default();
    for query in reads {
        match query {
            Query::Consul(query) => rules.add_consul(query),
            Query::Nomad(query) => rules.add_nomad(query, config),
            Query::Vault(query) => rules.add_vault(query),
            _ => {}
        }
    }
    let policies = servers.iter().map(|server| match server {
        Server::Consul => (server, rules.consul()),
        Server::Nomad => (server, rules.nomad()),
        _ => (server, rules.vault()),
    });
    let policies = policies.filter(|(_, text)| !text.is_empty()).map(|(server, text)| format!("# {server}\n{text}"));
    let policies: Vec<_> = policies.collect();
    if policies.is_empty() { "# The templates need no right.\n".to_owned() } else { policies.join("\n") }
}

type Capabilities = BTreeSet<&'static str>;

#[derive(Default)]
struct Rules {
    /// Whole rules, by their partition and namespace.
    consul: BTreeMap<(Option<String>, Option<String>), BTreeSet<String>>,
    nomad: BTreeMap<String, NomadNamespace>,
    vault: BTreeMap<String, Capabilities>,
    /// The paths that Vault needs in place of one in `vault`, if the mount is KV v2.
    if_versioned: BTreeMap<String, Capabilities>,
}

#[derive(Default)]
struct NomadNamespace {
    reads_services: bool,
    variables: BTreeMap<String, Capabilities>,
}

impl Rules {
    fn add_consul(&mut self, query: &consul::Query) {
        use consul::Item;
        let rule = |resource: &str, name: &str, policy: &str| {
            format!("{resource} {} {{ policy = \"{policy}\" }}", quote(name))
        };
        let read = |resource, name: &str| rule(resource, name, "read");
        let (services, nodes) = (read("service_prefix", ""), read("node_prefix", ""));
        let rules = match &query.item {
            // A peer's services, and a service's proxies, go by other names than the one that is asked for.
            Item::Service { connect, .. } if *connect || query.scope.peer.is_some() => vec![services, nodes],
            Item::Service { name, .. } => vec![read("service", name), nodes],
            Item::Services | Item::Node { name: Some(_) } => vec![services, nodes],
            Item::Node { name: None } => vec![services, nodes, read("agent_prefix", "")],
            Item::Nodes { .. } => vec![nodes],
            Item::Key { path } => vec![read("key", path)],
            Item::Prefix { path } if path.is_empty() => vec![read("key_prefix", "")],
            Item::Prefix { path } => vec![read("key_prefix", &format!("{path}/"))],
            Item::ConnectLeaf { service } => vec![rule("service", service, "write")],
            Item::Peerings => vec!["peering = \"read\"".to_owned()],
            Item::Partitions => vec!["operator = \"read\"".to_owned()],
            Item::ExportedServices | Item::ImportedServices => vec!["mesh = \"read\"".to_owned()],
            Item::Datacenters { .. } | Item::ConnectRoots => Vec::new(),
        };
        for rule in rules {
            // Only keys and services live in a namespace.
            let namespace =
                query.scope.namespace.clone().filter(|_| rule.starts_with("key") || rule.starts_with("service"));
            self.consul.entry((query.scope.partition.clone(), namespace)).or_default().insert(rule);
        }
    }

    fn add_nomad(&mut self, query: &nomad::Query, config: &Config) {
        let name = query.namespace.as_ref().or(config.nomad.connection.namespace.as_ref());
        let namespace = self.nomad.entry(name.map_or("default", String::as_str).to_owned()).or_default();
        match &query.item {
            nomad::Item::Service { .. } | nomad::Item::Services => namespace.reads_services = true,
            nomad::Item::Variable { path } => _ = namespace.variables.entry(path.clone()).or_default().insert("read"),
            nomad::Item::Variables { prefix } => {
                namespace.variables.entry(format!("{prefix}*")).or_default().insert("list");
            }
        }
    }

    fn add_vault(&mut self, query: &vault::Query) {
        // Vault's default policy covers these.
        if query.reads_own_token() {
            return;
        }
        let is_list = matches!(query, vault::Query::List { .. });
        let path = format!("{}{}", query.path(), if is_list { "/" } else { "" });
        if let Some((mount, rest)) = path.split_once('/')
            && !NOT_KV_MOUNTS.contains(&mount)
            && !rest.rsplit('/').skip(1).any(|part| NOT_KV_PARTS.contains(&part))
        {
            let versioned = format!("{mount}/{}/{rest}", if is_list { "metadata" } else { "data" });
            self.if_versioned.entry(versioned).or_default().extend(query.capabilities());
        }
        self.vault.entry(path).or_default().extend(query.capabilities());
    }

    fn consul(&self) -> String {
        let mut text = String::new();
        for ((partition, namespace), rules) in &self.consul {
            let mut body: String = rules.iter().map(|rule| format!("{rule}\n")).collect();
            for (kind, name) in [("namespace", namespace), ("partition", partition)] {
                if let Some(name) = name {
                    body = block(&format!("{kind} {}", quote(name)), &body);
                }
            }
            text += &body;
        }
        text
    }

    fn nomad(&self) -> String {
        let namespace = |(name, namespace): (&String, &NomadNamespace)| {
            let mut body = String::new();
            if namespace.reads_services {
                body += "capabilities = [\"read-job\"]\n";
            }
            if !namespace.variables.is_empty() {
                body += &block("variables", &path_rules(&namespace.variables));
            }
            block(&format!("namespace {}", quote(name)), &body)
        };
        self.nomad.iter().map(namespace).collect()
    }

    fn vault(&self) -> String {
        let mut text = path_rules(&self.vault);
        if !self.if_versioned.is_empty() {
            text += "# On a KV v2 mount, these take the place of the paths above that lack data/ or metadata/.\n";
            text += &path_rules(&self.if_versioned);
        }
        text
    }
}

fn path_rules(paths: &BTreeMap<String, Capabilities>) -> String {
    let mut text = String::new();
    for (path, capabilities) in paths {
        let _ = writeln!(text, "path {} {{ capabilities = {:?} }}", quote(path), Vec::from_iter(capabilities));
    }
    text
}

fn block(head: &str, body: &str) -> String {
    format!("{head} {{\n{}}}\n", body.lines().map(|line| format!("  {line}\n")).collect::<String>())
}

/// HCL takes JSON's strings.
fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

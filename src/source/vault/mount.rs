//! The engine that a path belongs to, and where that engine serves it.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretsEngine {
    /// KV v1, and the cubbyhole.
    Plain,
    /// KV v2.
    Versioned,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// With no slash at either end.
    path: String,
    pub engine: SecretsEngine,
    /// What Vault calls the engine, such as `database`.
    pub kind: String,
}

/// Where a request goes.
#[derive(Debug, PartialEq, Eq)]
pub struct MountRoute {
    pub path: String,
    /// The secret is wrapped in `data`, both ways.
    pub versioned: bool,
}

impl Mount {
    /// Reads what Vault says about the mount of `path`.
    pub fn read(path: &str, description: &Value) -> Option<Self> {
        let engine = match (description["type"].as_str()?, description["options"]["version"].as_str()) {
            ("kv" | "generic", Some("2")) => SecretsEngine::Versioned,
            ("kv" | "generic" | "cubbyhole" | "ns_cubbyhole", _) => SecretsEngine::Plain,
            _ => SecretsEngine::Other,
        };
        // Vault may name more of the namespace than the path does, or less, and leaves `auth/` out.
        let named = description["path"].as_str()?.trim_matches('/');
        let starts = |text: &str| text.match_indices('/').map(|(at, _)| at + 1).collect::<Vec<_>>();
        let tails = std::iter::once(0).chain(starts(named)).map(|at| (0, &named[at..]));
        let mut guesses = tails.chain(starts(path).into_iter().map(|at| (at, named)));
        let (at, name) = guesses.find(|(at, name)| beneath(&path[*at..], name).is_some())?;
        Some(Self { path: path[..at + name.len()].to_owned(), engine, kind: description["type"].as_str()?.to_owned() })
    }

    pub fn holds(&self, path: &str) -> bool {
        beneath(path, &self.path).is_some()
    }

    pub fn route(&self, path: &str, is_list: bool) -> MountRoute {
        let Some(rest) = beneath(path, &self.path).filter(|_| self.engine == SecretsEngine::Versioned) else {
            return MountRoute { path: path.to_owned(), versioned: false };
        };
        let is_spelled_out = |part: &str| beneath(rest, part).is_some_and(|name| is_list || !name.is_empty());
        let inside = |part: &str| format!("{}/{part}/{rest}", self.path).trim_end_matches('/').to_owned();
        let (path, versioned) = match () {
            () if is_spelled_out("metadata") || (!is_list && is_spelled_out("subkeys")) => (path.to_owned(), false),
            () if is_list => (inside("metadata"), false),
            () if is_spelled_out("data") => (path.to_owned(), true),
            () => (inside("data"), true),
        };
        MountRoute { path, versioned }
    }
}

/// What follows `folder` in `path`.
fn beneath<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mount(path: &str, named: &str, version: &str) -> Option<Mount> {
        Mount::read(path, &json!({"type": "kv", "path": named, "options": {"version": version}}))
    }

    #[test]
    fn only_a_versioned_path_that_is_not_spelled_out_is_rewritten() {
        let cases = [
            ("2", "a/kv/app", false, "a/kv/data/app", true),
            ("2", "a/kv/data/app", false, "a/kv/data/app", true),
            ("2", "a/kv/data", false, "a/kv/data/data", true),
            ("2", "a/kv/database/x", false, "a/kv/data/database/x", true),
            ("2", "a/kv/metadata/app", false, "a/kv/metadata/app", false),
            ("2", "a/kv", true, "a/kv/metadata", false),
            ("2", "a/kv/metadata", true, "a/kv/metadata", false),
            ("2", "a/kv/app", true, "a/kv/metadata/app", false),
            ("1", "a/kv/app", false, "a/kv/app", false),
        ];
        for (version, path, is_list, routed, versioned) in cases {
            let route = mount(path, "a/kv/", version).unwrap().route(path, is_list);
            assert_eq!(route, MountRoute { path: routed.to_owned(), versioned });
        }
    }

    #[test]
    fn a_mount_is_found_whichever_side_names_the_namespace() {
        assert_eq!(mount("kv/app", "team/kv/", "2").unwrap().path, "kv");
        assert_eq!(mount("team/kv/app", "kv/", "2").unwrap().path, "team/kv");
        assert_eq!(mount("kv2/app", "kv/", "2"), None);
        assert!(!mount("kv/app", "kv/", "2").unwrap().holds("kv2/app"));
    }
}

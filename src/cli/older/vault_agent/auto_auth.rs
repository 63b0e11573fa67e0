//! The Agent's `auto_auth` block: one method, and the sinks.

use super::translation::{Block, Renames, Translation};
use crate::config::tree::{Entry, Value};
use crate::config::words;

struct Method {
    name: &'static str,
    /// The keys of its `config`.
    keys: Renames,
    required: &'static [&'static str],
    /// Keys that tune what becalm does by itself, such as noticing a new file.
    needless: &'static [&'static str],
}

const METHODS: [Method; 8] = [
    Method {
        name: "approle",
        keys: &[
            ("role_id_file_path", "vault.approle.role_id_file"),
            ("secret_id_file_path", "vault.approle.secret_id_file"),
            ("remove_secret_id_file_after_reading", "vault.approle.remove_secret_id_file"),
            ("secret_id_response_wrapping_path", "vault.approle.wrapping_path"),
        ],
        required: &["role_id_file_path"],
        needless: &[],
    },
    Method {
        name: "jwt",
        keys: &[
            ("path", "vault.jwt.token_file"),
            ("role", "vault.jwt.role"),
            ("remove_jwt_after_reading", "vault.jwt.remove_token_file"),
            ("remove_jwt_follows_symlinks", "vault.jwt.remove_follows_symlinks"),
        ],
        required: &["path"],
        needless: &["jwt_read_period"],
    },
    Method {
        name: "kubernetes",
        keys: &[("role", "vault.kubernetes.role"), ("token_path", "vault.kubernetes.token_file")],
        required: &["role"],
        needless: &[],
    },
    Method {
        name: "cert",
        keys: &[
            ("name", "vault.cert.role"),
            ("ca_cert", "vault.ssl.ca_cert"),
            ("client_cert", "vault.ssl.cert"),
            ("client_key", "vault.ssl.key"),
        ],
        required: &[],
        needless: &["reload", "reload_period"],
    },
    Method {
        name: "token_file",
        keys: &[("token_file_path", "vault.token_file")],
        required: &["token_file_path"],
        needless: &[],
    },
    Method {
        name: "aws",
        keys: &[
            ("role", "vault.aws.role"),
            ("region", "vault.aws.region"),
            ("header_value", "vault.aws.header_value"),
            ("access_key", "vault.aws.access_key"),
            ("secret_key", "vault.aws.secret_key"),
            ("session_token", "vault.aws.session_token"),
        ],
        required: &["role"],
        needless: &["type", "credential_poll_interval"],
    },
    Method {
        name: "gcp",
        keys: &[
            ("role", "vault.gcp.role"),
            ("type", "vault.gcp.type"),
            ("service_account", "vault.gcp.service_account"),
            ("credentials", "vault.gcp.credentials"),
        ],
        required: &["role"],
        needless: &["project", "jwt_exp"],
    },
    Method {
        name: "azure",
        keys: &[
            ("role", "vault.azure.role"),
            ("resource", "vault.azure.resource"),
            ("client_id", "vault.azure.client_id"),
            ("object_id", "vault.azure.object_id"),
            ("scope", "vault.azure.scope"),
            ("authenticate_from_environment", "vault.azure.from_environment"),
        ],
        required: &["role"],
        needless: &[],
    },
];

const EVERY_METHOD: Renames = &[
    ("namespace", "vault.namespace"),
    ("min_backoff", "vault.login_retry.backoff"),
    ("max_backoff", "vault.login_retry.max_backoff"),
];
const FILE_SINK: Renames = &[
    ("path", "path"),
    ("mode", "perms"),
    ("owner", "user"),
    ("group", "group"),
    // OpenBao's names.
    ("uid", "user"),
    ("gid", "group"),
];
const SINK_MODE: &str = "0640";
const LOG_IN_ELSEWHERE: &str = "let `vault agent` or `vault proxy` log in and write a sink, and name that file in the \
                                method token_file";

pub fn translate(auto_auth: &Block, out: &mut Translation) {
    out.rename(auto_auth, &[], &["method", "sink", "sinks"]);
    match (out.typed(auto_auth, "method").as_slice(), auto_auth.start) {
        ([(kind, block)], _) => method(kind, block, out),
        (_, Some(start)) if !out.has_mistakes() => out.refuse(start, "needs exactly one method"),
        _ => {}
    }
    // In JSON, `sinks` lists the sinks, or objects that hold one each.
    let (holders, bare): (Vec<_>, Vec<_>) =
        out.blocks(auto_auth, "sinks").into_iter().partition(|block| block.get("sink").is_some());
    let mut sinks: Vec<_> = [*auto_auth].iter().chain(&holders).flat_map(|block| out.typed(block, "sink")).collect();
    sinks.extend(bare.into_iter().map(|block| (block.text("type").unwrap_or_default().to_owned(), block)));
    for (kind, block) in sinks {
        sink(&kind, &block, out);
    }
}

fn method(kind: &str, block: &Block, out: &mut Translation) {
    let Some(start) = block.start else { return };
    let config = out.blocks(block, "config").pop().unwrap_or_default();
    let is_ec2 = kind == "aws" && config.text("type") == Some("ec2");
    let Some(method) = METHODS.iter().find(|method| method.name == kind && !is_ec2) else {
        let name = if is_ec2 { "\"aws\" of type ec2, only iam".to_owned() } else { format!("{kind:.40?}") };
        return out.refuse(start, &format!("becalm has no login by {name}; {LOG_IN_ELSEWHERE}"));
    };
    for key in method.required.iter().filter(|key| config.get(key).is_none()) {
        out.refuse(start, &format!("{kind} needs {key} in its config"));
    }
    if let Some(entry) = block.get("wrap_ttl") {
        out.refuse(entry, "becalm must see its token to renew it; move wrap_ttl to the sink, or run `vault agent`");
    }
    if kind != "token_file" {
        let mount = block.text("mount_path").unwrap_or(kind);
        out.set(&format!("vault.{kind}.mount"), Value::Text(mount.to_owned()), start);
    }
    match kind {
        "approle" => out.set("vault.approle.remove_secret_id_file", Value::Bool(true), start),
        "jwt" => out.set("vault.jwt.remove_token_file", Value::Bool(true), start),
        _ => {}
    }
    out.rename(&config, method.keys, method.needless);
    out.rename(block, EVERY_METHOD, &["type", "config", "mount_path", "wrap_ttl", "exit_on_err"]);
    let exit = block.get("exit_on_err").unwrap_or(start);
    match block.text("exit_on_err").map_or(Ok(false), words::switch) {
        Ok(exits) => out.set("vault.login_retry.enabled", Value::Bool(!exits), exit),
        Err(cause) => out.refuse(exit, &cause),
    }
}

fn sink(kind: &str, block: &Block, out: &mut Translation) {
    let Some(start) = block.start else { return };
    if kind != "file" {
        return out.refuse(start, "the only type of sink is file");
    }
    if let Some(entry) = block.get("dh_type") {
        return out.refuse(entry, "becalm encrypts no sink; run `vault agent` for this one, or use wrap_ttl");
    }
    let origin = block.origin(start);
    let mut body = vec![Entry::nested("perms", Value::Text(SINK_MODE.to_owned()), origin.clone())];
    body.extend(out.renamed(block, &[("wrap_ttl", "wrap_ttl")], &["type", "config"]));
    for config in out.blocks(block, "config") {
        body.extend(out.renamed(&config, FILE_SINK, &[]));
    }
    out.push(Entry::nested("vault.sink", Value::Block(body), origin));
}

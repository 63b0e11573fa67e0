//! Vault Agent's config, put into becalm's keys. Each entry keeps its file and line.

mod auto_auth;
#[cfg(test)]
mod tests;
mod translation;

use std::time::Duration;

use self::translation::{Block, Renames, Translation};
use crate::config::tree::{Entry, Value};
use crate::config::words;

/// Keys that no other config has.
const SIGNS: [&str; 7] =
    ["auto_auth", "exit_after_auth", "template_config", "env_template", "listener", "cache", "api_proxy"];

const TOP: Renames = &[
    ("exit_after_auth", "once"),
    ("pid_file", "pid_file"),
    ("log_level", "log_level"),
    ("log_format", "log_format"),
    ("log_file", "log_file.path"),
    ("log_rotate_bytes", "log_file.log_rotate_bytes"),
    ("log_rotate_duration", "log_file.log_rotate_duration"),
    ("log_rotate_max_files", "log_file.log_rotate_max_files"),
    // becalm's own.
    ("state_dir", "state_dir"),
    ("state_secrets", "state_secrets"),
    ("listen", "listen"),
    ("control", "control"),
];
const VAULT: Renames = &[
    ("address", "vault.address"),
    ("namespace", "vault.namespace"),
    ("ca_cert", "vault.ssl.ca_cert"),
    ("ca_path", "vault.ssl.ca_path"),
    ("client_cert", "vault.ssl.cert"),
    ("client_key", "vault.ssl.key"),
    ("tls_server_name", "vault.ssl.server_name"),
    ("tls_skip_verify", "vault.ssl.skip_verify"),
];
const TEMPLATE_CONFIG: Renames = &[
    ("static_secret_render_interval", "vault.poll"),
    ("max_connections_per_host", "vault.transport.max_conns_per_host"),
    ("lease_renewal_threshold", "vault.lease_renewal_threshold"),
    ("exit_on_retry_failure", "template_error_fatal"),
];
const EXEC: Renames = &[("command", "exec.command"), ("restart_stop_signal", "exec.kill_signal")];

const RUN_A_PROXY: &str = "becalm serves no Vault API; move this block to `vault proxy` or `bao proxy`, or remove it \
                           if no program calls the Agent";
/// How the Agent retries a template's request.
const RETRIES: i64 = 12;
const BACKOFF: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));

/// An entry that shows these to be an Agent's.
pub fn sign_in(entries: &[Entry]) -> Option<&Entry> {
    entries.iter().find(|entry| SIGNS.iter().any(|sign| entry.is(sign)))
}

/// becalm's entries and the warnings, or every mistake.
pub fn translate(entries: &[Entry], flags: &[Entry]) -> Result<(Vec<Entry>, Vec<String>), String> {
    let mut out = Translation::default();
    let top = Block::top(entries);
    let own = ["auto_auth", "vault", "template", "templates", "template_config", "env_template", "exec"];
    let refused = ["listener", "cache", "api_proxy"];
    out.rename(&top, TOP, &[&own[..], &refused].concat());
    for entry in refused.iter().flat_map(|key| top.all(key)) {
        let more = match entry.key.as_str() {
            "cache" => ". To keep leases across a restart, pass -state-dir and -state-secrets",
            "listener" => ". For metrics, pass -listen",
            _ => "",
        };
        out.refuse(entry, &format!("{RUN_A_PROXY}{more}"));
    }

    // As in the Agent, the last file that has one of these blocks decides it.
    match out.blocks(&top, "auto_auth").pop() {
        Some(block) => auto_auth::translate(&block, &mut out),
        None if out.has_mistakes() => {}
        None => return Err("the config has no auto_auth block, so there is no way to log in".to_owned()),
    }
    let vault = out.blocks(&top, "vault").pop().unwrap_or_default();
    if let (Some(own), Some(logins)) = (vault.text("namespace"), out.text_of("vault", "namespace"))
        && own.trim_matches('/') != logins.trim_matches('/')
    {
        let advice = "differs from the method's; leave it out, and begin each secret's path with the namespace";
        vault.all("namespace").for_each(|entry| out.refuse(entry, advice));
    }
    out.rename(&vault, VAULT, &["retry"]);
    let template_config = out.blocks(&top, "template_config").pop().unwrap_or_default();
    out.rename(&template_config, TEMPLATE_CONFIG, &[]);
    if let Some(exit) = template_config.get("exit_on_retry_failure").filter(|entry| is_on(entry)) {
        let once = flags.iter().rfind(|flag| flag.is("once")).or(top.get("exit_after_auth")).is_some_and(is_on);
        let retry = out.blocks(&vault, "retry").pop().unwrap_or_default();
        limit_retries(exit, retry.get("num_retries"), once, &mut out);
    }
    templates(&top, &mut out);
    out.finish()
}

fn is_on(entry: &Entry) -> bool {
    entry.value.scalar().and_then(words::switch) == Ok(true)
}

/// The Agent gives up on a secret that is absent, too. becalm waits for one, so a run that should end gets a timeout.
fn limit_retries(exit: &Entry, count: Option<&Entry>, once: bool, out: &mut Translation) {
    let retries = match count.map(|entry| (entry, entry.value.scalar().and_then(words::integer))) {
        None | Some((_, Ok(0))) => RETRIES,
        Some((_, Ok(count))) => count.clamp(0, 10_000),
        Some((entry, Err(cause))) => return out.refuse(entry, &cause),
    };
    let (first, longest) = BACKOFF;
    let text = |time: Duration| Value::Text(format!("{}ms", time.as_millis()));
    out.set("vault.retry.enabled", Value::Bool(retries > 0), exit);
    out.set("vault.retry.attempts", Value::Number(retries.to_string()), exit);
    out.set("vault.retry.backoff", text(first), exit);
    out.set("vault.retry.max_backoff", text(longest), exit);
    if once {
        const TO_LOG_IN_AND_READ: Duration = Duration::from_secs(10);
        let pauses: Duration = (0..retries).map(|retry| longest.min(first * (1 << retry.min(16)))).sum();
        out.set("timeout", text(pauses + TO_LOG_IN_AND_READ), exit);
    }
}

fn templates(top: &Block, out: &mut Translation) {
    let exec = out.blocks(top, "exec").pop().unwrap_or_default();
    out.rename(&exec, EXEC, &["restart_on_secret_changes"]);
    let mut on_change = "restart";
    if let Some(entry) = exec.get("restart_on_secret_changes") {
        match entry.value.scalar().and_then(words::one_of(&[("always", "restart"), ("never", "none")])) {
            Ok(word) => on_change = word,
            Err(cause) => out.refuse(entry, &cause),
        }
    }
    // The Agent's templates are consul-template's, whose keys are becalm's too.
    let add = |block: Block, more: &[(&str, &str)], out: &mut Translation| {
        let Some(start) = block.start else { return };
        let more =
            more.iter().map(|(key, text)| Entry::nested(key, Value::Text((*text).to_owned()), block.origin(start)));
        let body = Value::Block(more.chain(block.entries.iter().cloned()).collect());
        out.push(Entry::nested("template", body, block.origin(start)));
    };
    for block in [out.blocks(top, "template"), out.blocks(top, "templates")].concat() {
        add(block, &[("on_change", "none")], out);
    }
    for entry in top.all("env_template") {
        if exec.start.is_none() {
            out.refuse(entry, "needs an exec block, whose command gets the variable");
        }
        for (name, block) in out.labelled(entry) {
            add(block, &[("variable", name), ("on_change", on_change)], out);
        }
    }
}

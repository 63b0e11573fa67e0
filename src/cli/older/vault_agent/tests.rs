use std::time::Duration;

use super::translate;
use crate::cli::older::values;
use crate::config::{Config, ConfigRequest, LoginMethod, Mode, OnChange, Removal, hcl, resolve};
use crate::model::Vars;

const LOGIN: &str = r#"auto_auth { method "kubernetes" { config = { role = "app" } } }"#;
const TEMPLATE: &str = r#"template { contents = "a" destination = "a" }"#;

fn load(text: &str) -> Result<(Config, String), String> {
    let (mut entries, mut warnings) = translate(&hcl::parse("a.hcl", text)?, &[])?;
    warnings.extend(values::translate(Mode::VaultAgent, &mut entries));
    let (config, more) =
        resolve(&entries, &ConfigRequest::new(Mode::VaultAgent, &Vars::new())).map_err(|it| it.message)?;
    Ok((config, [warnings, more].concat().join("\n")))
}

#[test]
fn each_way_to_write_a_method_and_a_sink_means_the_same() {
    let (method, sink) =
        (r#""config": {"role_id_file_path": "r", "secret_id_file_path": "s"}"#, r#""config": {"path": "t"}"#);
    let texts = [
        r#"auto_auth { method "approle" { config = { role_id_file_path = "r", secret_id_file_path = "s" } }
                       sink "file" { config = { path = "t" } } }"#
            .to_owned(),
        r#"auto_auth = { method { type = "approle" mount_path = "auth/approle/" namespace = ""
                                  config { role_id_file_path = "r" secret_id_file_path = "s" } }
                         sink = { config = { path = "t" mode = 0640 } type = "file" } }"#
            .to_owned(),
        format!(
            r#"{{"auto_auth": {{"method": {{"type": "approle", {method}}}, "sink": [{{"type": "file", {sink}}}]}}}}"#
        ),
        format!(r#"{{"auto_auth": {{"method": [{{"approle": [{{{method}}}]}}], "sink": {{"file": {{{sink}}}}}}}}}"#),
        format!(
            r#"{{"auto_auth": {{"method": [{{"type": "approle", {method}}}], "sinks": [{{"sink": {{"type": "file", {sink}}}}}]}}}}"#
        ),
    ];
    for text in texts {
        let (config, warnings) = load(&text).unwrap();
        let login = config.vault.login.unwrap();
        let LoginMethod::AppRole { role_id, secret_id, .. } = login.method else { panic!("{text}") };
        assert_eq!((role_id.file, secret_id.file), (Some("r".into()), Some("s".into())));
        assert_eq!((&*login.mount, secret_id.removal, &*warnings), ("approle", Removal::Remove, ""), "{text}");
        let sinks = config.templates.iter().flat_map(|sink| &sink.destination).map(|to| (to.path.to_str(), to.mode));
        assert_eq!(Vec::from_iter(sinks), [(Some("t"), Some(0o640))]);
    }
}

#[test]
fn what_becalm_lacks_is_named_with_its_line_and_what_to_run_instead() {
    let sink = |body: &str| format!("auto_auth {{ method \"cert\" {{}}\nsink \"file\" {{ {body} }} }}");
    for (text, start, advice) in [
        (format!("{LOGIN}\nlistener \"tcp\" {{}}"), "a.hcl:2: listener: ", "`vault proxy`"),
        (format!("{LOGIN}\ncache {{}}"), "a.hcl:2: cache: ", "-state-secrets"),
        (format!("{LOGIN}\napi_proxy {{}}"), "a.hcl:2: api_proxy: ", "`vault proxy`"),
        (
            "auto_auth {\nmethod \"kerberos\" {} }".to_owned(),
            "a.hcl:2: method: becalm has no login by \"kerberos\"",
            "token_file",
        ),
        ("auto_auth { method \"aws\" { config { type = \"ec2\" } } }".to_owned(), "a.hcl:1: method: ", "ec2"),
        ("auto_auth { method \"jwt\" {} }".to_owned(), "a.hcl:1: method: ", "needs path"),
        (sink("dh_type = \"curve25519\""), "a.hcl:2: dh_type: ", "`vault agent`"),
        (format!("{LOGIN}\nenv_template \"A\" {{ contents = \"a\" }}"), "a.hcl:2: env_template: ", "exec"),
        (TEMPLATE.to_owned(), "the config has no auto_auth", ""),
    ] {
        let message = load(&text).unwrap_err();
        assert!(message.starts_with(start) && message.contains(advice), "{message}");
    }
}

#[test]
fn a_key_that_the_agent_would_pass_over_is_a_warning() {
    let (_, warnings) =
        load(&format!("{LOGIN} {TEMPLATE}\ndisable_mlock = true\nvault {{ token = \"hunter2\" }}")).unwrap();
    assert_eq!(warnings, "a.hcl:2: disable_mlock: has no effect in becalm\na.hcl:3: token: has no effect in becalm");
}

#[test]
fn only_exit_on_retry_failure_limits_the_retries_and_they_last_as_long_as_the_agents() {
    let config = |more: &str| load(&format!("{LOGIN} {TEMPLATE} {more}")).unwrap().0;
    assert_eq!(config("vault { retry { num_retries = 3 } }").vault.connection.retry.attempts, None);
    let exits = "template_config { exit_on_retry_failure = true static_secret_render_interval = \"1d\" }";
    let (lasting, once) = (config(exits), config(&format!("{exits} exit_after_auth = true")));
    assert_eq!(
        (lasting.vault.connection.retry.attempts, lasting.vault.login_retry.unwrap().attempts),
        (Some(12), None)
    );
    assert_eq!((lasting.vault.poll, lasting.templates[0].error_fatal), (Duration::from_secs(86_400), true));
    assert_eq!((lasting.timeout, once.timeout.map(|time| time.as_secs())), (None, Some(313)));
    assert_eq!(
        config(&format!("{exits} vault {{ retry {{ num_retries = -1 }} }}")).vault.connection.retry.attempts,
        Some(0)
    );
}

#[test]
fn only_an_env_template_restarts_the_child_and_only_if_it_may() {
    for (word, on_change) in [("always", OnChange::Restart), ("never", OnChange::Nothing)] {
        let exec = format!("exec {{ command = [\"app\"] restart_on_secret_changes = \"{word}\" }}");
        let (config, _) =
            load(&format!("{LOGIN} {TEMPLATE} {exec} env_template \"A\" {{ contents = \"a\" }}")).unwrap();
        let templates = config.templates.iter().map(|template| (template.variable.as_deref(), template.on_change));
        assert_eq!(Vec::from_iter(templates), [(None, OnChange::Nothing), (Some("A"), on_change)]);
    }
}

//! What the older tools' command lines come to.

use std::time::Duration;

use nix::sys::signal::Signal;
use tracing::Level;

use super::*;
use crate::cli::tests::{assert_refused, config, folder, invoke, loaded, printed};
use crate::cli::variables;
use crate::config::mapping::Mapping;
use crate::config::{Config, Damping, OnChange, Syntax, TemplateSource, Token, Window};

fn mapping(config: &Config) -> &Mapping {
    let TemplateSource::Mapping(mapping) = &config.templates[0].source else { panic!("no mapping") };
    mapping
}

#[test]
fn a_link_is_the_same_as_the_subcommand_and_flags_are_written_as_in_go() {
    let expected = config("becalm consul-template -template a:b -once -consul-ssl-verify=false");
    assert!(expected.once && expected.consul.connection.tls.skip_verify);
    for program in ["/usr/bin/consul-template", "./consul-template_0.42.1"] {
        assert_eq!(config(&format!("{program} --template=a:b --once=T -consul-ssl-verify=0 --")), expected);
    }
}

#[test]
fn a_template_is_go_whatever_its_name_and_its_command_may_hold_colons() {
    let config = config("consul-template -template a.j2:b:curl_+http://lb:80/reload -wait 2s");
    let template = &config.templates[0];
    assert_eq!(template.command.as_ref().unwrap().to_string(), "curl http://lb:80/reload");
    assert_eq!(template.syntax, Syntax::Go);
    assert_eq!(template.settle, Some(Window { min: Duration::from_secs(2), max: Duration::from_secs(8) }));
}

#[test]
fn the_defaults_are_the_tools_own_but_damping_is_on_and_retries_never_end() {
    let config = config("consul-template -template a:b -exec app -once");
    assert_eq!((config.log.level, config.timeout, config.damping), (Level::WARN, None, Damping::default()));
    assert_eq!((config.consul.connection.retry.attempts, config.templates[0].error_fatal), (None, false));
    assert_eq!(config.task.unwrap().kill_signal, Signal::SIGINT);
    let process = config.process;
    assert_eq!((process.reload_signal, process.stop_signals), (Some(Signal::SIGHUP), vec![Signal::SIGINT]));
    assert_eq!((process.stopped_status, process.failure_status, process.mistake_status), (Some(12), 14, 14));
}

#[test]
fn an_empty_signal_switches_it_off() {
    let process = config("consul-template -template a:b -reload-signal= -kill-signal=").process;
    assert_eq!((process.reload_signal, process.stop_signals), (None, vec![Signal::SIGTERM]));
}

#[test]
fn the_reload_signal_of_exec_replaces_the_restart() {
    let config = config("consul-template -template a:b -exec app -exec-reload-signal SIGUSR1");
    assert_eq!(config.templates[0].on_change, OnChange::Signal(Signal::SIGUSR1));
}

#[test]
fn children_are_told_how_to_reach_the_servers_unless_a_denylist_forbids_it() {
    let config = config("consul-template -template a:b:c -exec app -consul-token t -exec-env-denylist *TOKEN");
    let token = ("CONSUL_HTTP_TOKEN".to_owned(), "t".to_owned());
    assert!(config.templates[0].command.as_ref().unwrap().inherit.custom.contains(&token));
    assert!(!config.task.unwrap().inherit.custom.contains(&token));
}

#[test]
fn dry_and_parse_only_need_no_destination() {
    assert_eq!(config("consul-template -template a -dry").delivery, Delivery::Dry);
    assert!(matches!(invoke("consul-template -template a -parse-only"), Ok(Invocation::Check { .. })));
}

#[test]
fn the_flag_for_fatal_errors_wins_over_a_templates_key_and_the_top_level_key_does_not() {
    let text = "template_error_fatal = false template { source = \"a\" destination = \"b\" error_fatal = true }";
    let (_folder, at) = folder(&[("any-name.conf", text)]);
    assert!(config(&format!("consul-template -config {at}")).templates[0].error_fatal);
    assert!(!config(&format!("consul-template -config {at} -template-error-fatal=false")).templates[0].error_fatal);
}

#[test]
fn the_tools_variables_are_read() {
    let variables = "CONSUL_TOKEN=own CONSUL_HTTP_TOKEN=other CT_LOG=debug VAULT_ROLE_ID=the-tasks";
    let config = config(&format!("{variables} CT_LOCAL_CONFIG=max_stale=\"9s\" consul-template -template a:b"));
    assert_eq!((config.consul.connection.token, config.vault.login), (Some(Token::new("own")), None));
    assert_eq!((config.log.level, config.consul.max_stale), (Level::DEBUG, Duration::from_secs(9)));
}

#[test]
fn becalms_own_flags_are_taken_too() {
    let config = config("envconsul -no-damping -listen 9000 app");
    assert_eq!((config.damping, config.listen.is_some()), (Damping::OFF, true));
}

#[test]
fn a_bad_flag_exits_13_and_a_bad_config_15() {
    let (_folder, at) = folder(&[("c.hcl", "wiat = \"1s\"")]);
    let cases = [
        ("consul-template -tempalte a:b", 13, "unknown flag -tempalte; did you mean -template?"),
        ("consul-template -template", 13, "-template needs a value"),
        ("consul-template -template=", 13, "-template needs a value"),
        ("consul-template -once false", 13, "the word after -once belongs to no flag"),
        ("consul-template -once=maybe", 13, "-once: must be true or false"),
        ("consul-template -wait 5", 13, "-wait: \"5\" needs a unit"),
        ("consul-template -template a", 15, "needs a file as its destination"),
        (&format!("consul-template -config {at}"), 15, "c.hcl:1: unknown key \"wiat\"; did you mean \"wait\"?"),
        ("envconsul -prefix a", 15, "no command is given"),
        ("envconsul -service-format-id x app", 13, "must follow the -service-query"),
        ("envconsul -service-query a/b app", 13, "is not a service"),
        ("envconsul -prefix {{env_+\"STAGE\"}} app", 13, "the variable STAGE is not set"),
        ("envconsul -service-query a -service-format-id {{kye}} app", 13, "did you mean \"key\"?"),
    ];
    for (line, status, cause) in cases {
        assert_refused(line, status, cause);
    }
}

#[test]
fn envconsuls_flags_end_at_the_command_which_the_shell_splits_again() {
    let task = config("envconsul -pristine echo -n $HOME").task.unwrap();
    assert!(task.inherit.pristine);
    assert_eq!(task.argv, ["/bin/sh", "-c", "exec echo -n $HOME"]);
}

#[test]
fn no_prefix_covers_the_flags_paths_wherever_it_stands() {
    let prefixes = |line: &str| {
        let config = config(line);
        [&mapping(&config).prefixes, &mapping(&config).secrets].map(|keys| keys[0].name_prefix.clone())
    };
    assert_eq!(prefixes("envconsul -prefix /p -secret /s app"), [None, Some("s".to_owned())]);
    assert_eq!(prefixes("envconsul -prefix p -secret s -no-prefix app"), [None, None]);
    assert_eq!(prefixes("envconsul -no-prefix=false -prefix p -secret s app"), ["p", "s"].map(|p| Some(p.to_owned())));
}

#[test]
fn the_keys_of_envconsuls_early_releases_mean_what_todays_do() {
    let early =
        r#"consul = "c:1" token = "t" timeout = "3s" splay = "2s" ssl { verify = false } auth { username = "u" }"#;
    let today = r#"consul { address = "c:1" token = "t" ssl { verify = false } auth { username = "u" } }
                   vault { ssl { verify = false } } exec { kill_timeout = "3s" splay = "2s" }"#;
    let (_folder, at) = folder(&[("early", early), ("today", today)]);
    assert_eq!(
        config(&format!("envconsul -config {at}/early app")),
        config(&format!("envconsul -config {at}/today app"))
    );
}

#[test]
fn every_flag_with_a_key_changes_the_config_or_warns() {
    for (mode, base) in
        [(Mode::ConsulTemplate, "-template a:b -exec app -log-file l"), (Mode::Envconsul, "-prefix p -exec app")]
    {
        let base =
            format!("VAULT_K8S_AUTH_ROLE_NAME=r CONSUL_CLIENT_CERT=c VAULT_CLIENT_CERT=c {} {base}", mode.name());
        for flag in flags::own(mode).iter().filter(|flag| !flag.keys().is_empty()) {
            let values: &[&str] = match flag.value {
                "" => &["true", "false"],
                "D" | "MIN[:MAX]" => &["7s"],
                "N" => &["7"],
                "SIGNAL" => &["USR1"],
                "LEVEL" => &["trace"],
                "NAME" => &["mail"],
                _ => &["A=b"],
            };
            let has_effect = values
                .iter()
                .map(|value| loaded(&format!("{base} -{}={value}", flag.name())))
                .any(|with| !with.warnings.is_empty() || with.config != config(&base));
            assert!(has_effect, "{} -{}", mode.name(), flag.name());
        }
    }
}

#[test]
fn help_has_every_flag_and_the_manual_every_variable() {
    let manual =
        [include_str!("../../../docs/guides/migrating.md"), include_str!("../../../docs/reference/flags.md")].concat();
    for mode in [Mode::ConsulTemplate, Mode::Envconsul] {
        let help = printed(&format!("becalm {} -h", mode.name()));
        assert!(flags::own(mode).iter().all(|flag| help.contains(&format!("  -{}", flag.name()))));
        variables::table(mode).for_each(|(name, _)| assert!(manual.contains(&format!("`{name}`")), "{name}"));
    }
}

#[test]
fn each_odd_value_that_the_tools_take_means_what_it_does_to_them() {
    let template = |keys: &str| format!(r#"template {{ source = "s" destination = "d" {keys} }}"#);
    let cases: [(&str, &str, &str); 17] = [
        ("exec { kill_timeout = 5000000000 }", r#"exec { kill_timeout = "5s" }"#, ""),
        ("exec { splay = 30 }", r#"exec { splay = "30s" }"#, ""),
        (r#"max_stale = "-1s" exec { splay = "-5m" }"#, "max_stale = 0", ""),
        ("consul { retry { attempts = -1 } }", "", ""),
        ("vault { retry { attempts = 3.7 } }", "vault { retry { attempts = 3 } }", ""),
        ("consul { transport { max_conns_per_host = -1 } }", "", ""),
        (r#"vault { default_lease_duration = "0s" }"#, r#"vault { poll = "100ms" }"#, ""),
        (r#"wait { min = "5s" max = "0s" }"#, r#"wait = "5s:5s""#, ""),
        (r#"wait { min = "5s" bool = false }"#, r#"wait = "0""#, ""),
        (r#"log_file { path = "l" log_rotate_duration = 0 log_rotate_bytes = -1 }"#, r#"log_file { path = "l" }"#, ""),
        (r#"kill_signal = "SIGKILL""#, r#"kill_signal = """#, "no effect"),
        (
            r#"kill_signal = "SIGUSR1" reload_signal = "sigusr1""#,
            r#"kill_signal = "" reload_signal = "USR1""#,
            "no effect",
        ),
        (r#"syslog { enabled = false facility = "none" }"#, "", ""),
        (r#"consul { ssl { enabled = false key = "k" } }"#, "", "no client certificate"),
        (r#"exec { env { custom = ["A=b", "hunter2"] } }"#, r#"exec { env { custom = ["A=b"] } }"#, "left out"),
        (&template("perms = 644"), &template("perms = 0644"), ""),
        (&template(r#"command = ["", "x"]"#), &template(""), ""),
    ];
    for (odd, plain, warning) in cases {
        let (_folder, at) = folder(&[("odd", odd), ("plain", plain)]);
        let load = |name| loaded(&format!("consul-template -config {at}/{name} -template a:b -exec app"));
        let (read, said) = (load("odd").config, load("odd").warnings.concat());
        assert_eq!(read, load("plain").config, "{odd}");
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty() && !said.contains("hunter2"), "{said}");
    }
    let (_folder, at) = folder(&[("c", r#"path = "old""#)]);
    assert!(loaded(&format!("envconsul -config {at} app")).warnings[0].contains("no effect"));
}

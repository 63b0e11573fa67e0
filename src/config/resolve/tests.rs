//! What config files come to.

use nix::sys::signal::Signal;

use super::*;
use crate::config::{
    Command, Credential, EnvFormat, LockPlace, LoginMethod, OnChange, Syntax, TemplateSource, Token, VaultLogin,
    Window, fuzz, hcl,
};
use crate::model::Vars;

const TEMPLATE: &str = "template { source = \"in\" destination = \"out\" }\n";

fn resolved(mode: Mode, files: &[&str]) -> Result<(Config, Vec<String>), String> {
    let names = ["a.hcl", "b.hcl"];
    let entries: Vec<Entry> =
        names.iter().zip(files).flat_map(|(name, text)| hcl::parse(name, text).unwrap()).collect();
    let env = Vars::from([("NOMAD_SECRETS_DIR".to_owned(), "/secrets".to_owned())]);
    resolve(&entries, &ConfigRequest::new(mode, &env)).map_err(|mistakes| mistakes.message)
}

#[track_caller]
fn config(mode: Mode, files: &[&str]) -> Config {
    let (config, warnings) = resolved(mode, files).unwrap();
    assert_eq!(warnings, [""; 0]);
    config
}

#[track_caller]
fn watched(text: &str) -> Config {
    config(Mode::Watch, &[text, TEMPLATE])
}

fn seconds(min: u64, max: u64) -> Option<Window> {
    Some(Window { min: Duration::from_secs(min), max: Duration::from_secs(max) })
}

/// The path of every key, blocks among them.
fn all_keys() -> Vec<String> {
    let entries =
        hcl::parse("a.hcl", "template {} prefix { key {} } secret { key {} } service {} vault { sink {} }").unwrap();
    let report = Diagnostics::default();
    Section::read(&entries, &report, |top| read(top, &ConfigRequest::new(Mode::Run, &Vars::new())));
    report.asked.into_inner().into_iter().collect()
}

#[test]
fn later_files_win_key_by_key_and_lists_and_templates_add_up() {
    let first = r#"consul { address = "a:1" ssl { ca_cert = "ca" } } exec { command = "x" env { denylist = ["A"] } }
                   template { source = "1" destination = "one" }"#;
    let second = r#"{"Consul": {"address": "b:2"}, "exec": {"env": {"denylist": "B,C"}}, "data": null,
                     "template": [{"source": "2", "destination": "two"}, {"source": "3", "destination": "three"}]}"#;
    let config = config(Mode::Run, &[first, second]);
    assert_eq!(config.consul.connection.address.as_deref(), Some("b:2"));
    assert!(config.consul.connection.tls.enabled && config.consul.connection.tls.ca_file.is_some());
    assert_eq!(config.task.unwrap().inherit.deny, ["A", "B", "C"]);
    assert_eq!(config.templates.iter().map(|template| template.name()).collect::<Vec<_>>(), ["1", "2", "3"]);
}

#[test]
fn an_unknown_key_names_its_place_and_the_near_key_and_hides_what_follows_from_it() {
    let message = resolved(Mode::Watch, &["", "\ntemplate {\n  sorce = \"in\"\n}\nconsul { ssl { verfy = true } }"]);
    let expected = "b.hcl:3: unknown key \"sorce\" in template; did you mean \"source\"?\n\
                    b.hcl:5: unknown key \"verfy\" in consul.ssl; did you mean \"verify\"?";
    assert_eq!(message.unwrap_err(), expected);
}

#[test]
fn a_bad_value_names_its_place_key_and_cause() {
    let template = |keys: &str| format!("template {{ source = \"a.j2\" destination = \"b\" {keys} }}");
    let cases = [
        ("max_stale = 5".to_owned(), "max_stale: \"5\" needs a unit"),
        ("wait { min = \"5s\" max = \"1s\" }".to_owned(), "wait.max: the maximum, 1s, is below the minimum, 5s"),
        ("log_level = \"inof\"".to_owned(), "did you mean \"info\"?"),
        ("reload_signal = \"SIGKILL\"".to_owned(), "reload_signal: SIGKILL can't be used"),
        ("reload_signal = \"USR1\" kill_signal = \"usr1\"".to_owned(), "also the signal that stops"),
        ("vault = \"x\"".to_owned(), "vault: is a block"),
        ("pid_file = [\"a\"]".to_owned(), "pid_file: takes one value"),
        ("pid_file = \"a\\x00\"".to_owned(), "pid_file: holds a NUL"),
        ("nomad { poll = \"0\" }".to_owned(), "nomad.poll: must be at least 1ms"),
        ("secret { path = \"s\" }".to_owned(), "secret: needs a task"),
        ("max_connections = 0".to_owned(), "must be from 1 to"),
        ("exec { command = \"x\" }".to_owned(), "use `becalm run`"),
        ("template { destination = \"b\" }".to_owned(), "needs source or contents"),
        ("template { source = \"a\" }".to_owned(), "a needs a file as its destination"),
        (template("perms = 614"), "template.perms: 614 is decimal"),
        (template("contents = \"x\""), "template.contents: can't go with source"),
        (template("change_mode = \"script\""), "needs change_script.command"),
        (template("env_format = \"sh\""), "needs env = true"),
        (template("sandbox_path = \"/x\""), "applies to Go templates"),
    ];
    for (text, cause) in cases {
        let message = resolved(Mode::Watch, &[&text, TEMPLATE]).unwrap_err();
        assert!(message.starts_with("a.hcl:1: ") && message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn a_setting_with_no_effect_is_warned_about_by_name() {
    let cases = [
        ("once = true deduplicate { enabled = true }", "deduplicate: has no effect: each instance reads for itself"),
        ("deduplicate { ttl = \"15s\" }", "deduplicate.ttl"),
        ("err_on_failed_lookup = true", "err_on_failed_lookup"),
        ("nomad { transport { max_idle_conns = 5 } }", "nomad.transport.max_idle_conns"),
        ("vault { lease_renewal_threshold = 0.5 }", "vault.lease_renewal_threshold"),
        ("exec { kill_timeout = \"1s\" }", "exec: has no effect: there is no task"),
        ("upcase = true", "upcase"),
        ("template { data = \"\" destination = \"b\" change_mode = \"restart\" }", "template.change_mode"),
    ];
    for (text, name) in cases {
        let (_, warnings) = resolved(Mode::Watch, &[text, TEMPLATE]).unwrap();
        assert!(
            matches!(&warnings[..], [only] if only.starts_with(&format!("a.hcl:1: {name}"))),
            "{text}: {warnings:?}"
        );
    }
    watched("deduplicate { enabled = false prefix = \"p\" } err_on_failed_lookup = false");
}

#[test]
fn reads_are_shared_at_the_place_that_is_given_or_under_the_prefix_for_deduplication() {
    let place = |text| watched(text).share;
    assert_eq!(
        place("share = \"nomad:/a/\" deduplicate { enabled = true }"),
        Some(LockPlace::Nomad { path: "a".into() })
    );
    for (text, start) in [
        ("deduplicate { enabled = true }", "consul-template/dedup/becalm/"),
        ("deduplicate { prefix = \"p/\" }", "p/becalm/"),
    ] {
        assert!(matches!(place(text), Some(LockPlace::Consul { prefix }) if prefix.starts_with(start)), "{text}");
    }
    assert_eq!(place("deduplicate { enabled = false prefix = \"p\" }"), None);
}

#[test]
fn nomads_template_block_can_be_pasted_in() {
    let text = r#"
        exec { command = ["app"] }
        template {
          data        = <<EOH
A={{ key "a" }}
EOH
          destination = "${NOMAD_SECRETS_DIR}/app.env"
          env         = true
          perms       = "640"
          uid         = -1
          gid         = 20
          splay       = "3s"
          wait { min = "2s" }
        }
        template { source = "b.tpl" destination = "b" change_mode = "signal" change_signal = "SIGUSR1" }
        template { source = "c.tpl" destination = "c" change_mode = "noop" }
        template {
          source = "d.tpl" destination = "d" change_mode = "script"
          change_script { command = "/bin/tell" args = ["a b", "c"] }
        }"#;
    let [a, b, c, d] = &config(Mode::Run, &[text]).templates[..] else { panic!() };
    assert_eq!(
        a.source,
        TemplateSource::Inline { name: "(a.hcl:4)".to_owned(), text: "A={{ key \"a\" }}\n".to_owned() }
    );
    assert_eq!((a.syntax, a.env, a.on_change), (Syntax::Go, Some(EnvFormat::Dotenv), OnChange::Restart));
    assert_eq!((a.splay, a.settle), (Some(Duration::from_secs(3)), seconds(2, 8)));
    let file = a.destination.clone().unwrap();
    assert_eq!((file.path.to_str(), file.mode), (Some("/secrets/app.env"), Some(0o640)));
    assert_eq!((file.user, file.group.as_deref()), (None, Some("20")));
    assert_eq!([b.on_change, c.on_change], [OnChange::Signal(Signal::SIGUSR1), OnChange::Nothing]);
    assert_eq!((d.on_change, d.command.clone().unwrap().argv.join("|")), (OnChange::Nothing, "/bin/tell|a b|c".into()));
}

#[test]
fn a_mode_is_octal_as_text_or_after_a_zero() {
    for perms in ["0640", "\"0640\"", "\"640\"", "416", "416.0"] {
        let config = watched(&format!("template {{ source = \"a\" destination = \"b\" perms = {perms} }}"));
        assert_eq!(config.templates[0].destination.as_ref().unwrap().mode, Some(0o640), "{perms}");
    }
}

#[test]
fn a_templates_own_window_wins_and_the_maximum_follows_the_keys_name() {
    let config = watched("wait = \"2s\" template { source = \"a\" destination = \"b\" settle { min = \"3s\" } }");
    assert_eq!([config.templates[0].settle, config.templates[1].settle], [seconds(3, 30), seconds(2, 8)]);
    assert_eq!(
        watched("settle = \"1s\" wait { min = \"2s\" } wait { max = \"3s\" }").templates[0].settle,
        seconds(2, 3)
    );
    assert_eq!(watched("wait { min = \"2s\" max = \"3s\" } wait = \"5s\"").templates[0].settle, seconds(5, 20));
}

#[test]
fn templates_that_name_one_command_share_it_under_the_longest_timeout() {
    let config = watched(
        r#"template { source = "a" destination = "a.out" command = "tell all" command_timeout = "5s" }
           template { source = "b" destination = "b.out" exec { command = ["tell all"] timeout = "1m" } }"#,
    );
    let shared = Some(Command { timeout: Some(Duration::from_secs(60)), ..Command::shell("tell all") });
    assert_eq!([&config.templates[0].command, &config.templates[1].command], [&shared, &shared]);
}

#[test]
fn no_shell_stays_between_becalm_and_a_task_that_is_one_program() {
    let cases = [
        (r#""./app""#, "./app"),
        (r#"["app", "a b"]"#, "app|a b"),
        (r#""app -p $PORT 'a;b' 2>&1""#, "/bin/sh|-c|exec app -p $PORT 'a;b' 2>&1"),
        (r#""setup && app""#, "/bin/sh|-c|setup && app"),
        (r#""A=1 app""#, "/bin/sh|-c|A=1 app"),
        (r#""exit 3""#, "/bin/sh|-c|exit 3"),
    ];
    for (command, argv) in cases {
        let task = config(Mode::Run, &[&format!("exec {{ command = {command} }}"), TEMPLATE]).task.unwrap();
        assert_eq!(task.argv.join("|".as_ref()), argv);
    }
}

#[test]
fn a_restart_lock_has_its_slots_and_its_test() {
    let text = r#"exec { command = "x" restart_lock = "nomad:/locks/x/" max_parallel = 2 ready = "probe" }"#;
    let task = config(Mode::Run, &[text, TEMPLATE]).task.unwrap();
    let lock = task.lock.unwrap();
    assert_eq!(lock.place, LockPlace::Nomad { path: "locks/x".to_owned() });
    assert_eq!((lock.slots, task.ready), (2, Some(Command::shell("probe"))));
}

#[test]
fn retries_never_end_unless_the_config_says_so() {
    let cases = [("", None), ("attempts = 0", None), ("attempts = 3", Some(3)), ("enabled = false", Some(0))];
    for (keys, attempts) in cases {
        assert_eq!(watched(&format!("vault {{ retry {{ {keys} }} }}")).vault.connection.retry.attempts, attempts);
    }
}

#[test]
fn the_token_in_an_agents_file_is_left_for_the_agent_to_renew() {
    assert!(watched("vault { token_file = \"t\" }").vault.renew_token);
    assert!(!watched("vault { vault_agent_token_file = \"t\" }").vault.renew_token);
    assert!(watched("vault { vault_agent_token_file = \"t\" renew_token = true }").vault.renew_token);
}

#[test]
fn kubernetes_login_is_a_login_by_jwt() {
    let login = watched("vault { k8s_auth_role_name = \"web\" k8s_service_account_token = \"j\" }").vault.login;
    let method = LoginMethod::Jwt(Credential { given: Some(Token::new("j")), ..Credential::default() });
    assert_eq!(login, Some(VaultLogin { mount: "kubernetes".to_owned(), role: Some("web".to_owned()), method }));
}

#[test]
fn a_one_off_command_leaves_the_daemons_things_alone() {
    let text = "pid_file = \"p\" listen = 9000 exec { command = \"app\" }";
    let (config, warnings) = resolved(Mode::Render, &[text, TEMPLATE]).unwrap();
    assert_eq!((config.task, config.listen, config.process.pid_file, warnings.len()), (None, None, None, 3));
}

#[test]
fn the_manual_has_every_key() {
    let manual =
        [include_str!("../../../docs/reference/config.md"), include_str!("../../../docs/reference/flags.md")].concat();
    let keys = all_keys();
    assert!(keys.len() > 200);
    // The manual lists what the three servers share once, and `secret` with `prefix`.
    let shorter = |key: &str| {
        let (block, rest) = key.split_once('.')?;
        ["consul", "nomad", "vault", "template", "exec", "prefix", "secret", "service"]
            .contains(&block)
            .then(|| rest.to_owned())
    };
    let is_listed = |key: &String| {
        let short = shorter(key).unwrap_or_default();
        [key, &short, &format!("SERVER.{short}")]
            .iter()
            .any(|name| !name.is_empty() && manual.contains(&format!("`{name}`")))
    };
    let is_block = |key: &String| keys.iter().any(|other| other.starts_with(&format!("{key}.")));
    let missing: Vec<&String> = keys.iter().filter(|key| !is_block(key) && !is_listed(key)).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn the_manuals_examples_are_sound() {
    let examples = include_str!("../../../docs/reference/config.md").split("```hcl\n").skip(1);
    let examples: Vec<&str> = examples.map(|rest| rest.split("```").next().unwrap()).collect();
    assert!(!examples.is_empty());
    for example in examples {
        config(Mode::Check, &[example]);
    }
}

#[test]
fn no_settings_cause_a_panic_or_show_a_token() {
    #[rustfmt::skip]
    let values = [
        "true", "false", "0", "-1", "0644", "9223372036854775807", "0.5", "\"\"", "\" \"", "\"1s\"", "\"2562047h\"", "\"1s:2s\"",
        "\"a b\"", "\"é/\"", "\"HUP\"", "\"script\"", "\"{{ key }}\"", "\"{{ é\"", "\"consul:a\"", "\":1\"", "\"a.b@c~d|e\"",
        "\"${NOMAD_X}\"", "[]", "[\"\"]", "[\"a\", 1]", "[[]]", "[{}]", "{}", "null",
    ];
    let modes =
        [Mode::Run, Mode::Watch, Mode::Render, Mode::Snapshot, Mode::Check, Mode::ConsulTemplate, Mode::Envconsul];
    let keys = all_keys();
    fuzz::run(1500, |random| {
        let mut text = String::new();
        for _ in 0..random.usize(1..5) {
            let key = random.choice(&keys).unwrap();
            let is_credential =
                ["token", "password", "auth", "_id", "_key", "credentials"].iter().any(|end| key.ends_with(end));
            let value =
                *random.choice(if is_credential { &["\"hunter2\"", "[\"hunter2\"]"][..] } else { &values }).unwrap();
            let base = if key.starts_with("template.") { "{ source = \"s\" " } else { "{ " };
            let opened = key.replace('.', " { ").replacen("{ ", base, 1);
            text += &format!("{opened} = {value} {}\n", "}".repeat(key.matches('.').count()));
        }
        let mode = random.choice(modes).unwrap();
        let said = match resolved(mode, &[&text, TEMPLATE]) {
            Ok((_, warnings)) => warnings.join("\n"),
            Err(message) => message,
        };
        assert!(!said.contains("hunter2") && !said.contains("unknown key"), "{text}: {said}");
    });
}

//! What becalm's own command line comes to.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::*;
use crate::commands::ask::{Ask, Subject};
use crate::config::{
    Command, Config, ControlSocket, Damping, Delivery, EnvFormat, Listen, Loaded, OnChange, Syntax, Token, Window, fuzz,
};

/// `line` is split at spaces, and `_+` stands for a space within a word. Words such as `A=b` before it are variables.
pub fn invoke(line: &str) -> Result<Invocation, Refusal> {
    let mut words = line.split_whitespace().map(|word| word.replace("_+", " ")).peekable();
    let mut env = Vars::new();
    while let Some(word) = words.next_if(|word| word.contains('=')) {
        let (name, value) = word.split_once('=').unwrap();
        env.insert(name.to_owned(), value.to_owned());
    }
    parse(words.map(OsString::from).collect(), &env)
}

#[track_caller]
pub fn loaded(line: &str) -> Loaded {
    match invoke(line).unwrap() {
        Invocation::Run(loaded) | Invocation::Check { loaded, .. } => loaded,
        _ => panic!("{line} has no config"),
    }
}

#[track_caller]
pub fn config(line: &str) -> Config {
    let loaded = loaded(line);
    assert_eq!(loaded.warnings, [""; 0]);
    loaded.config
}

#[track_caller]
pub fn printed(line: &str) -> String {
    let Invocation::Print(text) = invoke(line).unwrap() else { panic!("{line} prints nothing") };
    text
}

#[track_caller]
pub fn assert_refused(line: &str, status: u8, cause: &str) {
    let Err(refusal) = invoke(line) else { panic!("{line} is accepted") };
    assert!(refusal.message.contains(cause) && refusal.status == status, "{line}: {refusal:?}");
}

/// A folder that holds these files, and its path.
pub fn folder(files: &[(&str, &str)]) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let path = folder.path().display().to_string();
    (folder, path)
}

#[test]
fn templates_keep_their_order_and_each_flag_covers_those_that_it_can() {
    let config = config(
        "becalm run -e a.j2 -t b:b.out -e c.J2:c.env -t list:d/ --on-change hup --env-format sh --mode 640 --owner u:g \
         --command tell --command-timeout 5s --settle 2s -- app --flag",
    );
    let [a, b, c, d] = &config.templates[..] else { panic!() };
    assert_eq!([a.syntax, b.syntax, c.syntax], [Syntax::Jinja, Syntax::Go, Syntax::Jinja]);
    assert_eq!([a.env, b.env], [Some(EnvFormat::Sh), None]);
    assert_eq!([a.on_change, b.on_change], [OnChange::Restart, OnChange::Signal(Signal::SIGHUP)]);
    let tell = Command { timeout: Some(Duration::from_secs(5)), ..Command::shell("tell") };
    assert_eq!([&a.command, &b.command], [&None, &Some(tell)]);
    assert_eq!(a.settle, Some(Window { min: Duration::from_secs(2), max: Duration::from_secs(20) }));
    let [file, items] = [c, d].map(|template| template.destination.clone().unwrap());
    assert_eq!((file.mode, file.user.as_deref(), file.group.as_deref()), (Some(0o640), Some("u"), Some("g")));
    assert_eq!((file.items, items.items, items.path.to_str()), (false, true, Some("d")));
    assert_eq!(config.task.unwrap().argv, ["app", "--flag"]);
}

#[test]
fn with_no_flag_every_setting_has_its_default() {
    let config = config("becalm watch -t a:b");
    let mut usual = Config { templates: config.templates.clone(), control: ControlSocket::Usual, ..Config::default() };
    usual.vault.connection.tls.enabled = true;
    usual.process.stop_signals.sort_by_key(|signal| *signal as i32);
    assert_eq!(config, usual);
}

#[test]
fn render_and_snapshot_run_once_within_thirty_seconds() {
    let cases = [
        ("render -t a", Delivery::Write),
        ("render -t a:b --diff", Delivery::Diff),
        ("snapshot -t a", Delivery::Snapshot { with_secrets: false }),
        ("snapshot -t a --with-secrets", Delivery::Snapshot { with_secrets: true }),
    ];
    for (line, delivery) in cases {
        let config = config(&format!("BECALM_LISTEN=9000 becalm {line}"));
        assert_eq!((config.once, config.timeout, config.delivery), (true, Some(Duration::from_secs(30)), delivery));
        assert_eq!(config.listen, None);
    }
    assert_eq!(config("becalm render -t a --timeout 0").timeout, None);
}

#[test]
fn damping_is_set_by_part_or_switched_off() {
    assert_eq!(config("becalm watch -t a:b --fall 0").damping, Damping { fall: Duration::ZERO, ..Damping::default() });
    assert_eq!(config("becalm watch -t a:b --no-damping").damping, Damping::OFF);
}

#[test]
fn every_flag_changes_the_config() {
    let base = "becalm run -e e:e.out -t t:t.out";
    for flag in flags::all().filter(|flag| !flag.key.is_empty() && flag.modes != [Mode::Agent]) {
        let value = match flag.value {
            "" => "",
            "D" | "MIN[:MAX]" => "7s",
            "N" | "ADDR" | "OCTAL" | "PERCENT" => "7",
            "freeze|keep" => "keep",
            "SIGNAL" | "restart|none|SIGNAL" => "USR1",
            "FORMAT" | "text|json" => "json",
            "jinja|go" => "jinja",
            "gce|iam" => "iam",
            _ if flag.name == "vault-aws-region" => "eu-west-1",
            "WHEN" => "always",
            "LEVEL" => "debug",
            "NAME" | "[TAG.]NAME" => "mail",
            "NAME=VALUE" => "A=b",
            _ => "consul:x",
        };
        let needed = match flag.name {
            "max-parallel" => "--restart-lock consul:x".to_owned(),
            "command-timeout" | "no-commands" => "--command x".to_owned(),
            "upcase" => "--prefix x".to_owned(),
            "state-secrets" => "--state-dir x".to_owned(),
            "consul-bearer-token-file" => "--consul-auth-method x".to_owned(),
            name if name.starts_with("vault-cert") => "--vault-client-cert x".to_owned(),
            "vault-secret-id-file" | "vault-approle-mount" | "vault-unwrap-secret-id" => "--vault-role-id x".to_owned(),
            name if let ["vault", method @ ("kubernetes" | "aws" | "gcp" | "azure"), key, ..] =
                name.split('-').collect::<Vec<_>>()[..]
                && key != "role" =>
            {
                format!("--vault-{method}-role x")
            }
            name if name.starts_with("log-rotate") => "--log-file x".to_owned(),
            name if name.ends_with("client-key") => format!("--{} x", name.replace("key", "cert")),
            "vault-tls" | "nomad-require-checks" | "nomad-task" | "shared-secrets" => continue,
            _ => String::new(),
        };
        let with = config(&format!("{base} {needed} --{} {value} -- app", flag.name));
        assert_ne!(with, config(&format!("{base} {needed} -- app")), "--{}", flag.name);
    }
}

#[test]
fn a_mistake_exits_2_and_says_what_to_do() {
    let cases = [
        ("", "Usage: becalm"),
        ("rnu", "did you mean \"run\"?"),
        ("watch --tempalte a:b", "unknown flag --tempalte; did you mean --template?"),
        ("watch -data x", "unknown flag -data; did you mean --data?"),
        ("watch -t a:b --kill-timeout 1s", "--kill-timeout does not apply to `watch`, only to `run`"),
        ("run -e a --diff -- app", "only to `render`"),
        ("watch", "no template is given"),
        ("watch -e a", "--env: a needs a file as its destination: write SRC:DEST"),
        ("run -t a -- app", "write SRC:DEST"),
        ("render -t a --diff", "no destination for --diff"),
        ("run -e a", "no task is given"),
        ("run -e a ./app", "argument 3 of `run` belongs to no flag"),
        ("watch -t a:b -- app", "only `becalm run` takes a task"),
        ("watch -t a:b:reload", "a command goes in --command"),
        ("watch -t :b", "is not SRC or SRC:DEST"),
        ("watch -e a:b/", "needs a file, not a folder"),
        ("watch -t a:b --settle 5", "--settle: \"5\" needs a unit"),
        ("watch -t a:b --settle 5s:1s", "is below the minimum"),
        ("watch -t a:b --splay -1s", "can't be negative"),
        ("watch -t a:b --mode 999", "is not a mode"),
        ("watch -t a:b --command x --command y", "cannot be used multiple times"),
        ("watch -t a:b --env-format sh", "--env-format needs an --env template"),
        ("watch -e a:b --env-format systemdd", "did you mean \"systemd\"?"),
        ("watch -t a:b --require A", "--require: needs an env template"),
        ("watch -t a:b --no-damping --rise 1s", "--rise: can't apply"),
        ("watch -t a:b --state-secrets", "needs a state folder"),
        ("watch -t a:b --listen nowhere", "is not a port"),
        ("run -e a --on-change HUP -- app", "--on-change needs a --template"),
        ("run -e a --command x -- app", "needs a template with a DEST"),
        ("run -e a --kill-signal SIGTREM -- app", "did you mean \"SIGTERM\"?"),
        ("run -e a --max-parallel 2 -- app", "--max-parallel: needs a restart lock"),
        ("watch -t a:b --ready x", "--ready: needs a task: name one with --nomad-task"),
        ("watch -t a:b --nomad-task app", "NOMAD_ALLOC_ID is not set"),
        ("watch -t a:b --shared-secrets", "needs a Nomad task"),
        ("check -e a --nomad-task app", "needs a destination, for the Nomad task to read"),
        ("check -e a:b --nomad-task app -- app", "can't go with a task of becalm's own"),
        ("run -e a --restart-lock etcd:x -- app", "is not consul:PREFIX or nomad:PATH"),
        ("run -e a --vault-secret-id-file f -- app", "needs a role ID"),
        ("watch -c /nonexistent.hcl", "/nonexistent.hcl: no such config file"),
        ("pause --for 5", "--for: \"5\" needs a unit"),
    ];
    for (line, cause) in cases {
        assert_refused(&format!("becalm {line}"), 2, cause);
    }
    assert_refused("VAULT_SKIP_VERIFY=maybe becalm render -t a", 2, "VAULT_SKIP_VERIFY: must be true or false");
}

#[test]
fn a_refusal_never_shows_a_token() {
    for line in [
        "--consul-tokn=hunter2",
        "--consul-tokn hunter2",
        "-consul-token=hunter2",
        "--consul-token a hunter2",
        "--consul-token hunter2 --consul-token hunter2",
        "--vault-unwrap-token=hunter2",
        "--vault-unwrap-token hunter2",
    ] {
        let refusal = invoke(&format!("becalm render -t a {line}")).err().unwrap();
        assert!(!refusal.message.contains("hunter2"), "{refusal:?}");
    }
}

#[test]
fn a_destination_may_not_be_another_or_anything_that_is_read_by_any_path() {
    let (_folder, at) = folder(&[("in", ""), ("data", ""), ("sub/c.hcl", "")]);
    symlink("sub", format!("{at}/link")).unwrap();
    symlink("sub/out", format!("{at}/dangling")).unwrap();
    symlink("loop", format!("{at}/loop")).unwrap();
    let cases = [
        ("-t a:@/out -t b:@/sub/../out", "a and b have the same destination"),
        ("-t a:@/link/out -e b:@/dangling", "a and b have the same destination"),
        ("-t a:@/loop -t b:@/loop", "same destination"),
        ("-t @/in:@/./in", "which is a template"),
        ("-t a:@/data --data @/data", "which is the data file"),
        ("-t a:@/link/c.hcl -c @/sub", "which is a config file"),
        ("-t a:@/sub/ -t b:@/link/x", "is inside that of a"),
        ("-t a:@/sub", "is a folder"),
        ("-t a:@/in/", "is not a folder"),
    ];
    for (line, cause) in cases {
        assert_refused(&format!("becalm watch {}", line.replace('@', &at)), 2, cause);
    }
}

#[test]
fn flags_lie_over_files_and_files_over_variables() {
    let (_folder, at) = folder(&[("c.hcl", "consul { address = \"file\" token = \"\" } nomad { address = \"file\" }")]);
    let variables = "CONSUL_HTTP_ADDR=env CONSUL_HTTP_TOKEN=t NOMAD_ADDR=env VAULT_ADDR=env";
    let config = config(&format!("{variables} becalm render -t a --nomad-addr flag -c {at}/c.hcl"));
    let addresses = [&config.consul.connection, &config.nomad.connection, &config.vault.connection];
    assert_eq!(addresses.map(|server| server.address.as_deref().unwrap()), ["file", "flag", "env"]);
    assert_eq!(config.consul.connection.token, Some(Token::new("t")));
}

#[test]
fn a_servers_own_budget_wins_over_the_general_key_but_not_over_the_flag() {
    let (_folder, at) = folder(&[("c.hcl", "consul { max_connections = 5 } max_connections = 7")]);
    let budgets = |flags: &str| {
        let config = config(&format!("becalm render -t a -c {at} {flags}"));
        [config.consul.connection, config.nomad.connection].map(|server| server.max_connections.unwrap())
    };
    assert_eq!([budgets(""), budgets("--max-connections 9")], [[5, 7], [9, 9]]);
}

#[test]
fn a_token_file_from_a_variable_yields_to_a_token_from_a_flag() {
    let file = |line: &str| config(line).consul.connection.token_file.is_some();
    assert!(file("CONSUL_HTTP_TOKEN_FILE=f CONSUL_HTTP_TOKEN=t becalm render -t a"));
    assert!(!file("CONSUL_HTTP_TOKEN_FILE=f becalm render -t a --consul-token t"));
}

#[test]
fn a_tls_flag_switches_tls_on_and_a_tls_variable_does_not() {
    let tls = |line: &str| config(line).consul.connection.tls;
    assert!(!tls("CONSUL_CACERT=ca becalm render -t a").enabled);
    assert!(tls("CONSUL_HTTP_SSL=false becalm render -t a --consul-ca-file ca").enabled);
    let insecure = tls("CONSUL_HTTP_SSL=1 CONSUL_HTTP_SSL_VERIFY=False becalm render -t a");
    assert!(insecure.enabled && insecure.skip_verify);
}

#[test]
fn nomads_task_socket_is_used_when_no_other_address_is_set() {
    let address =
        |variables: &str| config(&format!("{variables} becalm render -t a")).nomad.connection.address.unwrap();
    assert_eq!(address("NOMAD_UNIX_ADDR=unix:///s/api.sock NOMAD_ADDR="), "unix:///s/api.sock");
    assert_eq!(address("NOMAD_UNIX_ADDR=/s/api.sock"), "unix:///s/api.sock");
    assert_eq!(address("NOMAD_UNIX_ADDR=/s/api.sock NOMAD_ADDR=http://n"), "http://n");
}

#[test]
fn the_task_is_not_given_a_credential_that_becalm_uses_up() {
    let withheld = |line: &str| config(&format!("{line} -e a -- app")).task.unwrap().inherit.withheld;
    assert_eq!(withheld("VAULT_ROLE_ID=r VAULT_SECRET_ID=s becalm run"), ["VAULT_ROLE_ID", "VAULT_SECRET_ID"]);
    assert_eq!(withheld("VAULT_JWT=j becalm run --vault-jwt-role r"), ["VAULT_JWT"]);
    assert_eq!(withheld("VAULT_TOKEN=w becalm run --vault-unwrap-token"), ["VAULT_TOKEN"]);
    assert_eq!(withheld("VAULT_TOKEN=t becalm run"), [""; 0]);
}

#[test]
fn a_login_wins_over_a_token_unless_the_token_comes_from_a_higher_place() {
    let vault = config("VAULT_TOKEN=t VAULT_ROLE_ID=r becalm render -t a").vault;
    assert!(vault.login.is_some_and(|login| login.mount == "approle") && vault.connection.token.is_none());
    assert_eq!(config("VAULT_ROLE_ID=r becalm render -t a --vault-token t").vault.login, None);
}

#[test]
fn a_bare_port_is_on_loopback() {
    let tcp = |address: &str| Listen::Tcp(address.to_owned());
    let cases = [
        ("9000", tcp("127.0.0.1:9000")),
        (":9000", tcp("127.0.0.1:9000")),
        ("0.0.0.0:9000", tcp("0.0.0.0:9000")),
        ("http://[::1]:9000/", tcp("[::1]:9000")),
        ("unix:///run/b", Listen::Unix("/run/b".into())),
        ("b.sock", Listen::Unix("b.sock".into())),
    ];
    for (text, expected) in cases {
        assert_eq!(config(&format!("becalm watch -t a:b --listen {text}")).listen.as_ref(), Some(&expected));
        let asked = invoke(&format!("BECALM_LISTEN={text} becalm why 3 --json")).unwrap();
        assert!(
            matches!(asked, Invocation::Ask(Ask { at: Some(listen), subject: Subject::Why(Some(3)), json: true, .. }) if listen == expected)
        );
    }
}

#[test]
fn sighup_reloads_only_a_watch_with_a_config() {
    let (_folder, at) = folder(&[("c.hcl", "")]);
    let signal = |line: &str| config(&format!("becalm {}", line.replace('@', &at))).process.reload_signal;
    assert_eq!(signal("watch -t a:b -c @"), Some(Signal::SIGHUP));
    assert_eq!(signal("watch -t a:b -c @ --reload-signal none"), None);
    assert_eq!(signal("run -e a -c @ -- app"), None);
    assert_eq!(signal("run -e a -c @ --reload-signal usr2 -- app"), Some(Signal::SIGUSR2));
}

#[test]
fn a_folder_is_read_in_the_order_of_names_without_hidden_files_or_other_kinds() {
    let block = |name: &str| format!("template {{ source = \"{name}\" }}");
    let json = r#"{"template": {"source": "3"}}"#;
    let files = [("b/a.HCL", &*block("2")), ("a.hcl", &block("1")), ("c.json", json), (".d.hcl", "?"), ("e.j2", "?")];
    let (_folder, at) = folder(&files);
    symlink(".", format!("{at}/again")).unwrap();
    let names: Vec<String> = config(&format!("becalm render -c {at}")).templates.iter().map(|t| t.name()).collect();
    assert_eq!(names, ["1", "2", "3"]);
}

#[test]
fn a_reload_reads_the_files_again_under_the_same_flags() {
    let (_folder, at) = folder(&[("a.hcl", "splay = \"1s\"")]);
    let first = loaded(&format!("becalm watch -t a:b --hold 5s -c {at}"));
    fs::write(format!("{at}/b.hcl"), "splay = \"2s\" damping { hold = \"9s\" }").unwrap();
    let second = (first.reload)().unwrap();
    assert_eq!(second.config, Config { splay: Duration::from_secs(2), ..first.config });
    fs::write(format!("{at}/b.hcl"), b"a = 1\n\xff").unwrap();
    assert!((second.reload)().err().unwrap().message.ends_with("b.hcl: line 2 is not UTF-8 text"));
}

#[test]
fn a_config_without_end_is_refused() {
    assert_refused("becalm watch -c /dev/zero", 2, "at most 16 MiB");
}

#[test]
fn help_completions_and_the_man_page_have_the_flags() {
    let (short, long) = (printed("becalm run -h"), printed("becalm run --help"));
    assert!(short.contains("Examples:") && short.contains("--settle") && !short.contains("--consul-ca-file"));
    assert!(long.contains("--consul-ca-file") && !long.contains("--diff"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(printed(&format!("becalm completions {shell}")).contains("restart-lock"));
    }
    let page = printed("becalm man").replace("\\-", "-");
    assert!(flags::all().all(|flag| page.contains(&format!("--{}", flag.name))) && page.contains("--json"));
    assert_eq!(printed("becalm --version"), format!("becalm {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn no_command_line_causes_a_panic() {
    let mut pieces: Vec<String> = flags::all().map(|flag| format!(" --{}", flag.name)).collect();
    pieces.extend(older::flags::own(Mode::Envconsul).iter().map(|flag| format!(" -{}", flag.name())));
    let values = [" -t a:b", " -e é", " -template a:b", " --", " -", " -é", "=", ":", " 1s", " 0", " x", " {{", "/"];
    let pieces: Vec<&str> = pieces.iter().map(String::as_str).chain(values.repeat(20)).collect();
    let subcommands = ["run", "watch", "render", "snapshot", "check", "why", "consul-template", "envconsul"];
    fuzz::run(500, |random| {
        let line = format!("becalm {} {}", random.choice(subcommands).unwrap(), fuzz::text(random, &pieces, 8));
        // A config path could name any folder of this machine.
        if let Some(Err(refusal)) = (!line.contains("-config")).then(|| invoke(&line)) {
            assert!(!refusal.message.is_empty() && [2, 13, 15].contains(&refusal.status), "{line}");
        }
    });
}

#[test]
fn consul_is_never_reached_in_plain_text_once_tls_is_switched_on() {
    let address =
        |line: &str| config(&format!("CONSUL_HTTP_ADDR=HTTP://c:1 {line}")).consul.connection.address.unwrap();
    for line in [
        "CONSUL_HTTP_SSL=true becalm watch -t a:b",
        "becalm watch -t a:b --consul-tls",
        "CONSUL_HTTP_SSL=1 consul-template -template a:b -consul-ssl=false",
        "consul-template -template a:b -consul-ssl-ca-cert ca.pem",
    ] {
        assert_eq!(address(line), "https://c:1", "{line}");
    }
    for line in ["CONSUL_HTTP_SSL=false becalm watch -t a:b", "becalm watch -t a:b --consul-ca-file ca.pem"] {
        assert_eq!(address(line), "HTTP://c:1", "{line}");
    }
}

#[test]
fn openbaos_variables_win_where_they_give_the_address_and_never_go_to_another_server() {
    for (variables, address, token) in [
        ("BAO_ADDR=b BAO_TOKEN=bao VAULT_TOKEN=vault", "b", Some("bao")),
        ("BAO_ADDR=b VAULT_TOKEN=vault", "b", Some("vault")),
        ("VAULT_ADDR=v BAO_TOKEN=bao", "v", Some("bao")),
        ("VAULT_ADDR=v BAO_TOKEN=bao VAULT_TOKEN=vault", "v", Some("vault")),
        ("VAULT_ADDR=v BAO_ADDR=b BAO_TOKEN=bao", "v", None),
    ] {
        let connection = config(&format!("{variables} becalm watch -t a:b")).vault.connection;
        let found = (connection.address.as_deref(), connection.token.as_ref().map(|token| token.expose()));
        assert_eq!(found, (Some(address), token), "{variables}");
    }
}

#[test]
fn a_consul_login_takes_the_nomad_tasks_identity_and_gives_way_to_a_token_from_a_higher_place() {
    let line = "CONSUL_LOGIN_AUTH_METHOD=m CONSUL_HTTP_TOKEN=t NOMAD_SECRETS_DIR=/s becalm watch -t a:b";
    let connection = config(line).consul.connection;
    assert_eq!(connection.login.unwrap().bearer_token_file.to_str(), Some("/s/nomad_consul_default.jwt"));
    assert_eq!(connection.token, None);
    assert_eq!(config(&format!("{line} --consul-token flag")).consul.connection.login, None);
}

#[test]
fn asking_for_tls_with_a_plain_address_draws_a_warning() {
    for server in ["nomad", "vault"] {
        let warnings = |flag: &str| loaded(&format!("becalm watch -t a:b --{server}-addr http://a:1 {flag}")).warnings;
        assert!(warnings(&format!("--{server}-tls")).concat().contains("plain text") && warnings("").is_empty());
    }
}

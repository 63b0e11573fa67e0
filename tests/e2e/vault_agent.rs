//! The same configs through the real Agent and through becalm, each called as `vault agent`.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, thread};

use data_encoding::BASE64URL_NOPAD;
use nix::sys::signal::Signal;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder, PROGRAM};
use crate::support::servers::Http;
use crate::support::vault::{Vault, text};

/// In a config, each of these words stands for its text.
const WORDS: [(&str, &str); 4] = [
    ("LOGIN", r#"method "token_file" { config = { token_file_path = "in/token" } }"#),
    ("SINK", r#"sink "file" { config = { path = "out/token" } }"#),
    ("PASSWORD", "{{ with secret `secret/data/app` }}{{ .Data.data.password }}{{ end }}"),
    ("ONCE", "exit_after_auth = true\n"),
];

struct Case {
    name: &'static str,
    config: &'static str,
    flags: &'static [&'static str],
    /// For one that does not end by itself: what happens before it is stopped.
    steps: Option<fn(&Vault, &Becalm, &str)>,
    status: i32,
    /// The files that it leaves in `out`.
    files: &'static [&'static str],
}

const fn case(name: &'static str, files: &'static [&'static str], config: &'static str) -> Case {
    Case { name, config, flags: &[], steps: None, status: 0, files }
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    case("approle", &["a", "token"], r#"ONCE
        auto_auth { method "approle" { config = { role_id_file_path = "in/role-id", secret_id_file_path = "in/secret-id" } } SINK }
        template { contents = "PASSWORD" destination = "out/a" }"#),
    case("approle, keeping its file, with modes", &["a", "old", "old.bak", "sub/b", "token", "token2"], r#"ONCE
        auto_auth {
          method { type = "approle" mount_path = "auth/approle"
                   config = { role_id_file_path = "in/role-id" secret_id_file_path = "in/secret-id"
                              remove_secret_id_file_after_reading = "false" } }
          SINK
          sink { type = "file" config = { path = "out/token2" mode = 0600 } }
        }
        template { source = "in/a.j2" destination = "out/a" perms = "0640" }
        template { contents = "<< with secret `plain/app` >><< .Data.user >><< end >>" destination = "out/sub/b"
                   left_delimiter = "<<" right_delimiter = ">>" }
        template { contents = "PASSWORD" destination = "out/old" backup = true }"#),
    case("a wrapped secret ID and wrapped sinks", &["token", "token2"], r#"ONCE
        auto_auth {
          method "approle" { config = { role_id_file_path = "in/role-id" secret_id_file_path = "in/wrapped"
                                        secret_id_response_wrapping_path = "auth/approle/role/app/secret-id" } }
          sink "file" { wrap_ttl = "5m" config = { path = "out/token" } }
          sink "file" { wrap_ttl = 300 config = { path = "out/token2" } }
        }"#),
    case("a JWT, whose file goes", &["token"], r#"ONCE
        auto_auth { method "jwt" { config = { role = "app" path = "in/jwt" } } SINK }"#),
    case("an injector's JSON", &["a", "token"], r#"{
        "auto_auth": {"method": {"type": "kubernetes", "mount_path": "auth/kubernetes",
                                 "config": {"role": "app", "token_path": "in/pod"}},
                      "sink": [{"type": "file", "config": {"path": "out/token"}}]},
        "exit_after_auth": true, "pid_file": "out/pid", "template_config": {"exit_on_retry_failure": true},
        "template": [{"destination": "out/a", "left_delimiter": "{{", "right_delimiter": "}}",
                      "contents": "{{ with secret \"plain/app\" }}{{ range $k, $v := .Data }}{{ $k }}: {{ $v }}\n{{ end }}{{ end }}"}]}"#),
    Case {
        flags: &["-address", "TLS_ADDRESS", "-exit-after-auth"],
        ..case("a certificate, and flags", &["a", "token"], r#"
            vault { address = "https://127.0.0.1:1" ca_cert = "in/ca.pem" client_cert = "in/client.pem" client_key = "in/client.key" }
            auto_auth { method "cert" { config = { name = "app" } } SINK }
            template { contents = "PASSWORD" destination = "out/a" }"#)
    },
    case("commands, and VAULT_ADDR over the config", &["a", "b", "ran", "ran2"], r#"ONCE
        vault { address = "http://127.0.0.1:1" }
        auto_auth { LOGIN }
        template { contents = "PASSWORD" destination = "out/a" command = "cat out/a > out/ran" }
        template { contents = "b" destination = "out/b" exec { command = ["sh", "-c", "echo $VAULT_ADDR > out/ran2"] } }"#),
    Case {
        status: 3,
        ..case("a child's environment and status", &["env"], r#"
            auto_auth { LOGIN }
            env_template "DB_PASS" { contents = "PASSWORD" error_on_missing_key = true }
            env_template "ODD" { contents = " a=\"b\" # $c\n'PASSWORD'\n" }
            env_template "HOME" { source = "in/a.j2" }
            exec { command = ["sh", "-c", "env -0 | grep -zv '^PWD=\\|^TMPDIR=\\|_ADDR=unix\\|^BECALM_GENERATION=' | sort -z > out/env; exit 3"] }"#)
    },
    Case {
        steps: Some(|vault, run, secret| {
            run.until_file("out/life", "start 1\n");
            vault.store(secret, json!({"value": "2"}));
            run.until_file("out/life", "start 1\nstop\nstart 2\n");
        }),
        ..case("a child that is restarted", &["life"], r#"
            auto_auth { LOGIN }
            template_config { static_secret_render_interval = "1s" }
            env_template "VALUE" { contents = "{{ (secret `secret/data/OWN`).Data.data.value }}" }
            exec { restart_on_secret_changes = "always" restart_stop_signal = "SIGUSR1"
                   command = ["sh", "-c", "trap 'echo stop >> out/life; exit' USR1; echo start $VALUE >> out/life; while :; do sleep 0.1; done"] }"#)
    },
    Case {
        steps: Some(|vault, run, secret| {
            run.until_file("out/a", "1");
            assert_eq!(run.read("out/pid").trim(), run.pid().to_string());
            run.signal(Signal::SIGHUP);
            vault.store(secret, json!({"value": "2"}));
            run.until_file("out/a", "2");
        }),
        ..case("a daemon", &["a", "token"], r#"
            pid_file = "out/pid"
            auto_auth { LOGIN SINK }
            template_config { static_secret_render_interval = 1 }
            template { contents = "{{ (secret `secret/data/OWN`).Data.data.value }}" destination = "out/a" }"#)
    },
    Case {
        status: 1,
        ..case("a missing key", &[], r#"
            auto_auth { LOGIN }
            template_config { exit_on_retry_failure = true }
            template { contents = "{{ (secret `secret/data/app`).Data.data.none }}" destination = "out/a" error_on_missing_key = true }"#)
    },
    Case {
        status: 1,
        ..case("a denial", &[], r#"ONCE
            vault { retry { num_retries = 1 } }
            auto_auth { LOGIN }
            template_config { exit_on_retry_failure = true }
            template { contents = "{{ secret `sys/mounts` }}" destination = "out/a" }"#)
    },
    Case {
        status: 1,
        ..case("a login that fails", &[], r#"
            auto_auth { method "jwt" { exit_on_err = true config = { role = "none" path = "in/jwt" } } SINK }"#)
    },
    Case { status: 1, ..case("a mistake", &[], r#"auto_auth { LOGIN } template { contnets = "a" destination = "out/a" }"#) },
];

struct Scene {
    vault: Vault,
    /// What each run finds in the folder `in`.
    inputs: Vec<(&'static str, String)>,
}

impl Scene {
    fn new() -> Option<Self> {
        let vault = Vault::start()?;
        vault.store("app", json!({"password": "hunter2"}));
        vault.write("plain/app", json!({"user": "shop", "port": 5432}));
        let (role_id, secret_id) = vault.approle(json!({}));
        let read = |name| fs::read_to_string(vault.file(name)).unwrap();
        vault.write("sys/auth/cert", json!({"type": "cert"}));
        vault.write("auth/cert/certs/app", json!({"certificate": read("ca.pem"), "token_policies": "app"}));
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        vault.write("sys/auth/jwt", json!({"type": "jwt"}));
        vault.write(
            "auth/jwt/config",
            json!({"jwt_validation_pubkeys": key.public_key_pem(), "jwt_supported_algs": "EdDSA"}),
        );
        vault.write(
            "auth/jwt/role/app",
            json!({"role_type": "jwt", "user_claim": "sub", "bound_subject": "app", "token_policies": "app"}),
        );
        let parts = [json!({"alg": "EdDSA"}), json!({"sub": "app", "iat": 1, "nbf": 1, "exp": 4_000_000_000u32})];
        let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
        let jwt = format!("{signed}.{}", BASE64URL_NOPAD.encode(&key.sign(signed.as_bytes()).unwrap()));
        let mut inputs = vec![
            ("role-id", role_id),
            ("secret-id", secret_id),
            ("token", vault.token(json!({"ttl": "1h"}))),
            ("jwt", jwt),
            ("pod", vault.kubernetes()),
            ("a.j2", format!("{} from a file", WORDS[2].1)),
        ];
        inputs.extend(["ca.pem", "client.pem", "client.key"].map(|name| (name, read(name))));
        Some(Self { vault, inputs })
    }

    /// The exit status, and each file that is left, with its mode and what it holds.
    fn run(&self, case: &Case, program: &Path) -> (i32, BTreeMap<String, String>) {
        let (vault, folder, secret) = (&self.vault, Folder::new(), format!("own-{}", fastrand::u64(..)));
        vault.store(&secret, json!({"value": "1"}));
        self.inputs.iter().for_each(|(name, text)| _ = folder.write(&format!("in/{name}"), text));
        folder.write("in/wrapped", text(&vault.wrapped("auth/approle/role/app/secret-id", json!({}))["token"]));
        fs::create_dir(folder.path("out")).unwrap();
        if case.files.contains(&"old") {
            folder.write("out/old", "before").set_mode("out/old", 0o604);
        }
        let config = WORDS.iter().fold(case.config.replace("OWN", &secret), |text, (word, to)| text.replace(word, to));
        folder.write("agent.conf", config);
        symlink(program, folder.path("vault")).unwrap();
        let flags =
            case.flags.iter().map(|flag| flag.replace("TLS_ADDRESS", &format!("https://{}", vault.tls_address)));
        let launch = folder.program("sh", ["-c", "umask 022; exec ./vault agent -config=agent.conf \"$@\"", "sh"]);
        let mut run = launch
            .args(flags)
            .env("KUBERNETES_SERVICE_HOST", "unused")
            .env("VAULT_ADDR", format!("http://{}", vault.address))
            .start();
        let status = match case.steps {
            Some(steps) => {
                steps(vault, &run, &secret);
                run.stop()
            }
            None => run.wait(),
        };
        assert_eq!(status, case.status, "{} by {}: {}", case.name, program.display(), run.stderr());
        let names = folder.shell("find in out -type f");
        let describe = |name: &str| {
            let content = if name.starts_with("in/") { String::new() } else { self.meaning(&folder.read(name)) };
            (name.to_owned(), format!("{:o} {content}", folder.mode(name)))
        };
        (status, names.lines().map(describe).collect())
    }

    /// Tokens differ from run to run, so a file with one is described by what Vault says of it.
    fn meaning(&self, content: &str) -> String {
        if let Ok(Value::Object(wrapper)) = serde_json::from_str(content) {
            let opener = Http::new(&self.vault.address).header("X-Vault-Token", &text(&wrapper["token"]));
            let inside = text(&opener.put("/v1/sys/wrapping/unwrap", &json!({}))["data"]["token"]);
            return format!(
                "for {} from {}, a wrapper of {}",
                wrapper["ttl"],
                wrapper["creation_path"],
                self.meaning(&inside)
            );
        }
        match self.vault.look_up(content).filter(|_| !content.is_empty()) {
            Some(token) => format!("a token from {} with {}", token["path"], token["policies"]),
            None => content.to_owned(),
        }
    }
}

#[test]
fn files_modes_sinks_environments_and_statuses_are_the_agents() {
    let Some(scene) = Scene::new() else { return };
    thread::scope(|threads| {
        for cases in CASES.chunks(5) {
            threads.spawn(|| {
                for case in cases.iter() {
                    let (agents, ours) = (scene.run(case, &scene.vault.program), scene.run(case, Path::new(PROGRAM)));
                    assert_eq!(ours, agents, "{}", case.name);
                    let written = Vec::from_iter(ours.1.keys().filter_map(|name| name.strip_prefix("out/")));
                    assert_eq!(written, case.files, "{}", case.name);
                }
            });
        }
    });
}

#[test]
fn check_reads_an_agents_config_and_the_other_commands_say_what_takes_it() {
    let folder = Folder::new();
    let config = r#"auto_auth { method "approle" { config = { role_id_file_path = "r" secret_id_file_path = "s" } } }
                    template { contents = "{{ secret `kv/app` }}" destination = "a" }"#;
    folder.write("agent.hcl", config).write("s", "secret-id");
    let checked = folder.becalm(["check", "--config", "agent.hcl"]).finish().expect_status(0);
    assert_eq!((checked.stdout.as_str(), folder.exists("s")), ("(agent.hcl:2) reads:\n  secret kv/app\n", true));
    let refused = folder.becalm(["watch", "--config", "agent.hcl"]).finish().expect_status(2);
    assert!(refused.stderr.contains("agent.hcl:1: auto_auth") && refused.stderr.contains("becalm vault-agent"));

    folder.write("agent.hcl", format!("{config}\nlistener \"tcp\" {{}}"));
    symlink(PROGRAM, folder.path("bao")).unwrap();
    let bao = |args: &[&str]| folder.program(folder.path("bao"), args).finish().expect_status(1).stderr;
    assert!(bao(&["agent", "-config", "agent.hcl"]).starts_with("becalm: agent.hcl:3: listener: "));
    assert!(bao(&["kv", "get", "a"]).contains("stands in only for `bao agent`"));
}

#[test]
fn a_child_that_may_not_be_restarted_keeps_its_first_environment() {
    let (Some(vault), folder) = (Vault::start(), Folder::new()) else { return };
    vault.store("app", json!({"password": "a"}));
    let config = r#"auto_auth { LOGIN } template_config { static_secret_render_interval = "100ms" }
        env_template "VALUE" { contents = "PASSWORD" } template { contents = "PASSWORD" destination = "a" }
        exec { command = ["sh", "-c", "echo $VALUE >> life; exec sleep 1000"] restart_on_secret_changes = "never" }"#;
    folder.write("agent.hcl", WORDS.iter().fold(config.to_owned(), |text, (word, to)| text.replace(word, to)));
    folder.write("in/token", vault.token(json!({})));
    let mut becalm = vault.becalm(&folder, ["vault-agent", "-config", "agent.hcl", "-settle", "0"]).start();
    becalm.until_file("life", "a\n");
    for password in ["b", "c"] {
        vault.store("app", json!({"password": password}));
        becalm.until_file("a", password);
    }
    assert_eq!((becalm.stop(), folder.read("life").as_str()), (0, "a\n"));
    let mode = std::os::unix::fs::MetadataExt::mode(&folder.path("a").metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600, "outside a pod, a secret is closed to other users");
}

//! Certificates: one issue for all who ask, reuse at start, and rotation.

use std::fs;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::servers;
use crate::support::vault::Vault;

const BOTH: [&str; 4] = ["-t", "cert.j2:cert.pem", "-t", "key.j2:key.pem"];

fn write_templates(folder: &Folder, call: &str) {
    let fields = "{{ c.certificate }}\n{{ c.serial_number }} {{ c.expiration }} {{ c.private_key_type }}";
    folder.write("cert.j2", format!("{{% set c = secret({call}) %}}{fields}"));
    folder.write("key.j2", format!("{{{{ secret({call}).private_key }}}}"));
}

#[test]
fn a_certificate_on_disk_is_reused_only_while_it_is_the_one_asked_for() {
    let Some(mut vault) = Vault::start() else { return };
    vault.pki();
    let folder = Folder::new();
    let token = vault.token(json!({}));
    let changes = |vault: &Vault| {
        let before = (folder.read("cert.pem"), folder.read("key.pem"));
        vault.becalm(&folder, ["render"]).args(BOTH).env("VAULT_TOKEN", &token).finish().expect_status(0);
        let changed = (folder.read("cert.pem") != before.0, folder.read("key.pem") != before.1);
        assert_eq!(changed.0, changed.1);
        changed.0
    };
    for call in [
        "'pki/issue/rsa', common_name='a.test'",
        "'pki/issue/web', common_name='b.test', private_key_format='pkcs8'",
        "'pki/issue/web', common_name='b.test', alt_names='c.test,d.test', ip_sans='10.0.0.1,::1', ttl='30m'",
    ] {
        write_templates(&folder, call);
        assert_eq!([changes(&vault), changes(&vault)], [true, false], "{call}");
    }
    assert_eq!(vault.issued(), 3);

    let other_key = folder.read("key.pem");
    fs::remove_file(folder.path("key.pem")).unwrap();
    assert!(changes(&vault), "with no key");
    folder.write("key.pem", other_key);
    assert!(changes(&vault), "with another's key");
    let serial = folder.lines("cert.pem").pop().unwrap().split(' ').next().unwrap().to_owned();
    vault.write("pki/revoke", json!({"serial_number": serial}));
    assert!(changes(&vault), "once revoked");
    vault.delete("/v1/sys/mounts/pki");
    vault.pki();
    assert!(changes(&vault), "under a new CA");
    vault.kill();
    assert!(!changes(&vault), "with Vault down");
}

#[test]
fn an_expired_certificate_is_not_reused_by_pki_cert_and_a_valid_one_is() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    let old = vault.write("pki/issue/web", json!({"common_name": "a.test", "ttl": "1s"}));
    let folder = Folder::new();
    folder
        .write("all.pem", ["certificate", "private_key"].map(|field| old["data"][field].as_str().unwrap()).join("\n"));
    folder.write(
        "all.tmpl",
        r#"{{ with pkiCert "pki/issue/web" "common_name=a.test" }}{{ .Cert }}{{ .Key }}{{ .CA }}{{ end }}"#,
    );
    std::thread::sleep(std::time::Duration::from_secs(1));
    let render = || {
        vault.app(&folder, ["render", "-t", "all.tmpl:all.pem"]).finish().expect_status(0);
        folder.read("all.pem")
    };
    assert_eq!(render(), render());
    assert_eq!(vault.issued(), 2);
}

#[test]
fn a_render_a_failing_command_and_template_edits_issue_nothing() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    vault.store("app", json!({"n": "1"}));
    let folder = Folder::new();
    let issuing = |text: &str| {
        format!(
            "{text}{{{{ secret('secret/app').n }}}} {{{{ secret('pki/issue/web', common_name='a.test').serial_number }}}}"
        )
    };
    folder.write("a.j2", issuing("first"));
    let args = ["watch", "-t", "a.j2:out", "--vault-poll", "200ms", "--command", "echo >>runs; exit 1"];
    let becalm = vault.app(&folder, args).start();
    becalm.until("the command's retry", || folder.lines("runs").len() >= 2);
    let serial = folder.read("out").split_once(' ').unwrap().1.to_owned();
    vault.store("app", json!({"n": "2"}));
    becalm.until_file("out", &format!("first2 {serial}"));
    folder.replace("a.j2", "no certificate");
    becalm.until_file("out", "no certificate");
    folder.replace("a.j2", issuing("again"));
    becalm.until_file("out", &format!("again2 {serial}"));
    assert_eq!(vault.issued(), 1);
}

#[test]
fn a_reload_with_another_poll_applies_it_and_issues_nothing() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    vault.store("app", json!({"n": "1"}));
    let folder = Folder::new();
    folder.write(
        "a.j2",
        "{{ secret('secret/app').n }} {{ secret('pki/issue/web', common_name='a.test').serial_number }}",
    );
    let config = |poll: &str| json!({"vault": {"poll": poll}, "template": {"source": "a.j2", "destination": "out"}});
    folder.write("config.json", config("1h").to_string());
    let becalm = vault.app(&folder, ["watch", "-c", "config.json"]).start();
    becalm.until("the first file", || folder.exists("out"));
    let next = folder.read("out").replacen('1', "2", 1);
    vault.store("app", json!({"n": "2"}));
    folder.replace("config.json", config("200ms").to_string());
    becalm.signal(Signal::SIGHUP);
    becalm.until_file("out", &next);
    assert_eq!(vault.issued(), 1);
}

#[test]
fn the_nginx_example_serves_every_request_across_a_rotation() {
    let (Some(nginx), Some(curl)) = (servers::program("nginx"), servers::program("curl")) else { return };
    let Some(vault) = Vault::start() else { return };
    let (folder, port) = (Folder::new(), servers::free_port().to_string());
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/vault-nginx");
    for name in ["becalm.hcl", "cert.pem.j2", "key.pem.j2", "nginx.conf"] {
        let text = fs::read_to_string(example.join(name)).unwrap();
        folder.write(name, text.replace("8443", &port).replace("ttl=\"1m\"", "ttl=\"10s\""));
    }
    folder.write("nginx.conf", format!("{}\n{}", servers::NGINX_USER, folder.read("nginx.conf")));
    let [vault_folder, nginx_folder] = [&vault.program, &nginx].map(|program| program.parent().unwrap().display());
    let path = format!("{vault_folder}:{nginx_folder}:{}", std::env::var("PATH").unwrap());
    let setup =
        folder.program(example.join("setup.sh"), [""; 0]).env("VAULT_ADDR", format!("http://{}", vault.address));
    setup.env("PATH", &path).env("VAULT_TOKEN", &vault.root_token).finish().expect_status(0);

    let mut becalm = vault.app(&folder, ["run", "-c", "becalm.hcl"]).env("PATH", path).start();
    becalm.until("nginx to start", || folder.exists("nginx.pid"));
    let (master, mut expiries) = (folder.until_pid("nginx.pid"), Vec::new());
    becalm.until("the third certificate", || {
        let mut request = Command::new(&curl);
        request.args(["-qsSv", "--noproxy", "*", "--cacert", "ca.pem", &format!("https://localhost:{port}")]);
        let done = request.current_dir(folder.path("")).output().unwrap();
        let report = String::from_utf8_lossy(&done.stderr);
        assert_eq!(done.stdout, b"hello\n", "{report}");
        expiries.extend(report.lines().find(|line| line.contains("expire date")).map(str::to_owned));
        expiries.sort();
        expiries.dedup();
        expiries.len() == 3
    });
    assert_eq!((folder.until_pid("nginx.pid"), vault.issued()), (master, 3));
    assert_eq!(becalm.stop(), 0);
}

#[test]
fn a_certificate_is_reused_when_its_key_goes_out_through_write_to_file() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    vault.write("pki/roles/web", json!({"allow_any_name": true, "key_type": "ec", "key_bits": 521, "ttl": "1h"}));
    let paths = [r#""private/key.pem""#, r#"(printf "private/%s.key" "a")"#, r#"(print (env "KEYS") "/a")"#];
    for (at, path) in paths.into_iter().enumerate() {
        let folder = Folder::new();
        let key = format!(r#"{{{{ .Key | writeToFile {path} "" "" "0600" }}}}"#);
        folder.write(
            "t",
            format!(r#"{{{{ with pkiCert "pki/issue/web" "common_name=a" }}}}{{{{ .Cert }}}}{key}{{{{ end }}}}"#),
        );
        for _ in 0..2 {
            vault
                .app(&folder, ["render", "-t", "t:cert.pem"])
                .env("KEYS", folder.path("keys"))
                .finish()
                .expect_status(0);
        }
        assert_eq!(vault.issued(), at + 1, "{path}");
    }
}

#[test]
fn a_refusal_takes_away_no_certificate_that_is_still_good() {
    let Some(vault) = Vault::start() else { return };
    vault.pki();
    let folder = Folder::new();
    // No certificate shows this argument, so one on disk is not reused while Vault will issue.
    let call = r#"secret("pki/issue/web", common_name=host, serial_number="", if_refused=none)"#;
    let each = |body| {
        format!(
            "{{% for host in env('HOSTS') | split %}}{{% set tls = {call} %}}{{% if tls %}}{body}{{% endif %}}{{% endfor %}}"
        )
    };
    folder.write("all.j2", each("{{ tls.certificate }}\n{{ tls.private_key }}\n"));
    let render = |flag: &str, hosts: &str, token: &str| {
        vault
            .becalm(&folder, ["render", "-t", flag])
            .env("HOSTS", hosts)
            .env("VAULT_TOKEN", token)
            .finish()
            .expect_status(0);
    };
    let (good, refused) = (vault.token(json!({})), vault.token(json!({"policies": ["default"]})));
    render("all.j2:all.pem", "a.test b.test", &good);
    let issued = folder.read("all.pem");
    render("all.j2:all.pem", "a.test b.test", &refused);
    assert_eq!((folder.read("all.pem"), issued.matches("BEGIN").count()), (issued, 4));

    for format in ["pem", "pem_bundle"] {
        let call = format!("secret('pki/issue/web', common_name='c.test', format='{format}', if_refused=none)");
        folder.write("one.j2", format!("{{% set tls = {call} %}}{{{{ tls.certificate if tls else '' }}}}"));
        render(&format!("one.j2:{format}"), "", &good);
        let issued = folder.read(format);
        render(&format!("one.j2:{format}"), "", &refused);
        assert!(issued.contains("BEGIN") && folder.read(format) == issued, "{format}");
    }

    // Items are left alone for as long as a lookup is refused, and nothing on disk stands in for it.
    folder.write("items.j2", each("{{ tls.certificate | emit(host) }}"));
    render("items.j2:items/", "a.test b.test", &good);
    render("items.j2:items/", "a.test c.test", &refused);
    assert_eq!(folder.shell("ls items"), "a.test\nb.test\n");
    render("items.j2:items/", "a.test", &good);
    assert_eq!(folder.shell("ls items"), "a.test\n");
}

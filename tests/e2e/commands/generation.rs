//! A validator judges a config together with the files that it names.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM};
use crate::support::servers;

const SERVER: &str = "server { listen unix:s; location / { proxy_pass http://app; } }";
const UPSTREAM: &str = "upstream app { server 127.0.0.1:{{ key `value` }}; }";

fn may_mount(folder: &Folder) -> bool {
    folder.program("unshare", ["--mount", "true"]).finish().status == 0
}

/// `None` if becalm should be able to mount, and can't be.
fn launch(folder: &Folder, mounting: bool) -> Option<Launch> {
    const AS_ROOT: [&str; 2] = ["--map-root-user", "--mount"];
    Some(match (mounting, may_mount(folder)) {
        (true, true) | (false, false) => folder.program(PROGRAM, [""; 0]),
        (false, true) => folder.program("setpriv", ["--bounding-set", "-sys_admin", PROGRAM]),
        _ if folder.program("unshare", AS_ROOT).args(["true"]).finish().status == 0 => {
            folder.program("unshare", AS_ROOT).args([PROGRAM])
        }
        _ => {
            servers::skip("this machine allows no mount namespace");
            return None;
        }
    })
}

/// The first of `files`, each a destination and its template, has the validator.
fn watch(folder: &Folder, mounting: bool, validate: &str, files: &[(&str, &str)]) -> Option<Becalm> {
    let block = |(to, contents): &(&str, &str)| json!({"contents": contents, "destination": to, "command": "true"});
    let mut blocks: Vec<_> = files.iter().map(block).collect();
    blocks[0]["validate"] = validate.into();
    folder.write("config.json", json!({"template": blocks}).to_string()).set_value("8001");
    Some(launch(folder, mounting)?.args(["watch", "--data", "data.json", "-c", "config.json"]).start())
}

fn nginx(mounting: bool, arguments: &str, include: &str) -> Option<Becalm> {
    let (nginx, folder) = (servers::program("nginx")?, Folder::new());
    let validate = format!("'{}' -t -e stderr -p '{}' {arguments}", nginx.display(), folder.path("").display());
    let include = include.replace("ETC", folder.path("etc").to_str().unwrap());
    let config = servers::nginx_config(&format!("include {include}; {SERVER}"));
    watch(&folder, mounting, &validate, &[("etc/nginx.conf", &config), ("etc/conf.d/app.conf", UPSTREAM)])
}

#[test]
fn nginx_judges_an_include_on_a_fresh_host_and_when_it_alone_changes() {
    for (mounting, arguments, include) in [
        (true, "-c etc/nginx.conf", "ETC/conf.d/*.conf"),
        (true, "-c \"$BECALM_STAGED\"", "conf.d/app.conf"),
        (false, "-c \"$BECALM_STAGED\"", "../etc/conf.d/*.conf"),
    ] {
        let Some(mut becalm) = nginx(mounting, arguments, include) else { continue };
        let upstream = |port| UPSTREAM.replace("{{ key `value` }}", port);
        becalm.until_file("etc/conf.d/app.conf", &upstream("8001"));
        becalm.set_value("99999");
        becalm.until_logged("invalid port");
        assert_eq!(becalm.read("etc/conf.d/app.conf"), upstream("8001"));
        becalm.set_value("8002");
        becalm.until_file("etc/conf.d/app.conf", &upstream("8002"));
        becalm.stop();
        let left = becalm.program("find", ["etc", "-name", ".becalm-*"]).finish().stdout;
        assert_eq!((left.as_str(), becalm.stderr().contains("WARN")), ("", false));
    }
}

#[test]
fn an_absolute_path_that_cannot_be_shown_is_explained() {
    let Some(becalm) = nginx(false, "-c \"$BECALM_STAGED\"", "ETC/conf.d/app.conf") else { return };
    becalm.until_logged("is held back");
    assert_eq!(becalm.stderr().matches("name included files and certificates relative to the config").count(), 2);
    assert!(!becalm.exists("etc/nginx.conf"));
}

#[test]
fn haproxy_finds_a_new_certificate() {
    let Some(haproxy) = servers::program("haproxy") else { return };
    let made = rcgen::generate_simple_self_signed(["app.example".to_owned()]).unwrap();
    let pem = made.cert.pem() + &made.signing_key.serialize_pem();
    for (mounting, config, global, certificate) in [
        (true, "haproxy.cfg", "", "HERE/app.pem"),
        (true, "haproxy.cfg", "", "app.pem"),
        (false, "\"$BECALM_STAGED\"", "", "app.pem"),
        (false, "\"$BECALM_STAGED\"", "default-path config", "app.pem"),
    ] {
        let folder = Folder::new();
        let certificate = certificate.replace("HERE/", folder.path("").to_str().unwrap());
        let text = format!(
            "global\n {global}\ndefaults\n timeout connect 1s\n timeout client 1s\n timeout server 1s\n\
             listen app\n bind unix@app.sock ssl crt {certificate}\n"
        );
        let validate = format!("'{}' -c -f {config}", haproxy.display());
        let files = [("haproxy.cfg", text.as_str()), ("app.pem", &pem)];
        watch(&folder, mounting, &validate, &files).inspect(|becalm| becalm.until_file("haproxy.cfg", &text));
    }
}

#[test]
fn a_validator_sees_items_as_they_will_be_and_other_files_as_they_are() {
    for mounting in [true, false] {
        let folder = Folder::new();
        folder.write("etc/items/foreign", "mine");
        let validate = format!(
            "cd \"$(dirname \"$BECALM_STAGED\")\"; echo items/* $(cat items/*) >>'{}'",
            folder.path("seen").display()
        );
        let files = [("etc/main", "x"), ("etc/items/", "{{ emit (key `value`) `new` }}")];
        let Some(mut becalm) = watch(&folder, mounting, &validate, &files) else { continue };
        becalm.until_file("etc/items/8001", "new");
        folder.set_value("8002");
        becalm.stop_at_file("seen", "items/8001 items/foreign newmine\nitems/8002 items/foreign newmine\n");
    }
}

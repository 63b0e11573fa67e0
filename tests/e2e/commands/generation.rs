//! A validator judges a config together with the files that it names.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch, PROGRAM};
use crate::support::servers;

const SERVER: &str = "server { listen unix:s; location / { proxy_pass http://app; } }";
const UPSTREAM: &str = "upstream app { server 127.0.0.1:{{ key `value` }}; }";

/// What becalm may do to show the files to a validator.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rights {
    Mount,
    UserNamespace,
    /// As in most containers.
    Neither,
}

const ALL_RIGHTS: [Rights; 3] = [Rights::Mount, Rights::UserNamespace, Rights::Neither];

fn launch(folder: &Folder, rights: Rights) -> Option<Launch> {
    if !servers::is_root() {
        return None;
    }
    Some(match rights {
        Rights::Mount => folder.program(PROGRAM, [""; 0]),
        Rights::UserNamespace => folder.becalm_as_stranger([""; 0]),
        Rights::Neither => folder.program("setpriv", ["--bounding-set", "-sys_admin", PROGRAM]),
    })
}

/// The first of `files`, each a destination and its template, has the validator.
fn watch(folder: &Folder, rights: Rights, validate: &str, files: &[(&str, &str)]) -> Option<Becalm> {
    let block = |(to, contents): &(&str, &str)| json!({"contents": contents, "destination": to, "command": "true"});
    let mut blocks: Vec<_> = files.iter().map(block).collect();
    blocks[0]["validate"] = validate.into();
    folder.write("config.json", json!({"template": blocks}).to_string()).set_value("8001");
    Some(launch(folder, rights)?.args(["watch", "--data", "data.json", "-c", "config.json"]).start())
}

fn nginx(rights: Rights, arguments: &str, include: &str) -> Option<Becalm> {
    let (nginx, folder) = (servers::program("nginx")?, Folder::new());
    let validate = format!("'{}' -t -e stderr -p '{}' {arguments}", nginx.display(), folder.path("").display());
    let include = include.replace("ETC", folder.path("etc").to_str().unwrap());
    let config = servers::nginx_config(&format!("include {include}; {SERVER}"));
    watch(&folder, rights, &validate, &[("etc/nginx.conf", &config), ("etc/conf.d/app.conf", UPSTREAM)])
}

#[test]
fn nginx_judges_an_include_on_a_fresh_host_and_when_it_alone_changes() {
    let ways = [("-c etc/nginx.conf", "ETC/conf.d/*.conf"), ("-c \"$BECALM_STAGED\"", "conf.d/app.conf")];
    for (rights, (arguments, include)) in ALL_RIGHTS.into_iter().flat_map(|rights| ways.map(|way| (rights, way))) {
        let Some(mut becalm) = nginx(rights, arguments, include) else { continue };
        let upstream = |port| UPSTREAM.replace("{{ key `value` }}", port);
        becalm.until_file("etc/conf.d/app.conf", &upstream("8001"));
        becalm.set_value("99999");
        becalm.until_logged("invalid port");
        assert_eq!(becalm.read("etc/conf.d/app.conf"), upstream("8001"));
        becalm.set_value("8002");
        becalm.until_logged("generation 2 of `true`: key value");
        becalm.until("no file of becalm's own to be left", || becalm.shell("find etc -name '*becalm-*'").is_empty());
        becalm.stop();
        assert_eq!((becalm.read("etc/conf.d/app.conf"), becalm.stderr().contains("WARN")), (upstream("8002"), false));
    }
}

/// A validator that rejects the port 1. It reads `path`, and then waits while there is a file `hold`.
fn slow_validator(path: &str) -> String {
    format!("text=$(cat {path}); echo $text >>seen; while [ -e hold ]; do sleep 0.05; done; [ $text != 1 ]")
}

#[test]
fn a_bad_value_is_never_at_its_destination_if_the_validator_can_be_shown_it_otherwise() {
    let staged = "$BECALM_STAGED";
    for (rights, path) in [(Rights::Mount, "out"), (Rights::UserNamespace, "out"), (Rights::Neither, staged)] {
        let folder = Folder::new();
        let Some(becalm) = watch(&folder, rights, &slow_validator(path), &[("out", "{{ key `value` }}")]) else {
            return;
        };
        becalm.until_file("out", "8001");
        folder.write("hold", "").set_value("1");
        becalm.until_file("seen", "8001\n1\n");
        assert_eq!(folder.read("out"), "8001", "{rights:?}");
    }
}

#[test]
fn files_that_were_tried_in_place_are_taken_back_even_after_a_crash() {
    let folder = Folder::new();
    let files = [("out", "{{ key `value` }}"), ("items/", "{{ emit (key `value`) `x` }}")];
    let Some(mut becalm) = watch(&folder, Rights::Neither, &slow_validator("out"), &files) else { return };
    let listing = || folder.shell("cat out items/.becalm-items; LC_ALL=C ls -A items; ls -A | grep becalm || true");
    becalm.until("the first commit", || {
        folder.exists("seen") && !listing().contains("becalm-none") && !listing().contains("owed")
    });
    let good = listing();
    folder.set_value("1");
    becalm.until_logged("is held back");
    assert_eq!(listing(), good);

    folder.write("hold", "").set_value("2");
    becalm.until("the trial", || folder.read("seen").ends_with("2\n"));
    becalm.kill();
    folder.write("data.json", "{}");
    folder.becalm(["render", "--data", "data.json", "-c", "config.json", "--timeout", "100ms"]).finish();
    assert_eq!((folder.read("out"), folder.shell("ls items")), ("8001".to_owned(), "8001\n".to_owned()));
}

#[test]
fn haproxy_finds_a_new_certificate() {
    let Some(haproxy) = servers::program("haproxy") else { return };
    let made = rcgen::generate_simple_self_signed(["app.example".to_owned()]).unwrap();
    let pem = made.cert.pem() + &made.signing_key.serialize_pem();
    for (rights, config, global, certificate) in [
        (Rights::Mount, "haproxy.cfg", "", "HERE/app.pem"),
        (Rights::UserNamespace, "haproxy.cfg", "", "app.pem"),
        (Rights::Neither, "haproxy.cfg", "", "HERE/app.pem"),
        (Rights::Neither, "\"$BECALM_STAGED\"", "default-path config", "app.pem"),
    ] {
        let folder = Folder::new();
        let certificate = certificate.replace("HERE/", folder.path("").to_str().unwrap());
        let text = format!(
            "global\n {global}\ndefaults\n timeout connect 1s\n timeout client 1s\n timeout server 1s\n\
             listen app\n bind unix@app.sock ssl crt {certificate}\n"
        );
        let validate = format!("'{}' -c -f {config}", haproxy.display());
        let files = [("haproxy.cfg", text.as_str()), ("app.pem", &pem)];
        watch(&folder, rights, &validate, &files).inspect(|becalm| becalm.until_file("haproxy.cfg", &text));
    }
}

#[test]
fn a_validator_sees_items_as_they_will_be_and_other_files_as_they_are() {
    for rights in ALL_RIGHTS {
        let folder = Folder::new();
        folder.write("etc/items/foreign", "mine");
        let validate = format!(
            "cd \"$(dirname \"$BECALM_STAGED\")\"; echo items/* $(cat items/*) >>'{}'",
            folder.path("seen").display()
        );
        let files = [("etc/main", "x"), ("etc/items/", "{{ emit (key `value`) `new` }}")];
        let Some(mut becalm) = watch(&folder, rights, &validate, &files) else { continue };
        becalm.until_file("etc/items/8001", "new");
        folder.set_value("8002");
        becalm.stop_at_file("seen", "items/8001 items/foreign newmine\nitems/8002 items/foreign newmine\n");
    }
}

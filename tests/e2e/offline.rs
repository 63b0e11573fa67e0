//! `check`, `snapshot` and `render --diff`.

use serde_json::json;

use crate::support::becalm::{Folder, until};
use crate::support::consul::Consul;
use crate::support::nomad::{Endpoint, Space, idle_job, service};
use crate::support::vault::Vault;

#[test]
fn check_lists_what_is_read_and_finds_mistakes_in_branches_that_would_not_run() {
    let folder = Folder::new();
    folder
        .write("a.j2", "{% include 'part.j2' %}{{ key(env('NAME')) }}")
        .write("part.j2", "{{ service('web', tag='v1') }}");
    folder.write("b.tpl", "{{ if false }}{{ key \"app/level\" }}{{ end }}");
    let report = folder.becalm(["check", "-t", "a.j2", "-t", "b.tpl"]).finish().expect_status(0).stdout;
    for part in ["a.j2 reads:", "service web tag=v1", "key(...) on line 1", "b.tpl reads:\n  key app/level"] {
        assert!(report.contains(part), "{part} in:\n{report}");
    }

    folder.write("part.j2", "\n{% if false %}{{ servcie('web') }}{% endif %}");
    folder
        .write("b.tpl", "{{ if false }}{{ key }}\n{{ service \"web|sick\" }}{{ end }}")
        .write("data.json", "{\"kyes\": {}}");
    let mistakes = folder
        .becalm(["check", "-t", "a.j2", "-t", "b.tpl", "--data", "data.json"])
        .env("NOMAD_ADDR", "ftp://x")
        .finish()
        .expect_status(2)
        .stderr;
    for part in ["part.j2:2", "\"service\"", "b.tpl:1", "b.tpl:2", "data.json:1", "the Nomad address"] {
        assert!(mistakes.contains(part), "{part} in:\n{mistakes}");
    }
}

#[test]
fn a_snapshot_of_a_real_consul_renders_the_same_bytes_in_both_syntaxes() {
    let Some(consul) = Consul::start() else { return };
    let web = json!({"ID": "w1", "Name": "web", "Port": 80, "Tags": ["v1", "a"], "Meta": {"zone": "b"}});
    consul.register_json(web, Some("passing"));
    consul.register("web", "w2", "::1", 81, Some("critical"));
    consul.put_key("app/a", "one\ntwo");
    consul.put_key("app/b/c", [0xff, 0]);
    let folder = Folder::new();
    folder.write("a.j2", "{{ [service('web'), service('web', status='any'), services(), nodes(), ls('app'), key('none', default=1)] | tojson }}");
    folder.write("b.tpl", "{{ service \"v1.web\" | toJSON }} {{ tree \"app\" | toJSON }} {{ key \"app/b/c\" | base64Encode }} {{ node | toJSON }} {{ datacenters }}");
    let run = |words: &[&str]| {
        let launch = folder.becalm(words).args(["-t", "a.j2", "-t", "b.tpl"]).env("CONSUL_HTTP_ADDR", &consul.address);
        launch.finish().expect_status(0).stdout
    };
    folder.write("snapshot.json", run(&["snapshot"]));
    let live = run(&["render"]);
    consul.deregister("w1");
    assert!(live.contains("zone"), "{live}");
    assert_eq!(run(&["render", "--data", "snapshot.json"]), live);
}

#[test]
fn a_snapshot_of_nomad_and_vault_renders_the_same_bytes_and_is_masked_unless_asked() {
    let (Some(space), Some(vault)) = (Space::shared(), Vault::start()) else { return };
    space.run(&idle_job("web", Endpoint::new().port, "", &service("web", "")), &[]);
    until("the service", || space.get("/v1/service/web")[0].is_object());
    space.set_variable("app/a", json!({"word": "hush-1"}));
    vault.store("app", json!({"word": "hush-2", "port": 5432}));
    let (folder, token) = (Folder::new(), vault.token(json!({})));
    let lookups = "nomad_service('web', status='any'), nomad_services(), nomad_var('app/a'), nomad_vars('app'), secret('secret/app')";
    folder.write("a.j2", format!("{{{{ [{lookups}, secret('secret/app').metadata()] | tojson }}}}"));
    folder.write("b.tpl", r#"{{ nomadService "web|any" | toJSON }} {{ nomadVar "app/a" | toJSON }} {{ (secret "secret/app").Data | toJSON }}"#);
    let run = |words: &[&str]| {
        let launch = space.becalm(&folder, words).args(["-t", "a.j2", "-t", "b.tpl"]);
        let address = format!("http://{}", vault.address);
        launch.env("VAULT_ADDR", address).env("VAULT_TOKEN", &token).finish().expect_status(0).stdout
    };
    assert!(!run(&["snapshot"]).contains("hush"));
    folder.write("snapshot.json", run(&["snapshot", "--with-secrets"]));
    let live = run(&["render"]);
    vault.seal();
    assert!(live.contains("hush-1") && live.contains("hush-2"), "{live}");
    assert_eq!(run(&["render", "--data", "snapshot.json"]), live);
}

#[test]
fn a_diff_shows_what_would_change_and_writes_and_runs_nothing() {
    let folder = Folder::new();
    folder.write("in.j2", "top\n{{ key('value') }}\n").write("out", "top\nold\n").set_value("new");
    folder.write("config.hcl", "template {\n source = \"in.j2\"\n destination = \"out\"\n command = \"touch ran\"\n}");
    let diff =
        folder.becalm(["render", "--diff", "--data", "data.json", "-c", "config.hcl"]).finish().expect_status(0).stdout;
    assert!(diff.contains("\n top\n-old\n+new\n"), "{diff}");
    assert_eq!((folder.read("out"), folder.exists("ran")), ("top\nold\n".to_owned(), false));
}

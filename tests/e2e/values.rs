//! The task gets the right value, whatever the data holds.

use serde_json::{Value, json};

use crate::support::becalm::{Folder, Launch};

fn run(folder: &Folder, data: Value, flags: &[&str]) -> Launch {
    folder.write("data.json", data.to_string()).becalm(["run", "--data", "data.json", "--pristine"]).args(flags)
}

fn environment(launch: Launch) -> Vec<String> {
    let printed = launch.args(["--", "/usr/bin/env", "-0"]).finish().expect_status(0).stdout;
    printed.split_terminator('\0').filter(|line| !line.starts_with("BECALM_")).map(str::to_owned).collect()
}

#[test]
fn a_go_template_cuts_no_password_and_lets_no_value_define_a_variable() {
    let folder = Folder::new();
    folder.write("env", "MOTD={{ key `motd` }}\nPW={{ (secret `secret/app`).Data.p }}\n");
    let data = json!({"keys": {"motd": "hi\nINJECTED=1"}, "secrets": {"secret/app": {"p": "s3cr#et"}}});
    assert_eq!(environment(run(&folder, data, &["-e", "env"])), ["MOTD=hi\nINJECTED=1", "PW=s3cr#et"]);
}

#[test]
fn a_name_from_data_sets_a_variable_of_the_linker_only_if_it_is_allowed() {
    let folder = Folder::new();
    folder.write("go", "{{ range ls `app` }}{{ .Key }}={{ .Value }}\n{{ end }}");
    folder.write("env.j2", "{% for name, value in ls('app') | items %}{{ name }}={{ value }}\n{% endfor %}");
    folder
        .write("safe.j2", "{% for name, value in ls('app') | items %}{{ (name ~ '=' ~ value) | safe }}\n{% endfor %}");
    folder.write("env.hcl", r#"prefix { path = "app" }"#);
    let data = json!({"keys": {"app/A": "1", "app/LD_PRELOAD": "evil.so", "app/LD_SDK_KEY": "k"}});
    for flags in [["-e", "go"], ["-e", "env.j2"], ["-e", "safe.j2"], ["-c", "env.hcl"]] {
        assert_eq!(environment(run(&folder, data.clone(), &flags)), ["A=1"], "{flags:?}");
        let allowing = run(&folder, data.clone(), &flags).args(["--allow-name", "LD_SDK_KEY"]);
        assert_eq!(environment(allowing), ["A=1", "LD_SDK_KEY=k"], "{flags:?}");
    }
}

#[test]
fn a_service_block_picks_the_healthiest_instance() {
    let folder = Folder::new();
    folder.write("env.hcl", "upcase = true\nsanitize = true\nservice { query = \"db\" }");
    for (statuses, picked) in [
        (["passing", "passing", "critical"], "DB_ID=1"),
        (["critical", "warning", "critical"], "DB_ID=1"),
        (["critical", "critical", "critical"], "DB_ID=2"),
    ] {
        let instance =
            |(id, status): (usize, &&str)| json!({"id": id.to_string(), "address": "a", "port": 1, "status": status});
        let data = json!({"services": {"db": statuses.iter().enumerate().map(instance).collect::<Vec<_>>()}});
        assert!(environment(run(&folder, data, &["-c", "env.hcl"])).iter().any(|it| it == picked), "{statuses:?}");
    }
}

#[test]
fn a_dotted_name_from_the_catalog_is_one_name_but_a_dot_that_is_written_ends_a_tag() {
    let folder = Folder::new();
    let instance = |id, tag| json!([{"id": id, "address": "a", "port": 1, "tags": [tag]}]);
    folder.write(
        "data.json",
        json!({"services": {"api.v2": instance("dotted", "x"), "v2": instance("tagged", "api")}}).to_string(),
    );
    for (template, expected) in [
        ("{{ range services }}{{ range service .Name }}{{ .ID }} {{ end }}{{ end }}", "dotted tagged "),
        ("{{ range services }}{{ range service (printf `x.%s|any` .Name) }}{{ .ID }}{{ end }}{{ end }}", "dotted"),
        ("{{ range service (index services 0).Name }}{{ .ID }}{{ end }}", "dotted"),
        ("{{ range services }}{{ range service `api.v2` }}{{ .ID }} {{ end }}{{ end }}", "tagged tagged "),
    ] {
        let rendered = folder.write("in", template).becalm(["render", "--data", "data.json", "-t", "in"]).finish();
        assert_eq!(rendered.stdout, expected, "{template}: {}", rendered.stderr);
    }
}

#[test]
fn a_variable_in_a_destination_is_filled_in_or_is_an_error() {
    let folder = Folder::new();
    folder.write("c.hcl", r#"template { contents = "x" destination = "${OUT}/f" }"#);
    for flags in [&["render", "-c", "c.hcl"][..], &["consul-template", "-once", "-config", "c.hcl"]] {
        assert!(folder.becalm(flags).finish().stderr.contains("the variable OUT is not set"));
        folder.becalm(flags).env("OUT", "there").finish().expect_status(0);
        assert_eq!(folder.shell("ls; rm -r there/f"), "c.hcl\nthere\n");
    }
}

#[test]
fn the_compose_format_carries_dollars_quotes_and_line_breaks() {
    let folder = Folder::new();
    folder.write("env", "A={{ key `value` }}").set_value("pa$word it's \"\\\n");
    let rendered = folder.becalm(["render", "--data", "data.json", "-e", "env", "--env-format", "compose"]).finish();
    assert_eq!(rendered.stdout, concat!(r#"A="pa$$word it's \"\\\n""#, "\n"));
}

#[test]
fn readyz_waits_for_the_ready_command() {
    let (folder, address) = (Folder::new(), crate::support::servers::free_address());
    folder.write("env", "A=1");
    let becalm = folder.becalm(["run", "-e", "env", "--listen", &address, "--ready", "test -e up"]).recorder().start();
    becalm.until_starts(1);
    let status = || crate::support::servers::Http::new(&address).send("GET", "/readyz", b"").unwrap().0;
    assert_eq!(status(), 503);
    folder.write("up", "");
    becalm.until("readiness", || status() == 200);
}

#[test]
fn a_missing_value_is_no_null_and_a_password_in_a_url_is_not_shown() {
    let folder = Folder::new();
    folder.write("missing", "A={{ (parseJSON `{}`).a | toJSON }}").write("url", "{{ env `DATABASE_URL` }}");
    let run = folder.becalm(["render", "-e", "missing"]).finish();
    assert!(run.status != 0 && run.stderr.contains("a value is missing here"), "{run:?}");
    for url in ["postgres://app:hush@db/app", "jdbc:postgresql://db/app?user=app&password=hush"] {
        let diff = folder.becalm(["render", "--diff", "-t", "url:out"]).env("DATABASE_URL", url).finish().stdout;
        assert!(diff.contains("+++") && !diff.contains("hush"), "{diff}");
    }
}

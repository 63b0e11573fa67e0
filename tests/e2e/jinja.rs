//! Jinja templates, through the program and a data file.

use crate::support::becalm::{Finished, Folder};

const DATA: &str = "
services:
  web:
    - {id: a, address: 10.0.0.1, port: 80, tags: [live]}
    - {id: b, address: '::1', port: 81}
    - {id: c, address: 10.0.0.3, port: 82, status: critical}
keys: {app: {level: debug, db: {size: '5'}}}
nomad_services: {api: [{address: 10.0.0.4, port: 83}]}
nomad_variables: {jobs/api: {token: t}}
secrets: {secret/data/app: {password: 'hunter2 {'}}
";

fn folder(template: &str) -> Folder {
    let folder = Folder::new();
    folder.write("data.yaml", DATA).write("t.j2", template);
    folder
}

fn render(folder: &Folder) -> Finished {
    folder.becalm(["render", "--data", "data.yaml", "-t", "t.j2"]).finish()
}

#[test]
fn every_lookup_renders_and_a_snapshot_gives_the_same_bytes() {
    let folder = folder(
        "{{ service('web') | join(' ', 'endpoint') }} {{ service('web', tag='live') | length }}\n\
         {{ service('web', status='any') | length }} {{ services()[0].name }} {{ nodes()[0].name }}\n\
         {{ key('app/level') }} {{ key('none', default='-') }} {{ ls('app') | tojson }} {{ tree('app') | tojson }}\n\
         {{ nomad_service('api')[0].port }} {{ nomad_services()[0].name }} {{ nomad_var(nomad_vars()[0]).token }}\n\
         {{ secret('secret/data/app').password }} {{ file('note') }}\n",
    );
    folder.write("note", "n");
    let wanted = "10.0.0.1:80 [::1]:81 1\n3 web local\n\
        debug - {\"level\":\"debug\"} {\"db/size\":\"5\",\"level\":\"debug\"}\n83 api t\nhunter2 { n\n";
    assert_eq!(render(&folder).expect_status(0).stdout, wanted);

    let snapshot = folder.becalm(["snapshot", "--with-secrets", "--data", "data.yaml", "-t", "t.j2"]).finish();
    folder.write("data.yaml", snapshot.expect_status(0).stdout);
    assert_eq!(render(&folder).expect_status(0).stdout, wanted);
}

#[test]
fn a_typo_exits_2_at_once_though_a_key_is_missing() {
    let stderr = render(&folder("{{ key('none') }}\n{{ servcie('web') }}\n")).expect_status(2).stderr;
    assert!(stderr.contains(r#"t.j2:2:4: unknown function "servcie"; did you mean "service"?"#), "{stderr}");
}

#[test]
fn a_fault_in_the_data_exits_1_and_shows_no_secret() {
    let stderr = render(&folder("{{ secret('secret/data/app').password | bool }}")).expect_status(1).stderr;
    assert!(stderr.contains("t.j2:1:41: expected true") && !stderr.contains("hunter2"), "{stderr}");
}

#[test]
fn check_finds_mistakes_in_includes_and_dead_branches() {
    let folder = folder("{% if false %}{{ key() }}{% endif %}{% include 'part.j2' %}");
    folder.write("part.j2", "\n{{ 1 | tojsn }}");
    let stderr = folder.becalm(["check", "-t", "t.j2"]).finish().expect_status(2).stderr;
    assert!(stderr.contains("t.j2:1:18: key needs") && stderr.contains("part.j2:2:8: unknown filter"), "{stderr}");
}

#[test]
fn an_edit_of_an_include_takes_effect_and_a_broken_one_keeps_the_last_output() {
    let folder = folder("{% include 'parts/a.j2' %}");
    folder.write("parts/a.j2", "one");
    let mut becalm = folder.becalm(["watch", "--data", "data.yaml", "-t", "t.j2:out"]).start();
    becalm.until_file("out", "one");
    folder.replace("parts/a.j2", "{{ key(");
    becalm.until_logged("parts/a.j2:1:");
    assert_eq!(folder.read("out"), "one");
    folder.replace("parts/a.j2", "{{ key('app/level') }}");
    becalm.until_file("out", "debug");
    assert_eq!(becalm.stop(), 0);
}

#[test]
fn a_folder_follows_its_items_and_keeps_other_files() {
    let folder = folder("{% for name, value in ls('app') | items %}{{ value | emit(name) }}{% endfor %}");
    folder.write("out/mine", "kept").write("data.yaml", "keys: {app: {a: one, b: two}}");
    let mut becalm = folder.becalm(["watch", "--data", "data.yaml", "-t", "t.j2:out/"]).start();
    becalm.until_file("out/b", "two");
    folder.replace("data.yaml", "keys: {app: {a: three}}");
    becalm.until_file("out/a", "three");
    becalm.until("the file of the lost key is removed", || !folder.exists("out/b"));
    assert_eq!(folder.read("out/mine"), "kept");
    assert_eq!(becalm.stop(), 0);
}

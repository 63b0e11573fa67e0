//! Config files, and reading them again.

use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::Consul;

const ENV: &str = "settle = \"0\"\ntemplate { env = true contents = \"VALUE={{ key `value` }}\" }\n";
const EXTRA: &str = "template { contents = \"{{ key `value` }}\" destination = \"extra\" on_change = \"none\" }\n";

/// A recording task, started on `value` = 1, under a config that SIGUSR2 reloads.
fn wrap(consul: &Consul, config: &str) -> Becalm {
    consul.put_key("value", "1");
    let folder = Folder::new();
    folder.write("c.hcl", config);
    let launch = folder.becalm(["run", "-c", "c.hcl", "--reload-signal", "USR2", "--consul-addr", &consul.address]);
    let becalm = launch.recorder().start();
    becalm.until_starts(1);
    becalm
}

fn reload(becalm: &Becalm, config: &str) {
    becalm.replace("c.hcl", config);
    becalm.signal(Signal::SIGUSR2);
}

#[test]
fn a_folder_of_hcl_and_json_is_merged_as_people_save_it() {
    let folder = Folder::new();
    let hcl = "\u{feff}data = \"none.json\"\r\nTemplate {\r\n contents = <<-T\r\n  a={{ key \"value\" }}\r\n  T\r\n \
               destination = \"a\"\r\n perms = 0640\r\n}\r\n";
    let json = r#"{"data": "data.json", "template": [{"source": "conf/b.j2", "destination": "new/b"}]}"#;
    folder
        .write("conf/1.hcl", hcl)
        .write("conf/2.json", json)
        .write("conf/b.j2", "b={{ key('value') }}")
        .set_value("1");
    folder.becalm(["render", "-c", "conf"]).finish().expect_status(0);
    assert_eq!([folder.read("a"), folder.read("new/b")], ["a=1\n", "b=1"]);
    assert_eq!(folder.path("a").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_mistake_exits_2_with_its_place_and_without_the_token_beside_it() {
    let folder = Folder::new();
    folder.write("c.hcl", "# servers\nconsul { token = \"hunter2\" adress = \"x\" }\n");
    let stderr = folder.becalm(["watch", "-c", "c.hcl"]).finish().expect_status(2).stderr;
    assert!(stderr.contains("c.hcl:2: unknown key \"adress\" in consul; did you mean \"address\"?"), "{stderr}");
    assert!(!stderr.contains("hunter2"));
}

#[test]
fn a_block_from_a_nomad_job_signals_the_task() {
    let folder = Folder::new();
    let block = r#"template {
        data = "{{ key \"value\" }}"  destination = "${NOMAD_TASK_DIR}/out"  change_mode = "signal"  change_signal = "SIGHUP"
    }"#;
    folder.write("c.hcl", block).set_value("1");
    let launch =
        folder.becalm(["run", "-c", "c.hcl", "--data", "data.json"]).env("NOMAD_TASK_DIR", folder.path("local"));
    let mut becalm = launch.recorder().start();
    becalm.until_starts(1);
    folder.set_value("2");
    becalm.until("the signal", || folder.record().count("HUP") == 1);
    becalm.stop();
    assert_eq!((folder.read("local/out").as_str(), folder.record().starts.len()), ("2", 1));
}

#[test]
fn a_reload_keeps_the_task_that_it_does_not_change() {
    let Some(consul) = Consul::start() else { return };
    let mut becalm = wrap(&consul, ENV);
    reload(&becalm, &format!("# moved down a line\n{EXTRA}{ENV}"));
    becalm.until_file("extra", "1");
    consul.put_key("value", "2");
    becalm.until_file("extra", "2");
    becalm.until_starts(2);
    becalm.stop();
    assert_eq!(becalm.saw("VALUE"), ["1", "2"]);
    assert_eq!(becalm.record().count("USR2"), 0);
}

#[test]
fn a_reload_keeps_the_answers_that_it_has_so_it_works_during_an_outage() {
    let Some(consul) = Consul::start() else { return };
    let mut becalm = wrap(&consul, ENV);
    drop(consul);
    reload(&becalm, &format!("{ENV}{EXTRA}"));
    becalm.until_file("extra", "1");
    assert_eq!(becalm.record().life, ["start"]);
    becalm.stop();
    assert_eq!(becalm.record().starts.len(), 1);
}

#[test]
fn a_reload_that_changes_the_environment_restarts_the_task_once() {
    let Some(consul) = Consul::start() else { return };
    let mut becalm = wrap(&consul, ENV);
    reload(&becalm, &format!("{}exec {{ env {{ custom = [\"ADDED=yes\"] }} }}", ENV.replace("VALUE=", "VALUE=v")));
    becalm.until_starts(2);
    consul.put_key("value", "2");
    becalm.until("the latest value", || becalm.saw("VALUE").ends_with(&["v2".to_owned()]));
    becalm.stop();
    assert_eq!(becalm.saw("VALUE"), ["1", "v1", "v2"]);
    assert_eq!(becalm.saw("ADDED"), ["<unset>", "yes", "yes"]);
}

#[test]
fn a_broken_config_is_refused_and_the_old_one_runs_on() {
    let Some(consul) = Consul::start() else { return };
    let mut becalm = wrap(&consul, ENV);
    let broken = [
        ("template {", "c.hcl:1:10: this { is never closed"),
        ("", "no template"),
        ("setle = 0", "unknown key"),
        (&format!("{ENV}listen = \"./s\""), "`listen` takes a restart"),
    ];
    for (config, cause) in broken {
        reload(&becalm, config);
        becalm.until_logged(cause);
    }
    consul.put_key("value", "2");
    becalm.until_starts(2);
    reload(&becalm, &format!("{ENV}{EXTRA}"));
    becalm.until_file("extra", "2");
    becalm.stop();
    assert_eq!(becalm.saw("VALUE"), ["1", "2"]);
}

#[test]
fn a_reload_can_move_to_another_server_and_drop_a_template() {
    let (Some(first), Some(second)) = (Consul::start(), Consul::start()) else { return };
    first.put_key("value", "first");
    second.put_key("value", "second");
    let config = |consul: &Consul, file: &str| {
        format!("consul {{ address = {:?} }} template {{ source = \"t.j2\" destination = {file:?} }}", consul.address)
    };
    let folder = Folder::new();
    folder.write("t.j2", "{{ key('value') }}").write("c.hcl", config(&first, "old"));
    let becalm = folder.becalm(["watch", "-c", "c.hcl"]).start();
    becalm.until_file("old", "first");
    folder.replace("c.hcl", config(&second, "new"));
    becalm.signal(Signal::SIGHUP);
    becalm.until_file("new", "second");
    assert_eq!(folder.read("old"), "first");
}

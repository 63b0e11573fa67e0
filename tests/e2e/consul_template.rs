//! becalm in place of consul-template.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::becalm::{Folder, Launch, PROGRAM};
use crate::support::consul::Consul;
use crate::support::vault::Vault;

/// Through a link of the tool's name, beside the template `in`, which prints the key `value`.
fn linked(folder: &Folder, args: &[&str]) -> Launch {
    let link = folder.path("consul-template");
    if !link.exists() {
        symlink(PROGRAM, &link).unwrap();
        folder.write("in", "{{ key \"value\" }}");
    }
    folder.program(link, args)
}

#[test]
fn once_writes_every_file_and_then_runs_their_shared_command_once() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("value", "1");
    let folder = Folder::new();
    let [a, b] = ["a", "b"].map(|file| format!("in:{file}:cat a b >>ran; echo :$CONSUL_HTTP_ADDR >>ran"));
    let args = ["-consul-addr", &consul.address, "-template", &a, "-template", &b, "-once"];
    let finished = linked(&folder, &args).finish().expect_status(0);
    assert_eq!(folder.read("ran"), format!("11:{}\n", consul.address));
    assert_eq!(finished.stderr, "");
}

#[test]
fn dry_prints_under_the_destinations_name_and_writes_and_runs_nothing() {
    let folder = Folder::new();
    folder.set_value("1");
    let args = ["-data", "data.json", "-template", "in:out:touch ran", "-dry", "-once"];
    assert_eq!(linked(&folder, &args).finish().expect_status(0).stdout.trim_end(), "> out\n1");
    assert!(!folder.exists("out") && !folder.exists("ran"));
}

#[test]
fn a_daemon_has_a_pid_file_tells_systemd_reloads_on_sighup_and_exits_12_on_sigint() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("value", "1");
    let folder = Folder::new();
    folder.write("conf/main", "pid_file = \"pid\" template { source = \"in\" destination = \"a\" }");
    let systemd = UnixDatagram::bind(folder.path("notify")).unwrap();
    systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let launch = linked(&folder, &["-config=conf"]).env("CONSUL_HTTP_ADDR", &consul.address);
    let mut becalm = launch.env("NOTIFY_SOCKET", folder.path("notify")).start();
    let mut message = [0; 256];
    let length = systemd.recv(&mut message).unwrap();
    assert!(message[..length].starts_with(b"READY=1"));
    assert_eq!([folder.read("a"), folder.read("pid").trim().to_owned()], ["1".to_owned(), becalm.pid().to_string()]);

    folder.write("conf/more", "template { source = \"in\" destination = \"b\" }");
    becalm.signal(Signal::SIGHUP);
    becalm.until_file("b", "1");
    becalm.signal(Signal::SIGINT);
    assert_eq!(becalm.wait(), 12);
    assert!(!folder.exists("pid"));
}

#[test]
fn exec_gets_its_reload_signal_on_a_change_and_sigterm_as_it_is() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("value", "1");
    let folder = Folder::new();
    let task = "trap 'cat out >>life' USR1; trap 'exit 7' TERM; echo $1 >>life; while :; do sleep 0.05; done";
    folder.script("task", task);
    let args = ["-template", "in:out", "-exec", "./task 'a b'", "-exec-reload-signal", "SIGUSR1"];
    let mut becalm = linked(&folder, &args).env("CONSUL_HTTP_ADDR", &consul.address).start();
    becalm.until_file("life", "a b\n");
    consul.put_key("value", "2");
    becalm.until_file("life", "a b\n2");
    assert_eq!(becalm.stop(), 7);
    assert_eq!(folder.read("life"), "a b\n2");
}

#[test]
fn once_with_exec_waits_for_the_task_and_exits_with_its_status() {
    let folder = Folder::new();
    folder.set_value("5");
    let args = ["-data", "data.json", "-template", "in:out", "-once", "-exec", "sleep 0.2; exit $(cat out)"];
    linked(&folder, &args).finish().expect_status(5);
}

#[test]
fn a_commands_environment_follows_its_exec_block() {
    let folder = Folder::new();
    let config = r#"template { contents = "x" destination = "out" exec {
        command = "echo $KEPT ${DROPPED-none} $ADDED >seen"
        env { denylist = ["DROP*"] custom = ["ADDED=added"] }
    } }"#;
    folder.write("c.hcl", config);
    linked(&folder, &["-config", "c.hcl", "-once"]).env("KEPT", "kept").env("DROPPED", "x").finish().expect_status(0);
    assert_eq!(folder.read("seen"), "kept none added\n");
}

#[test]
fn a_new_file_is_private_if_it_holds_a_secret() {
    let Some(vault) = Vault::start() else { return };
    vault.store("app", serde_json::json!({"pw": "hunter2"}));
    let folder = Folder::new();
    folder.write("secret", "{{ with secret \"secret/app\" }}{{ .Data.data.pw }}{{ end }}");
    let address = format!("http://{}", vault.address);
    let args = ["-vault-addr", &address, "-vault-token", &vault.root_token, "-template", "secret:out", "-once"];
    linked(&folder, &args).finish().expect_status(0);
    assert_eq!((folder.read("out").as_str(), folder.mode("out")), ("hunter2", 0o600));
}

#[test]
fn each_kind_of_failure_has_the_tools_exit_status() {
    let folder = Folder::new();
    folder
        .write("bad.hcl", "nonsense = 1")
        .write("unclosed", "{{ if }}")
        .write("fails", "{{ key \"value\" | parseInt }}");
    folder.set_value("x");
    let cases: [(&[&str], i32); 7] = [
        (&["-nonsense"], 13),
        (&["-config", "bad.hcl"], 15),
        (&["-template", "unclosed:out"], 14),
        (&["-template", "unclosed:out", "-parse-only"], 14),
        (&["-template", "in:out", "-parse-only"], 0),
        (&["-template", "fails:out", "-data", "data.json", "-template-error-fatal"], 14),
        (&["-template", "in:out", "-consul-retry-attempts", "1", "-consul-retry-backoff", "10ms"], 14),
    ];
    for (args, status) in cases {
        let finished = linked(&folder, args).finish();
        assert_eq!((finished.status, folder.exists("out")), (status, false), "{args:?}: {finished:?}");
    }
}

#[test]
fn deduplication_is_accepted_with_a_warning_that_reaches_the_log_file_too() {
    let folder = Folder::new();
    folder.set_value("1");
    let args = ["-data", "data.json", "-template", "in:out", "-once", "-dedup", "-log-file", "log/ct.log"];
    std::fs::create_dir(folder.path("log")).unwrap();
    let finished = linked(&folder, &args).finish().expect_status(0);
    let file = std::fs::read_dir(folder.path("log")).unwrap().next().unwrap().unwrap().path();
    for log in [finished.stderr, std::fs::read_to_string(file).unwrap()] {
        assert!(log.contains("-dedup: has no effect: each instance reads for itself"), "{log}");
    }
}

#[test]
fn an_empty_config_folder_is_waited_on_until_a_reload_finds_a_template() {
    let folder = Folder::new();
    folder.write("conf/pid.hcl", "pid_file = \"pid\"");
    let mut becalm = linked(&folder, &["-config", "conf"]).start();
    becalm.until("the pid file", || folder.exists("pid"));
    folder.write("conf/t.hcl", "template { contents = \"x\" destination = \"out\" }");
    becalm.signal(Signal::SIGHUP);
    becalm.until_file("out", "x");
    assert_eq!((becalm.stop(), becalm.stdout()), (12, String::new()));
}

//! What an operator needs in an incident: short answers, the right becalm, exit statuses and the real obstacle.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder, PROGRAM};
use crate::support::servers::{is_root, skip};

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("t.j2", "{{ key('value') }}\n").set_value("a");
    folder
}

fn watch(folder: &Folder, name: &str, more: &[&str]) -> Becalm {
    let template = format!("t.j2:{name}.out");
    let becalm = folder.becalm(["watch", "--data", "data.json", "-t", &template, "--name", name]).args(more).start();
    becalm.until_logged("generation 1");
    becalm
}

#[track_caller]
fn ask(folder: &Folder, words: &[&str], status: i32) -> String {
    let finished = folder.becalm(words).finish().expect_status(status);
    finished.stdout + &finished.stderr
}

#[test]
fn why_begins_with_a_line_for_each_generation_and_has_the_rejected_one() {
    let folder = folder();
    let becalm = watch(&folder, "web", &["--validate", "! grep bad \"$BECALM_STAGED\"", "--listen", "./open"]);
    folder.set_value("b");
    becalm.until_logged("generation 2");
    folder.set_value("bad");
    becalm.until_logged("is held back");
    let why = ask(&folder, &["why"], 0);
    let lines: Vec<_> = why.lines().take(3).map(|line| line.split_once("  ").unwrap().1).collect();
    let expected = [
        "3 of web: rejected, after key value: changed",
        "2 of web: no action, after key value: changed",
        "1 of web: no action",
    ];
    assert_eq!(lines, expected);
    assert!(why.contains("+bad") && why.contains("\n  rejected  "), "{why}");
    let json: Value = serde_json::from_str(&ask(&folder, &["why", "--json"], 0)).unwrap();
    assert_eq!((json["generations"].as_array().unwrap().len(), &json["rejected"][0]["generation"]), (2, &json!(3)));
    let open = ask(&folder, &["why", "3", "--listen", "./open"], 0);
    assert!(open.contains("rejected") && !open.contains("bad"), "{open}");
    assert!(ask(&folder, &["status", "--check"], 1).contains("the check fails: failing"));
    assert!(ask(&folder, &["status", "--target", "db"], 1).contains("there is no target \"db\""));
    for place in ["./web.out", folder.path("web.out").to_str().unwrap()] {
        ask(&folder, &["status", "--target", place], 0);
    }
}

#[test]
fn several_becalms_share_a_table_and_a_target_finds_its_own() {
    let folder = folder();
    let _both = [watch(&folder, "web", &[]), watch(&folder, "api", &[])];
    let states = |status| -> Vec<String> {
        let table = folder.becalm(["status", "--check"]).finish().expect_status(status).stdout;
        let cells = |row: &str| row.split_whitespace().step_by(3).collect::<Vec<_>>().join(" ");
        table.lines().map(cells).collect()
    };
    assert_eq!(states(0), ["NAME STATE", "api ok", "web ok"]);
    assert_eq!(ask(&folder, &["pause", "--target", "web.out"], 0), "paused web until it is resumed\n");
    assert_eq!(states(1), ["NAME STATE", "api ok", "web paused"]);
    assert!(ask(&folder, &["why", "--target", "api"], 0).starts_with("generation 1 of api"));
    assert!(ask(&folder, &["status", "--target", "db"], 2).contains("none of these has a target \"db\""));
}

/// In a mount namespace of its own, where only `/dev/shm` can be written.
#[test]
fn root_sees_the_becalm_of_a_user_who_has_a_read_only_file_system() {
    let folder = folder();
    if !is_root() || folder.program("unshare", ["--mount", "true"]).finish().status != 0 {
        return skip("a mount namespace needs root");
    }
    let script = r#"set -e
        mount -t tmpfs tmpfs /dev/shm; cp "$0" /dev/shm/becalm; cp t.j2 data.json /dev/shm; cd /dev/shm; chmod a+rX *
        mount -t tmpfs -o ro tmpfs /run; mount -t tmpfs -o ro tmpfs /tmp; unset TMPDIR
        setpriv --reuid 4711 --regid 4711 --clear-groups ./becalm watch --data data.json -t t.j2:out --name theirs &
        trap "kill $!" EXIT
        until ./becalm status --check; do kill -0 $!; sleep 0.05; done
        ./becalm pause --target theirs
        ! ./becalm exec --target theirs -- true"#;
    let said = folder.program("unshare", ["--mount", "sh", "-c", script, PROGRAM]).finish().expect_status(0).stdout;
    assert!(said.contains("target theirs: generation 1") && said.contains("paused theirs"), "{said}");
}

#[test]
fn a_huge_duration_on_the_control_socket_is_refused() {
    let folder = folder();
    let _becalm = watch(&folder, "web", &["--control", "./control"]);
    let time = json!({"secs": u64::MAX, "nanos": 0});
    for command in [json!({"pause": time}), json!({"pin": {"query": "value", "time": time}})] {
        let (body, mut answer) = (json!({"command": command}).to_string(), String::new());
        let mut socket = UnixStream::connect(folder.path("control")).unwrap();
        write!(socket, "POST /control HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("the longest duration is 292 years\n"), "{answer}");
    }
    ask(&folder, &["pause", "--for", "2562047h", "--control", "./control"], 0);
    assert!(ask(&folder, &["status", "--control", "./control"], 0).starts_with("web was paused"));
}

#[test]
fn scripts_get_an_exit_status_for_a_difference_a_warning_and_missing_data() {
    let folder = folder();
    let render = ["render", "--data", "data.json", "-t", "t.j2:out"];
    let check = [&render[..], &["--diff", "--check"]].concat();
    assert!(ask(&folder, &check, 1).contains("+a"));
    ask(&folder, &render, 0);
    assert_eq!(ask(&folder, &check, 0), "");

    folder.write("c.hcl", "upcase = true");
    ask(&folder, &["check", "-t", "t.j2", "--strict"], 0);
    ask(&folder, &["check", "-t", "t.j2", "-c", "c.hcl"], 0);
    assert!(ask(&folder, &["check", "-t", "t.j2", "-c", "c.hcl", "--strict"], 2).contains("upcase"));

    folder.write("t.j2", "{{ key('other') }}");
    let said = ask(&folder, &[&render[..], &["--timeout", "0"]].concat(), 1);
    assert!(said.contains("t.j2: key other, which does not exist"), "{said}");
}

#[test]
fn check_finds_a_misspelt_field_of_an_instance_and_only_that() {
    let folder = Folder::new();
    let check = |text: &str, status| ask(folder.write("t.ctmpl", text), &["check", "-t", "t.ctmpl"], status);
    for wrong in [
        r#"{{ range service "a" }}{{ .Adress }}{{ end }}"#,
        r#"{{ $all := nomadService "a" }}{{ range $i, $it := $all }}{{ if true }}{{ print $it.Adress }}{{ end }}{{ end }}"#,
        r#"{{ with service "a" }}{{ (index . 0).Adress }}{{ end }}"#,
    ] {
        let said = check(wrong, 2);
        assert!(said.contains("t.ctmpl:1:") && said.contains("no field Adress") && said.contains("Address"), "{said}");
    }
    check(r#"{{ range service "a" }}{{ .ServiceMeta.Adress }}{{ range .Checks }}{{ .Output }}{{ end }}{{ end }}"#, 0);
    check(r#"{{ range service "a" | byTag }}{{ .Adress }}{{ end }}"#, 0);
    check(r#"{{ $x := service "a" }}{{ if true }}{{ $x = ls "b" }}{{ end }}{{ range $x }}{{ .Key }}{{ end }}"#, 0);
}

#[test]
fn an_error_names_the_folder_or_the_missing_value() {
    let folder = folder();
    folder.write("item.ctmpl", r#"{{ with nomadVar "app" }}{{ .port | parseInt }}{{ end }}"#);
    folder.write("item.json", json!({"nomad_variables": {"app": {"port": "80"}}}).to_string());
    let said = ask(&folder, &["render", "--data", "item.json", "-t", "item.ctmpl"], 1);
    assert!(said.contains("the text of a Nomad variable's item is its .Value"), "{said}");

    folder.shell("mkdir closed && touch closed/out && chmod 666 closed/out && chmod 555 closed");
    let said = folder.becalm_as_stranger(["render", "--data", "data.json", "-t", "t.j2:closed/out"]).finish();
    let said = said.expect_status(1).stderr;
    assert!(
        said.contains("no file can be made in the folder ") && said.contains("closed: Permission denied"),
        "{said}"
    );
}

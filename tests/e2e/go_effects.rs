//! What a Go template does beyond its output.

use std::os::unix::fs::PermissionsExt;

use crate::support::becalm::Folder;

#[test]
fn write_to_file_waits_for_all_the_data_and_appends_once() {
    let folder = Folder::new();
    folder.write("t", r#"{{ "line" | writeToFile "side/log" "" "" "0640" "append,newline" }}{{ key (key "next") }}"#);
    folder.write("data.json", r#"{"keys": {"next": "last"}}"#);
    let mut becalm = folder.becalm(["watch", "--data", "data.json", "-t", "t:out"]).start();
    becalm.until_logged("key last");
    assert!(!folder.exists("side/log"));

    folder.replace("data.json", r#"{"keys": {"next": "last", "last": "done"}}"#);
    becalm.until_file("out", "done");
    assert_eq!(becalm.stop(), 0);
    assert_eq!(folder.read("side/log"), "line\n");
    assert_eq!(folder.path("side/log").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn debugging_output_goes_to_the_log_unless_a_secret_was_read() {
    let folder = Folder::new();
    folder.write("data.json", r#"{"keys": {"a": "plain"}, "secrets": {"kv/a": {"password": "hunter2"}}}"#);
    folder.write("open", r#"{{ key "a" | spew_dump }}out"#).write("closed", r#"{{ secret "kv/a" | spew_dump }}"#);
    let render = |template| folder.becalm(["render", "--data", "data.json", "-t", template]).finish().expect_status(0);

    let open = render("open");
    assert_eq!((open.stdout.as_str(), open.stderr.matches(r#"(string) (len=5) "plain""#).count()), ("out", 1));
    let closed = render("closed");
    assert!(closed.stderr.contains("withheld") && !closed.stderr.contains("hunter2"), "{}", closed.stderr);
}

#[test]
fn the_deepest_template_overflows_no_stack_of_the_program() {
    let folder = Folder::new();
    let deep = format!(r#"{}executeTemplate "t"{}"#, "print (".repeat(199), ")".repeat(199));
    folder.write("t", format!(r#"{{{{ define "t" }}}}{{{{ {deep} }}}}{{{{ end }}}}{{{{ template "t" }}}}"#));
    folder.becalm(["check", "-t", "t"]).finish().expect_status(0);
    let run = folder.becalm(["render", "-t", "t"]).finish().expect_status(1);
    assert!(run.stderr.contains("more than 5,000 deep"), "{}", run.stderr);
}

#[test]
fn jinja_under_a_go_name_is_a_mistake_unless_the_template_has_a_go_action() {
    let folder = Folder::new();
    let run = |command, text| folder.write("t.conf", text).becalm([command, "-t", "t.conf"]).finish();
    for command in ["render", "check"] {
        let stderr = run(command, "a\n{%- if x %}").expect_status(2).stderr;
        assert!(stderr.contains("t.conf:2:1: this Jinja tag would be copied out as text: this is read as"), "{stderr}");
        assert_eq!(stderr.matches("--syntax jinja").count(), 1, "{stderr}");
    }
    assert_eq!(run("render", "{{/* meant */}}{% set x = 1 %}").expect_status(0).stdout, "{% set x = 1 %}");
    assert_eq!(run("render", "LogFormat %{%format}t").expect_status(0).stdout, "LogFormat %{%format}t");
}

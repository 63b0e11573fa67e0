//! Secrets that pass through a file, or into the name of a variable.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::Duration;

use serde_json::json;

use crate::support::becalm::Folder;

fn with_secret(value: &str) -> Folder {
    let folder = Folder::new();
    folder.write("data.json", json!({"secrets": {"secret/app": {"p": value}}}).to_string());
    folder
}

#[test]
fn a_secret_that_an_earlier_run_left_in_a_file_stays_one_while_its_writer_is_slow() {
    let secret = "(secret `secret/app`).Data.p";
    let writers =
        [("pw", format!("{{{{ {secret} }}}}")), ("out", format!("{{{{ {secret} | writeToFile `pw` `` `` `0600` }}}}"))];
    for ((destination, writer), path) in writers.iter().flat_map(|it| [(it, "pw"), (it, "./link/pw")]) {
        let folder = with_secret("hunter-new");
        symlink(".", folder.path("link")).unwrap();
        folder.script("slow", "while [ ! -e go ]; do sleep 0.05; done").write("pw", "hunter-old");
        folder.write("writer", format!("{{{{ if not (plugin `./slow`) }}}}{writer}{{{{ end }}}}"));
        folder.write("reader", format!("password {{{{ file `{path}` }}}}"));
        let templates = ["-t", &format!("writer:{destination}"), "-t", "reader:app.conf"];
        let mut becalm =
            folder.becalm(["watch", "--data", "data.json", "--listen", "./socket"]).args(templates).start();
        becalm.until_logged("reader waits for file");
        std::thread::sleep(Duration::from_millis(200));
        folder.write("go", "");
        becalm.until_file("app.conf", "password hunter-new");
        let why = folder.becalm(["why", "--listen", "./socket"]).finish().expect_status(0).stdout;
        becalm.stop();
        assert!(!(why + &becalm.stderr()).contains("hunter"));
        assert_eq!(folder.path("app.conf").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn one_render_writes_a_file_and_the_template_that_reads_it() {
    let folder = with_secret("hunter");
    folder.write("writer", "{{ (secret `secret/app`).Data.p }}").write("reader", "[{{ file `pw` }}]");
    let templates = ["--data", "data.json", "-t", "reader:app.conf", "-t", "writer:pw"];
    let diff = folder.becalm(["render", "--diff"]).args(templates).finish().stdout;
    assert!(diff.contains("app.conf") && !diff.contains("hunter"), "{diff}");
    folder.becalm(["render"]).args(templates).finish().expect_status(0);
    assert_eq!(folder.read("app.conf"), "[hunter]");
}

#[test]
fn an_include_of_another_templates_output_runs_no_tag_in_it_and_errors_show_no_line_of_a_private_one() {
    let render = |value| {
        let folder = with_secret(value);
        folder.write("writer.j2", "pw={{ secret('secret/app').p }}").write("reader.j2", "{% include 'part' %}");
        let templates = ["render", "--data", "data.json", "-t", "writer.j2:part", "-t", "reader.j2:out"];
        (folder.becalm(templates).finish(), folder)
    };
    let (run, folder) = render("hunter{x}");
    assert_eq!((run.status, &*folder.read("out")), (0, "pw=hunter{x}"));
    for value in ["hunter{{x", "{{ key('hunter') }}"] {
        let (run, _) = render(value);
        assert!(run.status > 0 && run.stderr.contains("file()") && !run.stderr.contains("hunter"), "{run:?}");
    }

    let check = |more: &[&str]| folder.becalm(["check", "-t", "reader.j2:out"]).args(more).finish();
    std::fs::remove_file(folder.path("part")).unwrap();
    assert_eq!([check(&["-t", "writer.j2:part"]).status, check(&[]).status], [0, 2]);
    folder.write("part", "pw=hunter{{ +");
    std::fs::set_permissions(folder.path("part"), PermissionsExt::from_mode(0o600)).unwrap();
    let check = check(&[]);
    let said = check.stdout + &check.stderr;
    assert!(check.status > 0 && said.contains("part:1:") && !said.contains("hunter"), "{said}");
}

#[test]
fn an_item_that_goes_is_absent_for_its_reader_in_the_same_generation() {
    let folder = Folder::new();
    folder.write("writer", r#"{{ range key "value" | split "," }}{{ emit . "item" }}{{ end }}"#);
    folder.write("reader.j2", "SEEN={% for name in 'abc' %}{{ file('out/' ~ name, default='none') }},{% endfor %}");
    folder.write("out/c", "foreign").set_value("a,b");
    let templates = ["--data", "data.json", "-t", "writer:out/", "-e", "reader.j2:seen"];
    folder.becalm(["render"]).args(templates).finish().expect_status(0);
    folder.set_value("b");
    folder.becalm(["render"]).args(templates).finish().expect_status(0);
    assert!(folder.read("seen").contains("none,item,foreign,"), "{}", folder.read("seen"));

    let becalm = folder.becalm(["run", "--settle", "0"]).args(templates).recorder().start();
    becalm.until_starts(1);
    folder.set_value("a");
    becalm.until_starts(2);
    folder.replace("out/b", "by hand");
    becalm.until_starts(3);
    assert_eq!(becalm.saw("SEEN"), ["none,item,foreign,", "item,none,foreign,", "item,by hand,foreign,"]);
}

#[test]
fn a_line_of_a_secret_that_reads_as_a_variable_is_never_named() {
    let folder = with_secret("first\nhunter2==");
    folder.write("env", "KEY={{ (secret `secret/app`).Data.p }}\n");
    let mut becalm =
        folder.becalm(["run", "--data", "data.json", "-e", "env", "--listen", "./socket"]).recorder().start();
    becalm.until_starts(1);
    let why = folder.becalm(["why", "--listen", "./socket"]).finish().expect_status(0).stdout;
    becalm.stop();
    assert!(why.contains("KEY") && !(why + &becalm.stderr()).contains("hunter"));

    let mut becalm =
        folder.becalm(["run", "--data", "data.json", "-e", "env", "--require", "hunte2"]).recorder().start();
    becalm.until_logged("the required hunte2");
    becalm.stop();
    assert!(!becalm.stderr().contains("hunter"));
}

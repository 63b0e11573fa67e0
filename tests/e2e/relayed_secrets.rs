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

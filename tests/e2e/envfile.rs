//! Each env format before the program that reads it, with seeded random values.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::{fs, ptr, thread};

use nix::libc;
use serde_json::{Value, json};

use crate::support::becalm::{Folder, until};
use crate::support::nomad::Space;
use crate::support::servers::{program, skip};

type Vars = BTreeMap<String, String>;

/// Every value is written bare, in one kind of quotes or in the other, with a comment beside it.
const TEMPLATE: &str = "{% for name, value in ls('v') | items %}{{ name }}=\
    {{ loop.cycle('', '\"', \"'\") | safe }}{{ value }}{{ loop.cycle('', '\"', \"'\") | safe }} # {{ value }}\n{% endfor %}";

const ON_ONE_LINE: &[&str] = &[
    "a", "Z", "0", " ", "'", "\"", "\\", "#", "$", "$HOME", "`", "=", ";", "~", "%", "{", "*", "é", "😀", "\u{a0}",
    "\\n",
];
const CONTROLS: &[&str] = &["\t", "\u{1}", "\u{1b}", "\u{7f}", "\n", "\r", "\nV_EVIL=1"];

fn random_vars(parts: &[&str]) -> Vars {
    let mut random = fastrand::Rng::with_seed(7);
    let mut value = || (0..random.usize(..10)).map(|_| parts[random.usize(..parts.len())]).collect();
    (0..400).map(|n| (format!("V_{n}"), value())).collect()
}

fn any_vars() -> Vars {
    random_vars(&[ON_ONE_LINE, CONTROLS].concat())
}

fn folder(vars: &Vars) -> Folder {
    let folder = Folder::new();
    folder.write("env.j2", TEMPLATE).write("data.json", json!({"keys": {"v": vars}}).to_string());
    folder
}

/// A folder whose file `env` holds the variables.
fn written(vars: &Vars, format: &str) -> Folder {
    let folder = folder(vars);
    folder
        .becalm(["render", "--data", "data.json", "-e", "env.j2:env", "--env-format", format])
        .finish()
        .expect_status(0);
    folder
}

/// Ours, among `NAME=value` texts.
fn ours<'a>(entries: impl IntoIterator<Item = &'a str>) -> Vars {
    let pairs = entries.into_iter().filter(|entry| entry.starts_with("V_")).filter_map(|entry| entry.split_once('='));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn read_by_sh(folder: &Folder, line: &str) -> Vars {
    let output = Command::new("sh").args(["-c", line]).current_dir(folder.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    ours(str::from_utf8(&output.stdout).unwrap().split('\0'))
}

#[test]
fn the_task_gets_every_value_byte_for_byte() {
    let vars = any_vars();
    let run = folder(&vars).becalm(["run", "--data", "data.json", "-e", "env.j2", "--", "env", "-0"]).finish();
    assert_eq!(ours(run.expect_status(0).stdout.split('\0')), vars);
}

#[test]
fn sh_reads_back_every_value() {
    let vars = any_vars();
    assert_eq!(read_by_sh(&written(&vars, "sh"), ". ./env; env -0"), vars);
}

#[test]
fn sh_reads_back_dotenv_that_has_no_control_character() {
    let vars = random_vars(ON_ONE_LINE);
    assert_eq!(read_by_sh(&written(&vars, "dotenv"), "set -a; . ./env; env -0"), vars);
}

#[test]
fn json_holds_every_value() {
    let vars = any_vars();
    assert_eq!(serde_json::from_str::<Vars>(&written(&vars, "json").read("env")).unwrap(), vars);
}

#[test]
fn nomad_reads_back_every_value() {
    let Some(space) = Space::shared() else { return };
    let vars = any_vars();
    let folder = written(&vars, "dotenv");
    // Under other delimiters, Nomad's own template engine passes the file through as it is.
    let task = json!({
        "Name": "read", "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", "env -0 > ../alloc/part; mv ../alloc/part ../alloc/seen"]},
        "Templates": [{
            "EmbeddedTmpl": folder.read("env"), "DestPath": "local/env", "Envvars": true,
            "LeftDelim": "<<<", "RightDelim": ">>>",
        }],
    });
    let job =
        json!({"ID": "env", "Namespace": space.name, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
    space.api("POST", "/v1/jobs", json!({"Job": job}));
    until("the task has run", || !space.read("env", "alloc/seen").is_empty());
    assert_eq!(ours(space.read("env", "alloc/seen").split('\0')), vars);
}

/// Calls the function behind `EnvironmentFile=` in systemd's own library, so that no service manager need be running.
fn read_by_systemd(file: &std::path::Path) -> Option<Vars> {
    type Load = unsafe extern "C" fn(*mut c_void, *const c_char, *mut *mut *mut c_char) -> c_int;
    let folders =
        ["/usr/lib", "/usr/lib64", &format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)].map(String::from);
    let mut files = folders.iter().flat_map(|folder| fs::read_dir(format!("{folder}/systemd"))).flatten().flatten();
    let library = files.find(|file| file.file_name().to_string_lossy().starts_with("libsystemd-shared"))?.path();
    let [library, file] = [&library, file].map(|path| CString::new(path.to_str().unwrap()).unwrap());
    // SAFETY: `load_env_file` has this signature, and on success gives a list of strings that ends in a null pointer.
    unsafe {
        let library = ptr::NonNull::new(libc::dlopen(library.as_ptr(), libc::RTLD_LAZY))?;
        let load = ptr::NonNull::new(libc::dlsym(library.as_ptr(), c"load_env_file".as_ptr()))?;
        let mut list = ptr::null_mut();
        assert!(
            std::mem::transmute::<*mut c_void, Load>(load.as_ptr())(ptr::null_mut(), file.as_ptr(), &raw mut list) >= 0
        );
        assert!(!list.is_null());
        let entries = (0..).map(|index| *list.add(index)).take_while(|entry| !entry.is_null());
        Some(ours(entries.map(|entry| CStr::from_ptr(entry).to_str().unwrap())))
    }
}

#[test]
fn systemd_reads_back_every_value() {
    for (vars, format) in [(any_vars(), "systemd"), (random_vars(ON_ONE_LINE), "dotenv")] {
        match read_by_systemd(&written(&vars, format).path("env")) {
            Some(read) => assert_eq!(read, vars),
            None => return skip("it needs systemd's shared library"),
        }
    }
}

/// Stands in for the engine until it is asked to create a container, and gives that request's body.
fn await_container(listener: &UnixListener) -> Value {
    loop {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
        let mut body = vec![0; length.unwrap_or(0)];
        stream.read_exact(&mut body).unwrap();
        let reply =
            b"HTTP/1.1 200 OK\r\nApi-Version: 1.44\r\nContent-Length: 10\r\nConnection: close\r\n\r\n{\"Id\":\"a\"}";
        _ = stream.get_mut().write_all(reply);
        if head.first().is_some_and(|line| line.contains("/containers/create")) {
            return serde_json::from_slice(&body).unwrap();
        }
    }
}

/// It is the client that reads `--env-file`, so no engine is needed.
#[test]
fn docker_reads_back_every_value() {
    let Some(docker) = program("docker") else { return };
    let vars = random_vars(&[ON_ONE_LINE, &["\t", "\u{1}", "\ra"]].concat());
    let folder = written(&vars, "docker");
    let listener = UnixListener::bind(folder.path("engine")).unwrap();
    let engine = thread::spawn(move || await_container(&listener));
    let mut create = Command::new(docker);
    create.env_clear().current_dir(folder.path("")).args(["--config", "config", "--host"]);
    create.arg(format!("unix://{}", folder.path("engine").display()));
    let output = create.args(["create", "--pull", "never", "--env-file", "env", "image"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(ours(engine.join().unwrap()["Env"].as_array().unwrap().iter().filter_map(Value::as_str)), vars);
}

#[test]
fn what_a_format_cannot_carry_leaves_the_file_and_names_the_variable() {
    let folder = folder(&Vars::from([("V_KEY".into(), "hunter2\nmore".into())]));
    folder.write("env", "OLD=1\n");
    let render =
        folder.becalm(["render", "--data", "data.json", "-e", "env.j2:env", "--env-format", "docker"]).finish();
    let stderr = render.expect_status(1).stderr;
    assert!(stderr.contains("variable V_KEY holds a line break") && !stderr.contains("hunter2"), "{stderr}");
    assert_eq!(folder.read("env"), "OLD=1\n");
}

#[test]
fn a_value_that_exec_refuses_leaves_the_task_running() {
    let folder = Folder::new();
    folder.write("env.j2", "V={{ key('value') }}").set_value("good");
    let mut becalm = folder.becalm(["run", "--data", "data.json", "--settle", "0", "-e", "env.j2"]).recorder().start();
    becalm.until_starts(1);
    for (value, cause) in
        [("a\0b".to_owned(), "variable V holds a NUL"), ("x".repeat(200_000), "variable V is too large")]
    {
        folder.replace("data.json", json!({"keys": {"value": value}}).to_string());
        becalm.until_logged(cause);
    }
    folder.set_value("next");
    becalm.until_starts(2);
    assert_eq!(becalm.saw("V"), ["good", "next"]);
    assert_eq!(becalm.stop(), 0);
}

#[test]
fn a_go_template_keeps_its_layout_and_its_output_is_parsed() {
    let folder = Folder::new();
    folder.write("env.tmpl", "# note\nexport V_A = {{ key \"value\" }} # why\n").set_value("a b");
    let run = |format| {
        let arguments = ["run", "--data", "data.json", "-e", "env.tmpl:env", "--env-format", format, "--", "env", "-0"];
        let stdout = folder.becalm(arguments).finish().expect_status(0).stdout;
        assert_eq!(ours(stdout.split('\0')), ours(["V_A=a b"]));
        folder.read("env")
    };
    assert_eq!(run("dotenv"), "# note\nexport V_A = a b # why\n");
    assert_eq!(run("sh"), "export V_A='a b'\n");

    folder.write("env.tmpl", "A=1\n{{ key \"value\" }}\n").set_value("B=it's");
    let stderr = folder.becalm(["render", "--data", "data.json", "-e", "env.tmpl"]).finish().expect_status(1).stderr;
    assert!(stderr.contains("env.tmpl: line 2 of the output: a ' is not closed"), "{stderr}");
}

//! `BECALM_CHANGES`, and the example that spares HAProxy its reloads.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::becalm::{Folder, PROGRAM};
use crate::support::consul::Consul;
use crate::support::servers::{self, Http};

#[test]
fn a_command_learns_what_changed_since_it_last_succeeded() {
    let folder = Folder::new();
    let data = |value: &str, web: &[(&str, u16)]| {
        let web: Vec<_> = web.iter().map(|(id, port)| json!({"id": id, "address": "10.0.0.1", "port": port})).collect();
        folder.replace("data.json", json!({"keys": {"value": value}, "services": {"web": web}}).to_string());
    };
    folder.write("web.j2", "{{ service('web') | map(attribute='port') | join }}").write("key.j2", "{{ key('value') }}");
    folder.script(
        "note",
        r#"grep -q '"port": 3' "$BECALM_CHANGES" && ! grep -q '"port": 4' "$BECALM_CHANGES" && exit 1
           stat -c %a "$BECALM_CHANGES" >mode; echo "$BECALM_CHANGES" >path
           echo "$(tr -d '\n' <"$BECALM_CHANGES")" >>runs"#,
    );
    data("x", &[("a", 1), ("b", 2)]);
    let flags =
        ["watch", "--data", "data.json", "--no-damping", "-t", "web.j2:web", "-t", "key.j2:key", "--command", "./note"];
    let mut becalm = folder.becalm(flags).start();
    let run = |number: usize| -> Value {
        becalm.until("a run", || folder.read("runs").matches('\n').count() >= number);
        serde_json::from_str(&folder.lines("runs")[number - 1]).unwrap()
    };
    let fields = |run: Value, names: [&str; 3]| json!(names.map(|name| &run[name]));
    assert_eq!(fields(run(1), ["version", "known", "only_instances"]), json!([1, false, false]));

    data("x", &[("a", 1), ("b", 2), ("c", 3)]);
    becalm.until_logged("exited with status 1");
    data("x", &[("b", 4), ("c", 3)]);
    let ports = ["/added/0/port", "/removed/0/port", "/altered/0/before/port", "/altered/0/after/port"];
    assert_eq!(ports.map(|path| run(2).pointer(path).unwrap().as_u64().unwrap()), [3, 1, 2, 4]);
    assert_eq!(fields(run(2), ["files", "known", "only_instances"]), json!([["web"], true, true]));

    data("y", &[("b", 4), ("c", 3)]);
    assert_eq!(fields(run(3), ["files", "only_instances", "added"]), json!([["key"], false, []]));
    becalm.stop();
    assert_eq!((folder.read("mode").as_str(), folder.exists(folder.read("path").trim())), ("600\n", false));
}

/// Answers each request with its own port.
fn backend() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(format!("HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\n{port:05}").as_bytes());
        }
    });
    port
}

/// Sends requests until the returned function is called, which tells how many were sent and how many failed.
fn load(http: &Http) -> impl FnOnce() -> (usize, usize) + use<> {
    let (http, (running, stopped)) = (http.clone(), mpsc::channel::<()>());
    let client = thread::spawn(move || {
        let (mut sent, mut failed) = (0, 0);
        while stopped.recv_timeout(Duration::from_millis(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            sent += 1;
            failed += usize::from(!http.answers("/", ""));
        }
        (sent, failed)
    });
    move || {
        drop(running);
        client.join().unwrap()
    }
}

/// Ends the HAProxy that the example has started.
struct Cleanup(Folder);

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Ok(pid) = self.0.read("haproxy.pid").trim().parse() {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}

#[test]
fn haproxy_under_load_loses_20_instances_and_gains_20_with_no_reload_and_no_failed_request() {
    let (Some(haproxy), Some(consul)) = (servers::program("haproxy"), Consul::start()) else { return };
    let (folder, address) = (Folder::new(), servers::free_address());
    folder
        .program("cp", ["-R", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/haproxy/."), "."])
        .finish()
        .expect_status(0);
    let ports: Vec<_> = (0..41).map(|_| backend()).collect();
    let register = |port: &u16| consul.register("web", &port.to_string(), "127.0.0.1", *port, Some("passing"));
    ports[..21].iter().for_each(register);

    let readme = folder.read("README.md");
    let arguments = readme.split("```sh\nbecalm").nth(1).unwrap().split("\n```").next().unwrap();
    let line = format!("exec '{PROGRAM}' {arguments} --rise 0 --settle 0");
    let path = format!("{}:{}", haproxy.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let launch = folder.program("sh", ["-c", &line]).env("PATH", path).env("BIND", &address);
    let _cleanup = Cleanup(folder.clone());
    let mut becalm = launch.env("CONSUL_HTTP_ADDR", &consul.address).start();
    let http = Http::new(&address);
    let until_just = |ports: &[u16]| {
        let wanted: BTreeSet<_> = ports.iter().map(|port| Some(format!("{port:05}").into_bytes())).collect();
        let answering = || (0..200).map(|_| Some(http.send("GET", "/", b"").ok()?.1)).collect();
        becalm.until("just the registered backends", || wanted == answering());
    };
    until_just(&ports[..21]);
    let pid = folder.until_pid("haproxy.pid");

    let clients = [load(&http), load(&http)];
    let until_servers =
        |count| becalm.until("the config", || folder.read("haproxy.cfg").matches("    server ").count() == count);
    for (gone, port) in ports[..20].iter().enumerate() {
        consul.deregister(&port.to_string());
        until_servers(20 - gone);
    }
    until_just(&ports[20..21]);
    for (added, port) in ports[21..].iter().enumerate() {
        register(port);
        until_servers(2 + added);
    }
    until_just(&ports[20..]);
    let requests = clients.map(|stop| stop());
    eprintln!("requests sent and failed: {requests:?}");
    assert!(requests.iter().all(|(sent, failed)| *sent > 0 && *failed == 0));
    assert_eq!((becalm.stdout().as_str(), folder.until_pid("haproxy.pid")), ("reloaded\n", pid));

    consul.put_key("haproxy/balance", "leastconn");
    becalm.until("a reload", || becalm.stdout() == "reloaded\nreloaded\n");
    becalm.stop();
    assert_ne!(folder.until_pid("haproxy.pid"), pid);
}

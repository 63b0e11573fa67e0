//! The templates in `templates/`, unedited, before the programs that they configure.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::support::becalm::{Finished, Folder};
use crate::support::servers::{Daemon, Http, free_address, nginx_config, program};

/// Two services that work, one that is down, and some that no config could name or reach.
fn folder(web_port: u16) -> Folder {
    let at = |address: &str, port: u16| json!({"address": address, "port": port});
    let services = json!({
        "web": [at("127.0.0.1", web_port), {"id": "twin", "address": "127.0.0.1", "port": web_port}],
        "my-db": [at("10.0.0.1", 5432), at("fd00::1", 5432)],
        "down": [{"address": "10.0.0.2", "port": 80, "status": "critical"}],
        "odd; name {#": [at("10.0.0.3", 80)],
        "odd: name {#": [at("10.0.0.4", 0), at("10.0.0.5; evil", 80)],
        "..": [at("10.0.0.6", 80)],
    });
    let folder = Folder::new();
    folder
        .write("data.json", json!({"services": services, "nomad_services": {"api": [at("10.0.0.9", 90)]}}).to_string());
    folder
}

fn render(folder: &Folder, flag: &str, name: &str, variables: &[(&str, &str)]) -> Finished {
    let template = format!("{}/templates/{name}", env!("CARGO_MANIFEST_DIR"));
    let launch = folder.becalm(["render", "--data", "data.json", flag, &template]);
    variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).finish()
}

/// Answers every request with `hello`, for as long as the tests run.
fn backend() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\nhello");
        }
    });
    port
}

#[track_caller]
fn assert_succeeds(command: &mut Command, config: &str) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}\n{config}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_env_template_names_each_service() {
    let env = |variables: &[(&str, &str)]| render(&folder(80), "-e", "service.env.j2", variables);
    assert_eq!(
        env(&[("SERVICES", " my-db, down,"), ("SERVICE_MIN", "0")]).expect_status(0).stdout,
        "MY_DB_HOST=10.0.0.1\nMY_DB_PORT=5432\nMY_DB_ADDR=10.0.0.1:5432\nMY_DB_ADDRS='10.0.0.1:5432,[fd00::1]:5432'\n\
         DOWN_HOST=\nDOWN_PORT=\nDOWN_ADDR=\nDOWN_ADDRS=\n"
    );
    let from_nomad = env(&[("SERVICES", "api"), ("SERVICE_REGISTRY", "Nomad")]).expect_status(0);
    assert!(from_nomad.stdout.contains("API_ADDR=10.0.0.9:90\n"));
    assert!(env(&[]).expect_status(1).stderr.contains("\"SERVICES\""));
    assert!(env(&[("SERVICES", "my-db,my_db")]).expect_status(1).stderr.contains("the same variable name"));
}

#[test]
fn nginx_loads_the_upstreams_whatever_is_registered() {
    let Some(nginx) = program("nginx") else { return };
    let (folder, address) = (folder(backend()), free_address());
    let variables = [("SERVICES", "*"), ("NGINX_BALANCE", "least_conn"), ("NGINX_KEEPALIVE", "4")];
    let upstreams = render(&folder, "-t", "nginx-upstream.conf.j2", &variables).expect_status(0).stdout;
    assert!(!upstreams.contains("evil"), "{upstreams}");
    let locations = "location / { proxy_pass http://web; } location /down { proxy_pass http://down; }";
    let config = nginx_config(&format!("{upstreams}\nserver {{ listen {address}; {locations} }}"));
    folder.write("nginx.conf", format!("daemon off; master_process off; {config}"));
    let command = || {
        let mut command = Command::new(&nginx);
        command.arg("-p").arg(folder.path("")).args(["-e", "stderr", "-c", "nginx.conf"]);
        command
    };
    assert_succeeds(command().arg("-t"), &config);
    let (mut nginx, http) = (Daemon::start(&mut command()), Http::new(&address));
    nginx.until("nginx reaches the service", || http.answers("/", "hello"));
    assert_eq!(http.send("GET", "/down", b"").unwrap().0, 502);
}

#[test]
fn haproxy_loads_the_config_whatever_is_registered() {
    let Some(haproxy) = program("haproxy") else { return };
    let (folder, address) = (folder(backend()), free_address());
    for services in ["*", "web,down,unknown"] {
        let variables = [("SERVICES", services), ("HAPROXY_BIND", &address)];
        let config = render(&folder, "-t", "haproxy.cfg.j2", &variables).expect_status(0).stdout;
        assert!(!config.contains("evil"), "{config}");
        folder.write("haproxy.cfg", &config);
        assert_succeeds(Command::new(&haproxy).args(["-c", "-f"]).arg(folder.path("haproxy.cfg")), &config);
    }
    let mut haproxy = Daemon::start(Command::new(&haproxy).args(["-n", "100", "-f"]).arg(folder.path("haproxy.cfg")));
    haproxy.until("HAProxy reaches the first service", || Http::new(&address).answers("/", "hello"));

    let mut stream = std::net::TcpStream::connect(&address).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\nHost: Down.example.com:80\r\n\r\n").unwrap();
    let status = BufReader::new(stream).lines().next().unwrap().unwrap();
    assert!(status.contains(" 503 "), "{status}");
}

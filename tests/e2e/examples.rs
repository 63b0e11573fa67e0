//! The README's first command, and the examples that need no Nomad or Vault.

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::support::becalm::{Folder, Launch, PROGRAM};
use crate::support::consul::Consul;
use crate::support::servers;

/// A folder with a copy of `examples`.
fn checkout() -> Folder {
    let folder = Folder::new();
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    assert!(Command::new("cp").arg("-r").arg(examples).arg(folder.path("")).status().unwrap().success());
    folder
}

/// Runs a line of shell with becalm on the PATH.
fn shell(folder: &Folder, line: &str) -> Launch {
    let path = format!("{}:{}", Path::new(PROGRAM).parent().unwrap().display(), std::env::var("PATH").unwrap());
    folder.program("/bin/sh", ["-c", line]).env("PATH", path)
}

fn consul_with_redis() -> Option<Consul> {
    let consul = Consul::start()?;
    let redis = serde_json::json!({"ID": "r", "Name": "redis", "Address": "10.0.0.9", "Port": 1, "Tags": ["primary"]});
    consul.register_json(redis, Some("passing"));
    Some(consul)
}

#[test]
fn the_first_command_of_the_readme_runs_the_main_job() {
    let first = include_str!("../../README.md").split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let result = shell(&checkout(), &first.replace("cargo run --", "becalm")).finish().expect_status(0);
    assert_eq!(result.stdout, "redis://10.0.0.1:6379\ndebug\n");
}

#[test]
fn the_complete_config_loads_without_a_warning() {
    let line = "cd examples/complete && becalm check --config becalm.hcl";
    assert_eq!(shell(&checkout(), line).finish().expect_status(0).stderr, "");
}

#[test]
fn the_template_test_passes_and_fails_when_the_output_changes() {
    let folder = checkout();
    shell(&folder, "examples/template-test/test.sh").finish().expect_status(0);
    let data = folder.read("examples/template-test/data.yaml");
    folder.write("examples/template-test/data.yaml", data.replace("critical", "passing"));
    let failed = shell(&folder, "examples/template-test/test.sh").finish().expect_status(1);
    assert!(failed.stdout.contains("+    server 10.0.0.2:8080;"), "{}", failed.stdout);
}

#[test]
fn the_entrypoint_runs_its_arguments_on_the_environment() {
    let Some(consul) = consul_with_redis() else { return };
    let launch = shell(&checkout(), "examples/container/entrypoint.sh printenv REDIS_URL");
    let launch = launch.env("APP_ENV_TEMPLATE", "examples/redis/app.env.j2").env("CONSUL_HTTP_ADDR", &consul.address);
    assert_eq!(launch.finish().expect_status(0).stdout, "redis://10.0.0.9:1\n");
}

#[test]
fn the_agents_units_are_valid_and_their_command_serves_on_systemds_socket() {
    let Some(consul) = consul_with_redis() else { return };
    let Some(activate) = servers::program("systemd-socket-activate") else { return };
    let (folder, address) = (checkout(), servers::free_address());
    let unit = folder.read("examples/agent/becalm-agent.service").replace("=becalm ", &format!("={PROGRAM} "));
    folder.write("examples/agent/becalm-agent.service", &unit);
    let verified = folder.program("systemd-analyze", ["verify", "examples/agent/becalm-agent.service"]).finish();
    assert!(!verified.stderr.contains("becalm-agent"), "{}", verified.stderr);

    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap().replace("/var/lib", ".");
    let launch =
        folder.program(activate, ["-l", &address, "-E", "CONSUL_HTTP_ADDR", "-E", "NOMAD_ADDR", "-E", "TMPDIR"]);
    let agent = launch.args(line.split(' ')).env("CONSUL_HTTP_ADDR", &consul.address).start();
    agent.until("an answer", || servers::Http::new(&address).answers("/v1/health/service/redis?passing", "10.0.0.9"));
    agent.until("the state", || folder.read("becalm-agent/agent.json").contains("10.0.0.9"));
}

#[test]
fn the_packaged_unit_is_valid_and_its_command_keeps_the_files_of_a_config_folder() {
    let Some(consul) = consul_with_redis() else { return };
    let Some(analyze) = servers::program("systemd-analyze") else { return };
    let folder = checkout();
    let unit = folder.read("examples/systemd/becalm.service").replace("=becalm watch", &format!("={PROGRAM} watch"));
    folder.write("becalm.service", &unit);
    let verified = folder.program(analyze, ["verify", "--man=no", "./becalm.service"]).finish();
    assert!(!verified.stderr.contains("becalm.service"), "{}", verified.stderr);

    folder
        .write("becalm.d/app.hcl", "template {\nsource = \"examples/redis/app.env.j2\"\ndestination = \"app.env\"\n}");
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let line = format!("exec {}", line.replace(" /etc/", " ./").replace(" /var/lib/", " ./state-"));
    let becalm = shell(&folder, &line).env("CONSUL_HTTP_ADDR", &consul.address).start();
    becalm.until("the file", || folder.read("app.env").contains("redis://10.0.0.9:1"));
}

#[test]
fn the_command_of_the_systemd_unit_reports_ready_once_the_app_runs() {
    let Some(consul) = consul_with_redis() else { return };
    let folder = checkout();
    folder.script("app", "echo \"$REDIS_URL\" >seen; exec sleep 1000");
    let unit = folder.read("examples/systemd/app.service");
    let moves = [
        ("/usr/local/bin/app", "./app"),
        ("/usr/local/bin/", ""),
        ("/etc/app", "examples/redis"),
        ("/var/lib/app", "."),
        ("/run/app", "."),
    ];
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let line = moves.iter().fold(format!("exec {line}"), |line, (from, to)| line.replace(from, to));
    let manager = UnixDatagram::bind(folder.path("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(60))).unwrap();

    let launch = shell(&folder, &line).env("NOTIFY_SOCKET", folder.path("notify"));
    let mut becalm = launch.env("CONSUL_HTTP_ADDR", &consul.address).start();
    let mut message = [0; 7];
    manager.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");
    becalm.until_file("seen", "redis://10.0.0.9:1\n");
    becalm.stop();
    assert!(folder.exists("becalm/state.json"));
}

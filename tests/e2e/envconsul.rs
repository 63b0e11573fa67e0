//! becalm in place of envconsul.

use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;

use crate::support::becalm::{Folder, Launch, PROGRAM};
use crate::support::consul::Consul;
use crate::support::vault::Vault;

fn linked(folder: &Folder, consul: &Consul, args: &str) -> Launch {
    let link = folder.path("envconsul");
    if !link.exists() {
        symlink(PROGRAM, &link).unwrap();
    }
    folder.program(link, args.split(' ')).env("CONSUL_HTTP_ADDR", &consul.address)
}

/// What `env` printed, sorted, without becalm's own variable.
fn environment(launch: Launch) -> Vec<String> {
    let stdout = launch.finish().expect_status(0).stdout;
    let mut lines: Vec<String> =
        stdout.lines().filter(|line| !line.starts_with("BECALM_")).map(str::to_owned).collect();
    lines.sort();
    lines
}

#[test]
fn a_prefix_is_a_folder_and_its_names_are_tidied_on_request() {
    let Some(consul) = Consul::start() else { return };
    for (key, value) in [("shop/db/max-conns", "5"), ("shop/motd", "it's \"$HOME\" #1"), ("shop2/other", "x")] {
        consul.put_key(key, value);
    }
    let folder = Folder::new();
    let plain = environment(linked(&folder, &consul, "-once -pristine -prefix shop /usr/bin/env"));
    assert_eq!(plain, ["db/max-conns=5", "motd=it's \"$HOME\" #1"]);
    let tidy = environment(linked(&folder, &consul, "-once -upcase -sanitize -prefix shop -prefix none env"));
    assert!(
        tidy.contains(&"DB_MAX_CONNS=5".to_owned()) && tidy.iter().any(|line| line.starts_with("HOME=")),
        "{tidy:?}"
    );
}

#[test]
fn a_failing_instance_counts_only_while_none_passes_and_passing_is_not_asked_for() {
    let Some(consul) = Consul::start() else { return };
    consul.register("db", "db-1", "10.0.0.1", 1, Some("passing"));
    consul.register("db", "db-2", "10.0.0.2", 2, Some("critical"));
    let folder = Folder::new();
    let seen = |query: &str| {
        let args = format!("-once -pristine -service-query {query} -service-format-address HOST /usr/bin/env");
        environment(linked(&folder, &consul, &args))
    };
    assert_eq!(seen("db"), ["HOST=10.0.0.1", "db/id=db-1", "db/name=db", "db/port=1", "db/tag="]);
    consul.set_check("db-1", "critical");
    assert_eq!(seen("db")[0], "HOST=10.0.0.2");
    assert_eq!(seen("db|passing"), [""; 0]);
}

#[test]
fn a_kv_v2_secret_that_was_copied_to_kv_v1_is_unwrapped() {
    let (Some(consul), Some(vault)) = (Consul::start(), Vault::start()) else { return };
    vault.write("plain/app", serde_json::json!({"data": {"pw": "inner"}, "metadata": {"version": 1}}));
    let args = format!("-once -pristine -vault-addr http://{} -secret plain/app /usr/bin/env", vault.address);
    let folder = Folder::new();
    assert_eq!(
        environment(linked(&folder, &consul, &args).env("VAULT_TOKEN", &vault.root_token)),
        ["plain_app_pw=inner"]
    );
}

#[test]
fn secrets_win_over_keys_and_stay_out_of_the_log() {
    let (Some(consul), Some(vault)) = (Consul::start(), Vault::start()) else { return };
    consul.put_key("app/pw", "from-consul");
    vault.store("app", serde_json::json!({"pw": "hunter2"}));
    let folder = Folder::new();
    folder.write("c.hcl", "secret { path = \"secret/app\" no_prefix = true } exec { env { allowlist = [\"*pw\"] } }");
    let args = "-once -log-level trace -log-file log -config c.hcl -prefix app -secret secret/data/app /usr/bin/env";
    let launch = linked(&folder, &consul, args)
        .env("VAULT_ADDR", format!("http://{}", vault.address))
        .env("VAULT_TOKEN", &vault.root_token);
    assert_eq!(environment(launch), ["pw=hunter2", "secret_data_app_pw=hunter2"]);
    assert!(!folder.read("log").is_empty() && !folder.read("log").contains("hunter2"));
}

#[test]
fn the_task_restarts_when_its_variables_change_and_not_on_a_reload() {
    let Some(consul) = Consul::start() else { return };
    consul.put_key("app/VALUE", "1");
    let folder = Folder::new();
    folder.script("task", "trap 'echo INT >>life; exit' INT; echo $VALUE >>life; while :; do sleep 0.05; done");
    let mut becalm = linked(&folder, &consul, "-log-level info -wait 0 -prefix app ./task").start();
    becalm.until_file("life", "1\n");
    becalm.signal(Signal::SIGHUP);
    becalm.until_logged("reloaded the config");
    consul.put_key("app2/VALUE", "elsewhere");
    consul.put_key("app/VALUE", "2");
    becalm.until_file("life", "1\nINT\n2\n");
    becalm.signal(Signal::SIGINT);
    assert_eq!((becalm.wait(), folder.read("life").as_str()), (12, "1\nINT\n2\nINT\n"));
}

#[test]
fn the_command_is_a_shell_line_and_its_status_is_becalms() {
    let finished =
        Folder::new().becalm(["envconsul", "echo", "$GREETING;", "exit", "3"]).env("GREETING", "hello").finish();
    assert_eq!(finished.expect_status(3).stdout, "hello\n");
}

#[test]
fn sigterm_stops_becalm_while_there_is_no_task_to_take_it() {
    let mut becalm = Folder::new().becalm(["envconsul", "-prefix", "app", "env"]).start();
    becalm.until_logged("no answer from Consul");
    assert_eq!((becalm.stop(), becalm.stdout()), (12, String::new()));
}

//! Variables without a template, and `--user`.

use serde_json::json;

use crate::support::becalm::Folder;
use crate::support::servers::{is_root, skip};

const SOURCES: [&str; 8] = ["--data", "data.json", "--prefix", "app", "--secret", "secret/db", "--service", "web"];

fn write_data(folder: &Folder, level: &str) {
    let data = json!({
        "keys": {"app/log/level": level},
        "secrets": {"secret/db": {"pw": "it's $x"}},
        "services": {"web": [{"id": "a", "address": "10.0.0.1", "port": 80}]},
    });
    folder.replace("data.json", data.to_string());
}

#[test]
fn render_prints_the_variables_in_the_format_that_is_asked_for() {
    let folder = Folder::new();
    write_data(&folder, "info");
    let render = |more: &[&str]| folder.becalm(["render"]).args(SOURCES).args(more).finish().expect_status(0).stdout;
    let plain = render(&[]);
    assert!(["log_level=info\n", "web_port=80\n", "secret_db_pw="].iter().all(|line| plain.contains(line)), "{plain}");
    render(&["--upcase", "--no-prefix", "--env-format", "sh", "--env-file", "app.env"]);
    assert_eq!(folder.shell(". ./app.env; printf %s \"$PW $WEB_ADDRESS\""), "it's $x 10.0.0.1");
    assert_eq!(folder.mode("app.env"), 0o600);
    let mistyped = folder.becalm(["render", "--data", "data.json", "--prefix", "ap"]).finish().stderr;
    assert!(mistyped.contains("has no key, so it gives no variables"), "{mistyped}");
}

#[test]
fn run_and_watch_follow_them_and_a_template_wins() {
    let folder = Folder::new();
    write_data(&folder, "info");
    let refusal = folder.becalm(["watch"]).args(SOURCES).finish().expect_status(2).stderr;
    assert!(refusal.contains("--env-file"), "{refusal}");
    folder.write("env.j2", "web_port=81\n");
    let watcher =
        folder.becalm(["watch", "--env-file", "app.env", "--command", "cp app.env copy"]).args(SOURCES).start();
    let wrapper = folder.becalm(["run", "--settle", "0", "-e", "env.j2"]).args(SOURCES).recorder().start();
    wrapper.until_starts(1);
    write_data(&folder, "debug");
    wrapper.until_starts(2);
    assert_eq!([wrapper.saw("log_level"), wrapper.saw("web_port")], [["info", "debug"], ["81", "81"]]);
    watcher.until("the command", || folder.read("copy").contains("log_level=debug\n"));
}

#[test]
fn the_task_runs_as_another_user_and_still_ends_with_becalm() {
    let folder = Folder::new();
    write_data(&folder, "info");
    let run = |user: &str, task: &str| folder.becalm(["run", "--user", user]).args(SOURCES).shell_task(task);
    let refusal = run("no-such-user", "true").finish().expect_status(2).stderr;
    assert!(refusal.contains("there is no user \"no-such-user\""), "{refusal}");
    if !is_root() {
        return skip("a change of user needs root");
    }
    let said = run("4711:4712", "echo $(id -u) $(id -G) $HOME $log_level").finish().expect_status(0).stdout;
    assert_eq!(said, "4711 4712 / info\n");
    let mut becalm = run("4711", "sleep 600 & echo $!; wait").start();
    becalm.until("the task's child", || becalm.stdout().ends_with('\n'));
    let child = nix::unistd::Pid::from_raw(becalm.stdout().trim().parse().unwrap());
    becalm.kill();
    crate::support::becalm::until("its end", || !crate::support::becalm::is_alive(child));
}

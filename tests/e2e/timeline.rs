//! `timeline`, `--record`, `record` and `replay`.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::Consul;
use crate::support::servers::{Http, free_address};

const TEMPLATE: &str = "WEB={{ service('web') | map(attribute='endpoint') | join(',') }}\n";

fn ask(folder: &Folder, words: &[&str]) -> String {
    folder.becalm(words).finish().expect_status(0).stdout
}

/// The restarts and the starts with an empty list, in the row of `replay`'s table that has this label.
fn figures(report: &str, label: &str) -> Vec<usize> {
    let row = report.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    row.split_whitespace().skip(4).take(2).map(|figure| figure.parse().unwrap()).collect()
}

/// What the task is started with, after each step, does not depend on how fast the steps come.
#[test]
fn a_replay_gives_the_restarts_that_real_tasks_had_beside_the_recording() {
    let Some(consul) = Consul::start() else { return };
    let timings = ["--rise", "300ms", "--fall", "1h", "--hold", "1h", "--settle", "100ms"];
    let [recording, damped, undamped] = [(); 3].map(|()| Folder::new());
    let launch = |folder: &Folder, words: &[&str]| folder.becalm(words).env("CONSUL_HTTP_ADDR", &consul.address);
    let run = |folder: &Folder, flags: &[&str]| {
        folder.write("env.j2", TEMPLATE);
        launch(folder, &["run", "-e", "env.j2", "--record", "own.jsonl"]).args(flags).recorder().start()
    };
    consul.register_json(json!({"Name": "web", "ID": "a", "Port": 1, "Meta": {"pw": "hunter2"}}), Some("passing"));
    let mut recorder = launch(&recording, &["record", "web"]).start();
    let [mut calm, mut restless] = [run(&damped, &timings), run(&undamped, &["--no-damping", "--settle", "0"])];
    let recorded = || recording.lines("becalm-recording.jsonl").len();
    let follow = |step: usize, calm: &Becalm, calm_starts: usize| {
        restless.until_starts(step);
        calm.until_starts(calm_starts);
        recorder.until("the recording", || recorded() >= 2 + step && damped.lines("own.jsonl").len() >= 2 + step);
    };
    follow(1, &calm, 1);
    consul.set_check("a", "critical");
    follow(2, &calm, 1);
    consul.set_check("a", "passing");
    follow(3, &calm, 1);
    consul.apply([
        json!({"Node": {"Verb": "set", "Node": {"Node": "far", "Address": "10.0.0.2"}}}),
        json!({"Service": {"Verb": "set", "Node": "far", "Service": {"Service": "web", "ID": "b", "Port": 2}}}),
    ]);
    follow(4, &calm, 2);

    let drawn = ask(&damped, &["timeline", "web"]);
    let row = |name: &str| drawn.lines().skip_while(|line| !line.starts_with(name)).take(2).collect::<Vec<_>>();
    assert!(row("  a ")[0].contains('X') && !row("  a ")[1].contains('.'), "{drawn}");
    assert!(row("  b ")[1].contains('.') && drawn.contains("\n1 restart "), "{drawn}");
    assert!(ask(&damped, &["timeline", "--svg"]).starts_with("<svg "));
    let unknown = damped.becalm(["timeline", "wbe"]).finish().expect_status(1);
    assert!(unknown.stderr.contains("no service \"wbe\" is read"), "{}", unknown.stderr);
    let mut following = damped.becalm(["timeline", "--follow"]).start();
    following.until("two frames", || following.stdout().matches("service web").count() > 1);
    following.kill();

    let replays = [(&recording, "becalm-recording.jsonl"), (&damped, "own.jsonl")];
    for (folder, file) in replays {
        let report = ask(folder, &[&["replay", file][..], &timings].concat());
        assert_eq!(figures(&report, "given"), [calm.saw("WEB").len() - 1, 0], "{report}");
        assert_eq!(figures(&report, "no damping"), [restless.saw("WEB").len() - 1, 1], "{report}");
        assert!(report.contains("\nRecommended: --rise ") && !folder.read(file).contains("hunter2"), "{report}");
    }
    assert_eq!(recorder.stop(), 0);
    assert!(recording.lines("becalm-recording.jsonl").last().unwrap().contains("\"stop\""));
    calm.stop();
    restless.stop();
}

#[test]
fn the_agent_draws_and_records_the_lists_of_its_callers_but_not_at_listen() {
    let Some(consul) = Consul::start() else { return };
    let (folder, address, listen) = (Folder::new(), free_address(), free_address());
    consul.register("web", "a", "10.0.0.1", 80, Some("passing"));
    let agent = folder.becalm(["agent", "--bind", &address, "--listen", &listen, "--record", "r"]);
    let mut agent = agent.env("CONSUL_HTTP_ADDR", &consul.address).start();
    agent.until("a list", || Http::new(&address).answers("/v1/health/service/web?passing", "10.0.0.1"));
    consul.set_check("a", "critical");
    agent.until("the failure", || {
        ask(&folder, &["timeline"]).lines().any(|it| it.starts_with("  a ") && it.contains('X'))
    });
    assert_eq!(Http::new(&listen).send("GET", "/timeline", b"").unwrap().0, 404);
    agent.stop();
    assert_eq!(figures(&ask(&folder, &["replay", "r"]), "no damping"), [1, 1]);
}

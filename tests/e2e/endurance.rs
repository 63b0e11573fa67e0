//! Kills at random moments, and a soak. Each is short unless a variable asks for more.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::Signal;

use crate::support::becalm::{Becalm, Folder};
use crate::support::consul::Consul;

const FILES: [&str; 3] = ["a.conf", "b.conf", "c.conf"];
const LINES: usize = 2000;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// The value that fills the file, which must be whole.
fn value_in(folder: &Folder, name: &str) -> String {
    let lines = folder.lines(name);
    assert!(lines.len() == LINES && lines.iter().all(|line| *line == lines[0]), "{name} is torn");
    lines[0].clone()
}

/// `BECALM_KILLS` asks for a longer run.
#[test]
fn kills_at_random_moments_tear_no_file_and_lose_no_command() {
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(11));
    folder.write("in.j2", format!("{{{{ (key('value') ~ '\\n') * {LINES} }}}}")).set_value("0");
    // What the command saw of each file, noted as its last act.
    folder.script("reload", "seen=$(head -qn1 ./*.conf); sleep 0.005; echo $seen >>reloads");
    let start = || {
        let templates = FILES.into_iter().flat_map(|name| ["-t".to_owned(), format!("in.j2:{name}")]);
        folder
            .becalm(["watch", "--data", "data.json", "--settle", "0", "--command", "exec ./reload"])
            .args(templates)
            .start()
    };
    let until_reloaded = |becalm: &Becalm, value: u64| {
        let all = format!("{value} {value} {value}");
        becalm.until(&format!("a reload on {value}"), || folder.lines("reloads").last() == Some(&all));
    };
    let (mut becalm, mut longest) = (start(), Duration::from_millis(50));
    until_reloaded(&becalm, 0);
    let mut caught = [0; 4];
    for value in 1..=setting("BECALM_KILLS", 25) {
        folder.set_value(&value.to_string());
        thread::sleep(longest.mul_f64(random.f64()));
        becalm.kill();

        let new = FILES.iter().filter(|name| value_in(&folder, name) == value.to_string()).count();
        let staged = fs::read_dir(folder.path(""))
            .unwrap()
            .any(|it| it.unwrap().file_name().to_string_lossy().starts_with(".becalm-"));
        let reloaded = folder.read("reloads").ends_with(&format!(" {value}\n"));
        let stage = if reloaded {
            3
        } else if new > 0 {
            2
        } else {
            usize::from(staged)
        };
        caught[stage] += 1;
        // Keeps the kills spread over the work, on a machine of any speed.
        longest = longest.mul_f64([1.1, 1.1, 1.0, 0.75][stage]).min(Duration::from_secs(1));

        becalm = start();
        until_reloaded(&becalm, value);
        becalm.until("the marks and the staged files to be gone", || {
            fs::read_dir(folder.path(""))
                .unwrap()
                .all(|entry| !entry.unwrap().file_name().to_string_lossy().contains("becalm-"))
        });
    }
    eprintln!("kills before staging, during it, before the command's end, and after: {caught:?}");
    let is_mixed = |line: &&String| line.split(' ').any(|value| !line.starts_with(value));
    assert_eq!(folder.lines("reloads").iter().find(is_mixed), None);
}

#[derive(Clone, Copy, Debug, Default)]
struct Footprint {
    kib: usize,
    descriptors: usize,
    threads: usize,
    children: usize,
}

impl Footprint {
    fn of(becalm: &Becalm) -> Self {
        let process = std::path::PathBuf::from(format!("/proc/{}", becalm.pid()));
        let list = |name: &str| fs::read_dir(process.join(name)).unwrap().flatten().collect::<Vec<_>>();
        let status = fs::read_to_string(process.join("status")).unwrap();
        let kib =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
        let children =
            list("task").into_iter().filter_map(|task| fs::read_to_string(task.path().join("children")).ok());
        let children = children.map(|pids| pids.split_whitespace().count()).sum();
        Self { kib: kib.unwrap(), descriptors: list("fd").len(), threads: list("task").len(), children }
    }
}

/// Services come, flap and go, and each change restarts the task and runs a command. Memory is reported, not judged.
/// `BECALM_SOAK_SECONDS` asks for a longer run.
#[test]
fn churn_leaves_no_descriptor_process_or_query_behind() {
    let Some(consul) = Consul::start() else { return };
    let (folder, mut random) = (Folder::new(), fastrand::Rng::with_seed(5));
    let all = "{% for it in services() if it.name != 'consul' %}{{ service(it.name) | map(attribute='id') | join }}{% endfor %}";
    folder.write("app.env.j2", format!("ALL={all}\nTURN={{{{ key('turn') }}}}\n"));
    consul.put_key("turn", "start");
    let flags = ["--settle", "20ms", "--rise", "100ms", "--fall", "100ms", "--hold", "300ms", "--consul-wait", "2s"];
    let launch = folder.becalm([
        "run",
        "-e",
        "app.env.j2:app.env",
        "--command",
        "true",
        "--listen",
        "./s",
        "--state-dir",
        "state",
    ]);
    let mut becalm = launch.args(flags).env("CONSUL_HTTP_ADDR", &consul.address).shell_task("exec sleep 10000").start();
    let at_rest = |becalm: &Becalm, turn: &str| {
        consul.put_key("turn", turn);
        becalm.until_file("app.env", &format!("ALL=\nTURN={turn}\n"));
        let status = || folder.becalm(["status", "--all", "--listen", "./s"]).finish().stdout;
        becalm.until("the services to be dropped", || {
            status().contains("task: running") && !status().contains("service s")
        });
    };
    at_rest(&becalm, "start");
    let before = Footprint::of(&becalm);

    let (length, mut turn) = (Duration::from_secs(setting("BECALM_SOAK_SECONDS", 5)), 0);
    for part in 1..=5 {
        let (began, mut live) = (Instant::now(), Vec::<String>::new());
        while began.elapsed() < length / 5 {
            turn += 1;
            match (random.u8(..4), random.choice(&live).cloned()) {
                (0, _) | (_, None) if live.len() < 20 => {
                    live.push(format!("i{turn}"));
                    consul.register(&format!("s{}", turn / 10), &live[live.len() - 1], "10.0.0.1", 80, Some("passing"));
                }
                (1, Some(id)) => {
                    consul.deregister(&id);
                    live.retain(|other| *other != id);
                }
                (2, Some(id)) => consul.set_check(&id, if random.bool() { "passing" } else { "critical" }),
                _ => consul.put_key("turn", turn.to_string()),
            }
            thread::sleep(Duration::from_millis(random.u64(..60)));
        }
        eprintln!("part {part}, after {turn} changes: {:?}", Footprint::of(&becalm));
        live.iter().for_each(|id| consul.deregister(id));
    }
    at_rest(&becalm, "end");
    // A few connections are kept for the next request.
    let is_flat = |now: Footprint| now.descriptors <= before.descriptors + 16 && now.children == 1;
    becalm.until(&format!("a footprint like {before:?}"), || is_flat(Footprint::of(&becalm)));
    let Footprint { kib, threads, .. } = Footprint::of(&becalm);
    eprintln!(
        "before: {before:?}; after: {kib} KiB, {threads} threads, {} starts",
        becalm.stderr().matches("started the task").count()
    );
    assert_eq!(becalm.stop(), 143);
}

/// Each reload has a target, a template, a destination and an input file that no earlier one had. Memory is reported,
/// not judged. `BECALM_SOAK_SECONDS` asks for a longer run.
#[test]
fn reloads_leave_nothing_of_old_targets_and_files_behind() {
    let folder = Folder::new();
    let configure = |turn: u64| {
        folder.write(&format!("{turn}/in"), turn.to_string());
        folder.write(&format!("{turn}/t.j2"), format!("{{{{ file('{turn}/in') }}}}"));
        let paths = format!("source = \"{turn}/t.j2\"\ndestination = \"{turn}/out\"");
        folder.replace("c.hcl", format!("template {{\nname = \"target-{turn}\"\n{paths}\ncommand = \"true\"\n}}"));
    };
    configure(0);
    let mut becalm = folder.becalm(["watch", "-c", "c.hcl", "--settle", "0", "--state-dir", "state"]).start();
    becalm.until_file("0/out", "0");
    let before = Footprint::of(&becalm);

    let (length, mut turn) = (Duration::from_secs(setting("BECALM_SOAK_SECONDS", 3)), 0);
    for part in 1..=5 {
        let began = Instant::now();
        while began.elapsed() < length / 5 {
            turn += 1;
            configure(turn);
            becalm.signal(Signal::SIGHUP);
            becalm.until_file(&format!("{turn}/out"), &turn.to_string());
            fs::remove_dir_all(folder.path(&(turn - 1).to_string())).unwrap();
            thread::sleep(Duration::from_millis(100));
        }
        eprintln!("part {part}, after {turn} reloads: {:?}", Footprint::of(&becalm));
    }
    becalm.until(&format!("a footprint like {before:?}"), || {
        let now = Footprint::of(&becalm);
        now.descriptors <= before.descriptors + 2 && now.children == 0
    });
    for question in ["status", "why"] {
        let answer = || folder.becalm([question, "--json"]).finish().expect_status(0).stdout;
        becalm.until("the last target to show", || answer().contains(&format!("\"target-{turn}\"")));
        assert!(!answer().contains("\"target-0\""), "{}", answer());
    }
    assert_eq!(becalm.stop(), 0);
}

//! Converted jobs on a real Nomad: becalm drives a task from beside it.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::becalm::{PROGRAM, until};
use crate::support::consul::Consul;
use crate::support::nomad::{Endpoint, Nomad, Options, Space, check, idle_job, in_pool, service};
use crate::support::servers::{free_port, skip};

/// Prints `VALUE` at each start, is slow to stop, and is started again soon after a crash.
fn task(name: &str, text: &str, more: &str) -> String {
    format!(
        r#"task "{name}" {{
          driver = "raw_exec"
          config {{
            command = "/bin/sh"
            args = ["-c", "trap 'sleep 0.3; exit' TERM INT; trap 'cat local/live' HUP; echo $VALUE; while :; do sleep 1 & wait; done"]
          }}
          restart {{
            mode = "delay"
            attempts = 20
            delay = "200ms"
            interval = "5s"
          }}
          template {{
            data = {text:?}
            destination = "local/env"
            env = true
            splay = "0s"
            wait {{ min = "10ms" }}
          }}
          {more}
        }}
        "#
    )
}

fn job(tasks: &str) -> String {
    format!("job \"app\" {{\ngroup \"app\" {{\n{tasks}\n}}\n}}")
}

/// Nomad waits long before it starts becalm's own tasks again. These tests need not.
fn submit(space: &Space, converted: &mut Value) {
    let tasks = converted["Job"]["TaskGroups"][0]["Tasks"].as_array_mut().unwrap();
    for task in tasks.iter_mut().filter(|task| task["Name"].as_str().unwrap().starts_with("becalm-")) {
        task["RestartPolicy"]["Delay"] = json!(1_000_000_000);
        if task["RestartPolicy"]["Mode"] == "delay" {
            task["RestartPolicy"]["Interval"] = json!(5_000_000_000_u64);
        }
    }
    space.api("POST", "/v1/jobs", converted.clone());
}

fn run_converted(space: &Space, job: &str, flags: &[&str]) {
    submit(space, &mut space.convert(job, flags).0);
}

fn printed(space: &Space, task: &str) -> Vec<String> {
    space.log("app", task, "stdout").lines().map(str::to_owned).collect()
}

fn until_printed(space: &Space, task: &str, last: &str) {
    until(&format!("{task} to print {last}"), || printed(space, task).last().is_some_and(|line| line == last));
}

fn state(space: &Space, task: &str) -> Value {
    space.get(&format!("/v1/allocation/{}", space.allocations("app")[0]))["TaskStates"][task].clone()
}

/// Kills or restarts a task. Returns whether Nomad took the request, which it does not while the task is down.
fn poke(space: &Space, action: &str, task: &str) -> bool {
    let path = format!("/v1/client/allocation/{}/{action}?namespace={}", space.allocations("app")[0], space.name);
    let body = json!({"Task": task, "TaskName": task, "Signal": "SIGKILL"});
    space.nomad.http.send("POST", &path, body.to_string().as_bytes()).unwrap().0 == 200
}

/// Makes changes at random moments across the tasks' stops and starts, among crashes, restarts by others and kills of
/// becalm. After each burst, every task must come to the latest value. `BECALM_TEST_CHANGES` asks for a longer run.
fn assert_tasks_end_on_the_latest(space: &Space, tasks: &[&str], change: impl Fn(usize)) {
    let changes = std::env::var("BECALM_TEST_CHANGES").map_or(5, |changes| changes.parse().unwrap());
    let (mut random, mut counts) = (fastrand::Rng::with_seed(3), [0; 4]);
    tasks.iter().for_each(|task| until_printed(space, task, "0"));
    for value in 1..=changes {
        change(value);
        sleep(Duration::from_millis(random.u64(..900)));
        let (task, event) = (random.choice(tasks).unwrap(), value % 5);
        let happened = match event {
            0 => poke(space, "signal", task),
            1 => poke(space, "signal", &format!("becalm-{task}")),
            2 => poke(space, "restart", task),
            _ => false,
        };
        counts[event.min(2)] += usize::from(happened);
        if random.usize(..4) == 0 || value == changes {
            tasks.iter().for_each(|task| until_printed(space, task, &value.to_string()));
            counts[3] += 1;
        }
    }
    let [crashes, kills, restarts, bursts] = counts;
    let starts: usize = tasks.iter().map(|task| printed(space, task).len()).sum();
    eprintln!(
        "{changes} changes in {bursts} bursts, {crashes} crashes, {kills} kills, {restarts} restarts: {starts} starts"
    );
    assert_eq!(space.allocations("app").len(), 1);
}

fn follow_consul(options: Options, driver: &str) {
    let Some(consul) = Consul::start() else { return };
    let Some(space) = (if options.exec { Nomad::with(options).map(Nomad::into_space) } else { Space::shared() }) else {
        return;
    };
    let nodes = space.nomad.http.get("/v1/nodes");
    if nodes[0]["Drivers"][driver]["Healthy"] != true {
        return skip(&format!("Nomad's {driver} driver does not work here: {}", nodes[0]["Drivers"]));
    }
    let change = |value| consul.register_json(json!({"ID": "a", "Name": "up", "Tags": [format!("{value}")]}), None);
    change(0);
    let app =
        task("app", r#"{{ range service "up" }}VALUE={{ index .Tags 0 }}{{ end }}"#, "").replace("raw_exec", driver);
    run_converted(&space, &job(&app), &["--driver", driver, "--", "--consul-addr", &consul.address]);
    assert_tasks_end_on_the_latest(&space, &["app"], change);
}

#[test]
fn a_task_ends_on_the_latest_environment_through_crashes_and_kills() {
    follow_consul(Options::default(), "raw_exec");
}

#[test]
fn a_job_that_the_last_release_converted_runs_on() {
    let (Some(consul), Some(space)) = (Consul::start(), Space::shared()) else { return };
    let change = |value| consul.register_json(json!({"ID": "a", "Name": "up", "Tags": [format!("{value}")]}), None);
    change(0);
    let stored = include_str!("../../stored/0.1.0-job/converted.json");
    let job = stored.replace("/usr/bin/becalm", PROGRAM).replace("consul.example:8500", &consul.address);
    space.api("POST", "/v1/jobs", serde_json::from_str(&job).unwrap());
    assert_tasks_end_on_the_latest(&space, &["app"], change);
}

#[test]
fn a_task_ends_on_the_latest_environment_under_the_exec_driver() {
    follow_consul(Options { exec: true, ..Options::default() }, "exec");
}

#[test]
fn with_acls_two_tasks_follow_a_nomad_service_once_the_printed_policy_is_applied() {
    let Some(space) = Nomad::with(Options { acl: true, ..Options::default() }).map(Nomad::into_space) else { return };
    let port = free_port();
    let change = |value| space.run(&idle_job("up", port, &service("up", &format!("tags = [\"{value}\"]")), ""), &[]);
    change(0);
    let text = r#"{{ range nomadService "up" }}VALUE={{ index .Tags 0 }}{{ end }}"#;
    let flags = ["--driver", "raw_exec", "--", "--restart-lock", "nomad:locks/app", "--max-parallel", "2"];
    let (mut converted, said) = space.convert(&job(&(task("one", text, "") + &task("two", text, ""))), &flags);
    submit(&space, &mut converted);
    let commands: Vec<_> = said.lines().map(str::trim).filter(|line| line.starts_with("echo ")).collect();
    let log = || space.log("app", "becalm-one", "stderr");
    until("becalm to name the policy too", || log().contains(commands[0]) && log().contains("reading check results"));
    assert!(log().lines().all(|line| line.contains(commands[0]) || !line.contains("policy apply")), "{}", log());
    assert_eq!(printed(&space, "one"), [""; 0], "a task that can't be kept current has started");
    commands.iter().for_each(|command| space.nomad.shell(command));
    assert_tasks_end_on_the_latest(&space, &["one", "two"], change);
}

const FLAGS: [&str; 4] = ["--driver", "raw_exec", "--all", "--shared-secrets"];

#[test]
fn a_task_waits_for_its_files_sees_its_own_env_gets_signals_and_outlives_becalm() {
    let Some(space) = Space::shared() else { return };
    let names = r#"{{ range split " " "NOMAD_TASK_NAME NOMAD_ALLOC_DIR NOMAD_TASK_DIR NOMAD_SECRETS_DIR NOMAD_CPU_LIMIT NOMAD_MEMORY_LIMIT NOMAD_META_TIER NOMAD_PORT_own NOMAD_ADDR_own NOMAD_ADDR WHERE" }}{{ env . }} {{ end }}"#;
    let seen =
        format!(r#"{names}{{{{ env "attr.kernel.name" }}}} {{{{ env "node.unique.id" }}}} {{{{ env "meta.none" }}}}."#);
    let (moved, live) = (format!(r#"{{{{ $_ := nomadVar "v" }}}}{seen}"#), "{{ (nomadVar \"v\").live }}\n");
    let more = format!(
        r#"meta {{ tier = "gold" }}
        env {{
          WHERE = "${{NOMAD_TASK_DIR}}/${{NOMAD_META_tier}}/${{node.datacenter}}"
          NOMAD_ADDR = "http://127.0.0.1:1"
        }}
        resources {{
          memory = 77
          network {{
            port "own" {{}}
          }}
        }}
        template {{
          data = {seen:?}
          destination = "local/by-nomad"
        }}
        template {{
          data = {moved:?}
          destination = "local/by-becalm"
          perms = 400
        }}
        template {{
          data = {live:?}
          destination = "local/live"
          change_mode = "signal"
          splay = "0s"
        }}"#
    );
    run_converted(&space, &job(&task("app", r#"VALUE={{ (nomadVar "v").env }}"#, &more)), &FLAGS);
    until("becalm to wait", || space.log("app", "becalm-app", "stderr").contains("Nomad variable v"));
    until("Nomad's server to hear of the wait", || state(&space, "app")["State"] == "pending");
    space.set_variable("v", json!({"env": "a", "live": "1"}));
    until_printed(&space, "app", "a");
    assert_eq!(space.read("app", "app/local/by-becalm"), space.read("app", "app/local/by-nomad"));
    let mode = std::fs::metadata(space.path("app", "app/local/by-becalm").unwrap()).unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777, 0o400);

    space.set_variable("v", json!({"env": "a", "live": "2"}));
    until_printed(&space, "app", "2");
    let checkpoint =
        || std::fs::metadata(space.path("app", "alloc/.becalm-app.json").unwrap()).unwrap().modified().unwrap();
    let signalled = std::fs::metadata(space.path("app", "app/local/live").unwrap()).unwrap().modified().unwrap();
    until("becalm to record the signal", || checkpoint() > signalled);
    poke(&space, "signal", "becalm-app");
    until("the next becalm", || space.log("app", "becalm-app", "stderr").matches("the task runs on").count() == 2);
    sleep(Duration::from_millis(1500));
    space.set_variable("v", json!({"env": "b", "live": "2"}));
    until_printed(&space, "app", "b");
    assert_eq!(printed(&space, "app"), ["a", "2", "b"]);
}

#[test]
fn a_task_that_is_being_stopped_is_not_restarted() {
    let Some(space) = Space::shared() else { return };
    space.set_variable("v", json!({"env": "a"}));
    let app = task("app", r#"VALUE={{ (nomadVar "v").env }}"#, "shutdown_delay = \"3s\"");
    run_converted(&space, &job(&app), &FLAGS);
    until_printed(&space, "app", "a");
    space.stop("app");
    space.set_variable("v", json!({"env": "b"}));
    until("the end", || state(&space, "becalm-app")["State"] == "dead");
    assert!(space.log("app", "becalm-app", "stderr").contains("generation 2"));
    assert!(!state(&space, "app").to_string().contains("Restart Signaled"));
}

#[test]
fn a_change_that_comes_while_the_agent_is_away_costs_one_restart_when_it_is_back() {
    let (Some(consul), Some(space)) = (Consul::start(), Space::shared()) else { return };
    let mut node = space.nomad.join_node("away");
    consul.put_key("v", "a");
    let flags = ["--driver", "raw_exec", "--all", "--", "--consul-addr", &consul.address];
    run_converted(&space, &in_pool("away", &job(&task("app", r#"VALUE={{ key "v" }}"#, ""))), &flags);
    until("an allocation", || !space.allocations("app").is_empty());
    let logs = node.path("data/alloc").join(&space.allocations("app")[0]).join("alloc/logs");
    let read = |name| std::fs::read_to_string(logs.join(name)).unwrap_or_default();
    let logged = |text| until(text, || read("becalm-app.stderr.0").contains(text));
    logged("the task runs on generation 1");

    node.crash();
    logged("gets no restart or signal for now");
    consul.put_key("v", "b");
    logged("generation 2 of");
    node.respawn();
    logged("the task runs on generation 2");
    until("the task's line", || read("app.stdout.0") == "a\nb\n");
}

#[test]
fn a_batch_job_still_ends() {
    let Some(space) = Space::shared() else { return };
    let app = task("app", r#"{{ range nomadService "none" }}VALUE=1{{ end }}"#, "")
        .replace("while :; do sleep 1 & wait; done", "");
    run_converted(&space, &job(&app).replacen('{', "{\ntype = \"batch\"", 1), &FLAGS[..2]);
    until("the job to end", || space.get("/v1/job/app/allocations")[0]["ClientStatus"] == "complete");
    assert_eq!(printed(&space, "app"), [""]);
}

#[test]
fn a_job_that_lacks_render_templates_or_shares_a_secret_unasked_is_told_so() {
    let Some(space) = Space::shared() else { return };
    space.set_variable("v", json!({"env": "hunter2"}));
    let (mut converted, _) = space.convert(&job(&task("app", r#"VALUE={{ (nomadVar "v").env }}"#, "")), &FLAGS);
    let tasks = &mut converted["Job"]["TaskGroups"][0]["Tasks"];
    tasks[0]["RestartPolicy"]["RenderTemplates"] = json!(false);
    tasks[1]["Config"]["args"].as_array_mut().unwrap().retain(|arg| arg != "--shared-secrets");
    space.api("POST", "/v1/jobs", converted);
    for cause in ["restart { render_templates = true }", "--shared-secrets allows"] {
        until(cause, || space.log("app", "becalm-app", "stderr").contains(cause));
    }
    assert_eq!(space.read("app", "alloc/becalm/app/1-env"), "");
}

#[test]
fn a_first_start_that_cannot_succeed_fails_the_allocation_and_says_why() {
    let (away, free) = (crate::support::servers::free_address(), r#"{{ range nomadService "none" }}{{ end }}"#);
    let cases: [(&str, &[&str], &str); 4] = [
        (r#"VALUE={{ (index (nomadService "none") 0).Port }}"#, &[], "index"),
        (r#"VALUE={{ range service "up" }}{{ end }}"#, &["--consul-addr", &away], "can't read service up"),
        (r#"VALUE={{ (nomadVar "absent").x }}"#, &["--timeout", "1s"], "Nomad variable absent"),
        (free, &["--log-level", "${NOMAD_TASK_NAME}"], "--log-level"),
    ];
    let mut spaces = Vec::new();
    for (text, flags, _) in cases {
        let Some(space) = Space::shared() else { return };
        let app = format!("reschedule {{\nattempts = 0\nunlimited = false\n}}\n{}", task("app", text, ""));
        // What `convert` would refuse goes in afterwards, as in a job that was written by hand.
        let (mut converted, _) = space.convert(&job(&app), &FLAGS);
        converted["Job"]["TaskGroups"][0]["Tasks"][1]["Config"]["args"]
            .as_array_mut()
            .unwrap()
            .extend(flags.iter().map(|it| json!(it)));
        submit(&space, &mut converted);
        spaces.push(space);
    }
    for (space, (_, _, cause)) in spaces.iter().zip(cases) {
        until(cause, || space.get("/v1/job/app/allocations")[0]["ClientStatus"] == "failed");
        let log = space.log("app", "becalm-app-wait", "stderr");
        assert!(log.lines().last().unwrap().contains(cause) && printed(space, "app").is_empty(), "{cause}: {log}");
    }
}

#[test]
fn under_a_restart_lock_a_replica_keeps_its_slot_until_its_own_check_passes() {
    let Some(space) = Space::shared() else { return };
    let endpoint = Endpoint::new();
    space.set_variable("v", json!({"env": "a"}));
    let checked = format!("service {{\nname = \"app\"\nprovider = \"nomad\"\nport = \"http\"\n{}}}", check("up", "/"));
    let network = format!("network {{\nport \"http\" {{ static = {} }}\n}}\n", endpoint.port);
    let app = network + &task("app", r#"VALUE={{ (nomadVar "v").env }}"#, &checked);
    run_converted(&space, &job(&app), &[&FLAGS[..], &["--", "--restart-lock", "nomad:locks/app"]].concat());
    until("the first start", || space.log("app", "becalm-app", "stderr").contains("the task runs on generation 1"));
    endpoint.fail(&["/"]);
    space.set_variable("v", json!({"env": "b"}));
    until("the slot to be kept", || {
        space.log("app", "becalm-app", "stderr").contains("its check \"up\" has not passed")
    });
    let is_held = || space.get("/v1/vars?prefix=locks/").to_string().contains("\"Lock\":{");
    assert!(is_held() && printed(&space, "app") == ["a", "b"]);
    endpoint.fail(&[]);
    until("the slot to be given back", || !is_held());
}

#[test]
fn a_value_that_crashes_the_task_is_rolled_back_until_the_next_one() {
    let Some(space) = Space::shared() else { return };
    space.set_variable("v", json!({"env": "a"}));
    let app = task("app", r#"VALUE={{ (nomadVar "v").env }}"#, "")
        .replace("echo $VALUE;", "echo $VALUE; [ $VALUE != bad ] || exit 1;");
    let more = ["--", "--rollback", "5s", "--pre-stop", "echo leaving ${VALUE} in ${NOMAD_GROUP_NAME} >&2"];
    run_converted(&space, &job(&app), &[&FLAGS[..], &more].concat());
    until("the first start", || space.log("app", "becalm-app", "stderr").contains("the task runs on generation 1"));
    space.set_variable("v", json!({"env": "bad"}));
    until("the old value", || printed(&space, "app").ends_with(&["bad".to_owned(), "a".to_owned()]));
    space.set_variable("v", json!({"env": "b"}));
    until_printed(&space, "app", "b");
    let log = space.log("app", "becalm-app", "stderr");
    assert_eq!((log.matches("rolling back to generation 1").count(), log.contains("leaving a in app")), (1, true));
}

#[test]
fn a_reload_takes_new_nomad_settings_to_the_task() {
    let nomad = crate::support::proxy::Proxy::fake(|_, answer| _ = answer.set(403, "Permission denied"));
    let folder = crate::support::becalm::Folder::new();
    let config = |token: &str| format!("nomad {{ address = {:?}, token = {token:?} }}", nomad.address);
    folder.write("in", "text").write("c.hcl", config("old"));
    let launch = folder.becalm(["watch", "--nomad-task", "app", "-c", "c.hcl", "-t", "in:out"]);
    let becalm = launch.env("NOMAD_ALLOC_ID", "one").env("NOMAD_ALLOC_DIR", folder.path("")).start();
    let has_used = |token| nomad.requests().iter().any(|request| request.header("x-nomad-token") == Some(token));
    becalm.until("a read of the allocation", || has_used("old"));
    becalm.until_file("out", "text");
    folder.replace("c.hcl", config("new"));
    becalm.signal(nix::sys::signal::Signal::SIGHUP);
    becalm.until("a read with the new token", || has_used("new"));
}

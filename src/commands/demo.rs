//! `demo`: one flap, shown to two real becalms with real tasks. One has its damping and its settle window turned off.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::ask;
use super::text::Style;
use super::timeline::Drawing;
use crate::background::blocking;
use crate::config::{Command, Listen};
use crate::os::process::{OutputMode, Processes, RunOptions};
use crate::os::{signals, stdout};

const TEMPLATE: &str = "REDIS={{ service(\"redis\") | map(attribute=\"address\") | join(\",\") }}\n";
/// Notes each start, then waits to be stopped.
const TASK: &str = "echo \"REDIS=$REDIS\" >>\"$0\"; exec sleep 60";
const RIVALS: [(&str, &[&str]); 2] = [("undamped", &["--no-damping", "--settle", "0"]), ("becalm", &[])];

struct Step {
    at: f64,
    what: &'static str,
    /// Its id, address and status.
    instance: Option<[&'static str; 3]>,
}

const STEPS: [Step; 5] = [
    Step { at: 0.0, what: "A is healthy", instance: Some(["a", "10.0.0.1", "passing"]) },
    Step { at: 2.0, what: "A dies", instance: None },
    Step { at: 4.0, what: "B registers, no check yet", instance: Some(["b", "10.0.0.2", "passing"]) },
    Step { at: 5.0, what: "B's check starts critical", instance: Some(["b", "10.0.0.2", "critical"]) },
    Step { at: 8.0, what: "B's check passes", instance: Some(["b", "10.0.0.2", "passing"]) },
];
const END: f64 = 11.0;

pub fn run() -> Result<(), String> {
    let folder = tempfile::Builder::new().prefix("becalm-demo-").tempdir().map_err(cannot)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot)?;
    runtime.block_on(async {
        let (mut signals, (processes, _)) = (signals::listen().map_err(cannot)?, Processes::start().map_err(cannot)?);
        fs::write(folder.path().join("redis.env.j2"), TEMPLATE).map_err(cannot)?;
        publish(folder.path(), &STEPS[0])?;
        let interrupted = async {
            let stops = crate::config::Process::default().stop_signals;
            while !stops.contains(&signals.recv().await) {}
        };
        tokio::select! {
            played = play(folder.path()) => played,
            cause = wrap(&processes, folder.path(), RIVALS[0]) => Err(cause),
            cause = wrap(&processes, folder.path(), RIVALS[1]) => Err(cause),
            () = interrupted => Err("the demo was interrupted".to_owned()),
        }
    })
}

/// Runs one becalm until it is dropped. If it ends sooner, says why.
async fn wrap(processes: &Processes, folder: &Path, (name, flags): (&str, &[&str])) -> String {
    let path = |name: &str| folder.join(name).display().to_string();
    let program = std::env::current_exe().map_or("becalm".to_owned(), |path| path.display().to_string());
    let (data, template, starts) = (path("data.json"), path("redis.env.j2"), path(name));
    let control = path(&format!("{name}.sock"));
    let words = [
        &[&program, "run", "--control", &control, "--data", &data, "--env", &template],
        flags,
        &["--", "/bin/sh", "-c", TASK, &starts],
    ];
    let command = Command { timeout: None, ..Command::new(words.concat().into_iter().map(str::to_owned).collect()) };
    // Settings that are meant for a real becalm, such as its status address, would get in the way.
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let withheld = names.filter(|name| name.starts_with("BECALM_") || name == "NOTIFY_SOCKET").collect();
    match processes.run(&command, RunOptions { env: Vec::new(), withheld, output: OutputMode::Capture }).await {
        Ok(finished) => format!("the demo's becalm ended early:\n{}", finished.output),
        Err(error) => format!("the demo's becalm {error}:\n{}", error.output),
    }
}

async fn play(folder: &Path) -> Result<(), String> {
    say(&format!("A task needs the address of Redis, and Redis is replaced. This takes {END} seconds.\n"))?;
    row("time", "the service", ["an undamped renderer", "becalm"])?;
    let (began, mut steps) = (Instant::now(), STEPS.iter().peekable());
    let mut starts = [Vec::new(), Vec::new()];
    while began.elapsed().as_secs_f64() < END {
        let now = began.elapsed().as_secs_f64();
        if let Some(step) = steps.next_if(|step| step.at <= now) {
            publish(folder, step)?;
            row(&format!("{now:.1}s"), step.what, ["", ""])?;
        }
        for (column, ((name, _), seen)) in RIVALS.iter().zip(&mut starts).enumerate() {
            let noted = fs::read_to_string(folder.join(name)).unwrap_or_default();
            for line in noted.split_inclusive('\n').skip(seen.len()).filter_map(|line| line.strip_suffix('\n')) {
                let cell = format!("{} {line}", if seen.is_empty() { "start" } else { "restart" });
                row(&format!("{now:.1}s"), "", if column == 0 { [&cell, ""] } else { ["", &cell] })?;
                seen.push(line.to_owned());
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
    let restarts = starts.each_ref().map(|seen| seen.len().saturating_sub(1).to_string());
    let blind = starts.each_ref().map(|seen| seen.iter().filter(|line| line.ends_with('=')).count().to_string());
    say("")?;
    row("", "restarts", [&restarts[0], &restarts[1]])?;
    row("", "starts with no address", [&blind[0], &blind[1]])?;
    let at = Listen::Unix(folder.join("becalm.sock"));
    let draw = move || ask::draw_timeline(&at, &Drawing::default(), Style { colour: false }, None);
    let timeline = blocking(draw).await.map_err(|error| cannot(std::io::Error::other(error)))?;
    say(&format!("\n`becalm timeline` draws the same:\n\n{}", timeline.map_err(|error| error.to_string())?.trim_end()))
}

fn publish(folder: &Path, step: &Step) -> Result<(), String> {
    let instance =
        |[id, address, status]: [&str; 3]| json!({"id": id, "address": address, "port": 6379, "status": status});
    let data = json!({"services": {"redis": step.instance.map(instance).as_slice()}});
    let staged = folder.join("staged");
    fs::write(&staged, data.to_string()).and_then(|()| fs::rename(&staged, folder.join("data.json"))).map_err(cannot)
}

fn row(time: &str, service: &str, [undamped, becalm]: [&str; 2]) -> Result<(), String> {
    say(format!("{time:>5}  {service:<27}{undamped:<24}{becalm}").trim_end())
}

fn say(line: &str) -> Result<(), String> {
    stdout::write(format!("{line}\n").as_bytes())
}

fn cannot(error: std::io::Error) -> String {
    format!("cannot run the demo: {error}")
}

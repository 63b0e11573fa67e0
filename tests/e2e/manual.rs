//! The manual: the tutorial gives the output that it shows, and every link leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use regex::Regex;

use crate::support::becalm::{Folder, PROGRAM};
use crate::support::consul::Consul;
use crate::support::servers;
use crate::support::vault::Vault;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// These only look, so they are repeated until what went before has taken effect. Any other runs once.
const LOOKING: [&str; 5] = ["cat ", "becalm status", "becalm why", "becalm plan", "becalm exec"];

/// Each command of the `console` blocks, with its indented lines, and its output.
/// The `sh` blocks only set up the folder and the servers, which the test does on ports of its own.
fn transcript(page: &str) -> Vec<(String, String)> {
    let mut steps: Vec<(String, String)> = Vec::new();
    for line in page.split("```console\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines()) {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some(command), _) => steps.push((command.to_owned(), String::new())),
            (None, Some((command, output))) if output.is_empty() && line.starts_with("    ") => {
                *command += &format!("\n{line}")
            }
            (None, last) => last.unwrap().1 += &format!("{line}\n"),
        }
    }
    steps
}

#[test]
fn the_tutorial_gives_the_output_that_it_shows() {
    let (Some(consul), Some(vault)) = (Consul::start(), Vault::start()) else { return };
    let Some(curl) = servers::program("curl") else { return };
    let programs = [PROGRAM.into(), servers::program("consul").unwrap(), vault.program.clone(), curl];
    let folder = Folder::new();
    let bin = tempfile::tempdir().unwrap();
    for program in programs {
        std::os::unix::fs::symlink(&program, bin.path().join(program.file_name().unwrap())).unwrap();
    }
    for name in ["app.env.j2", "data.json"] {
        folder.write(name, fs::read(Path::new(ROOT).join("examples/redis").join(name)).unwrap());
    }
    let shell = |line: &str| {
        let launch = folder.program("/bin/sh", ["-c", line]).env("CONSUL_HTTP_ADDR", &consul.address);
        let launch =
            launch.env("VAULT_ADDR", format!("http://{}", vault.address)).env("VAULT_TOKEN", &vault.root_token);
        launch.env("PATH", format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap()))
    };
    // Times, durations, process IDs and the user differ from run to run.
    let varying = Regex::new(r"\d{4}-\S+Z| *\b(\d+(\.\d+)?(ms|s|m))+\b|pid \d+|paused by .*").unwrap();
    let is_alike = |seen: &str, shown: &str| varying.replace_all(seen, "") == varying.replace_all(shown, "");

    let mut background = Vec::new();
    for (command, shown) in transcript(include_str!("../../docs/tutorial.md")) {
        if let Some(line) = command.strip_suffix(" &") {
            background.push(shell(&format!("exec {line}")).start());
            continue;
        }
        let patience = if LOOKING.iter().any(|it| command.starts_with(it)) { 60 } else { 0 };
        let deadline = Instant::now() + Duration::from_secs(patience);
        loop {
            let run = shell(&command).finish();
            if run.status == 0 && is_alike(&run.stdout, &shown) {
                break;
            }
            let log = folder.read("becalm.log");
            assert!(
                Instant::now() < deadline,
                "$ {command}\n{}{}--- not\n{shown}--- log\n{log}",
                run.stdout,
                run.stderr
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    let starts = folder.read("starts");
    background.pop().unwrap().stop();
    assert_eq!(folder.read("starts"), starts);
}

fn pages() -> Vec<PathBuf> {
    let patterns = ["*.md", "docs/**/*.md", "examples/**/*.md", "tests/**/*.md"];
    let found = patterns.map(|pattern| glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(ROOT))).unwrap());
    found.into_iter().flatten().map(Result::unwrap).collect()
}

/// The page without its blocks of code.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("\n```").step_by(2).collect()
}

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |line: &str| {
        let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        title.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_index_to_every_page() {
    let (link, docs) = (Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap(), Path::new(ROOT).join("docs"));
    let (mut broken, mut indexed) = (Vec::new(), vec![docs.join("README.md")]);
    for page in pages() {
        for found in link.captures_iter(&prose(&page)).filter(|found| !found[1].starts_with("https://")) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match| anchors(&target).iter().any(|it| it == anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
            indexed.extend((page == docs.join("README.md")).then_some(target));
        }
    }
    assert_eq!(broken, [""; 0]);
    let unlisted: Vec<_> =
        pages().into_iter().filter(|page| page.starts_with(&docs) && !indexed.contains(page)).collect();
    assert!(unlisted.is_empty(), "{unlisted:?}");
}

#[test]
fn the_manual_has_each_metric_that_the_example_alerts_use() {
    let (alerts, manual) =
        (include_str!("../../examples/prometheus/alerts.yml"), include_str!("../../docs/reference/status.md"));
    for name in Regex::new(r"becalm_\w+").unwrap().find_iter(alerts) {
        assert!(manual.contains(&format!("`{}`", name.as_str())), "{}", name.as_str());
    }
}

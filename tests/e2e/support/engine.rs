//! Renders Go templates with becalm and with consul-template's own engine, the one inside Vault Agent.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use super::becalm::{Folder, Launch, until};
use super::vault::Vault;

pub struct Case {
    /// What a report calls it.
    pub name: String,
    pub text: String,
    /// Whether the engine must render it, must fail on it, or may do either.
    pub renders: Option<bool>,
}

pub struct Engine {
    /// The agent needs one, whatever the templates read.
    pub vault: Vault,
    /// The working folder of both programs.
    pub folder: Folder,
    env: Vec<(String, String)>,
    agent: PathBuf,
}

impl Engine {
    /// `None`: the test is skipped.
    pub fn start() -> Option<Self> {
        let vault = Vault::start()?;
        // OpenBao's agent has another engine, which lacks the functions for Consul and Nomad.
        let agent = if vault.is_openbao() { super::servers::packaged("vault")? } else { vault.program.clone() };
        let mut engine = Self { folder: Folder::new(), env: Vec::new(), vault, agent };
        engine.folder.write("token", &engine.vault.root_token);
        engine.set("VAULT_ADDR", &format!("http://{}", engine.vault.address));
        engine.set("VAULT_TOKEN", &engine.vault.root_token.clone());
        // The engine can't start with the harness's address for a server that is not there.
        engine.set("NOMAD_ADDR", &format!("http://{}", super::servers::free_address()));
        Some(engine)
    }

    /// Sets a variable for both programs.
    pub fn set(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    fn with_env(&self, launch: Launch) -> Launch {
        self.env.iter().fold(launch, |launch, (name, value)| launch.env(name, value))
    }

    /// Fails the test unless becalm gives the engine's bytes for each case, and fails where it fails. Gives how many
    /// cases rendered.
    #[track_caller]
    pub fn compare(&self, cases: &[Case]) -> usize {
        for (index, case) in cases.iter().enumerate() {
            // Either program may have left the output of an earlier case of this number.
            self.take(&format!("{index}.theirs"));
            self.take(&format!("{index}.ours"));
            // The engine takes templates of the same text for one, and names only the first of them when it fails.
            self.folder.write(&format!("{index}.ctmpl"), format!("{{{{/* {index} */}}}}{}", case.text));
        }
        let expected = self.theirs(cases.len());
        let rendered: Vec<_> = (0..cases.len()).filter(|index| expected[*index].is_ok()).collect();
        let all_at_once = self.render(&rendered).is_ok();
        let mut report = String::new();
        for (index, (case, expected)) in cases.iter().zip(&expected).enumerate() {
            let result = if all_at_once && expected.is_ok() { Ok(()) } else { self.render(&[index]) };
            let ours = result.map(|()| self.take(&format!("{index}.ours")).unwrap_or_default());
            if ours.as_ref().ok() != expected.as_ref().ok() || case.renders.is_some_and(|must| must != expected.is_ok())
            {
                let [theirs, ours] = [expected, &ours].map(|result| match result {
                    Ok(bytes) => format!("\"{}\"", bytes.escape_ascii()),
                    Err(complaint) => format!("fails: {}", complaint.lines().next().unwrap_or_default()),
                });
                writeln!(report, "{}: {}\n  engine {theirs}\n  becalm {ours}", case.name, case.text).unwrap();
            }
        }
        assert!(report.is_empty(), "these cases went wrong:\n{report}");
        rendered.len()
    }

    /// The engine's output and becalm's, for a template whose bytes differ from run to run.
    pub fn both(&self, text: &str) -> [String; 2] {
        self.folder.write("0.ctmpl", text);
        let theirs = self.theirs(1).remove(0).unwrap();
        self.render(&[0]).unwrap();
        [theirs, self.take("0.ours").unwrap()].map(|bytes| String::from_utf8(bytes).unwrap())
    }

    fn take(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.folder.path(name);
        fs::read(&path).ok().inspect(|_| fs::remove_file(&path).unwrap())
    }

    /// The output of each case, or the engine's complaint.
    fn theirs(&self, count: usize) -> Vec<Result<Vec<u8>, String>> {
        let mut results = BTreeMap::new();
        // The agent ends if it comes back to a template that failed at its first try, so the rest may need another.
        while results.len() < count {
            let open: Vec<_> = (0..count).filter(|index| !results.contains_key(index)).collect();
            let mut config =
                r#"auto_auth { method "token_file" { config = { token_file_path = "token" } } }"#.to_owned();
            for index in &open {
                let paths = format!("source = \"{index}.ctmpl\"\ndestination = \"{index}.theirs\"");
                write!(config, "\ntemplate {{\n{paths}\nerror_fatal = false\n}}").unwrap();
            }
            self.folder.write("agent.hcl", config);
            let launch = self.folder.program(&self.agent, ["agent", "-config=agent.hcl", "-log-level=warn"]);
            let mut agent = self.with_env(launch).start();
            until("the engine to render each template or refuse it", || {
                let (has_ended, log) = (!agent.is_running(), agent.stderr() + &agent.stdout());
                let complaints = log.lines().filter_map(|line| line.split_once("(runner) ")?.1.split_once(".ctmpl: "));
                for (index, complaint) in complaints.filter_map(|(index, text)| Some((index.parse().ok()?, text))) {
                    results.entry(index).or_insert_with(|| Err(complaint.to_owned()));
                }
                results
                    .extend(open.iter().filter_map(|index| Some((*index, Ok(self.take(&format!("{index}.theirs"))?)))));
                assert!(!has_ended || results.len() + open.len() > count, "the engine did nothing:\n{log}");
                has_ended || results.len() == count
            });
        }
        results.into_values().collect()
    }

    /// The error is what becalm said.
    fn render(&self, indexes: &[usize]) -> Result<(), String> {
        let templates = indexes.iter().map(|index| format!("--template={index}.ctmpl:{index}.ours"));
        let run = self.with_env(self.folder.becalm(["render"]).args(templates)).finish();
        assert!((0..=2).contains(&run.status) && !run.stderr.contains("panicked"), "becalm crashed: {run:?}");
        if run.status == 0 { Ok(()) } else { Err(run.stderr) }
    }
}

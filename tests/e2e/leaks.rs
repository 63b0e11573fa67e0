//! Random histories that plant a marked secret by every route, and search all that becalm shows or stores for the mark.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use crate::support::becalm::{Becalm, Folder};
use crate::support::servers::{Http, free_address};

/// In every secret. A mounted file that anyone may read has `MOUNTED` instead.
const MARK: &str = "Zq7mark";
const MOUNTED: &str = "Xw4mount";
/// In the public key, which only `--listen` must not show.
const PUBLIC: &str = "Pb9public";

/// Each gives a template its secret, as a Go expression.
const ROUTES: [&str; 9] = [
    "(secret `secret/app`).Data.p",
    "(nomadVar `app`).p.Value",
    "(file `private`)",
    "(file `mounted`)",
    "(plugin `cat` `mounted`)",
    "(env `DB_PASSWORD`)",
    "(file `out/relay.tpl`)",
    "(file `out/relay.tpl.bak`)",
    "(file `out/side`)",
];

/// What a template does with it: the template, and its destination if that is not a plain file.
const USES: [(&str, &str); 6] = [
    ("{{ key `value` }} SECRET\n", ""),
    ("{{ key `value` }}\n{{ if eq (key `on`) `yes` }}SECRET{{ end }}\n", ""),
    ("{{ key `value` }} {{ if eq (key `on`) `yes` }}SECRET{{ else }}{{ parseInt VALUE }}{{ end }}", ""),
    ("{{ emit VALUE (key `value`) }}", "/"),
    ("SHOWN={{ key `value` }}\nHIDDEN=SECRET\n", ".env"),
    ("SECRET={{ key `value` }}\n", ".env"),
];

struct History {
    folder: Folder,
    address: String,
    rng: fastrand::Rng,
    rotations: usize,
    edits: usize,
    is_on: bool,
    /// All that was printed, logged or served.
    shown: String,
}

impl History {
    fn new(seed: u64) -> Self {
        let (folder, mut rng) = (Folder::new(), fastrand::Rng::with_seed(seed));
        let writer = "{{ $p := (secret `secret/app`).Data.p }}{{ $p }}{{ writeToFile `out/side` `` `` `0600` $p }}";
        folder
            .write("tpl/relay.tpl", writer)
            .write("out/relay.tpl", format!("{MARK}old"))
            .set_mode("out/relay.tpl", 0o644);
        let mut blocks = vec![json!({"source": "tpl/relay.tpl", "destination": "out/relay.tpl", "backup": true})];
        for (number, route) in ROUTES.iter().enumerate() {
            let (text, ending) = USES[(number + seed as usize) % USES.len()];
            let source = format!("tpl/{number}.tpl");
            folder.write(&source, text.replace("SECRET", "{{ VALUE }}").replace("VALUE", route));
            let mut block =
                json!({"source": source, "destination": format!("out/{number}{ending}"), "env": ending == ".env"});
            if rng.bool() {
                block["name"] = format!("t{number}").into();
                block["validate"] =
                    r#"[ ! -e reject ] || { echo "$BECALM_STAGED"; cat "$BECALM_STAGED"; false; }"#.into();
            }
            block["backup"] = rng.bool().into();
            blocks.push(block);
        }
        folder.write("config.json", json!({"template": blocks, "settle": "0s"}).to_string());
        let mut history =
            Self { folder, address: free_address(), rng, rotations: 0, edits: 0, is_on: true, shown: String::new() };
        history.rotate();
        history
    }

    fn rotate(&mut self) {
        self.rotations += 1;
        let count = self.rotations;
        self.folder.shell(&format!(
            "umask 077; printf {MARK}file{count} >new; mv new private; umask 022; printf {MOUNTED}{count} >new; mv new mounted"
        ));
        self.save_data();
    }

    fn save_data(&self) {
        let data = json!({
            "keys": {"value": format!("{PUBLIC}{}", self.edits), "on": if self.is_on { "yes" } else { "no" }},
            "secrets": {"secret/app": {"p": format!("{MARK}vault{}", self.rotations)}},
            "nomad_variables": {"app": {"p": format!("{MARK}nomad{}", self.rotations)}},
        });
        self.folder.replace("data.json", data.to_string());
    }

    fn launch(&self, command: &[&str]) -> crate::support::becalm::Launch {
        let launch =
            self.folder.becalm(command).args(["-c", "config.json", "--data", "data.json", "--log-level", "trace"]);
        launch.env("DB_PASSWORD", format!("{MOUNTED}env"))
    }

    fn start(&self) -> Becalm {
        let becalm = self.launch(&["watch", "--state-dir", "state", "--listen", &self.address]).start();
        becalm
            .until("the control socket", || self.folder.becalm(["status", "--all"]).finish().stdout.contains("files"));
        becalm
    }

    fn ask(&mut self, args: &[&str]) {
        let answer = self.folder.becalm(args).finish();
        self.shown += &(answer.stdout + &answer.stderr);
    }

    fn step(&mut self, becalm: &mut Becalm) {
        match self.rng.u8(..10) {
            0 | 1 => self.rotate(),
            2 => self.is_on = !self.is_on,
            3 => self.ask(&["pause"]),
            4 => self.ask(&["rollback"]),
            5 => self.ask(&["resume"]),
            6 => _ = self.folder.shell("if [ -e reject ]; then rm reject; else touch reject; fi"),
            7 => {
                becalm.stop();
                self.shown += &becalm.stderr();
                *becalm = self.start();
            }
            _ => {}
        }
        self.edits += 1;
        self.save_data();
        // No outcome is waited for: a secret must not show at any moment.
        std::thread::sleep(std::time::Duration::from_millis(self.rng.u64(50..300)));
    }

    fn search(&mut self, becalm: &Becalm) {
        for command in ["status", "why", "plan"] {
            self.ask(&[command]);
            self.ask(&[command, "--json"]);
        }
        for route in ["/status", "/why", "/metrics"] {
            let served = String::from_utf8(Http::new(&self.address).bytes("GET", route, b"")).unwrap();
            assert!(!served.contains(PUBLIC), "{route} shows a value: {served}");
            self.shown += &served;
        }
        let diff = self.launch(&["render", "--diff", "--timeout", "2s"]).finish();
        let all = [&self.shown, &diff.stdout, &diff.stderr, &becalm.stderr(), &self.folder.read("state/state.json")]
            .map(String::clone);
        for line in all.iter().flat_map(|text| text.lines()) {
            assert!(!line.contains(MARK) && !line.contains(MOUNTED), "a secret shows in: {line}");
        }
        assert_closed(&self.folder.path("out"));
    }
}

/// Each file below `folder` that holds a secret is closed to all but its owner.
fn assert_closed(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        assert_closed(&path);
        let Ok(mut file) = fs::File::open(&path) else { continue };
        let mode = file.metadata().unwrap().permissions().mode();
        let holds_secret = std::io::read_to_string(&mut file).is_ok_and(|text| text.contains(MARK));
        assert!(!holds_secret || mode & 0o077 == 0, "{} has the mode {mode:o}", path.display());
    }
}

#[test]
fn no_route_brings_a_secret_into_what_is_shown_stored_or_left_open() {
    let count = std::env::var("BECALM_HISTORIES").map_or(USES.len() as u64, |count| count.parse().unwrap());
    for seed in 0..count {
        let mut history = History::new(seed);
        let mut becalm = history.start();
        let first = |number| history.folder.shell(&format!("ls -d out/{number}* 2>/dev/null || true"));
        becalm.until("every file", || (0..ROUTES.len()).all(|number| !first(number).is_empty()));
        for _ in 0..10 {
            history.step(&mut becalm);
            history.search(&becalm);
        }
        assert!(history.shown.contains(PUBLIC), "seed {seed}: nothing was shown at all");
        assert!(history.folder.shell("cat out/relay.tpl.bak").contains(MARK));
    }
}

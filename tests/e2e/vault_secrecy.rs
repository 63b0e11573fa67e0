//! Every way to fail, at the most verbose log level, with all output searched for the secrets.

use serde_json::{Value, json};

use crate::support::becalm::{Becalm, Folder, Launch};
use crate::support::nomad::{Nomad, Options, Space};
use crate::support::vault::{self, Vault};

/// Every secret holds one of these. No template does, as messages quote templates.
const MARKS: [&str; 3] = ["hunter", "73517351", "hvs."];

/// In these, `$s` and `s` are the secret's fields.
const GO_FAULTS: [&str; 29] = [
    "{{ parseInt $s.word }}",
    "{{ parseFloat $s.word }}",
    "{{ parseBool $s.word }}",
    "{{ parseJSON $s.word }}",
    "{{ parseYAML $s.odd }}",
    "{{ base64Decode $s.odd }}",
    "{{ regexMatch $s.odd `a` }}",
    "{{ index $s.word $s.word }}",
    "{{ index $s.word (parseInt $s.number) }}",
    "{{ slice $s.word (parseInt $s.number) }}",
    "{{ add $s.word 1 }}",
    "{{ eq $s.word 1 }}",
    "{{ $s.word.field }}",
    "{{ range $s.word }}{{ end }}",
    "{{ call $s.word }}",
    "{{ join `,` $s }}",
    "{{ loop $s.word }}",
    "{{ executeTemplate $s.word }}",
    "{{ service $s.odd }}",
    "{{ secret `transit/encrypt/k` $s.word }}",
    "{{ $s.word | writeToFile `side` `` `` $s.word }}",
    "{{ sprig_fail $s.word }}",
    "{{ sprig_semver $s.word }}",
    "{{ sprig_mustToDate `2006` $s.word }}",
    "{{ sprig_mustDateModify $s.word (sprig_toDate `` ``) }}",
    "{{ sprig_urlParse (print `x://h:` $s.word) }}",
    "{{ sprig_dig `word` $s.word 0 $s }}",
    "{{ sprig_substr (sprig_atoi $s.number) 1 `a` }}",
    "{{ sockaddr $s.word }}",
];
const JINJA_FAULTS: [&str; 13] = [
    "{{ s.word | int }}",
    "{{ s.word | float }}",
    "{{ s.word + 1 }}",
    "{{ (s.values() | list)[0].field }}",
    "{{ s[s.word] }}",
    "{{ s.missing }}",
    "{{ range(s.word) }}",
    "{{ [1] | map(s.word) | list }}",
    "{{ [1] | select(s.word) | list }}",
    "{{ s.word | fromjson }}",
    "{{ s.odd | b64decode }}",
    "{{ service('a', min=s.word) }}",
    "{{ s.word | items | list }}",
];
/// Output that the env parser or the env format refuses. A name in brackets stands for that field.
const GO_ENV_FAULTS: [&str; 5] = ["(lines)", "(odd)", "A=(nul)", "(odd)=1", "(word)"];
const ENV_FAULTS: [&str; 6] = ["A=(lines)", "A=(odd)", "A=\"(odd)\"", "A=(nul)", "(odd)=1", "(word)"];

fn fields(word: &str) -> Value {
    json!({"word": word, "number": "73517351", "odd": "{[(hunter' \\hunter\" : ", "lines": "hunter\nhunter x\nhunter", "nul": "hunter\0"})
}

fn verbose(launch: Launch, format: &str) -> Launch {
    launch.args(["--log-level", "trace", "--log-format", format, "--vault-poll", "200ms"])
}

#[track_caller]
fn assert_clean(what: &str, output: &str) {
    let leaks: Vec<_> =
        output.lines().filter(|line| MARKS.iter().any(|mark| line.to_lowercase().contains(mark))).collect();
    assert!(leaks.is_empty(), "{what} shows a secret:\n{}", leaks.join("\n"));
}

#[track_caller]
fn stop_clean(what: &str, mut becalm: Becalm) {
    becalm.stop();
    assert_clean(what, &(becalm.stdout() + &becalm.stderr()));
}

/// Writes a template for each fault and each server, and gives the flags that name them.
fn write_faults(folder: &Folder) -> Vec<[String; 2]> {
    let go = ["{{ $s := (secret `secret/app`).Data.data }}", "{{ $s := parseJSON (toJSON (nomadVar `app`)) }}"];
    let jinja = ["{% set s = secret('secret/app') %}", "{% set s = nomad_var('app') %}"];
    let in_env = |line: &str, open: &str, close: &str| line.replace('(', open).replace(')', close);
    let mut templates = Vec::new();
    for (go, jinja) in go.into_iter().zip(jinja) {
        templates.extend(GO_FAULTS.map(|fault| ("-t", "tmpl", format!("{go}{fault}"))));
        templates.extend(JINJA_FAULTS.map(|fault| ("-t", "j2", format!("{jinja}{fault}"))));
        templates.extend(GO_ENV_FAULTS.map(|line| ("-e", "tmpl", go.to_owned() + &in_env(line, "{{ $s.", " }}"))));
        templates.extend(ENV_FAULTS.map(|line| ("-e", "j2", jinja.to_owned() + &in_env(line, "{{ s.", " | safe }}"))));
        templates.push(("-e", "j2", format!("{jinja}A={{{{ s.nul }}}}")));
        templates.push(("-e", "j2", format!("{jinja}{{{{ s.odd }}}}=1")));
    }
    let write = |(at, (flag, extension, text)): (usize, (&str, &str, String))| {
        let name = format!("fault-{at}.{extension}");
        folder.write(&name, text);
        [flag.to_owned(), name]
    };
    templates.into_iter().enumerate().map(write).collect()
}

#[test]
fn no_failure_and_no_report_shows_a_secret() {
    let Some(vault) = Vault::start() else { return };
    let Some(nomad) = Nomad::with(Options { server_only: true, ..Options::default() }) else { return };
    let space = nomad.into_space();
    vault.write("sys/mounts/transit", json!({"type": "transit"}));
    vault.pki();
    for format in ["text", "json"] {
        store(&vault, &space, "hunter1");
        let token = vault.token(json!({}));
        let launch = |folder: &Folder, args: &[&str]| {
            let launch = space.becalm(folder, args).env("VAULT_ADDR", format!("http://{}", vault.address));
            verbose(launch.env("VAULT_TOKEN", &token), format)
        };
        templates_fail(&launch);
        secrets_change(&launch, &vault, &space);
        credentials_fail(&vault, format);
    }
}

fn store(vault: &Vault, space: &Space, word: &str) {
    vault.store("app", fields(word));
    space.set_variable("app", fields(word));
}

fn templates_fail(launch: &dyn Fn(&Folder, &[&str]) -> Launch) {
    let folder = Folder::new();
    let mut untried = Vec::new();
    for [flag, name] in write_faults(&folder) {
        let done = launch(&folder, &["render", "--timeout", "20s", &flag, &name]).finish();
        let template = folder.read(&name);
        // A success is no fault, and a mistake in the template's text is found before any secret is read.
        if done.status == 1 {
            assert_clean(&template, &(done.stdout + &done.stderr));
        } else {
            untried.push(format!("{template}: {}", done.status));
        }
    }
    assert!(untried.is_empty(), "these did not fail on the secret:\n{}", untried.join("\n"));
    // Vault's own complaint quotes the argument.
    folder.write("a.j2", "{{ secret('pki/issue/web', common_name='a', ip_sans=secret('secret/app').word) }}");
    let becalm = launch(&folder, &["watch", "-t", "a.j2:out"]).start();
    becalm.until_logged("HTTP 400");
    stop_clean("a rejected write", becalm);
}

fn secrets_change(launch: &dyn Fn(&Folder, &[&str]) -> Launch, vault: &Vault, space: &Space) {
    let folder = Folder::new();
    folder.write("a.j2", "VAULT={{ secret('secret/app').word }}\nNOMAD={{ nomad_var('app').word }}");
    folder.write("b.tmpl", "{{ (secret `secret/app`).Data.data.word }} {{ (nomadVar `app`).word }}");
    let templates = ["-e", "a.j2:a.env", "-t", "b.tmpl:b"];
    let options = ["--settle", "50ms", "--state-dir", "state", "--listen", "./status.sock", "--log-file", "log"];
    let checks =
        ["--validate", "! grep -q 3 \"$BECALM_STAGED\"", "--command", "cat \"$BECALM_CHANGES\" >>changes; exit 1"];
    let becalm = launch(&folder, &["run"]).args(templates).args(options).args(checks).recorder().start();
    becalm.until_starts(1);
    store(vault, space, "hunter2");
    becalm.until_file("b", "hunter2 hunter2");
    store(vault, space, "hunter3");
    becalm.until_logged("grep");
    vault.seal();
    becalm.until_logged("is sealed");
    vault.unseal();
    for question in [&["status"][..], &["status", "--json"], &["why"]] {
        let done = folder.becalm(question).args(["--listen", "./status.sock"]).finish();
        assert!(!done.stdout.is_empty(), "{done:?}");
        assert_clean(question[0], &(done.stdout + &done.stderr));
    }
    let ask = |words: &[&str]| {
        // A rollback reports the command that fails.
        let done = folder.becalm(words).finish().expect_status((words[0] == "rollback").into());
        assert_clean(words[0], &format!("{}{}", done.stdout, done.stderr));
        done.stdout
    };
    becalm.until("the plan of what the validator refuses", || ask(&["plan"]).contains("VAULT: *** -> ***"));
    ask(&["pause"]);
    store(vault, space, "hunter4");
    ask(&["refresh"]);
    // Vault's secret gets through a pause, and Nomad's variable waits.
    becalm.until_file("b", "hunter4 hunter2");
    becalm.until("the plan", || ask(&["plan"]).contains("NOMAD: *** -> ***"));
    for words in [
        &["plan", "--json"][..],
        &["rollback"],
        &["status", "--all"],
        &["why", "--json"],
        &["exec", "true"],
        &["resume"],
    ] {
        ask(words);
    }
    assert!(folder.read("changes").contains("\"version\": 1"));
    stop_clean("a change", becalm);
    let kept = folder.path("state").read_dir().unwrap().chain(folder.path("").read_dir().unwrap());
    for file in kept.flatten().map(|file| file.path()).filter(|path| path.is_file()) {
        if !["a.env", "b"].iter().any(|destination| file.ends_with(destination)) {
            assert_clean(&file.display().to_string(), &folder.read(file.to_str().unwrap()));
        }
    }
    for mode in [&["render", "--diff"][..], &["snapshot"]] {
        let done = launch(&folder, mode).args(templates).finish();
        assert!(!done.stdout.is_empty(), "{done:?}");
        assert_clean(mode[0], &(done.stdout + &done.stderr));
    }
}

fn credentials_fail(vault: &Vault, format: &str) {
    let folder = Folder::new();
    folder.write("a.j2", "{{ secret('secret/app').word }}");
    let refused = vault.token(json!({"policies": ["none"]}));
    let cases: [(&[(&str, &str)], &str); 7] = [
        (&[("VAULT_TOKEN", "hunter")], "unknown, expired or revoked"),
        (&[("VAULT_TOKEN", &refused)], "permission denied"),
        (&[("VAULT_TOKEN", "hunter\nhunter")], "neither one word"),
        (&[("VAULT_TOKEN", "hunter"), ("VAULT_UNWRAP_TOKEN", "true")], "can't unwrap"),
        (&[("VAULT_ROLE_ID", "hunter"), ("VAULT_SECRET_ID", "hunter")], "can't log in"),
        (&[("VAULT_JWT_ROLE", "app"), ("VAULT_JWT", "hunter.hunter.hunter")], "can't log in"),
        (&[("VAULT_TOKEN", "hunter"), ("VAULT_ADDR", &echo())], "HTTP 500"),
    ];
    for (variables, cause) in cases {
        let launch = verbose(vault.becalm(&folder, ["watch", "-t", "a.j2:out"]), format);
        let becalm = variables.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).start();
        becalm.until_logged(cause);
        stop_clean(cause, becalm);
    }
}

/// A server whose complaint is the whole request.
fn echo() -> String {
    vault::fake(|request| (500, json!({"errors": [request, request.to_uppercase()]}).to_string()))
}

//! Jobs of many shapes on a real Docker engine, each as written and converted.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};

use super::{NGINX, PYTHON, has};
use crate::support::becalm::{read, until};
use crate::support::consul::Consul;
use crate::support::docker::{Docker, NODE_IP};
use crate::support::nomad::{Nomad, Options, Space, example};
use crate::support::servers::nginx_config;
use crate::support::vault::Vault;

const ADDRESS: &str = r#"{{ range service "up" }}{{ .Address }}{{ end }}"#;
const SECRET: &str = r#"{{ with secret "secret/data/app" }}{{ .Data.data.word }}{{ end }}"#;

#[derive(Default)]
struct Shape {
    name: &'static str,
    is_converted: bool,
    in_job: &'static str,
    in_group: &'static str,
    in_task: String,
    flags: &'static [&'static str],
}

fn block(destination: &str, text: &str, more: &str) -> String {
    format!("template {{\ndestination = {destination:?}\ndata = {text:?}\nsplay = \"0s\"\n{more}\n}}\n")
}

fn env(destination: &str, text: &str) -> String {
    block(destination, text, "env = true")
}

fn shapes() -> Vec<Shape> {
    let plain = || env("local/env", &format!("A={ADDRESS}"));
    let with_secret = || format!("vault {{}}\n{}{}", plain(), env("secrets/env", &format!("B={SECRET}")));
    let on_signal = "change_mode = \"signal\"\nchange_signal = \"SIGHUP\"";
    let moved = |name, in_task| Shape { name, is_converted: true, in_task, ..Shape::default() };
    let left = |name, in_task| Shape { name, in_task, ..Shape::default() };
    let first =
        "task \"first\" {\ndriver = \"raw_exec\"\nlifecycle { hook = \"prestart\" }\nconfig { command = \"true\" }\n}";
    let other = "task \"other\" {\ndriver = \"raw_exec\"\nconfig {\ncommand = \"sleep\"\nargs = [\"999\"]\n}\n}";
    let facts = r#"B={{ env "NOMAD_TASK_NAME" }}{{ env "node.datacenter" }}{{ env "NOMAD_TASK_DIR" }}{{ key "word" }}"#;
    vec![
        moved("env", plain()),
        moved("file", block("local/file", ADDRESS, "perms = \"400\"")),
        moved("signal", block("local/file", ADDRESS, on_signal)),
        moved("keys", plain() + &env("local/more", facts) + &block("local/file", "static", "")),
        Shape { in_group: "network { mode = \"bridge\" }", ..moved("bridge", plain()) },
        Shape { in_job: "type = \"system\"", ..moved("system", plain()) },
        Shape { in_group: other, ..moved("sibling", plain()) },
        Shape {
            flags: &["--validate", "test -s \"$BECALM_STAGED\" # %{x}", "--splay", "1s"],
            ..moved("flags", plain())
        },
        moved("shared", with_secret()),
        left("secret", with_secret()),
        left("private", env("secrets/env", &format!("A={ADDRESS}"))),
        Shape { in_group: first, ..left("prestart", plain()) },
    ]
}

impl Shape {
    /// Its task prints what it sees at each start and at each SIGHUP.
    fn job(&self, name: &str) -> String {
        let script = "show() { echo $A/$B/$(cat /local/file); }; trap show HUP; trap exit TERM; show; while :; do sleep 9 & wait; done";
        let Self { in_job, in_group, in_task, .. } = self;
        format!(
            "job {name:?} {{\n{in_job}\ngroup \"app\" {{\n{in_group}\ntask \"app\" {{\ndriver = \"docker\"\n\
             config {{\nimage = \"busybox:local\"\ncommand = \"sh\"\nargs = [\"-c\", {script:?}]\n}}\n{in_task}}}\n}}\n}}"
        )
    }
}

fn seen(space: &Space, job: &str) -> Vec<String> {
    space.log(job, "app", "stdout").lines().map(str::to_owned).collect()
}

fn allocation(space: &Space, job: &str) -> Value {
    space.allocations(job).first().map_or(Value::Null, |id| space.get(&format!("/v1/allocation/{id}")))
}

fn node(docker: &Docker, consul: &Consul, more: &str) -> Space {
    docker.build_becalm();
    let wait = "client { template { wait { min = \"1s\", max = \"2s\" } } }";
    let settings = format!("{more}\n{}{wait}", docker.nomad_settings());
    Nomad::with(Options { consul: Some(consul.address.clone()), settings, ..Options::default() }).unwrap().into_space()
}

fn let_tasks_log_in(vault: &Vault, space: &Space) {
    vault.store("app", json!({"word": "hidden"}));
    vault.write("sys/auth/jwt-nomad", json!({"type": "jwt"}));
    let keys = format!("{}/.well-known/jwks.json", space.nomad.url);
    vault.write("auth/jwt-nomad/config", json!({"jwks_url": keys, "default_role": "app"}));
    let role =
        json!({"role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "sub", "token_policies": ["app"]});
    vault.write("auth/jwt-nomad/role/app", role);
}

#[test]
fn a_converted_task_sees_what_it_saw_before_through_a_sealed_vault_and_a_restart_of_the_engine() {
    Docker::isolated(|docker| {
        let (consul, vault) = (Consul::start().unwrap(), Vault::start().unwrap());
        let vault_url = format!("http://{}", vault.address);
        let with_vault = format!(
            "vault {{ enabled = true, address = {vault_url:?}, default_identity {{ aud = [\"vault.io\"], ttl = \"1h\" }} }}\n\
             client {{ options = {{ \"fingerprint.denylist\" = \"env_aws,env_gce,env_azure,env_digitalocean\" }} }}"
        );
        let space = node(docker, &consul, &with_vault);
        let_tasks_log_in(&vault, &space);
        consul.put_key("word", "plain");
        let move_to = |address: &str| consul.register("up", "a", address, 80, None);
        move_to("10.0.0.1");
        let (shapes, servers) = (shapes(), ["--consul-addr", &consul.address]);
        for shape in &shapes {
            space.run(&shape.job(shape.name), &[]);
            let flags: &[_] = match shape.name {
                "shared" => &["--image", "becalm:local", "--shared-secrets", "--", "--vault-addr", &vault_url],
                _ => &["--image", "becalm:local", "--"],
            };
            let said = space
                .run_converted(&shape.job(&format!("{}-after", shape.name)), &[flags, &servers, shape.flags].concat());
            assert_eq!(said.contains("moved to becalm"), shape.is_converted, "{}: {said}", shape.name);
            until(shape.name, || !seen(&space, shape.name).is_empty());
        }
        // One that was written by hand, with a block that Nomad can't render while Vault is sealed.
        let mixed = Shape { in_task: format!("vault {{}}\n{}", shapes[0].in_task), ..Shape::default() };
        let (mut mixed, _) =
            space.convert(&mixed.job("mixed"), &[&["--image", "becalm:local", "--"], &servers[..]].concat());
        let blocks = mixed["Job"]["TaskGroups"][0]["Tasks"][0]["Templates"].as_array_mut().unwrap();
        blocks.push(json!({"DestPath": "secrets/env", "Envvars": true, "EmbeddedTmpl": format!("B={SECRET}")}));
        space.api("POST", "/v1/jobs", mixed);

        let last = |job: &str| seen(&space, job).pop().unwrap_or_default();
        let compare = |address: &str| {
            for Shape { name, .. } in &shapes {
                until(&format!("{name} to see {address}"), || last(name).contains(address));
                until(&format!("{name} to see {} once converted", last(name)), || {
                    last(&format!("{name}-after")) == last(name)
                });
            }
        };
        compare("10.0.0.1");
        until("the hand-written job", || last("mixed") == "10.0.0.1/hidden/");
        vault.seal();
        move_to("10.0.0.2");
        compare("10.0.0.2");
        until("becalm to say why it waits", || space.log("mixed", "becalm-app", "stderr").contains("Vault is sealed"));
        assert_eq!(allocation(&space, "mixed")["TaskStates"]["app"]["Restarts"], 0);
        vault.unseal();
        until("the hand-written job to follow", || last("mixed") == "10.0.0.2/hidden/");
        for Shape { name, .. } in &shapes {
            assert_eq!(seen(&space, &format!("{name}-after")), seen(&space, name), "{name}");
        }

        // Nomad fails a task that it can't signal, so the upstream stays until all are back.
        let jobs: Vec<_> = shapes.iter().flat_map(|it| [it.name.to_owned(), format!("{}-after", it.name)]).collect();
        let lines_before: Vec<_> = jobs.iter().map(|job| seen(&space, job).len()).collect();
        docker.restart();
        for (job, lines) in jobs.iter().zip(lines_before) {
            until(&format!("{job} to start again"), || seen(&space, job).len() > lines);
        }
        move_to("10.0.0.3");
        compare("10.0.0.3");
        for Shape { name, .. } in &shapes {
            assert_eq!(space.allocations(&format!("{name}-after")).len(), 1, "{name}");
        }
    });
}

#[test]
fn the_docker_example_follows_its_backend_and_leaves_no_mount_behind() {
    if !has(&[PYTHON, NGINX]) {
        return;
    }
    Docker::isolated(|docker| {
        let consul = Consul::start().unwrap();
        let space = node(docker, &consul, "");
        // As much of the official image as the job uses.
        docker.import("web", &[Path::new(NGINX)], "[]");
        let context = tempfile::tempdir().unwrap();
        fs::write(context.path().join("nginx.conf"), nginx_config("include /etc/nginx/conf.d/*.conf;")).unwrap();
        let image = "FROM web:local\nCOPY nginx.conf /tmp/\nCMD [\"nginx\", \"-p/tmp\", \"-estderr\", \"-cnginx.conf\", \"-gdaemon off;\"]";
        fs::write(context.path().join("Dockerfile"), image).unwrap();
        assert!(docker.cli(["build", "-qt", "nginx:stable"]).arg(context.path()).output().unwrap().status.success());

        let said = space.run_converted(&example("docker"), &["--image", "becalm:local", "--strict"]);
        assert_eq!(said.matches("moved to becalm").count(), 2, "{said}");
        space.run(&example("backend"), &[("count", "1")]);
        until("the backend's page through the proxy", || {
            let port = &allocation(&space, "docker")["AllocatedResources"]["Shared"]["Ports"][0]["Value"];
            // The tests' own client calls from a loopback address, which Docker does not forward.
            let Ok(mut proxy) = TcpStream::connect(format!("{NODE_IP}:{port}")) else { return false };
            let mut page = String::new();
            let _ = proxy.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| proxy.read_to_string(&mut page));
            page.starts_with("HTTP/1.1 200")
        });

        let id = space.allocations("docker").remove(0);
        space.api("DELETE", "/v1/job/docker?purge=true", Value::Null);
        until("the allocation's mounts to go", || {
            space.nomad.http.put("/v1/system/gc", &Value::Null);
            !read(Path::new("/proc/self/mounts")).contains(&id)
        });
    });
}

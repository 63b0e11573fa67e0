//! A real Nomad, shared by the tests that run at the same time. Each works in a namespace of its own.
//!
//! ```ignore
//! let Some(space) = Space::shared() else { return };
//! let endpoint = Endpoint::new();
//! space.run(&idle_job("web", endpoint.port, &service("web", &check("up", "/")), ""), &[]);
//! let becalm = space.becalm(&folder, ["watch", "-t", "in.j2:out"]).start();
//! endpoint.fail(&["/"]);
//! ```

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::becalm::{Folder, Launch, PROGRAM, read};
use super::consul::write_certificates;
pub use super::nomad_job::{Endpoint, check, example, idle_job, in_pool, service};
use super::servers::{self, Daemon, Http, free_port};

/// May do anything, when ACLs are on.
const ROOT_TOKEN: &str = "b0f1a7c2-0000-4000-8000-000000000002";

/// Where a task of the `exec` driver finds becalm.
const CONFINED_PROGRAM: &str = "/bin/becalm";

#[derive(Clone, Default)]
pub struct Options {
    /// Runs no jobs, and needs no root.
    pub server_only: bool,
    pub acl: bool,
    /// Has the `exec` driver too, with a root that holds a shell and [`CONFINED_PROGRAM`].
    pub exec: bool,
    /// Serve only HTTPS, with the certificates of [`write_certificates`], and require one of the client.
    pub tls: bool,
    /// The address of a Consul to register services in.
    pub consul: Option<String>,
    /// More of the agent's config.
    pub settings: String,
}

/// One agent's process and files.
pub struct Agent {
    pub daemon: Daemon,
    command: Command,
    folder: TempDir,
    /// What a crash of the agent has left running, each with its start time.
    orphans: Vec<(Pid, Option<String>)>,
    pub(super) http_port: u16,
    pub(super) rpc_port: u16,
    pub(super) serf_port: u16,
}

impl Agent {
    /// `settings` come after those that keep an agent from looking for anything but its own files and ports.
    pub(super) fn start(flags: &[&str], settings: &str, consul: Option<&str>) -> Option<Self> {
        let mut command = Command::new(servers::program("nomad")?);
        let folder = tempfile::Builder::new().prefix("nomad-").tempdir().unwrap();
        let [http_port, rpc_port, serf_port] = [(); 3].map(|()| free_port());
        let nowhere = format!("unix://{}/no-consul.sock", folder.path().display());
        let (consul, unwanted) = consul.map_or((nowhere.as_str(), ",consul"), |address| (address, ""));
        let isolation = format!(
            r#"
            disable_update_check = true
            bind_addr = "127.0.0.1"
            advertise {{ http = "127.0.0.1", rpc = "127.0.0.1", serf = "127.0.0.1" }}
            ports {{ http = {http_port}, rpc = {rpc_port}, serf = {serf_port} }}
            client {{
              cpu_total_compute = 100000
              memory_total_mb = 100000
              network_interface = "lo"
              gc_disk_usage_threshold = 100
              options = {{
                "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault{unwanted}"
                "driver.allowlist" = "raw_exec"
              }}
            }}
            consul {{ address = "{consul}", auto_advertise = false, server_auto_join = false, client_auto_join = false }}
            plugin "raw_exec" {{ config {{ enabled = true }} }}
            "#
        );
        fs::write(folder.path().join("1.hcl"), isolation).unwrap();
        fs::write(folder.path().join("2.hcl"), settings).unwrap();
        write_certificates(&folder);
        command.args(["agent", "-log-level", "warn", "-config", "1.hcl", "-config", "2.hcl"]).args(flags);
        // The Docker plugin looks for its daemon even when the driver is not allowed.
        command.env("DOCKER_HOST", format!("unix://{}/no-docker.sock", folder.path().display()));
        command.arg("-data-dir").arg(folder.path().join("data")).current_dir(folder.path());
        Some(Self {
            daemon: Daemon::start(&mut command),
            command,
            folder,
            orphans: Vec::new(),
            http_port,
            rpc_port,
            serf_port,
        })
    }

    /// After a kill, starts it again on the same ports and data.
    pub fn respawn(&mut self) {
        self.daemon = Daemon::start(&mut self.command);
    }

    /// Kills the agent alone, so that its tasks and their logs go on.
    pub fn crash(&mut self) {
        self.orphans.extend(descendants(self.daemon.pid()).into_iter().map(|pid| (pid, start_time(pid))));
        self.daemon.signal(Signal::SIGKILL);
    }

    /// A file in its folder, such as `ca.pem`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Agent {
    /// Lets it stop its tasks, and takes away those that it leaves running, and the mounts in their folders.
    fn drop(&mut self) {
        if Path::new(&format!("/proc/{}", self.daemon.pid())).exists() {
            self.daemon.signal(Signal::SIGCONT);
        }
        let started = descendants(self.daemon.pid());
        self.daemon.stop(Signal::SIGINT);
        // An id may have passed to another process, but none of those works in this folder.
        let works_here =
            |pid: &Pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.starts_with(&self.folder));
        let orphans = self.orphans.iter().filter(|(pid, time)| start_time(*pid) == *time).map(|(pid, _)| *pid);
        for pid in started.into_iter().filter(works_here).chain(orphans) {
            let _ = kill(pid, Signal::SIGKILL);
        }
        let mounts = read(Path::new("/proc/self/mounts"));
        let places = mounts.lines().filter_map(|line| line.split(' ').nth(1));
        for place in places.filter(|place| Path::new(place).starts_with(self.folder.path())) {
            let _ = Command::new("umount").args(["--lazy", place]).status();
        }
    }
}

/// The files of a root with a shell, `sleep` and becalm, and where each goes. Nomad's usual root takes minutes to copy.
fn small_root() -> BTreeMap<PathBuf, String> {
    let programs = [("/bin/sh", "/bin/sh"), ("/bin/sleep", "/bin/sleep"), (PROGRAM, CONFINED_PROGRAM)];
    let needs = Command::new("ldd").args(programs.map(|(path, _)| path)).output().unwrap().stdout;
    let needs = String::from_utf8(needs).unwrap();
    let libraries = needs.split_whitespace().filter(|word| word.starts_with('/') && !word.ends_with(':'));
    let files = libraries.chain(["/etc/passwd"]).map(|path| (path, path)).chain(programs);
    files.map(|(from, to)| (fs::canonicalize(from).unwrap(), to.to_owned())).collect()
}

fn start_time(pid: Pid) -> Option<String> {
    Some(read(Path::new(&format!("/proc/{pid}/stat"))).rsplit_once(") ")?.1.split(' ').nth(19)?.to_owned())
}

fn descendants(pid: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads.map(|thread| read(&thread.path().join("children"))).collect();
    let children = children.split_whitespace().filter_map(|id| id.parse().ok()).map(Pid::from_raw);
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

pub struct Nomad {
    pub agent: Agent,
    pub http: Http,
    pub url: String,
    options: Options,
}

impl Nomad {
    /// Nothing if the test must be skipped.
    pub fn with(options: Options) -> Option<Self> {
        if !options.server_only && !geteuid().is_root() {
            servers::skip("a Nomad client needs root");
            return None;
        }
        // A node that a test freezes must stay registered.
        let mut settings = format!("server {{ heartbeat_grace = \"10m\" }}\nacl {{ enabled = {} }}\n", options.acl);
        if options.tls {
            settings += r#"tls {
              http = true, verify_https_client = true
              ca_file = "ca.pem", cert_file = "server.pem", key_file = "server.key"
            }"#;
        }
        if options.exec {
            let files: String = small_root().iter().map(|(from, to)| format!("{from:?} = {to:?}\n")).collect();
            settings +=
                &format!("client {{\noptions = {{ \"driver.allowlist\" = \"exec\" }}\nchroot_env {{\n{files}}}\n}}\n");
        }
        settings += &options.settings;
        let flags: &[_] = if options.server_only { &["-server", "-bootstrap-expect", "1"] } else { &["-dev"] };
        Some(Self::through(Agent::start(flags, &settings, options.consul.as_deref())?, options))
    }

    pub(super) fn through(agent: Agent, options: Options) -> Self {
        let address = format!("127.0.0.1:{}", agent.http_port);
        let http = Http::new(&address);
        let http = if options.acl { http.header("X-Nomad-Token", ROOT_TOKEN) } else { http };
        let url = format!("{}://{address}", if options.tls { "https" } else { "http" });
        let mut nomad = Self { agent, http, url, options };
        nomad.until_ready();
        nomad
    }

    fn until_ready(&mut self) {
        let Self { agent: Agent { daemon, http_port, .. }, http, options, .. } = self;
        if options.tls {
            return daemon.until("Nomad to listen", || TcpStream::connect(("127.0.0.1", *http_port)).is_ok());
        }
        daemon.until("Nomad to have a leader", || http.answers("/v1/status/leader", "127.0.0.1"));
        if options.acl {
            http.put("/v1/acl/bootstrap", &json!({"BootstrapSecret": ROOT_TOKEN}));
        }
        daemon.until("Nomad to have its keys", || http.answers("/.well-known/jwks.json", "kid"));
        if !options.server_only {
            daemon.until("the node to be ready", || http.answers("/v1/nodes", "\"Status\":\"ready\""));
        }
    }

    /// Kills a server, and starts it again on the same ports without its data.
    pub fn restart_empty(&mut self) {
        self.agent.daemon.kill();
        fs::remove_dir_all(self.agent.path("data")).unwrap();
        self.agent.respawn();
        self.until_ready();
    }

    /// Adds a node, in a pool of its own that [`in_pool`] puts a job in. It ends its tasks when it is dropped.
    pub fn join_node(&self, pool: &str) -> Agent {
        let settings = format!(
            "leave_on_interrupt = true\nclient {{\nnode_pool = \"{pool}\"\nservers = [\"127.0.0.1:{}\"]\n\
             drain_on_shutdown {{ deadline = \"10s\", force = true }}\n}}",
            self.agent.rpc_port
        );
        let settings = format!("{settings}\nacl {{ enabled = {} }}", self.options.acl);
        let mut node = Agent::start(&["-client"], &settings, None).unwrap();
        node.daemon.until("the node to join", || self.http.answers("/v1/node/pools", pool));
        node
    }

    /// Runs a line of shell as an operator who has Nomad's own program and every right.
    pub fn shell(&self, line: &str) {
        let programs = Path::new(self.agent.command.get_program()).parent().unwrap();
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).env_clear().env("PATH", programs).env("CHECKPOINT_DISABLE", "1");
        let output = shell.env("NOMAD_ADDR", &self.url).env("NOMAD_TOKEN", ROOT_TOKEN).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }

    /// Runs the commands that the agent's guard prints when it lacks its rights, and gives the token that they make.
    pub fn token_for_guard(&self, said: &str) -> String {
        self.shell(said.lines().find(|line| line.contains("acl policy apply")).unwrap());
        let token = self.http.put("/v1/acl/token", &json!({"Type": "client", "Policies": ["becalm-agent"]}));
        token["SecretID"].as_str().unwrap().to_owned()
    }

    /// How many connections a process has open to the agent.
    pub fn connections_of(&self, pid: Pid) -> usize {
        let links =
            fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|fd| fs::read_link(fd.ok()?.path()).ok());
        let links: Vec<_> = links.collect();
        let is_its = |fields: &Vec<&str>| {
            fields[2].ends_with(&format!(":{:04X}", self.agent.http_port))
                && links.contains(&format!("socket:[{}]", fields[9]).into())
        };
        read(Path::new("/proc/net/tcp")).lines().map(|line| line.split_whitespace().collect()).filter(is_its).count()
    }

    pub fn into_space(self) -> Space {
        Space::new(Arc::new(self))
    }
}

/// A namespace. Its jobs are stopped when it is dropped.
pub struct Space {
    pub nomad: Arc<Nomad>,
    pub name: String,
}

impl Space {
    /// In a Nomad with a node and without ACLs, which runs as long as any test uses it.
    pub fn shared() -> Option<Self> {
        static SHARED: Mutex<Weak<Nomad>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let nomad = shared.upgrade().or_else(|| Nomad::with(Options::default()).map(Arc::new))?;
        *shared = Arc::downgrade(&nomad);
        Some(Self::new(nomad))
    }

    pub fn new(nomad: Arc<Nomad>) -> Self {
        let name = format!("test-{:08x}", fastrand::u32(..));
        nomad.http.put(&format!("/v1/namespace/{name}"), &json!({"Name": name}));
        Self { nomad, name }
    }

    fn scoped(&self, path: &str) -> String {
        format!("{path}{}namespace={}", if path.contains('?') { '&' } else { '?' }, self.name)
    }

    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: Value) -> Value {
        self.nomad.http.json(method, &self.scoped(path), &body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.api("GET", path, Value::Null)
    }

    /// A becalm outside any job, which reads this namespace.
    pub fn becalm(&self, folder: &Folder, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Launch {
        folder.becalm(args).env("NOMAD_ADDR", &self.nomad.url).env("NOMAD_NAMESPACE", &self.name)
    }

    /// Submits a job file with values for its variables.
    #[track_caller]
    pub fn run(&self, job: &str, variables: &[(&str, &str)]) {
        let variables: String = variables.iter().map(|(name, value)| format!("{name} = {value:?}\n")).collect();
        let mut job = self.api("POST", "/v1/jobs/parse", json!({"JobHCL": job, "Variables": variables}));
        job["Namespace"] = json!(self.name);
        self.api("POST", "/v1/jobs", json!({"Job": job}));
    }

    /// Like `run`, for a job with the variable `becalm`.
    #[track_caller]
    pub fn run_becalm(&self, job: &str, variables: &[(&str, &str)]) {
        self.run(job, &[variables, &[("becalm", PROGRAM)]].concat());
    }

    /// What `nomad convert` prints for a job file, and what it says. Without an image, the program is the one under test.
    #[track_caller]
    pub fn convert(&self, job: &str, flags: &[&str]) -> (Value, String) {
        let folder = Folder::new();
        folder.write("job.hcl", job.replacen("\ngroup ", &format!("\nnamespace = {:?}\ngroup ", self.name), 1));
        let program = if self.nomad.options.exec { CONFINED_PROGRAM } else { PROGRAM };
        let binary = ["--binary", program].into_iter().filter(|_| !flags.contains(&"--image"));
        let launch = folder.becalm(["nomad", "convert", "job.hcl"]).args(binary).args(flags);
        let programs = Path::new(self.nomad.agent.command.get_program()).parent().unwrap();
        let result = launch.env("PATH", programs).finish().expect_status(0);
        (serde_json::from_str(&result.stdout).unwrap(), result.stderr)
    }

    /// Converts a job file and submits it. Returns what `nomad convert` said.
    #[track_caller]
    pub fn run_converted(&self, job: &str, flags: &[&str]) -> String {
        let (job, said) = self.convert(job, flags);
        self.api("POST", "/v1/jobs", job);
        said
    }

    pub fn stop(&self, job: &str) {
        self.api("DELETE", &format!("/v1/job/{job}"), Value::Null);
    }

    pub fn set_variable(&self, path: &str, items: Value) {
        self.api("PUT", &format!("/v1/var/{path}"), json!({"Items": items}));
    }

    /// The ids of a job's allocations, oldest first.
    pub fn allocations(&self, job: &str) -> Vec<String> {
        let mut list = self.get(&format!("/v1/job/{job}/allocations")).as_array().unwrap().clone();
        list.sort_by_key(|allocation| allocation["CreateIndex"].as_u64());
        list.iter().map(|allocation| allocation["ID"].as_str().unwrap().to_owned()).collect()
    }

    /// Whether the first allocation of a job has a check with this status.
    pub fn has_check(&self, job: &str, status: &str) -> bool {
        let path = |id| self.scoped(&format!("/v1/client/allocation/{id}/checks"));
        let wanted = format!("\"Status\":\"{status}\"");
        self.allocations(job).first().is_some_and(|id| self.nomad.http.answers(&path(id), &wanted))
    }

    /// A path in the folder of a job's first allocation, once it has one.
    pub fn path(&self, job: &str, name: &str) -> Option<PathBuf> {
        Some(self.nomad.agent.path("data/alloc").join(self.allocations(job).first()?).join(name))
    }

    /// Empty while there is no such file.
    pub fn read(&self, job: &str, name: &str) -> String {
        self.path(job, name).map(|path| read(&path)).unwrap_or_default()
    }

    /// `stream` is `stdout` or `stderr`.
    pub fn log(&self, job: &str, task: &str, stream: &str) -> String {
        self.read(job, &format!("alloc/logs/{task}.{stream}.0"))
    }
}

impl Drop for Space {
    /// Nothing here may panic, as the test may be failing already.
    fn drop(&mut self) {
        let list = |path| {
            let (_, body) = self.nomad.http.send("GET", &self.scoped(path), b"").unwrap_or_default();
            let list: Vec<Value> = serde_json::from_slice(&body).unwrap_or_default();
            list.into_iter().filter_map(|entry| Some(entry["ID"].as_str()?.to_owned()))
        };
        for allocation in list("/v1/allocations").filter(|_| std::thread::panicking()) {
            let logs = self.nomad.agent.path("data/alloc").join(allocation).join("alloc/logs");
            for log in fs::read_dir(logs).into_iter().flatten().flatten().map(|entry| entry.path()) {
                if log.is_file() && !read(&log).is_empty() {
                    eprintln!("--- {}\n{}", log.display(), read(&log).lines().take(30).collect::<Vec<_>>().join("\n"));
                }
            }
        }
        for job in list("/v1/jobs") {
            let _ = self.nomad.http.send("DELETE", &self.scoped(&format!("/v1/job/{job}?no_shutdown_delay=true")), b"");
        }
    }
}

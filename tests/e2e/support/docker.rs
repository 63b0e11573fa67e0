//! A private Docker engine, for a test that runs in network, mount and process namespaces of its own. Its images are
//! made from this host's files, as nothing can be pulled.
//!
//! ```ignore
//! Docker::isolated(|docker| {
//!     let nomad = Nomad::with(Options { settings: docker.nomad_settings(), ..Options::default() });
//! });
//! ```

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use nix::sys::signal::Signal;

use super::becalm::PROGRAM;
use super::servers::{self, Daemon};

/// The node's address, which exists only in the test's namespace.
pub const NODE_IP: &str = "10.213.0.1";
/// Set in the copy of the test program that runs in the namespaces.
const INSIDE: &str = "BECALM_TEST_ISOLATED";
const PACKAGES: &str = "docker.io containerd runc tini busybox-static containernetworking-plugins";

pub struct Docker {
    /// Where Debian's packages are unpacked.
    programs: PathBuf,
    folder: PathBuf,
    command: Command,
    daemon: Daemon,
}

impl Docker {
    /// Runs the calling test again in namespaces of its own, and there calls `test`. All that it starts ends with it.
    pub fn isolated(test: impl FnOnce(&mut Self)) {
        let has_programs = ["consul", "nomad", "vault"].iter().all(|name| servers::program(name).is_some());
        let Some(programs) = unpacked().filter(|_| has_programs) else { return };
        if env::var_os(INSIDE).is_some() {
            return test(&mut Self::start(programs));
        }
        let folder = tempfile::Builder::new().prefix("node-").tempdir().unwrap();
        let path = env::var("PATH").unwrap_or_default();
        let mut again = Command::new("unshare");
        // The shell is the first process there, and reaps the orphans.
        again.args(["--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", "\"$@\"; exit $?", "sh"]);
        again.arg(env::current_exe().unwrap()).args(["--exact", "--nocapture", thread::current().name().unwrap()]);
        again.env("PATH", format!("{0}/usr/sbin:{0}/usr/bin:{path}:/usr/sbin:/sbin", programs.display()));
        let output = again.env(INSIDE, "1").env("TMPDIR", folder.path()).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
        eprintln!("{said}");
    }

    fn start(programs: PathBuf) -> Self {
        let folder = env::temp_dir();
        // Docker must see the network namespaces that Nomad mounts.
        shell(&format!(
            "ip link set lo up; mount -t tmpfs tmpfs /run; mkdir -p /var/lib/cni; mount -t tmpfs tmpfs /var/lib/cni
             mount --make-rshared /
             ip link add node0 type bridge; ip address add {NODE_IP}/24 dev node0; ip link set node0 up"
        ));
        fs::write(folder.join("docker.json"), "{}").unwrap();
        let mut command = Command::new("dockerd");
        command.args(["--exec-root", "/run/docker", "--pidfile", "/run/docker.pid", "--host"]).arg(host(&folder));
        command.arg("--config-file").arg(folder.join("docker.json")).arg("--data-root").arg(folder.join("docker"));
        let mut docker = Self { daemon: Daemon::start(&mut command), programs, folder, command };
        docker.until_up();
        docker.import("busybox", &[], "[]");
        docker.import("pause", &[], r#"["sleep", "2147483647"]"#);
        docker
    }

    /// Stops the engine and its containers, and starts it again a moment later.
    pub fn restart(&mut self) {
        self.daemon.stop(Signal::SIGTERM);
        thread::sleep(std::time::Duration::from_secs(2));
        self.daemon = Daemon::start(&mut self.command);
        self.until_up();
    }

    /// Builds `becalm:local` from the example, on a base that has the libraries of the program under test.
    pub fn build_becalm(&self) {
        self.import("base", &[Path::new(PROGRAM)], "[]");
        let context = self.folder.join("context");
        shell(&format!(
            "mkdir {0}; cd {0}; cp {PROGRAM} {1}/examples/image/Dockerfile .; touch ca-certificates.crt
             docker -H {2} build -q --build-arg BASE=base:local -t becalm:local .",
            context.display(),
            env!("CARGO_MANIFEST_DIR"),
            host(&self.folder)
        ));
    }

    fn until_up(&mut self) {
        let mut info = self.cli(["info"]);
        self.daemon.until("Docker to answer", || info.output().is_ok_and(|output| output.status.success()));
    }

    pub fn cli<const N: usize>(&self, args: [&str; N]) -> Command {
        let mut command = Command::new("docker");
        command.args(args).env("DOCKER_HOST", host(&self.folder)).env("DOCKER_CONFIG", self.folder.join("cli"));
        command
    }

    /// Makes `name:local` from busybox and these programs of the host, which go in `/usr/bin`.
    pub fn import(&self, name: &str, programs: &[&Path], entry_point: &str) {
        let (root, busybox) = (self.folder.join(format!("image-{name}")), self.programs.join("bin/busybox"));
        let programs: Vec<_> = programs.iter().map(|path| path.to_str().unwrap()).collect();
        shell(&format!(
            "mkdir {root}; cd {root}; mkdir -p bin etc tmp usr/bin; chmod 1777 tmp; cp {busybox} bin
             chroot . /bin/busybox --install -s /bin; echo root:x:0:0::/:/bin/sh >etc/passwd; echo root:x:0: >etc/group
             for program in {programs}; do
               cp $program usr/bin; ldd $program | grep -o '/[^ ]*' | xargs cp --parents -Lt .
             done
             tar -c . | docker -H {host} import -c 'ENV PATH=/usr/local/bin:/usr/bin:/bin' -c 'ENTRYPOINT {entry_point}' - {name}:local",
            root = root.display(),
            busybox = busybox.display(),
            programs = programs.join(" "),
            host = host(&self.folder),
        ));
    }

    /// What lets a Nomad agent run containers here.
    pub fn nomad_settings(&self) -> String {
        format!(
            r#"client {{
                 network_interface = "node0"
                 cni_path = "{}/usr/lib/cni"
                 options = {{ "driver.allowlist" = "docker,raw_exec" }}
               }}
               plugin "docker" {{
                 config {{
                   endpoint = "{}"
                   infra_image = "pause:local"
                   gc {{ image = false }}
                   volumes {{ enabled = true }}
                 }}
               }}
            "#,
            self.programs.display(),
            host(&self.folder)
        )
    }
}

fn host(folder: &Path) -> String {
    format!("unix://{}/docker.sock", folder.display())
}

#[track_caller]
fn shell(script: &str) {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
}

/// Debian's packages are unpacked and not installed, so that no system service starts.
fn unpacked() -> Option<PathBuf> {
    let lacks =
        |program: &str| Command::new(program).arg("-V").env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").output().is_err();
    if !servers::is_root() {
        return None;
    } else if let Some(program) = ["unshare", "ip", "iptables", "dpkg"].into_iter().find(|program| lacks(program)) {
        servers::skip(&format!("a private Docker engine needs {program}"));
        return None;
    }
    let folder = servers::cache_folder()?.join("hashi-dev-servers-engine");
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let script = format!(
        "test -e done && exit; apt-get download -qq {PACKAGES} || {{ apt-get update -qq; apt-get download -qq {PACKAGES}; }}
         for package in *.deb; do dpkg -x $package .; rm $package; done; touch done"
    );
    let output = Command::new("sh").args(["-ec", &script]).current_dir(&folder).output().unwrap();
    if !output.status.success() {
        servers::skip(&format!("Docker's packages can't be had: {}", String::from_utf8_lossy(&output.stderr)));
    }
    output.status.success().then_some(folder)
}

//! Rolling restarts across five replicas, on a real Consul and a real Nomad.

use crate::support::becalm::{Becalm, Folder, until};
use crate::support::consul::Consul;
use crate::support::nomad::{Nomad, Options};

const REPLICAS: usize = 5;
/// Notes in one file, shared by all, when it goes down and when it is ready. The value `bad` never gets ready.
const TASK: &str = r#"
trap 'rm -f ready.$N; echo "down $N" >>events; exit 0' TERM
sleep 0.2
[ "$VALUE" = bad ] || { echo "up $N $VALUE" >>events; touch ready.$N; }
while :; do sleep 1 & wait; done"#;

/// Replicas that read one data file, so that only their slots depend on the server.
struct Fleet {
    folder: Folder,
    replicas: Vec<Becalm>,
}

impl Fleet {
    fn start(lock: &str, slots: usize, (variable, address): (&str, &str)) -> Self {
        let folder = Folder::new();
        folder.write("app.env.j2", "VALUE={{ key('value') }}\n").set_value("0");
        let replica = |n: usize| {
            let flags = ["--restart-lock", lock, "--max-parallel", &slots.to_string(), "--ready", "test -e ready.$N"];
            let launch = folder.becalm(["run", "--data", "data.json", "-e", "app.env.j2", "--settle", "0"]).args(flags);
            let launch = launch.args(["--listen", &format!("./{n}.sock")]);
            launch.env(variable, address).env("N", n.to_string()).shell_task(TASK).start()
        };
        let fleet = Self { replicas: (0..REPLICAS).map(replica).collect(), folder };
        fleet.until_on("0", REPLICAS);
        fleet
    }

    fn until_on(&self, value: &str, count: usize) {
        let on_it = || self.folder.lines("events").iter().filter(|line| line.split(' ').nth(2) == Some(value)).count();
        self.replicas[0].until(&format!("{count} replicas on {value}"), || on_it() == count);
    }

    /// The replicas that are down now, and the most that ever were at once. One that was `killed` stops counting when
    /// the next goes down.
    fn down(&self, killed: Option<usize>) -> (Vec<usize>, usize) {
        let (mut down, mut most) = (Vec::new(), 0);
        for line in self.folder.lines("events") {
            let replica: usize = line.split(' ').nth(1).unwrap().parse().unwrap();
            down.retain(|other| *other != replica && Some(*other) != killed);
            down.extend(line.starts_with("down").then_some(replica));
            most = most.max(down.len());
        }
        (down, most)
    }

    /// Waits until the bad value has stopped at `count` replicas, with all the others queueing behind them.
    fn until_stuck(&self, count: usize) -> Vec<usize> {
        let asked = self
            .replicas
            .iter()
            .map(|it| it.stderr().matches("waiting for a restart slot").count())
            .collect::<Vec<_>>();
        self.folder.set_value("bad");
        for (replica, before) in self.replicas.iter().zip(asked) {
            replica.until("a request for a slot", || {
                replica.stderr().matches("waiting for a restart slot").count() > before
            });
        }
        until("the first replicas to go down", || self.down(None).0.len() >= count);
        self.down(None).0
    }

    fn rolls_one_at_a_time_past_a_killed_holder(mut self) {
        self.folder.set_value("1");
        self.until_on("1", REPLICAS);
        for replica in &self.replicas {
            replica.until_logged("giving back the restart slot");
        }
        let holder = self.until_stuck(1)[0];
        self.replicas[holder].until_logged("keeps its restart slot: `test -e ready.$N` exited with status 1");
        let status = self.folder.becalm(["status", "--listen", &format!("./{holder}.sock")]).finish().expect_status(0);
        assert!(status.stdout.contains("restart slot held, as the ready command exited with status 1"));
        self.replicas[(holder + 1) % REPLICAS].until_logged(&format!(" pid {}\"", self.replicas[holder].pid()));
        assert_eq!(self.down(None), (vec![holder], 1));
        self.replicas.remove(holder).kill();
        self.folder.set_value("2");
        self.until_on("2", REPLICAS - 1);
        assert_eq!(self.down(Some(holder)), (Vec::new(), 1));
    }
}

#[test]
fn replicas_restart_one_at_a_time_through_consul_even_if_the_holder_is_killed() {
    let Some(consul) = Consul::start() else { return };
    Fleet::start("consul:app/restart", 1, ("CONSUL_HTTP_ADDR", &consul.address))
        .rolls_one_at_a_time_past_a_killed_holder();
}

#[test]
fn replicas_restart_one_at_a_time_through_nomad_even_if_the_holder_is_killed() {
    let Some(nomad) = Nomad::with(Options { server_only: true, ..Options::default() }) else { return };
    Fleet::start("nomad:app/restart", 1, ("NOMAD_ADDR", &nomad.url)).rolls_one_at_a_time_past_a_killed_holder();
}

#[test]
fn a_bad_value_stops_at_max_parallel_and_a_newer_one_moves_things_on() {
    let Some(consul) = Consul::start() else { return };
    let fleet = Fleet::start("consul:app/restart", 2, ("CONSUL_HTTP_ADDR", &consul.address));
    assert_eq!(fleet.until_stuck(2).len(), 2);
    fleet.folder.set_value("2");
    fleet.until_on("2", REPLICAS);
    assert_eq!(fleet.down(None), (Vec::new(), 2));
}

#[test]
fn while_the_server_is_down_tasks_start_but_none_is_restarted() {
    let Some(mut consul) = Consul::start() else { return };
    consul.daemon.kill();
    let fleet = Fleet::start("consul:app/restart", 1, ("CONSUL_HTTP_ADDR", &consul.address));
    fleet.folder.set_value("1");
    fleet.replicas.iter().for_each(|replica| replica.until_logged("the task is not restarted"));
    assert_eq!(fleet.down(None).1, 0);
    consul.restart();
    fleet.until_on("1", REPLICAS);
    assert_eq!(fleet.down(None).1, 1);
}

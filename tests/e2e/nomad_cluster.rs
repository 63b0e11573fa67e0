//! A Nomad cluster that loses its leader, and then its quorum.

use serde_json::json;

use crate::support::becalm::{Folder, until};
use crate::support::nomad::{Endpoint, Space, check, idle_job, service};
use crate::support::nomad_cluster::Cluster;

const STEADY: &str =
    "STEADY={{ nomad_service('web') | map(attribute='port') | join }}/{{ nomad_var('steady', default={'v': ''}).v }}\n";

fn until_set(space: &Space, path: &str, value: &str) {
    let (path, body) = (format!("/v1/var/{path}?namespace={}", space.name), json!({"Items": {"v": value}}).to_string());
    space.nomad.http.until_put(&path, &body);
}

#[test]
fn the_loss_of_the_leader_or_the_quorum_restarts_nothing_and_loses_no_change() {
    let Some(mut cluster) = Cluster::start() else { return };
    let (folder, endpoint) = (Folder::new(), Endpoint::new());
    cluster.space.run(&idle_job("web", endpoint.port, &service("web", &check("up", "/")), ""), &[]);
    until_set(&cluster.space, "steady", "same");
    until_set(&cluster.space, "step", "0");
    until("the check to pass", || cluster.space.has_check("web", "success"));
    folder.write("app.env.j2", STEADY).write("step.j2", "{{ nomad_var('step').v }}");
    // With no hold, an instance that was wrongly dropped costs a restart.
    let flags = ["run", "-e", "app.env.j2", "-t", "step.j2:step", "--on-change", "none", "--hold", "0"];
    let becalm = cluster.space.becalm(&folder, flags).recorder().start();
    becalm.until_starts(1);

    let lost = cluster.kill_leader();
    until_set(&cluster.space, "step", "1");
    becalm.until_file("step", "1");

    let also_lost = cluster.kill_leader();
    let checks_so_far = endpoint.requests();
    until("the outage to outlast the patience with a node", || endpoint.requests() > checks_so_far + 25);
    [lost, also_lost].into_iter().for_each(|server| cluster.servers[server].respawn());
    until_set(&cluster.space, "step", "2");
    becalm.until_file("step", "2");

    endpoint.fail(&["/"]);
    becalm.until_starts(2);
    assert_eq!(becalm.saw("STEADY"), [format!("{}/same", endpoint.port), "/same".to_owned()]);
}

//! A faulty proxy in front of a real Nomad and a real Vault. Consul's are in `consul_faults`.

use std::thread;

use serde_json::json;

use crate::support::becalm::{Folder, Launch};
use crate::support::nomad::{Nomad, Options};
use crate::support::proxy::{Fault, Proxy};
use crate::support::vault::Vault;

/// `lookup` reads the item `NAME`, or gives `lost`. `store` sets an item, and `connect` points a becalm at an address.
fn endure(
    server: &str,
    lookup: &str,
    store: impl Fn(&str, &str) + Sync,
    connect: impl Fn(Launch, String) -> Launch + Sync,
) {
    let faults =
        [Fault::Reset, Fault::Cut, Fault::Hang, Fault::Garble, Fault::Flood, Fault::Status(429), Fault::Status(502)];
    thread::scope(|scope| {
        for (number, fault) in faults.into_iter().enumerate() {
            let (store, connect, name) = (&store, &connect, format!("item{number}"));
            scope.spawn(move || {
                store(&name, "before");
                let (folder, proxy) = (Folder::new(), Proxy::to(server.trim_start_matches("http://")));
                folder.write("t.j2", lookup.replace("NAME", &name));
                let flags = ["watch", "-t", "t.j2:out", "--settle", "0", "--no-damping", "--command", "cat out >>seen"];
                let mut becalm = connect(folder.becalm(flags), format!("http://{}", proxy.address)).start();
                becalm.until_file("seen", "before");
                proxy.set(fault);
                proxy.hang_up();
                becalm.until_logged("the last answer stands");
                store(&name, "after");
                proxy.set(Fault::None);
                becalm.stop_at_file("seen", "beforeafter");
            });
        }
    });
}

#[test]
fn no_fault_before_nomad_counts_as_absence_and_the_change_arrives_after_it() {
    let Some(nomad) = Nomad::with(Options { server_only: true, ..Options::default() }) else { return };
    let (http, lookup) = (&nomad.http, "{{ nomad_var('NAME', default={'v': 'lost'}).v }}");
    let store = |name: &str, value: &str| _ = http.put(&format!("/v1/var/{name}"), &json!({"Items": {"v": value}}));
    endure(&nomad.url, lookup, store, |launch, address| launch.env("NOMAD_ADDR", address));
}

#[test]
fn no_fault_before_vault_counts_as_absence_and_the_change_arrives_after_it() {
    let Some(vault) = Vault::start() else { return };
    let (token, lookup) = (vault.token(json!({})), "{{ secret('secret/NAME', default={'v': 'lost'}).v }}");
    let connect = |launch: Launch, address| {
        launch.args(["--vault-poll", "200ms"]).env("VAULT_ADDR", address).env("VAULT_TOKEN", &token)
    };
    endure(&vault.address, lookup, |name, value| vault.store(name, json!({"v": value})), connect);
}

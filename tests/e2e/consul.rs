//! What templates read from a real Consul.

use serde_json::json;

use crate::support::becalm::{Becalm, Folder, Launch, until};
use crate::support::consul::{Consul, Options};

/// Lists the ids of the passing instances of `web`.
pub const WEB: &str = "{% for each in service('web') %}{{ each.id }} {% endfor %}";

/// A becalm that keeps `out` current from a Jinja template, with no settle window.
pub fn watching(address: &str, template: &str) -> Launch {
    let folder = Folder::new();
    folder.write("in.j2", template);
    folder.becalm(["watch", "--settle", "0", "-t", "in.j2:out"]).env("CONSUL_HTTP_ADDR", address)
}

/// Like [`watching`], started, and showing every answer as it comes.
pub fn undamped(address: &str, template: &str) -> Becalm {
    watching(address, template).args(["--no-damping"]).start()
}

/// A becalm that prints a Jinja template once.
pub fn rendering(address: &str, template: &str) -> Launch {
    let folder = Folder::new();
    folder.write("in.j2", template);
    folder.becalm(["render", "-t", "in.j2"]).env("CONSUL_HTTP_ADDR", address)
}

#[track_caller]
pub fn render(address: &str, template: &str) -> String {
    rendering(address, template).finish().expect_status(0).stdout
}

#[test]
fn a_service_follows_registrations_health_and_maintenance() {
    let Some(consul) = Consul::start() else { return };
    let template = "{% for each in service('WEB', status='any') %}{{ each.endpoint }}={{ each.status }} {% endfor %}";
    let mut becalm = undamped(&consul.address, template);
    becalm.until_file("out", "");
    consul.register("web", "b", "fd00::2", 81, Some("passing"));
    consul.register("web", "a", "", 80, None);
    becalm.until_file("out", "127.0.0.1:80=passing [fd00::2]:81=passing ");
    consul.set_check("b", "warning");
    consul.set_maintenance("a", true);
    becalm.until_file("out", "127.0.0.1:80=maintenance [fd00::2]:81=warning ");
    consul.deregister("a");
    consul.http.put("/v1/agent/maintenance?enable=true", &json!(null));
    becalm.until_file("out", "[fd00::2]:81=maintenance ");
    assert_eq!(becalm.stop(), 0);
    assert!(!becalm.stderr().contains("WARN"), "{}", becalm.stderr());
}

#[test]
fn lists_have_a_stable_order_and_tags_select() {
    let Some(consul) = Consul::start() else { return };
    for (node, id, tags) in [("n2", "a", ["z", "Blue"]), ("n1", "c", ["z", "red"]), ("n1", "b", ["y", "blue"])] {
        let service = json!({"ID": id, "Service": "web", "Tags": tags, "Meta": {"v": id}});
        consul.http.put("/v1/catalog/register", &json!({"Node": node, "Address": "10.0.0.1", "Service": service}));
    }
    let template = "{% for each in service('web') %}{{ each.node }}/{{ each.meta.v }}:{{ each.tags | join('+') }} {% endfor %}\n\
                    {% for each in service('web', tag='blue') %}{{ each.id }} {% endfor %}\n\
                    {% for each in services() %}{{ each.name }}:{{ each.tags | join('+') }} {% endfor %}\n\
                    {% for each in nodes() %}{{ each.name }} {% endfor %}";
    let words = "n1/b:blue+y n1/c:red+z n2/a:Blue+z b a consul: web:Blue+blue+red+y+z dev n1 n2";
    assert_eq!(render(&consul.address, template).split_whitespace().collect::<Vec<_>>().join(" "), words);
}

#[test]
fn near_keeps_the_order_of_distance() {
    let Some(consul) = Consul::start() else { return };
    for (node, place) in [("a", 0.001), ("b", 0.02), ("c", 0.03)] {
        let service = json!({"ID": node, "Service": "web"});
        consul.http.put("/v1/catalog/register", &json!({"Node": node, "Address": "10.0.0.1", "Service": service}));
        let coordinate = json!({"Vec": [place, 0, 0, 0, 0, 0, 0, 0], "Error": 0.1, "Height": 0.000_01});
        consul.http.put("/v1/coordinate/update", &json!({"Node": node, "Coord": coordinate}));
    }
    until("the coordinates to be stored", || consul.http.answers("/v1/coordinate/nodes", "\"c\""));
    assert_eq!(render(&consul.address, &WEB.replace("'web'", "'web', near='c'")), "c b a ");
}

#[test]
fn another_datacenter_is_read_and_an_unknown_one_is_named() {
    let Some(near) = Consul::start() else { return };
    let config = json!({"datacenter": "dc2", "retry_join_wan": [near.serf_addresses[1]]});
    let Some(far) = Consul::with(Options { config, ..Options::default() }) else { return };
    near.register("web", "near", "10.0.0.1", 80, None);
    far.register("web", "far", "10.0.0.2", 80, None);
    let becalm = undamped(&near.address, &[WEB, &WEB.replace("'web'", "'web', dc='dc2'")].concat());
    becalm.until_file("out", "near far ");
    far.deregister("far");
    becalm.until_file("out", "near ");
    undamped(&near.address, "{{ key('a', dc='dc3') }}").until_logged("No path to datacenter");
}

#[test]
fn a_key_is_followed_from_absent_through_empty_to_gone() {
    let Some(consul) = Consul::start() else { return };
    let becalm = undamped(&consul.address, "[{{ key('odd key/a?b#c%41é', default='none') }}]");
    let path = "odd%20key/a%3Fb%23c%2541%C3%A9";
    becalm.until_file("out", "[none]");
    for value in ["one", "", "two\nlines"] {
        consul.put_key(path, value);
        becalm.until_file("out", &format!("[{value}]"));
    }
    consul.delete_key(path);
    becalm.until_file("out", "[none]");
}

#[test]
fn a_folder_does_not_take_in_one_with_a_longer_name() {
    let Some(consul) = Consul::start() else { return };
    consul.put_keys(["shop", "shop/", "shop2/c"].map(|key| (key.to_owned(), "other".to_owned())));
    let becalm =
        undamped(&consul.address, "{% for name, value in tree('shop') | items %}{{ name }}={{ value }} {% endfor %}");
    becalm.until_file("out", "");
    consul.put_keys([("shop/b/c", "2"), ("shop/a", "1")].map(|(key, value)| (key.to_owned(), value.to_owned())));
    becalm.until_file("out", "a=1 b/c=2 ");
}

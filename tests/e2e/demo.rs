//! `demo`.

use crate::support::becalm::Folder;

#[test]
fn the_demo_shows_the_undamped_task_losing_its_address_and_becalms_keeping_it() {
    let folder = Folder::new();
    let shown = folder.becalm(["demo"]).env("BECALM_LISTEN", "nonsense:x").finish().expect_status(0).stdout;
    let figures = |label: &str| -> Vec<u32> {
        let row = shown.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap();
        row.split_whitespace().map(|figure| figure.parse().unwrap()).collect()
    };
    assert!(matches!(figures("restarts")[..], [(2..), 1]), "{shown}");
    assert!(matches!(figures("starts with no address")[..], [(1..), 0]), "{shown}");
    assert!(shown.contains(" listed #") && shown.contains("\n1 restart "), "{shown}");
    assert_eq!(std::fs::read_dir(folder.path("../tmp")).unwrap().count(), 0);
}

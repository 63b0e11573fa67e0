use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use super::*;

/// Never edit it: every later release must read what the first one wrote.
const VERSION_1: &str = include_str!("version-1.json");

fn holding(text: &str) -> (tempfile::TempDir, State) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(FILE.name), text).unwrap();
    let state = State { folder: folder.path().to_owned(), with_secrets: true };
    (folder, state)
}

fn fixture() -> Saved {
    load(&holding(VERSION_1).1).unwrap().unwrap()
}

/// Whether `whole` has all that `part` has.
fn covers(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, value)| covers(&whole[name], value)),
        (Value::Array(all), Value::Array(some)) => {
            all.len() == some.len() && all.iter().zip(some).all(|(a, b)| covers(a, b))
        }
        _ => whole == part,
    }
}

#[test]
fn a_file_of_version_1_opens_with_nothing_lost() {
    let saved = fixture();
    assert_eq!((saved.saved_at.to_string(), saved.generations["task"]), ("2026-01-02T03:04:05Z".into(), 7));
    let written: Value = serde_json::from_str(VERSION_1).unwrap();
    assert!(covers(&serde_json::to_value(&saved.answers).unwrap(), &written["answers"]));
}

#[test]
fn what_is_saved_is_private_and_loads_again() {
    let folder = tempfile::tempdir().unwrap();
    let state = State { folder: folder.path().join("var/state"), with_secrets: true };
    assert_eq!(load(&state), Ok(None));
    save(&state, &fixture()).unwrap();
    assert_eq!(load(&state), Ok(Some(fixture())));
    let modes =
        [state.folder.clone(), state.folder.join(FILE.name)].map(|path| path.metadata().unwrap().mode() & 0o777);
    assert_eq!((modes, fs::read_dir(&state.folder).unwrap().count()), ([0o700, 0o600], 1));
}

#[test]
fn secrets_are_saved_and_loaded_only_on_request() {
    let (_folder, state) = holding(VERSION_1);
    let state = State { with_secrets: false, ..state };
    assert_eq!(load(&state).unwrap().unwrap().answers.len(), fixture().answers.len() - 3);
    let mut saved = fixture();
    saved.answers.push((Query::Plugin { program: "p".into(), args: vec!["hunter2".into()] }, Answer::Absent));
    save(&state, &saved).unwrap();
    let text = fs::read_to_string(state.folder.join(FILE.name)).unwrap();
    assert!(text.contains("redis-1") && !text.contains("hunter2"), "{text}");
}

#[test]
fn a_damaged_file_is_set_aside() {
    for text in ["", &VERSION_1[..200], r#"{"version": 1}"#] {
        let (folder, state) = holding(text);
        assert_eq!(load(&state), Ok(None));
        assert!(!folder.path().join(FILE.name).exists());
        assert_eq!(fs::read_to_string(folder.path().join("state.json.damaged")).unwrap(), text);
    }
}

#[test]
fn a_newer_file_is_refused_and_left_alone() {
    let text = r#"{"version": 3, "answers": "of another shape"}"#;
    let (folder, state) = holding(text);
    assert!(load(&state).unwrap_err().to_string().contains("a newer becalm"));
    assert_eq!(fs::read_to_string(folder.path().join(FILE.name)).unwrap(), text);
}

#[test]
fn version_1_gains_short_names_for_its_counters_ends_for_its_leases_and_pins_for_its_pauses() {
    let mut old: Value = serde_json::from_str(VERSION_1).unwrap();
    old["generations"]["`curl -H 'X-Token: abc' lb`"] = 9.into();
    let lease = old["answers"].as_array_mut().unwrap().iter_mut().find_map(|entry| entry[1].get_mut("secret")).unwrap();
    (lease["lease_id"], lease["lease_duration"]) = ("db/1".into(), 60.into());
    let answers = old["answers"].clone();
    old["pauses"] = serde_json::json!({
        "task": {"by": "--rollback", "until": null, "rolled_back_to": 6, "answers": answers},
        "files": {"by": "root", "until": 1_900_000_000, "rolled_back_to": null, "answers": []},
    });
    let (_folder, state) = holding(&old.to_string());
    let saved = load(&state).unwrap().unwrap();
    assert_eq!(saved.generations, [("`curl -H ...`".to_owned(), 9), ("task".to_owned(), 7)].into());
    assert_eq!(saved.ends[0].1, saved.saved_at.as_second() + 60);
    let [paused, crashed] = &saved.pins[..] else { panic!("{:?}", saved.pins) };
    assert_eq!((paused.reason.by(), &*paused.target, paused.until), (Some("root"), "files", Some(1_900_000_000)));
    assert_eq!((&crashed.reason, crashed.generation), (&crate::engine::PinReason::Crashed, Some(6)));
    assert!(crashed.answers.len() == saved.answers.len() && !crashed.refused.is_empty());
    save(&state, &saved).unwrap();
    assert_eq!(load(&state).unwrap().unwrap().pins, saved.pins);
}

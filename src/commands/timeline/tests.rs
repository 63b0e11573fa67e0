use super::*;
use crate::model::Status::{Critical, Passing};
use crate::telemetry::health::{Act, InstanceTimeline, ListTimeline};

/// 54 seconds, in which each instance fails for a moment, and then for good.
fn timeline(ids: impl IntoIterator<Item = String>) -> Timeline {
    let instance = |id| InstanceTimeline {
        id,
        node: "n".into(),
        reported: vec![(0, Some(Passing)), (5100, Some(Critical)), (5101, Some(Passing)), (40_000, Some(Critical))],
        listed: vec![(0, true), (42_000, false)],
    };
    let list = ListTimeline {
        query: "service web".into(),
        service: "web".into(),
        unreachable: vec![(0, false), (20_000, true), (23_000, false)],
        instances: ids.into_iter().map(instance).collect(),
        steady: [(Passing, 2)].into(),
    };
    Timeline { version: 1, from: 0, to: 54_000, lists: vec![list], acts: vec![(0, Act::Start), (43_000, Act::Restart)] }
}

fn drawn(timeline: &Timeline, drawing: Drawing) -> String {
    draw(timeline, &drawing, Style { colour: false }).unwrap()
}

#[test]
fn the_shortest_flap_is_seen_beside_what_templates_saw() {
    let expected = "\
54s from 1970-01-01 00:00:00 UTC, 1s a column

service web
  web-1            server =====X==============???=================XXXXXXXXXXXXXX
                   listed ##########################################............
  2 instances did not change: 2 passing

1 restart                                                            ^
                          00:00:00               00:00:27               00:00:54
";
    let text = drawn(&timeline(["web-1".to_owned()]), Drawing::default());
    assert!(text.starts_with(expected), "{text}");
}

#[test]
fn many_instances_with_long_names_fit_a_screen() {
    let timeline = timeline((0..300).map(|number| format!("{}-{number:03}", "long".repeat(20))));
    let text = drawn(&timeline, Drawing::default());
    assert!(text.lines().count() < 40 && text.lines().all(|line| line.len() <= 80), "{text}");
    assert!(text.contains("288 more instances changed"), "{text}");
    let fitted = draw_within(&timeline, &Drawing::default(), Style { colour: false }, Some(24)).unwrap();
    assert!((22..24).contains(&fitted.lines().count()), "{fitted}");
    assert_eq!(drawn(&timeline, Drawing { all: true, ..Drawing::default() }).matches(" server ").count(), 300);
    let end = drawn(&timeline, Drawing { last: Some(std::time::Duration::from_secs(5)), ..Drawing::default() });
    assert!(end.contains("302 instances did not change: 2 passing, 300 critical"), "{end}");
}

#[test]
fn a_name_is_neither_markup_nor_an_escape() {
    let timeline = timeline(["<a>&\x1b[2J".to_owned()]);
    assert!(!drawn(&timeline, Drawing::default()).contains('\x1b'));
    assert!(
        drawn(&timeline, Drawing { svg: true, ..Drawing::default() }).contains(">&lt;a&gt;&amp;\u{fffd}[2J</text>")
    );
}

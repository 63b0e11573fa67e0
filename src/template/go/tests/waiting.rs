use super::*;
use crate::model::Listed;
use crate::template::Wait;

/// What a first pass asks for. It must wait, not fail.
#[track_caller]
fn first_reads(text: &str) -> Vec<String> {
    let rendered = render(text);
    assert!(matches!(rendered.outcome, Outcome::Waiting(_)), "{:?}", rendered.outcome);
    shown(&rendered.reads)
}

#[test]
fn a_pass_without_data_goes_on_to_its_other_queries() {
    let text =
        r#"{{ (index (service "web") 0).Port | add 1 }}{{ key "a" | parseInt | divide 0 }}{{ (secret "s").Data.x.y }}"#;
    assert_eq!(first_reads(text), ["service web", "key a", "secret s"]);
}

#[test]
fn no_query_is_built_from_missing_data() {
    for text in [
        r#"{{ key (printf "b/%s" (key "a")) }}"#,
        r#"{{ service (keyOrDefault "a" "web") }}"#,
        r#"{{ service (or (key "a") "web") }}"#,
        r#"{{ define "t" }}b/{{ key "a" }}{{ end }}{{ key (executeTemplate "t") }}"#,
        r#"{{ define "t" }}b/{{ if keyExists "a" }}c{{ end }}{{ end }}{{ key (executeTemplate "t") }}"#,
        r#"{{ define "t" }}{{ key . }}{{ end }}{{ template "t" key "a" }}"#,
        r#"{{ scratch.MapSet "m" "k" (key "a") }}{{ scratch.Get "m" | toJSON | plugin "p" }}"#,
    ] {
        assert_eq!(first_reads(text), ["key a"], "{text}");
    }
}

#[test]
fn neither_side_of_an_undecided_branch_runs() {
    let text = r#"{{ if keyExists "a" }}{{ key "b" }}{{ else }}{{ secret "s" "k=v" }}{{ end }}{{ key "c" }}"#;
    assert_eq!(first_reads(text), ["key a", "key c"]);
}

#[test]
fn what_skipped_code_could_have_changed_is_not_believed() {
    for text in [
        r#"{{ $n := "b" }}{{ if key "a" }}{{ $n = "c" }}{{ end }}{{ key $n }}"#,
        r#"{{ $n := "b" }}{{ range key "a" | split "," }}{{ $n = . }}{{ end }}{{ key $n }}"#,
        r#"{{ $n := "b" }}{{ and (key "a") ($n = "c") }}{{ key $n }}"#,
        r#"{{ scratch.Set "n" "b" }}{{ with key "a" }}{{ scratch.Set "n" . }}{{ end }}{{ key (scratch.Get "n") }}"#,
        r#"{{ define "t" }}{{ scratch.Set "n" 1 }}{{ end }}{{ if key "a" }}{{ template "t" }}{{ end }}
           {{ if not (scratch.Key "n") }}{{ key "b" }}{{ end }}"#,
        r#"{{ scratch.MapSet "m" "n" "b" }}{{ $m := scratch.Get "m" }}{{ key "a" | scratch.MapSet "m" "n" }}{{ key $m.n }}"#,
        r#"{{ $m := parseJSON `{"n": "b"}` }}{{ $_ := key "a" | parseJSON | mergeMapWithOverride $m }}{{ key $m.n }}"#,
        r#"{{ $n := "b" }}{{ range 1 }}{{ if key "a" }}{{ break }}{{ end }}{{ $n = "c" }}{{ key "d" }}{{ end }}{{ key $n }}"#,
    ] {
        assert_eq!(first_reads(text), ["key a"], "{text}");
    }
}

#[test]
fn one_pass_finds_the_query_of_every_turn() {
    let template = r#"{{ range services }}{{ scratch.Set "name" .Name }}
        {{ range service (scratch.Get "name") }}{{ scratch.MapSet "ids" .ID 1 }}{{ end }}{{ end }}"#;
    let listed = |name: &str| Listed { name: name.to_owned(), tags: Vec::new() };
    let catalog = |query: &str| (query == "services").then(|| Answer::Services([listed("a"), listed("b")].into()));
    let reads = render_with(template, GoOptions::default(), catalog).reads;
    assert_eq!(shown(&reads), ["services", "service a", "service b"]);
}

#[test]
fn a_lookup_with_no_default_waits_while_its_thing_is_absent() {
    for call in ["key", "file", "secret", "nomadVar", "caLeaf"] {
        let rendered = render_with(&format!("{{{{ {call} \"a\" }}}}"), GoOptions::default(), |_| Some(Answer::Absent));
        assert_eq!(rendered.outcome, Outcome::Waiting(vec![Wait::Absent(rendered.reads[0].clone())]), "{call}");
    }
}

#[test]
fn the_safe_listings_wait_while_they_are_empty() {
    for (call, empty) in [
        ("safeLs", Answer::Pairs([].into())),
        ("safeTree", Answer::Pairs([].into())),
        ("nomadVarListSafe", Answer::Variables([].into())),
    ] {
        let rendered = render_with(&format!("{{{{ {call} \"a\" }}}}"), GoOptions::default(), |_| Some(empty.clone()));
        let wait = Wait::TooFew { query: rendered.reads[0].clone(), have: 0, need: 1 };
        assert_eq!(rendered.outcome, Outcome::Waiting(vec![wait]), "{call}");
    }
}

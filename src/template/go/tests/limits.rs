use super::*;
use crate::template::go::lang::value::{List, Map, Meter, Value};

#[track_caller]
fn refused(text: &str, cause: &str) {
    let message = failure(render(text));
    assert!(message.contains(cause), "{message:.300}");
}

#[test]
fn deep_nesting_gets_a_message() {
    on_render_stack(|| {
        refused(&"{{ if 1 }}".repeat(100_000), "nested more than 200 deep");
        refused(&format!("{{{{ {} }}}}", "(".repeat(100_000)), "nested more than 200 deep");
        refused(&format!("{{{{ parseJSON `{}` }}}}", "[".repeat(100_000)), "recursion limit");
        refused(&format!("{{{{ parseYAML `{}` }}}}", "- ".repeat(100_000)), "parseYAML");
        refused(&" ".repeat(9 << 20), "larger than 8 MiB");
    });
}

#[test]
fn long_chains_are_not_nesting() {
    let choices = format!("{{{{ if 0 }}}}{}{{{{ else }}}}a{{{{ end }}}}", "{{ else if 0 }}".repeat(20_000));
    let pipeline = format!("{{{{ \"b\"{} }}}}", " | print".repeat(20_000));
    assert_eq!(printed(render(&(choices + &pipeline))), "ab");
}

#[test]
fn a_call_costs_no_more_among_many_definitions_whether_it_runs_or_is_skipped() {
    let all = |call: &str| -> String {
        (0..20_000)
            .map(|n| format!(r#"{{{{ define "{n}" }}}}x{{{{ end }}}}{}"#, call.replace('N', &n.to_string())))
            .collect()
    };
    assert_eq!(printed(render(&all(r#"{{ executeTemplate "N" }}"#))).len(), 20_000);
    let skipped = all(r#"{{ if key "a" }}{{ template "N" }}{{ end }}"#) + r#"{{ key "last" }}"#;
    assert_eq!(shown(&render(&skipped).reads).last(), shown(&render(r#"{{ key "last" }}"#).reads).last());
}

#[test]
fn endless_recursion_gets_a_message() {
    on_render_stack(|| {
        for call in
            [r#"template "t""#, r#"executeTemplate "t""#, r#"scratch.Set "a" (or (print (executeTemplate "t")))"#]
        {
            let text = format!(r#"{{{{ define "t" }}}}{{{{ {call} }}}}{{{{ end }}}}{{{{ template "t" }}}}"#);
            refused(&text, "more than 5,000 deep");
        }
    });
}

#[test]
fn endless_work_gets_a_message() {
    refused(r#"{{ $s := printf "%1000000d" 1 }}{{ range 9000000000 }}{{ $_ := eq $s "" }}{{ end }}"#, "steps");
}

#[test]
fn growth_gets_a_message_before_memory_runs_out() {
    let mega = r#"{{ $s := printf "%1000000d" 1 }}"#;
    refused(&format!("{mega}{{{{ range 99 }}}}{{{{ $s = print $s $s }}}}{{{{ end }}}}"), "larger than 64 MiB");
    refused(&format!("{mega}{{{{ range 99 }}}}{{{{ $s }}}}{{{{ end }}}}"), "output is larger than 64 MiB");
    refused(&format!("{mega}{{{{ replaceAll \" \" $s $s }}}}"), "larger than 64 MiB");
    refused(&format!("{mega}{{{{ range 999 }}}}{{{{ scratch.Set (print .) (print $s) }}}}{{{{ end }}}}"), "256 MiB");
    refused(r#"{{ indent 9223372036854775807 "a" }}"#, "larger than 64 MiB");
}

#[test]
fn values_that_are_let_go_do_not_count_against_memory() {
    assert_eq!(
        printed(render(r#"{{ $s := printf "%1000000d" 1 }}{{ range 300 }}{{ $s = print $s }}{{ end }}ok"#)),
        "ok"
    );
}

#[test]
fn a_value_that_holds_itself_is_refused_and_freed() {
    on_render_stack(|| {
        let meter = Meter::start();
        for call in ["print", "toJSON", "toYAML", "toTOML", "spew_sdump", "spew_sprintf \"%v\"", "mergeMap $m"] {
            let cycle =
                r#"{{ scratch.MapSet "m" "k" scratch }}{{ $m := scratch.Get "m" }}{{ scratch.MapSet "m" "k" $m }}"#;
            refused(&format!("{cycle}{{{{ {call} $m }}}}"), "holds itself");
        }
        assert!(meter.held() < 4096, "{} bytes are left", meter.held());
    });
}

#[test]
fn a_deep_value_is_dropped_without_recursion() {
    let meter = Meter::start();
    drop((0..50_000).fold(Value::Nil, |inner, _| List::new([Map::new([("k", inner)]).into()]).into()));
    assert_eq!(meter.held(), 0);
}

#[test]
fn repeated_lookups_are_not_recorded_without_end() {
    let rendered = render(r#"{{ range 30000 }}{{ key "a" }}{{ key "b" }}{{ end }}"#);
    assert!(rendered.reads.len() < 21_000);
}

#[test]
fn a_template_with_too_many_queries_fails_and_watches_none_of_them() {
    let rendered = render("{{ range 300000 }}{{ key (print .) }}{{ end }}");
    assert!(rendered.reads.len() < 1000);
    assert!(failure(rendered).contains("more than 200,000"));
}

use super::*;
use crate::model::vault::Secret;

#[test]
fn a_mistake_names_its_line_column_and_cause() {
    for (text, message) in [
        ("a\n ž{{ servcie \"a\" }}", "t:2:6: unknown function \"servcie\"; did you mean \"service\"?"),
        ("{{ $name := 1 }}{{ $nmae }}", "t:1:20: undefined variable $nmae; did you mean \"$name\"?"),
        ("\n{{ range 1 }}{{ if 1 }}{{ end }}", "t:2:4: this range has no end"),
        ("a{{ end }}b", "t:1:5: this end belongs to no block"),
        ("{{ 1 }}\r\n{{ 2", "t:2:1: this action is never closed"),
        ("{{ .a-b }}", "t:1:6: unexpected character '-' in an action; a key with a dash needs index"),
        ("{{ \"a\" | split }}", "t:1:10: split takes 2 arguments, not 1"),
    ] {
        let Outcome::Failed(error) = render(text).outcome else { panic!("{text}") };
        assert!(error.is_mistake() && error.to_string().starts_with(message), "{error}");
    }
}

#[test]
fn a_fault_of_the_data_is_placed_and_is_no_mistake() {
    let answer = |query: &str| Some(if query == "key n" { text("ten") } else { instances(&["a"]) });
    for (text, message) in [
        ("{{ key \"n\" | parseInt }}", "t:1:14: parseInt: this is not an integer: \"ten\""),
        (
            "{{ range service \"a\" }}{{ .Adress }}{{ end }}",
            "t:1:27: type *dependency.HealthService has no field Adress; did",
        ),
        ("{{ index (service \"a\") 1 }}", "t:1:4: index: the position is out of range: 1"),
    ] {
        let Outcome::Failed(error) = render_with(text, GoOptions::default(), answer).outcome else { panic!("{text}") };
        assert!(!error.is_mistake() && error.to_string().starts_with(message), "{error}");
    }
}

/// Every function, with a secret in each of its first places.
#[test]
fn no_error_quotes_a_secret() {
    let data = serde_json::json!({"pw": "(hunter2@?"}).as_object().cloned().unwrap();
    let answer = |_: &str| Some(Answer::Secret(Arc::new(Secret { data: data.clone(), ..Secret::default() })));
    let mut failures = 0;
    for name in super::reference::function_names() {
        for count in 1..=3 {
            let text = format!("{{{{ $s := (secret \"s\").Data.pw }}}}{{{{ {name}{} }}}}", " $s".repeat(count));
            if let Outcome::Failed(error) = render_with(&text, GoOptions::default(), answer).outcome {
                assert!(!error.to_string().contains("hunter"), "{error}");
                failures += 1;
            }
        }
    }
    assert!(failures > 100);
}

#[test]
fn a_missing_key_is_an_error_only_if_asked() {
    let strict = || GoOptions { error_on_missing_key: true, ..GoOptions::default() };
    let text = r#"{{ (parseJSON `{"a": null}`).b }}"#;
    assert_eq!(printed(render(text)), "<no value>");
    assert!(failure(render_with(text, strict(), |_| None)).contains("the map has no key \"b\""));
    let text = r#"{{ $m := parseJSON `{"a": null}` }}{{ $m.a }} {{ index $m "b" }}"#;
    assert_eq!(printed(render_with(text, strict(), |_| None)), "<no value> <no value>");
}

#[test]
fn a_denied_function_fails_only_when_called() {
    let go =
        || GoOptions { function_denylist: vec!["plugin".into(), "to*".into(), "print".into()], ..GoOptions::default() };
    assert_eq!(printed(render_with("{{ if false }}{{ toUpper \"a\" }}{{ end }}{{ print 1 }}", go(), |_| None)), "1");
    for text in ["{{ plugin \"p\" }}", "{{ \"a\" | toUpper }}"] {
        let rendered = render_with(text, go(), |_| None);
        assert!(rendered.reads.is_empty());
        assert!(failure(rendered).contains("is disabled by function_denylist"));
    }
}

#[test]
fn other_delimiters_replace_the_braces() {
    let go =
        GoOptions { left_delimiter: Some("<%".into()), right_delimiter: Some("%>".into()), ..GoOptions::default() };
    assert_eq!(printed(render_with("{{ 1 }} <%- 2%><%/* c */%><% \"%>\" -%> .", go, |_| None)), "{{ 1 }}2%>.");
}

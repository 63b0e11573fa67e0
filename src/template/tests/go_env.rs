//! Values in Go env templates are data.

use proptest::prelude::*;

use super::*;

/// `text` reads the key `v`.
fn outcome(text: &str, value: &str) -> Outcome {
    let mut template = template(Syntax::Go, &text.replace("VALUE", "(key `v`)"), Some(EnvFormat::Dotenv));
    settle(&mut template, Inputs::default(), |_| Some(Answer::Text(value.to_owned().into())))
}

fn variables(text: &str, value: &str) -> Vec<String> {
    let output = ready(outcome(text, value));
    let vars = output.vars.unwrap();
    assert_eq!(crate::template::envfile::parse(&output.bytes).unwrap(), *vars, "the file of {text}");
    vars.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 200, ..ProptestConfig::default() })]

    #[test]
    fn a_value_arrives_whole_however_the_template_prints_it(value in r#"[a#'"\\ \n\t=$é\u{1}<%]{0,8}(\nLD_PRELOAD=x)?"#) {
        for text in [
            "A={{ VALUE }}",
            "export A = {{ VALUE }} # {{ VALUE }}",
            "A='{{ VALUE }}'",
            r#"A="{{ VALUE }}""#,
            "A={{ VALUE | toJSON }}",
            "{{ $quoted := VALUE | sprig_quote }}A={{ $quoted }}",
            "A={{ VALUE | sprig_squote }}",
            r#"A={{ printf "%q" VALUE }}"#,
            r#"A={{ VALUE | printf "'%s'" }}"#,
            r#"A={{ printf "%s\n" VALUE }}"#,
            r#"A={{ println VALUE }}"#,
            r#"{{ printf "%s=%s\n" "A" VALUE }}"#,
            r#"{{ printf "A=%q" VALUE }}"#,
            r#"{{ printf "A=%s" (toJSON VALUE) }}"#,
            r#"{{ "A" | toUpper }}{{ "=" }}{{ VALUE }}{{ "\n" }}"#,
            r#"{{ define "line" }}A={{ . }}{{ end }}{{ executeTemplate "line" VALUE }}"#,
            r#"{{ define "line" }}A={{ . }}{{ end }}{{ template "line" VALUE }}"#,
        ] {
            prop_assert_eq!(variables(text, &value), [format!("A={value}")], "{}", text);
        }
    }
}

#[test]
fn what_a_template_quotes_or_escapes_itself_is_read_as_it_was_meant() {
    for (text, value, expected) in [
        (r#"A="{{ VALUE | replaceAll "\n" "\\n" }}""#, "a\nb", "A=a\nb"),
        (r#"A="{{ VALUE | replaceAll "\n" "\\n" }}""#, "a\"#b", "A=a\"#b"),
        (r#"A='{{ VALUE | replaceAll "'" "'\"'\"'" }}'"#, "it's", "A=it's"),
        (r#"A='{{ VALUE | toJSON }}'"#, "it's", r#"A="it's""#),
        ("A={{ VALUE | parseJSON | toJSON }}", r#"{"a": "b#"}"#, r#"A={"a":"b#"}"#),
        (r#"A={{ printf "http://%s/#/\"x\"" VALUE }}"#, "h", r#"A=http://h/#/"x""#),
    ] {
        assert_eq!(variables(text, value), [expected], "{text}");
    }
}

#[test]
fn an_action_that_starts_a_line_gives_lines_but_none_for_the_linker() {
    let lines = "A='1' # one\nexport LD_PRELOAD=x\nOLD_B=LD_\n";
    assert_eq!(variables("{{ VALUE }}C=3\nLD_BIND_NOW=1", lines), ["A=1", "C=3", "LD_BIND_NOW=1", "OLD_B=LD_"]);
    assert_eq!(variables("{{ VALUE }}=x\nL{{ slice VALUE 1 }}=y", "LD_AUDIT"), [""; 0]);
    assert!(ready(outcome("{{ VALUE }}=x", "LD_AUDIT")).warnings[0].starts_with("LD_AUDIT is left out"));
    assert!(matches!(outcome("{{ VALUE }}_X=x", "A=1\nB"), Outcome::Failed(_)));
}

#[test]
fn output_that_needs_no_quoting_is_written_as_it_was_printed() {
    assert_eq!(printed(&ready(outcome("export A = {{ VALUE }} # a\n", "b"))), "export A = b # a\n");
}

#[test]
fn a_missing_value_fails_the_render_at_its_line() {
    for action in [".missing", r#"printf "%v" .missing"#, "print .missing"] {
        let text = format!("A=1\n{{{{ with parseJSON VALUE }}}}B={{{{ {action} }}}}{{{{ end }}}}");
        let Outcome::Failed(error) = outcome(&text, r#"{"a": 1}"#) else { panic!("{action}") };
        assert!(error.to_string().contains(":2:") && error.to_string().contains("a value is missing"), "{error}");
    }
}

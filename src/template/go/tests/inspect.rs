use super::*;
use crate::template::{Inspection, Pass};

fn inspect(text: &str) -> Inspection {
    template(text, GoOptions::default()).inspect(&mut Pass::default())
}

#[test]
fn mistakes_are_found_in_branches_that_would_not_run() {
    let found = inspect(
        r#"{{ if false }}{{ key "a" "b" }}
{{ else if true }}{{ else }}{{ "web|healthy" | service }}{{ end }}
{{ define "unused" }}{{ print (toUpper) }}{{ template "missing" }}{{ end }}
{{ range 0 }}{{ $x = 1 }}{{ 1 2 }}{{ nomadService 1 "api" }}{{ end }}"#,
    );
    assert!(found.mistakes.iter().all(|mistake| mistake.is_mistake()));
    let firsts: Vec<_> =
        found.mistakes.iter().map(|mistake| mistake.to_string().lines().next().unwrap().to_owned()).collect();
    let expected = [
        "t:1:18: key takes 1 argument, not 2",
        "t:2:48: service: the statuses are any, passing, warning, critical and maintenance: \"web|healthy\"",
        "t:3:32: toUpper takes 1 argument, not 0",
        "t:3:55: the template \"missing\" is not defined",
        "t:4:17: $x is not declared; use := the first time",
        "t:4:29: this is not a function, so it takes no arguments",
        "t:4:38: nomadService: takes a service, or a count, a key and a service",
    ];
    assert_eq!(firsts, expected);
}

#[test]
fn reads_are_listed_once_and_computed_ones_by_line() {
    let found = inspect(
        r#"{{ range services }}{{ key "a" }}{{ else }}{{ node.Node }}{{ key ("a") }}{{ end }}
{{ range service (env "X") }}{{ .ID | key }}{{ end }}{{ keyOrDefault "b" (env "B") }}"#,
    );
    assert_eq!(found.mistakes, []);
    assert_eq!(shown(&found.reads), ["services", "key a", "the agent's node", "key b"]);
    assert_eq!(found.computed, [("service".to_owned(), 2), ("key".to_owned(), 2)]);
}

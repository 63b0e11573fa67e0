use super::super::filters::{FILTERS, tests};
use super::super::lookups::LOOKUPS;
use super::super::names::FUNCTIONS;
use super::*;

#[test]
fn filters_give_what_other_tools_give() {
    let cases = [
        ("{'b': [1, none, true], 'a': '<\"é'} | tojson", r#"{"a":"<\"é","b":[1,null,true]}"#),
        ("[1] | tojson(indent=1)", "[\n 1\n]"),
        ("('{\"a\": [1.5]}' | fromjson).a[0]", "1.5"),
        ("{'a': {'b': 'no', 'c': '1'}} | toyaml", "a:\n  b: \"no\"\n  c: \"1\""),
        ("('a:\\n- b: 1' | fromyaml).a[0].b + 1", "2"),
        ("'[0644, 007, 0o644, 0, 0.5, 10]' | fromyaml | join(' ')", "420 7 420 0 0.5 10"),
        ("['0644', '089'] | toyaml | fromyaml | join(' ')", "0644 089"),
        ("{'a': 1, 't': {'b': 'x'}} | totoml", "a = 1\n\n[t]\nb = \"x\""),
        ("['a', 1] | totoml", "[\"a\", 1]"),
        ("'[t]\\nd = 2020-01-02' | fromtoml | tojson", r#"{"t":{"d":"2020-01-02"}}"#),
        ("'???' | b64encode ~ '???' | b64encode(url=true)", "Pz8/Pz8_"),
        ("'Pz8_\\nYQ' | b64decode", "???a"),
        ("'abc' | md5", "900150983cd24fb0d6963f7d28e17f72"),
        ("'abc' | sha1(base64=true)", "qZk+NkcGgWq6PiVxeFDCbJzQ2J0="),
        ("('abc' | sha256)[:8] ~ ('abc' | sha512)[:8]", "ba7816bfddaf35a1"),
        ("('what do ya want for nothing?' | hmac('Jefe'))[:16]", "5bdcc146bf60754e"),
        ("'what do ya want for nothing?' | hmac('Jefe', 'md5')", "750c783e6ab0b503eaa86e310a5db738"),
        ("['a', \"it's\", ''] | quote", r#"a 'it'"'"'s' ''"#),
        ("'p@ss/é ~' | urlencode", "p%40ss%2F%C3%A9%20~"),
        ("{'a': 'b&c', 'd': 1} | urlencode", "a=b%26c&d=1"),
        ("'%C3%A9' | urldecode | hex", "c3a9"),
        ("'a1b22' | regex_replace('([0-9]+)', '<$1>')", "a<1>b<22>"),
        ("'v=12' | regex_search('v=(?<n>.+)', 'n') ~ 'x' | regex_search('y')", "12"),
        ("'a1b22' | regex_findall('[0-9]+') | join(',')", "1,22"),
        ("'a.b' | regex_escape", r"a\.b"),
        ("['a1', 'b'] | select('matching', '[0-9]') | join", "a1"),
        ("[{'t': ['x']}, {'t': []}] | selectattr('t', 'containing', 'x') | length", "1"),
        ("['a1', 'b2'] | map('regex_search', '(.)(.)', group=2) | join", "12"),
        ("'aaa' | replace(old='a', new='b') ~ 'aaa' | replace('a', 'c', count=1)", "bbbcaa"),
        ("['10'] | map('int', base=16) | first", "16"),
        ("['a,b'] | map('split', sep=',') | tojson", r#"[["a","b"]]"#),
        ("[[{'n': 1}, {'n': 2}]] | map('join', '-', attribute='n') | first", "1-2"),
        ("'ab-12' | regex_replace('(?<w>[a-z]+)-([0-9]+)', '${2}_$w $$3')", "12_ab $3"),
        ("[' False', 'ON', 0] | map('bool') | tojson", "[false,true,false]"),
        ("'9db/max-conns' | env_name", "_9DB_MAX_CONNS"),
        ("{'a': {'x': 1}} | combine({'a': {'y': 2}}, deep=true) | tojson", r#"{"a":{"x":1,"y":2}}"#),
        ("{'a': {'x': 1}} | combine({'a': {'y': 2}}) | tojson", r#"{"a":{"y":2}}"#),
        ("'<' | e", "&lt;"),
        ("'' | default('x', boolean=true) ~ 'a b c' | split(maxsplit=1) | join(d='-') | trim(chars='c')", "xa-b "),
        ("['a' if false, 'b'] | join(',')", ",b"),
        ("{'a': 1}.get('b', 2) ~ ','.join(' A b'.strip().lower().split()) ~ 'ab'.startswith('a')", "2a,bTrue"),
    ];
    assert_cases(&cases, |expression| bench(&format!("{{{{ {expression} }}}}")).text());
}

#[test]
fn yaml_gives_back_any_text() {
    for text in ["a\n", "a\nb", "a\n\n", " a", "null", "1e3", "a: b", "- a", "#", ""] {
        let template = "{{ (({'k': key('k')} | toyaml ~ '\\n') | fromyaml).k }}";
        assert_eq!(bench(template).key("k", text).text(), text);
    }
}

#[test]
fn every_filter_and_test_in_the_table_exists() {
    let filters = FILTERS.iter().map(|filter| format!("{{{{ '{}' is filter }}}}", filter.signature.name));
    let text: String = filters.chain(tests().map(|test| format!("{{{{ '{}' is test }}}}", test.name))).collect();
    assert_eq!(bench(&text).text().replace("True", ""), "");
}

/// The code spans in the first column of the tables under `heading`.
fn documented(heading: &str) -> Vec<String> {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/jinja.md")).unwrap();
    let section = manual.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let mut names: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(str::to_owned).collect();
    names.sort();
    names
}

#[test]
fn the_manual_lists_exactly_the_functions_filters_and_tests() {
    let sorted = |mut names: Vec<String>| {
        names.sort();
        names
    };
    let functions = LOOKUPS.iter().map(|lookup| lookup.signature).chain(FUNCTIONS).map(|function| function.to_string());
    let functions = functions.chain(["dict(...)".into(), "namespace(...)".into()]);
    assert_eq!(documented("Functions"), sorted(functions.collect()));
    assert_eq!(documented("Filters"), sorted(FILTERS.iter().map(|filter| filter.signature.to_string()).collect()));
    assert_eq!(documented("Tests"), sorted(tests().map(|test| test.name.to_owned()).collect()));
}

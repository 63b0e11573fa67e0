use serde_json::json;

use super::*;
use crate::model::{Listed, Pair, nomad, vault};
use crate::template::Wait;

fn secret(data: serde_json::Value, versioned: bool) -> Answer {
    let data = data.as_object().unwrap().clone();
    Answer::Secret(Arc::new(vault::Secret { data, versioned, lease_duration: 60, ..vault::Secret::default() }))
}

#[test]
fn arguments_become_the_query() {
    let cases = [
        (
            "service('web', 'b', tags=['a', 'b'], status='passing, warning', near='_agent', dc='d', ns='n')",
            "service web tag=a tag=b status=passing,warning near=_agent dc=d ns=n",
        ),
        ("service('web', tag='', dc=none, status=['any'])", "service web status=any"),
        ("services(dc='d')", "services dc=d"),
        ("nodes(near='n')", "nodes near=n"),
        ("key('/a/b')", "key a/b"),
        ("ls('/a/')", "keys under a/"),
        ("tree('')", "keys under /"),
        ("nomad_service('web', status='any', ns='n', region='r')", "Nomad service web status=any ns=n region=r"),
        ("nomad_services()", "Nomad services"),
        ("nomad_var('/a/b')", "Nomad variable a/b"),
        ("nomad_vars('a/')", "Nomad variables a/*"),
        ("secret('/kv/a', version=2)", "secret kv/a version=2"),
        ("secrets('kv/')", "secrets under kv/"),
        ("file('/etc/a')", "file /etc/a"),
    ];
    assert_cases(&cases, |call| {
        let mut bench = bench(&format!("{{{{ {call} }}}}"));
        bench.settle();
        bench.asked.concat().join(" and ")
    });
}

#[test]
fn an_instance_has_its_fields() {
    let text = "{% for i in service('web') %}{{ i.id }} {{ i.endpoint }} {{ i.status }} {{ i.tags }};{% endfor %}\n";
    assert_eq!(
        bench(text).with("service web", two_instances()).text(),
        "a 10.0.0.1:80 passing [];b [::1]:81 passing [];\n"
    );
    let text = "{{ (service('web') | last).port }} {{ service('web')[-2].id }} {{ service('web')[1:] | length }}";
    assert_eq!(bench(text).with("service web", two_instances()).text(), "81 a 1");
}

#[test]
fn too_few_instances_block() {
    let outcome = |min| {
        bench(&format!("{{{{ service('web', min={min}) | length }}}}"))
            .with("service web", two_instances())
            .settle()
            .outcome
    };
    assert_eq!(outcome("'2'"), Outcome::Ready(Output::text("2")));
    assert!(
        matches!(outcome("3"), Outcome::Waiting(waits) if matches!(waits[..], [Wait::TooFew { have: 2, need: 3, .. }]))
    );
}

#[test]
fn choose_picks_among_the_instances() {
    let Answer::Instances(all) = two_instances() else { panic!() };
    for key in ["1", "2", "3"] {
        let text = format!("{{{{ nomad_service('web', choose=1, key='{key}') | join(attribute='id') }}}}");
        let picked = bench(&text).with("Nomad service web", two_instances()).text();
        assert_eq!(picked, crate::template::functions::choose(&all, 1, key)[0].id);
    }
}

#[test]
fn what_is_absent_blocks_unless_there_is_a_default() {
    for function in ["key", "nomad_var", "secret", "file"] {
        let outcome = bench(&format!("{{{{ {function}('a') }}}}")).settle().outcome;
        assert!(matches!(outcome, Outcome::Waiting(waits) if matches!(waits[..], [Wait::Absent(_)])), "{function}");
        assert_eq!(bench(&format!("{{{{ {function}('a', default=none) is none }}}}")).text(), "True");
    }
    assert_eq!(bench("{{ key('a', default='x') }}").key("a", "").text(), "");
}

#[test]
fn ls_gives_a_folder_and_tree_all_below_it() {
    let pair = |path: &str| Pair { path: path.into(), value: "v".into(), ..Pair::default() };
    let pairs = Answer::Pairs(["app/a", "app/sub/", "app/sub/b"].map(pair).into());
    let text = "{{ ls('app') | tojson }} {{ tree('app/') | tojson }} {{ tree('app') | explode | tojson }}";
    assert_eq!(
        bench(text).with("keys under app/", pairs).text(),
        r#"{"a":"v"} {"a":"v","sub/b":"v"} {"a":"v","sub":{"b":"v"}}"#
    );
}

#[test]
fn listings_and_variables_are_plain_data() {
    let variable =
        nomad::Variable { path: "a".into(), items: [("items", "1")].into_iter().collect(), ..Default::default() };
    let text = "{{ services()[0].tags[0] }} {{ nomad_vars() | first }} {{ nomad_var('a').items }} {{ nomad_var('a').metadata().path }}";
    let mut bench = bench(text)
        .with("services", Answer::Services([Listed { name: "web".into(), tags: vec!["t".into()] }].into()))
        .with("Nomad variables *", Answer::Variables([variable.clone()].into()))
        .with("Nomad variable a", Answer::Variable(Arc::new(variable)));
    assert_eq!(bench.text(), "t a 1 a");
}

#[test]
fn a_secrets_metadata_hides_none_of_its_fields() {
    let answer = secret(json!({"data": {"metadata": "m", "lease": "l"}, "metadata": {"version": 3}}), true);
    let text = "{% set s = secret('kv/a') %}{{ s.metadata }} {{ s.lease }} {{ s.metadata().version }} {{ s.lease().duration }} {{ s | tojson }}";
    let output = bench(text).with("secret kv/a", answer).output();
    assert_eq!(output.bytes, r#"m l 3 60 {"lease":"l","metadata":"m"}"#);
    assert!(output.is_secret());
}

#[test]
fn further_arguments_make_a_write() {
    let reads = bench("{{ secret('pki/issue/r', alt_names=['a', 'b'], ttl=5, write={'x': true}) }}").settle().reads;
    let data = [("alt_names", "a,b"), ("ttl", "5"), ("x", "true")].into_iter().collect();
    assert_eq!(reads[1], Query::Vault(vault::Query::Write { path: "pki/issue/r".into(), data }));
}

#[test]
fn no_error_quotes_a_secret() {
    for expression in [
        "p | fromjson",
        "p | fromyaml",
        "p | bool",
        "p | int",
        "fail(p)",
        "env(p)",
        "{}[p]",
        "[1] | map(p)",
        "dict(**{p: 1}).x",
    ] {
        let text = format!("{{% set p = secret('a').p %}}{{{{ {expression} }}}}");
        let error = bench(&text).with("secret a", secret(json!({"p": "hunter2: ["}), false)).error().to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn data_cannot_lead_a_path_elsewhere() {
    let failure = bench("{{ secret('kv/app/' ~ key('name')) }}").key("name", "../other").failure(false);
    assert!(failure.contains("no part that is . or .."), "{failure}");
}

#[test]
fn env_needs_the_variable_or_a_default() {
    assert_eq!(bench("{{ env('REGION') }} {{ env('ZONE', 'z') }}").text(), "north z");
    assert!(bench("{{ env('REGIN') }}").failure(false).ends_with(r#""REGIN"; did you mean "REGION"?"#));
}

#[test]
fn bytes_that_are_not_text_are_written_whole_or_refused() {
    assert_eq!(bench("a{{ key('k') }}{{ '/g==' | b64decode }}").key("k", b"\xff").output().bytes, &b"a\xff\xfe"[..]);
    assert!(bench("{% set x %}{{ key('k') }}{% endset %}").key("k", b"\xff").failure(false).contains("not UTF-8"));
}

#[test]
fn includes_imports_and_parents_are_read_beside_the_template() {
    let text =
        "{% extends 'base.j2' %}{% from './lib/m.j2' import m %}{% block b %}{{ m(1) }}{{ super() }}{% endblock %}";
    let mut bench = bench(text)
        .file(
            "base.j2",
            "<{% block b %}{% include 'lib/../' ~ key('k') %}{% include 'no' ignore missing %}{% endblock %}>",
        )
        .file("lib/m.j2", "{% macro m(n) %}m{{ n }}{% endmacro %}")
        .file("part", "old")
        .key("k", "part");
    assert_eq!(bench.text(), "<m1old>");
    assert!(bench.settle().reads.contains(&Query::Include("t/part".into())));
    assert_eq!(bench.file("part", "new").text(), "<m1new>");
}

#[test]
fn an_include_cannot_leave_the_folder() {
    for name in ["../x", "/etc/passwd", "a/../../x"] {
        assert!(bench(&format!("{{% include '{name}' %}}")).failure(true).contains("in the template's folder"));
        let mut computed = bench("{% include key('k') %}").key("k", name);
        assert!(computed.failure(false).contains("in the template's folder"));
        assert_eq!(computed.asked, [["key k"]]);
    }
}

#[test]
fn each_emit_is_a_file_of_the_folder() {
    let text = "{% filter emit('a') %}1{% endfilter %}{% call emit('b') %}2{% endcall %}{{ 3 | emit(key('name')) }}";
    let output = Bench::new(text, to_folder).key("name", "c").output();
    assert_eq!(
        *output.items,
        [("a", "1"), ("b", "2"), ("c", "3")].map(|(name, text)| (name.into(), text.into())).into()
    );
    assert!(output.bytes.is_empty());
    assert!(Bench::new(text, to_folder).key("name", "../c").failure(false).contains("can't start with a dot"));
    assert!(Bench::new(text, to_folder).key("name", "a").failure(false).contains("the same name"));
    assert!(bench(text).key("name", "c").failure(true).contains("must be a folder"));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    assert_eq!(bench("\u{feff}a\r\n{% if true %}\rb{% endif %}\r\n").text(), "a\n\nb\n");
}

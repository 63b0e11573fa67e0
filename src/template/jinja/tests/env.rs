use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::Vars;
use crate::template::envfile;

fn vars(bench: &mut Bench) -> Vars {
    let output = bench.output();
    let vars = Vars::clone(&output.vars.unwrap());
    assert_eq!(envfile::parse(&output.bytes).as_ref(), Ok(&vars));
    vars
}

/// Each sets V, and nothing else, to the key `k`.
const WAYS: &[&str] = &[
    "V={{ v }}",
    "V='{{ v }}' # {{ v }}",
    "export V = \"{{ v }}\"",
    "{% macro m(x) %}V={{ x }}\n{% endmacro %}{{ m(v) }}",
    "{% macro m(x) %}{{ x }}{% endmacro %}V=\"{{ m(m(v)) }}\"",
    "{% macro m(n, x) %}{{ n }}={{ x }}{% endmacro %}{% macro o(x) %}  {{ m('V', x) }}{% endmacro %}{{ o(v) | safe }}",
    "{% macro m() %}V={{ caller() }}{% endmacro %}{% call m() %}{{ v }}{% endcall %}",
    "{% set b %}V={{ v }}{% endset %}{{ b | default('') }}",
    "{% set b %}{{ v }}{% endset %}V={{ b if b == v and b[:2] == v[:2] and b | length == v | length }}",
    "{% set b | b64encode %}{{ v }}{% endset %}V={{ b | b64decode }}",
    "{% set ns = namespace() %}{% set ns.b %}V={{ v }}{% endset %}{% set ns.c = ns.b %}{{ ns.c }}",
    "{% filter trim %}  V='{{ v }}'  {% endfilter %}",
    "{% set b %}X{% endset %}V={{ b | replace('X', v) }}",
    "V={{ '' | safe ~ v }}",
    "V={{ ['' | safe, v] | join }}",
    "V={{ '%s' | safe | format(v) }}",
    "{% include 'part' %}",
    "{% import 'lib' as lib %}{{ lib.m(v) }}",
    "{% block b %}V={{ key('k') }}{% endblock %}\n{{ self.b() }}",
    "{% for x in [[v]] recursive %}{% if x is string %}V={{ x }}{% else %}{{ loop(x) }}{% endif %}{% endfor %}",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_value_is_data_however_it_is_reached(value in r#"([a \t\r\n'"\\#$é]|\nEVIL=1|\u{fdd0}0\u{fdd0}){0,8}"#) {
        for way in WAYS {
            let mut bench = env_bench(&format!("{{% set v = key('k') %}}{way}\n"))
                .key("k", &value)
                .file("part", "V={{ v }}")
                .file("lib", "{% macro m(x) %}V={{ x }}{% endmacro %}");
            prop_assert_eq!(vars(&mut bench), Vars::from([("V".into(), value.clone())]), "{}", way);
        }
    }
}

#[test]
fn a_block_inside_a_line_is_a_value() {
    let text = "{% set j %}{\"a\": \"#{{ 1 }}\"}\n{% endset %}V={{ j }}";
    assert_eq!(vars(&mut env_bench(text))["V"], "{\"a\": \"#1\"}\n");
}

#[test]
fn a_filter_over_lines_keeps_their_values_as_data() {
    let text = "{% filter upper | replace('-', '_') %}a-b={{ key('k') }}{% endfilter %}";
    assert_eq!(vars(&mut env_bench(text).key("k", "x\nc=#")), Vars::from([("A_B".into(), "X\nC=#".into())]));
    let text = "{% filter replace('X', key('k')) %}V=X{% endfilter %}";
    assert!(env_bench(text).key("k", "1\nEVIL=1").failure(true).contains("only with `| safe`"));
}

#[test]
fn safe_lets_data_be_lines() {
    assert_eq!(vars(&mut env_bench("{{ key('k') | safe }}").key("k", "A=1\nB='2'")).len(), 2);
    assert_eq!(vars(&mut env_bench("V={{ key('k') | safe }}").key("k", "'1' # c"))["V"], "1");
    assert!(env_bench("{{ key('k') | safe }}").key("k", "A='").failure(false).contains("is not closed"));
}

#[test]
fn the_file_keeps_its_order_and_comments() {
    let text = "# from {{ key('k') }}\nB={{ key('k') }}\n\nA={{ 1 }} # one\n";
    assert_eq!(env_bench(text).key("k", "x\ny").text(), "# from x y\nB=\"x\\ny\"\n\n# one\nA=1\n");
}

#[test]
fn a_bad_line_is_placed_in_the_template() {
    let text = "A={{ key('k') }}\n{% for n in [1, 2] | list %}\nB{{ n }}=1\n{% endfor %}C=1\nD='{{ 1 }}\n";
    assert_eq!(env_bench(text).key("k", "1\n2").failure(true), "t/main.j2:5:1: a ' is not closed on this line");
    let failure =
        env_bench("A=1\n{% include 'part' %}").file("part", "\n{{ key('k') }}=1").key("k", "X=1\nY").failure(false);
    assert!(failure.starts_with("t/part:2:") && failure.contains("a computed name must"), "{failure}");
}

#[test]
fn what_exec_refuses_is_named_without_its_value() {
    let failure = env_bench("V={{ key('k') }}").key("k", "hunter2\0").failure(false);
    assert_eq!(failure, "t/main.j2: variable V holds a NUL, which can't be passed to a program");
    assert!(env_bench("V={{ 'x' * 140000 }}").failure(false).contains("variable V is too large"));
    assert_eq!(env_bench("V={{ 'x' * 100000 }}").output().vars.unwrap()["V"].len(), 100_000);
}

#[test]
fn an_emitted_file_is_an_env_file_too() {
    let text = "{% call emit('a') %}V={{ key('k') }}{% endcall %}{% filter emit('b') %}V={{ key('k') }}{% endfilter %}";
    let mut bench = Bench::new(text, |spec| {
        to_folder(spec);
        spec.env = Some(EnvFormat::Sh);
    });
    bench = bench.key("k", "a b");
    assert_eq!(Vec::from_iter(bench.output().items.values()), ["export V='a b'\n"; 2]);
}

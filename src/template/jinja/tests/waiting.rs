use super::*;

#[test]
fn a_thousand_lookups_are_found_in_one_pass() {
    let text = "{% for n in range(1000) %}{{ key('k/' ~ n) | int * 2 + 1 }}{% endfor %}";
    let mut bench = bench(text);
    bench.settle();
    assert_eq!(bench.asked.iter().map(Vec::len).collect::<Vec<_>>(), [1000]);
}

#[test]
fn a_pass_goes_on_past_any_use_of_an_unknown() {
    for middle in [
        "{{ (service('a') | first).endpoint }}",
        "{{ service('a')[0].port + 1 }} {{ service('a')[0].address + ':' }}",
        "{{ service('a')[:2] | map(attribute='id') | join(',') }} {{ (service('a')[1:] | first).id }}",
        "{{ key('a') + 'x' }} {{ key('a')[:3] }} {{ key('a').split(',')[3].strip() }}",
        "{{ (key('a') | fromjson).a.b[0] | b64decode | sha256 }}",
        "{{ 10 // (key('a') | int) }} {{ 10 % (key('a') | int) }} {{ -(key('a') | float) | round }}",
        "{% for k, v in ls('a') | items %}{% endfor %}{% for k, v in secret('a').items() %}{% endfor %}",
        "{% for n in range(key('a') | int) %}{% endfor %}",
        "{% if key('a') | bool and 'x' in service('a') or key('a') is matching('x') %}{% endif %}",
        "{{ {'a': [key('a')]} | toyaml | fromyaml }} {{ 'x' | hmac(key('a')) }} {{ env(key('a')) }}",
        "{% if not service('a') %}{{ fail('none') }}{% endif %}",
        "{% include key('a') %}{% include 'part' %}",
        "{% call emit(key('a')) %}{% endcall %}{% filter emit(key('a')) %}{% endfilter %}",
        "{% set x %}{{ key('a') }}{% endset %}{{ x | fromjson }}",
    ] {
        for make in [bench, env_bench] {
            let mut bench = make(&format!("{middle}{{{{ key('last') }}}}"));
            bench.settle();
            assert!(bench.asked[0].contains(&"key last".to_owned()), "{middle}");
        }
    }
}

#[test]
fn no_query_is_built_from_an_unknown() {
    for path in [
        "key('a')",
        "'p/' ~ key('a')",
        "'p/' ~ key('a')[2:5]",
        "'p/' ~ key('a') | upper | sha256",
        "'p/%s' | format(key('a'))",
        "'p/' ~ ((key('a') | int) + 1)",
        "'p/' ~ key('a') | length",
        "'p/' ~ [key('a')]",
        "['p', key('a')] | join('/')",
        "'p/' ~ (key('a') | fromjson).x",
        "'p/' ~ (key('a') | fromjson).x[1:]",
        "'p/' ~ (key('a') | split)[1:] | join",
        "m(key('a'))",
    ] {
        for make in [bench, env_bench] {
            let mut bench = make(&format!("{{% macro m(x) %}}p/{{{{ x }}}}{{% endmacro %}}{{{{ key({path}) }}}}"));
            bench.settle();
            assert_eq!(bench.asked, [["key a"]], "{path}");
        }
    }
    let mut bench = bench(
        "{{ service('s', tag=key('a')) }}{{ secret('pki/issue/w', cn=key('a')) }}{{ secret('w', write=ls('b')) }}",
    );
    bench.template.render(&bench.inputs()).reads.iter().for_each(|read| assert!(!read.to_string().starts_with('s')));
}

#[test]
fn an_unknown_for_a_default_holds_up_no_query() {
    let mut bench = bench("{{ key('a', default=key('b', default='x')) }}");
    assert_eq!(bench.text(), "x");
    assert_eq!(bench.asked, [["key b", "key a"]]);
}

#[test]
fn data_that_looks_like_an_unknown_is_still_data() {
    let mut bench =
        bench("{{ key('other') }}{{ key(key('a')) | lower }}").key("other", "").key("a", "NaN").key("NaN", "[]X");
    assert_eq!(bench.text(), "[]x");
}

#[test]
fn vault_is_not_asked_in_a_branch_taken_on_a_guess() {
    let text = "{% if key('mode') == 'none' %}{% else %}{{ secret('db/creds/app').username }}{% endif %}";
    let mut bench = bench(text).key("mode", "none");
    assert_eq!(bench.text(), "");
    assert_eq!(bench.asked, [["key mode"]]);
}

#[test]
fn a_lookup_in_a_long_loop_is_within_the_limits() {
    let text = bench("{% for _ in range(20000) %}{{ key('k') }}\n{% endfor %}").key("k", "v".repeat(99)).text();
    assert_eq!(text.len(), 2_000_000);
}

#[test]
fn a_large_catalog_takes_three_passes() {
    let listed = (0..1000).map(|n| crate::model::Listed { name: format!("s{n}"), tags: Vec::new() });
    let instances = Answer::Instances((0..10).map(|n| instance("i", "10.0.0.1", n)).collect());
    let text = "{% for s in services() %}{% for i in service(s.name) %}{{ i.endpoint }}\n{% endfor %}{% endfor %}";
    let mut bench = bench(text).with("services", Answer::Services(listed.collect()));
    bench.world.extend((0..1000).map(|n| (format!("service s{n}"), instances.clone())));
    assert_eq!(bench.text().lines().count(), 10_000);
    assert_eq!(bench.asked.len(), 2);
}

#[test]
fn repeats_of_a_lookup_are_not_all_recorded() {
    let reads = bench("{% for _ in range(10000) %}{{ key('a') }}{{ key('b') }}{% endfor %}").settle().reads;
    assert!(reads.len() <= 4096, "{}", reads.len());
    assert_eq!(reads[..3].iter().map(Query::to_string).collect::<Vec<_>>(), ["file t/main.j2", "key a", "key b"]);
}

#[test]
fn a_runaway_of_lookups_fails_and_watches_nothing() {
    let mut bench = bench("{% for a in 'ab' %}{% for n in range(60000) %}{{ key(a ~ n) }}{% endfor %}{% endfor %}");
    assert!(bench.failure(false).contains("over 100,000 different lookups"));
    assert!(bench.asked.is_empty());
}

use super::*;

#[test]
fn a_mistake_is_found_with_its_place_before_any_wait() {
    let cases = [
        ("{{ servcie('a') }}", r#"2:4: unknown function "servcie"; did you mean "service"?"#),
        ("{{ 1 | upper | to_json }}", r#"2:16: unknown filter "to_json"; did you mean "tojson"?"#),
        ("{{ [] | map('uper') }}", r#"2:9: unknown filter "uper"; did you mean "upper"?"#),
        ("{{ 1 is defind }}", r#"2:9: unknown test "defind"; did you mean "defined"?"#),
        ("{{ tojson(1) }}", r#"2:4: "tojson" is a filter: write VALUE | tojson"#),
        ("{% set redis = 1 %}{{ reds }}", r#"2:23: nothing defines "reds"; did you mean "redis"?"#),
        ("{{ service('a', tga='b') }}", r#"2:4: service has no argument "tga"; did you mean "tag"?"#),
        (
            "{{ secret('kv/a', field='b') }}",
            r#"2:4: secret has no argument "field"; read a field as secret(path).NAME, or write to Vault with write={...}"#,
        ),
        ("{{ secret('a', defualt='b') }}", r#"2:4: secret has no argument "defualt"; did you mean "default"?"#),
        ("{{ env() }}", r#"2:4: env needs the argument "name": env(name, default=)"#),
        ("{{ secrets('a', 'b') }}", "2:4: too many arguments for secrets, which is given 2: secrets(path)"),
        ("{{ 1 | replace('a') }}", r#"2:8: replace needs the argument "new": replace(old, new, count=)"#),
        ("{{ [] | sort(revers=true) }}", r#"2:9: sort has no argument "revers"; did you mean "reverse"?"#),
        ("{{ loop.cycle() }}", "2:4: cycle needs values to take turns with"),
        ("{{ key('') }}", r#"2:4: the argument "path" of key must be text that is not empty"#),
        ("{{ service('a', min=-1) }}", r#"2:4: the argument "min" of service must be a whole number from 0"#),
        ("{{ service('a', choose=1) }}", r#"2:4: service takes "choose" and "key" together"#),
        ("{{ 1 | regex_search('(') }}", "2:8: bad regular expression: unclosed group"),
        ("{% fro x in y %}", r#"2:4: syntax error: unknown statement fro; did you mean "for"?"#),
        ("{{ 1 + }}", "2:8: syntax error: unexpected end of variable block"),
        (
            "{% for _ in [1] %}{% with %}{% break %}{% endwith %}{% endfor %}",
            "2:32: break and continue can't leave a with, set, filter or call block",
        ),
    ];
    for make in [bench, env_bench] {
        assert_cases(&cases, |text| {
            let mut bench = make(&format!("{{{{ key('absent') }}}}{{% if false %}}\n{text}{{% endif %}}"));
            let failure = bench.failure(true);
            assert!(bench.asked.is_empty());
            failure.replace("t/main.j2:", "")
        });
    }
}

#[test]
fn a_fault_in_the_data_is_placed_in_the_text_as_written() {
    const UNKNOWN_GROUP: &str = "1:10: the argument \"replacement\" of regex_replace must be text whose groups are in \
        the pattern; write ${1}a for group 1 before a letter, and $$ for a dollar";
    let cases = [
        ("{{ 'a' | upper | lower | fromjson }}", "1:26: the text is not JSON: expected value at line 1 column 1"),
        (
            "{% set i = [service('s')][0][0] %}{{ i.adress | trim }}",
            r#"1:49: `i.adress` is undefined; did you mean "address"?"#,
        ),
        ("{% include 'part' %}", "t/part:2:4: the template refuses its data: no"),
        ("{{ 'a' | regex_replace('(a)', '$1_') }}", UNKNOWN_GROUP),
        ("{{ 'b' | regex_replace('(a)', '$2') }}", UNKNOWN_GROUP),
    ];
    for make in [bench, env_bench] {
        assert_cases(&cases, |text| {
            let mut bench = make(text).with("service s", two_instances()).file("part", "\n{{ fail('no') }}");
            bench.failure(false).replace("t/main.j2:", "")
        });
    }
}

#[test]
fn an_undefined_value_is_never_passed_over() {
    for text in [
        "{{ m.x }}",
        "{% if m.x %}{% endif %}",
        "{{ m.x | tojson }}",
        "{{ [m.x] | tojson }}",
        "{{ [m] | map(attribute='x') | join }}",
        "{{ [m] | join(attribute='x') }}",
        "{{ [m.x] }}",
        "{{ key('a', m.x) }}",
    ] {
        assert!(bench(&format!("{{% set m = {{}} %}}{text}")).failure(false).contains("undefined"), "{text}");
    }
    assert_eq!(bench("{{ x | default(1) }}{% if y is defined %}{{ y }}{% endif %}{{ 2 if false }}").text(), "1");
}

#[test]
fn inspection_covers_every_branch_and_include() {
    let text = "{% if false %}{{ key('a') }}{% include 'part' %}{% include 'gone' %}{% endif %}\n\
        {% macro m(n) %}{{ service(n, status='pasing') }}{{ ls(n) }}{% endmacro %}";
    let inspection = bench(text).file("part", "{{ m(nomad_var('v')) }}\n{{ kye('b') }}").inspect();
    let mistakes: Vec<_> = inspection.mistakes.iter().map(headline).collect();
    assert_eq!(mistakes.len(), 3, "{mistakes:?}");
    assert!(mistakes[0].starts_with("t/main.j2:2:20: a status must") && mistakes[0].ends_with(r#"mean "passing"?"#));
    assert!(mistakes[1].starts_with(r#"t/part:2:4: unknown function "kye""#));
    assert!(mistakes[2].contains(r#"there is no file "gone""#));
    let reads: Vec<_> = inspection.reads.iter().map(Query::to_string).collect();
    assert_eq!(reads, ["key a", "file t/part", "Nomad variable v"]);
    assert_eq!(inspection.computed, [("ls".to_owned(), 2)]);
}

#[test]
fn a_runaway_template_ends_in_a_message() {
    let in_loop =
        |body: &str| format!("{{% set ns = namespace(v='x') %}}{{% for _ in range(100000) %}}{body}{{% endfor %}}");
    for (text, cause) in [
        (in_loop("{% set ns.v = ns.v ~ ns.v %}"), "over 64 MiB"),
        (in_loop("{% set ns.v = [ns.v] %}"), "over 128 levels"),
        (in_loop("{% set ns.v = [ns] %}"), "holds itself"),
        (format!("{{% set s = 'x' * 1000000 %}}{}", in_loop("{{ s }}")), "over 64 MiB"),
        (format!("{{% set s = 'x' * 1000000 %}}{}", in_loop("{% set t = s ~ s %}")), "10 million steps"),
        (format!("{{% set a = 1 %}}{}{{{{ a }}}}", "{% set a = [a, a] %}".repeat(60)), "over 64 MiB"),
        ("{{ 'a\\nb' | indent(9999999999999) }}".into(), "10 million steps"),
        ("{{ range(10000000) }}".into(), "too many elements"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}".into(), "recursion limit"),
        ("{% include 'main.j2' %}".into(), "recursion limit"),
        (format!("{{{{ {}1 }}}}", "(".repeat(1000)), "recursion limit"),
        (format!("{{{{ 1{} }}}}", "|abs".repeat(100_000)), "at most 4,000"),
        (format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(100_000)), "at most 4,000"),
        ("x".repeat(5 << 20), "at most 4 MiB"),
    ] {
        let error = headline(&bench(&text).file("main.j2", &text).error());
        assert!(error.contains(cause), "{text:.80}: {error}");
    }
}

#[test]
fn the_longest_chains_allowed_fit_the_stack() {
    assert_eq!(bench(&format!("{{{{ 1{} }}}}", "|abs".repeat(1990))).text(), "1");
    assert_eq!(bench(&format!("{{% set a = 1 %}}{{{{ {}a }}}}", "-".repeat(3990).replace('-', "- "))).text(), "1");
    assert_eq!(bench(&format!("{{% if 0 %}}{}{{% else %}}1{{% endif %}}", "{% elif 0 %}".repeat(4000))).text(), "1");
}

#[test]
fn a_hidden_function_and_a_missing_include_are_mistakes_when_reached() {
    let hidden = bench("{% for service in ['a'] %}{{ service(service) }}{% endfor %}").failure(true);
    assert!(hidden.contains("a variable may have taken its name"), "{hidden}");
    for tag in ["include", "extends"] {
        assert!(bench(&format!("{{% {tag} 'gone' %}}")).failure(true).contains(r#"there is no file "gone""#));
    }
    assert_eq!(bench("{% if false %}{% include 'gone' %}{% endif %}").text(), "");
}

//! Mistakes that minijinja would pass in silence.

use super::*;

fn with_data(make: fn(&str) -> Bench, text: &str) -> Bench {
    let macros = "{% macro v(x) %}{{ x }}{% endmacro %}{% set five = [key('five')][0] %}";
    let bench = make(&format!("{macros}V={text}")).key("five", "5").key("ten", "10").key("no", "false");
    bench.with("service web", two_instances()).with("service live.web", Answer::Instances([].into()))
}

/// What `check` says: errors with a `!`, then warnings.
fn checked(text: &str) -> String {
    let inspection = bench(text).inspect();
    let mistakes = inspection.mistakes.iter().map(|error| headline(error).replace("t/main.j2:", "!"));
    mistakes.chain(inspection.warnings).collect::<Vec<_>>().join("\n")
}

#[test]
fn comparisons_keep_their_results_wherever_they_stand() {
    let cases = [
        ("{{-five|int>4}}{% if(1)<(2)and(3>=3)%}y{%endif%}", "Truey"),
        ("{{ not 1 + 1 > 3 }} {{ 1 < 2 < 3 }} {{ 3 > 2 >= 3 }} {{ 1 < 0 < [][5] }}", "True True False False"),
        ("{{ (1 > 2) == (2 != 2) }} {{ v(x=1 <= 1) }} {{ {'a': 1 < 2}.a }} {{ [0, 1][2 > 1] }}", "True True True 1"),
        (
            "{{ 'a' < 'b' }} {{ [1] < [2] }} {{ 1 < 1.5 }} {{ v(1) == v(1) }} {{ 'y' if 1 is odd == true }}",
            "True True True True y",
        ),
        ("{% for n in range(4) if n > 1 %}{{ n }}{% endfor %} {{ [1, 2] | select('>', 1) | list }}", "23 [2]"),
        ("{{ [{'a': 2}, {}] | selectattr('a', 'gt', 1) | list | length }} {{ five == none }}", "1 False"),
    ];
    assert_cases(&cases, |text| {
        let output = with_data(env_bench, text).output();
        assert_eq!(
            (with_data(bench, text).text()[2..].to_owned(), &output.warnings),
            (output.vars.unwrap()["V"].clone(), &vec![])
        );
        with_data(bench, text).text()[2..].to_owned()
    });
}

#[test]
fn values_of_two_kinds_have_no_order() {
    for text in ["five > 10", "10 <= five", "1 < five < 9", "five is gt(1)", "[five] | select('<', 9) | list"] {
        let failure = with_data(bench, &format!("{{{{ {text} }}}}")).failure(false);
        assert!(failure.ends_with("have no order; convert the text with | int or | float"), "{failure}");
    }
    assert!(with_data(bench, "{{ service('web') > 0 }}").failure(true).ends_with("add | length"));
}

#[test]
fn a_render_warns_where_the_result_is_likely_not_the_one_meant() {
    for (text, warning) in [
        ("{% if key('no') %}{% endif %}", "line 1: any text but the empty one is true"),
        ("{% set x = key('no') | trim %}{{ 1 if five and not x }}", "line 1: any text but the empty one is true"),
        ("{{ service('live' ~ '.web') }}", "service live.web gives nothing: a dot is part of the name here"),
    ] {
        let warnings = with_data(bench, text).output().warnings;
        assert!(matches!(&warnings[..], [only] if only.starts_with(warning)), "{text}: {warnings:?}");
    }
    let meant = "{{ five == 6 }}{{ five < '6' }}{{ 1 if key('five') }}{{ service('a.b') | length }}";
    assert_eq!(with_data(bench, meant).with("service a.b", two_instances()).output().warnings, [""; 0]);
}

#[test]
fn a_render_fails_where_the_result_is_surely_not_the_one_meant() {
    for (text, cause) in [
        ("{{ five == 5 }}", "text never equals a number"),
        ("{{ [five] | select('eq', 5) | list }}", "text never equals a number"),
        ("{% set no = [key('no')][0] %}{{ no != false }}", "text never equals a number or a boolean"),
        ("{{ five > key('ten') }}", "numbers in text are ordered as text"),
        ("{{ [five, 10] | max }}", "text and a number have no order"),
        ("{{ service('web') | selectattr('adress') | list }}", r#"an instance has no field "adress""#),
    ] {
        let Outcome::Failed(error) = with_data(bench, text).settle().outcome else { panic!("{text}") };
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn check_follows_lookups_through_variables_loops_and_filters() {
    for (text, finding) in [
        (
            "{% for i in service('w') %}{{ i.adress }}{% endfor %}",
            r#"!1:33: an instance has no field "adress"; did you"#,
        ),
        (
            "{% set i = nomad_service('w') | sort(attribute='id') | sticky %}{{ i['prot'] }}",
            "!1:70: an instance has no",
        ),
        ("{{ services()[0].tag }}", r#"!1:18: a listed service has no field "tag"; did you mean "tags"?"#),
        ("{{ nodes() | map(attribute='adr') | list }}", r#"!1:14: a node has no field "adr""#),
        ("{{ service('w').endpoint }}", r#"!1:17: a list has no field "endpoint"; loop over it"#),
        ("{{ key('k').port }}", r#"!1:13: text has no field "port"; if it is JSON"#),
        ("{{ key('n') > 10 }}", "!1:15: text and a number have no order"),
        ("{{ service('w')[0].meta.weight >= 1 }}", "!1:35: text and a number have no order"),
        ("{{ service('w|any') }}", "!1:4: a bar is part of the name here; for a status, write status="),
        ("{{ service('live.w') }}", "line 1: a dot is part of the name here; for a tag, write tag="),
        ("{{ key('a@dc2') }}", "line 1: an @ is part of the name here; for a datacenter, write dc="),
        ("{{ secret('a?version=2') }}", "line 1: a question mark is part of the path here"),
        ("{{ secret('pki/issue/w', 'common_name=a') }}", "line 1: this is the default of a read"),
        (
            "{{ key('x') | default('y') }}",
            "line 1: key is never undefined, so `default` does nothing; for what is absent",
        ),
        ("{{ key('x') or 'y' }}", "line 1: key waits while it is absent, so `or` replaces only an empty one"),
        ("{{ key('n') in [5, 6] }}", "!1:16: text and a number are never equal"),
        ("{{ env('X') is defined }}", "line 1: env is never undefined, so `defined` does nothing"),
        ("{{ service('w')[0].adress | default('') }}", "line 1: an instance has no field"),
        ("{{ service('w')[0].port == '80' }}", "line 1: a number and text are never equal"),
        ("{{ key('n') * 2 }}", "line 1: this repeats a text"),
        ("{{ key('a') + key('b') }}", "line 1: this joins two texts"),
        ("{% for x in key('a') %}{% endfor %}", "line 1: this loop goes over the characters"),
    ] {
        let found = checked(text);
        assert!(found.starts_with(finding) && !found.contains('\n'), "{text}: {found}");
    }
}

#[test]
fn check_says_nothing_where_it_is_not_sure() {
    for text in [
        "{{ key('n', default=0) > 10 }}{{ key('n') | int > 10 }}{{ key('x') | default('y', true) }}{{ '-' * 9 }}",
        "{% set i = service('w') %}{% if i %}{% set i = i | first %}{% endif %}{{ i.port }}",
        "{% for i in service('w') %}{{ i.get('x') }}{{ i.meta.x | default(1) }}{% endfor %}{% for i in [] %}{{ i.x }}{% endfor %}",
        "{% set i = key('k') %}{% macro m(i) %}{{ i.x }}{% endmacro %}{% call(i) m(1) %}{{ i.x }}{% endcall %}",
        "{% macro service(n) %}{% endmacro %}{{ service('w').x }}{{ secret('a').b.c | default(1) }}",
        "{% for k, v in service('w') | groupby('meta.zone') %}{{ v.x }}{% endfor %}{{ service('w', if_refused={}).x }}",
    ] {
        assert_eq!(checked(text), "", "{text}");
    }
}

#[test]
fn the_instances_fields_are_those_that_check_knows() {
    let known = Vec::from_iter(super::super::types::INSTANCE.fields.iter().map(|(name, _)| *name));
    assert_eq!(known, super::super::objects::INSTANCE_FIELDS);
}

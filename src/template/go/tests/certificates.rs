use super::*;
use crate::model::Pair;

const CERTIFICATE: &str = r#"{{ (sprig_genPrivateKey "ed25519" | sprig_genCAWithKey "ca" 2).Cert }}"#;

fn with_key(value: Option<&'static str>) -> Inputs {
    let query = render(r#"{{ key "k" }}"#).reads.remove(0);
    Inputs { answers: Arc::new(value.map(|value| (query, text(value))).into_iter().collect()), ..Inputs::default() }
}

#[test]
fn each_call_keeps_its_own_key_from_render_to_render_and_is_a_secret() {
    let text = r#"{{ range sprig_list 1 1 }}{{ sprig_genPrivateKey "ecdsa" }},{{ end }}"#;
    let mut compiled = template(text, GoOptions::default());
    let [first, second] = [(); 2].map(|()| output(compiled.render(&Inputs::default())));
    assert!(first == second && first.is_secret());
    let keys: Vec<_> = first.bytes.split(|byte| *byte == b',').collect();
    assert_ne!(keys[0], keys[1]);
    assert_ne!(first.bytes, output(render(text)).bytes, "the seed must play no part");
}

#[test]
fn a_key_stays_with_its_item_and_its_place_when_others_come_and_go() {
    let make = r#"{{ sprig_genPrivateKey "ed25519" | sha256Hex }}"#;
    for body in [
        "{{ $name }}=MAKE",
        r#"{{ $name }}={{ template "make" }}"#,
        r#"{{ $name }}={{ executeTemplate "make" }}"#,
        "{{ $name }}={{ range 1 }}MAKE{{ end }}",
        r#"{{ $name }}={{ if ne $name "b" }}MAKE{{ else }}MAKE{{ end }}"#,
    ] {
        let last = r#"last={{ template "make" }}"#;
        let text = format!(
            "{{{{ define \"make\" }}}}MAKE{{{{ end }}}}{{{{ range $name := key \"k\" | split \",\" }}}}{body} {{{{ end }}}}{last}"
        );
        let mut compiled = template(&text.replace("MAKE", make), GoOptions::default());
        let [first, grown, shrunk] =
            ["b,c", "a,b,c", "c"].map(|names| printed(compiled.render(&with_key(Some(names)))));
        assert!(grown.ends_with(&first) && first.ends_with(&shrunk), "{body}");
        let keys: std::collections::BTreeSet<_> =
            grown.split(' ').map(|pair| pair.split_once('=').unwrap().1).collect();
        assert_eq!(keys.len(), 4, "{body}");
    }
}

#[test]
fn undoing_a_broken_edit_keeps_the_keys() {
    let mut compiled = Template::new(config::Template::new(TemplateSource::File("t".into())));
    let mut saved_as = |source: &str| {
        let answers = [(Query::Template("t".into()), Answer::local(source.to_owned(), crate::model::Secrecy::Public))];
        compiled.render(&Inputs { answers: Arc::new(answers.into_iter().collect()), ..Inputs::default() })
    };
    let first = printed(saved_as(CERTIFICATE));
    assert_eq!(failure(saved_as("{{ broken")), failure(saved_as("{{ broken")));
    assert_eq!(printed(saved_as(CERTIFICATE)), first);
}

#[test]
fn a_key_stays_with_its_kv_pair_when_the_value_or_the_list_changes() {
    let text = r#"{{ range ls "h" }}{{ .Key }}={{ sprig_genPrivateKey "ed25519" }}{{ end }}"#;
    let (query, mut compiled) = (render(text).reads.remove(0), template(text, GoOptions::default()));
    let [alone, second] = [&[("b", "1")][..], &[("a", "1"), ("b", "2")]].map(|pairs| {
        let pair = |&(key, value): &(_, &'static str)| Pair {
            path: format!("h/{key}"),
            value: value.into(),
            ..Pair::default()
        };
        let answers = [(query.clone(), Answer::Pairs(pairs.iter().map(pair).collect()))];
        printed(compiled.render(&Inputs { answers: Arc::new(answers.into_iter().collect()), ..Inputs::default() }))
    });
    assert!(second.starts_with("a=") && second.ends_with(&alone));
}

#[test]
fn a_render_after_half_the_term_makes_a_new_certificate() {
    let mut compiled = template(CERTIFICATE, GoOptions::default());
    let at = |second| Inputs { now: jiff::Timestamp::from_second(second).unwrap(), ..Inputs::default() };
    let [first, before, after, later] = [0, 86_399, 86_400, 86_401].map(|second| printed(compiled.render(&at(second))));
    assert!(first == before && before != after && after == later);
}

#[test]
fn only_a_complete_render_forgets_what_it_did_not_ask_for() {
    let text = format!(
        r#"{{{{ if key "k" | eq "fail" }}}}{{{{ sprig_fail "no" }}}}{{{{ else if key "k" }}}}{CERTIFICATE}{{{{ end }}}}"#
    );
    let mut compiled = template(&text, GoOptions::default());
    let first = printed(compiled.render(&with_key(Some("on"))));
    for (value, is_kept) in [(None, true), (Some("fail"), true), (Some(""), false)] {
        compiled.render(&with_key(value));
        assert_eq!(printed(compiled.render(&with_key(Some("on")))) == first, is_kept, "{value:?}");
    }
}

#[test]
fn a_certificate_follows_each_of_its_arguments() {
    let keys =
        r#"{{ $a := sprig_genPrivateKey "ed25519" }}{{ $b := sprig_genPrivateKey "ed25519" }}{{ $k := key "k" }}"#;
    for arguments in [
        r#"$k nil nil 1 (sprig_genCAWithKey "ca" 1 $a) $a"#,
        r#""a" (printf "::%s" $k | sprig_list) nil 1 (sprig_genCAWithKey "ca" 1 $a) $a"#,
        r#""a" nil (sprig_list $k) 1 (sprig_genCAWithKey "ca" 1 $a) $a"#,
        r#""a" nil nil (sprig_atoi $k) (sprig_genCAWithKey "ca" 1 $a) $a"#,
        r#""a" nil nil 1 (sprig_genCAWithKey $k 1 $a) $a"#,
        r#""a" nil nil 1 (sprig_genCAWithKey "ca" 1 $a) (eq $k "1" | sprig_ternary $a $b)"#,
    ] {
        let text = format!("{keys}{{{{ (sprig_genSignedCertWithKey {arguments}).Cert }}}}");
        let mut compiled = template(&text, GoOptions::default());
        let [first, again, other] = ["1", "1", "2"].map(|value| printed(compiled.render(&with_key(Some(value)))));
        assert!(first == again && first != other, "{arguments}");
    }
}

#[test]
fn mistakes_are_named_and_quote_no_key() {
    for (text, cause) in [
        (r#"{{ sprig_genCA "ca" 9223372036854775807 }}"#, "between the years 1970 and 9999"),
        (r#"{{ sprig_genCAWithKey "ca" 1 "hunter2" }}"#, "argument 3 must be a PEM key"),
        (r#"{{ sprig_genPrivateKey "ecdsa" | sprig_fail }}"#, "sprig_fail"),
        (r#"{{ range 2000 }}{{ sprig_genPrivateKey "ed25519" }}{{ end }}"#, "50,000,000 steps"),
    ] {
        let message = failure(render(text));
        assert!(message.contains(cause) && !message.contains("PRIVATE"), "{message}");
    }
}

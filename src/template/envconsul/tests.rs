//! The mapping, rule by rule.

use serde_json::json;

use super::*;
use crate::config::mapping::{prefix_query, secret_query, service_query};
use crate::config::{self, ConfigRequest, Mode, hcl};
use crate::model::{Instance, Pair, vault};
use crate::template::{Inputs, Outcome, Template, Wait};

type Answered = (Query, Answer);

fn keys(path: &str, pairs: &[(&str, &[u8])]) -> Answered {
    let pair = |(path, value): &(&str, &[u8])| Pair {
        path: (*path).to_owned(),
        value: value.to_vec().into(),
        ..Pair::default()
    };
    (prefix_query(path).unwrap(), Answer::Pairs(pairs.iter().map(pair).collect()))
}

fn secret(path: &str, fields: serde_json::Value) -> Answered {
    let data = json!({"data": fields, "metadata": {"version": 1}}).as_object().unwrap().clone();
    let secret = vault::Secret { data, versioned: true, ..vault::Secret::default() };
    (secret_query(path).unwrap(), Answer::Secret(Arc::new(secret)))
}

fn outcome(blocks: &str, answers: &[Answered]) -> Outcome {
    let entries = hcl::parse("c.hcl", &format!("exec {{ command = \"app\" }} {blocks}")).unwrap();
    let env = Vars::from([("STAGE".to_owned(), "prod".to_owned())]);
    let (mut config, _) = config::resolve(&entries, &ConfigRequest::new(Mode::Envconsul, &env)).unwrap();
    let inputs = Inputs { answers: Arc::new(answers.iter().cloned().collect()), ..Inputs::default() };
    Template::new(config.templates.remove(0)).render(&inputs).outcome
}

#[track_caller]
fn variables(blocks: &str, answers: &[Answered]) -> Vec<String> {
    let Outcome::Ready(output) = outcome(blocks, answers) else { panic!("not ready") };
    output.vars.unwrap().iter().map(|(name, value)| format!("{name}={value}")).collect()
}

#[test]
fn a_key_is_named_from_its_folder_down_and_its_value_is_untouched() {
    let shop = [keys("shop", &[("shop/", b""), ("shop/db/max-conns", b"5"), ("shop/motd", b"a\n\"b\" #c")])];
    assert_eq!(variables("prefix { path = \"shop/\" }", &shop), ["db/max-conns=5", "motd=a\n\"b\" #c"]);
    let tidy = variables("prefix { path = \"shop\" } sanitize = true upcase = true", &shop);
    assert_eq!(tidy[0], "DB_MAX_CONNS=5");
}

#[test]
fn the_path_goes_before_the_name_and_the_format_around_both() {
    let answers = [keys("prod/a-b@dc2", &[("prod/a-b/k", b"1")])];
    let blocks = r#"prefix { path = "{{ env \"STAGE\" }}/a-b@dc2" no_prefix = false format = "x {{- key }}!" }"#;
    assert_eq!(variables(blocks, &answers), ["xprod_a_b_dc2_k!=1"]);
}

#[test]
fn replace_key_renames_whole_keys_only() {
    let answers = [keys("p", &[("p/a", b"1"), ("p/ab", b"2"), ("p/c", b"3")])];
    let blocks = "prefix { path = \"p\" format = \"{{ key | replaceKey `a` `x` | replaceKey `c` `y` }}\" }";
    assert_eq!(variables(blocks, &answers), ["ab=2", "x=1", "y=3"]);
}

#[test]
fn a_secret_gives_its_text_fields_under_its_path() {
    let answers = [secret("kv/data/app", json!({"pw": "s", "n": 1, "none": null, " ": "blank"}))];
    assert_eq!(variables("secret { path = \"kv/data/app\" }", &answers), ["kv_data_app_n=1", "kv_data_app_pw=s"]);
    assert!(matches!(
        outcome("secret { path = \"kv/data/app\" }", &answers),
        Outcome::Ready(Output { secrecy: crate::model::Secrecy::Secret, .. })
    ));
}

#[test]
fn a_wanted_field_that_is_a_list_gets_a_warning_by_name() {
    let answers = [secret("s", json!({"pw": "s", "pin": [4711], "none": null}))];
    let warnings =
        |blocks| if let Outcome::Ready(output) = outcome(blocks, &answers) { output.warnings } else { panic!() };
    assert_eq!(
        warnings(r#"secret { path = "s" key { name = "pin" } }"#),
        [r#"secret s: the field "pin" is a list or a map, so it gives no variable"#]
    );
    assert_eq!(
        warnings(r#"secret { path = "s" }"#),
        [r#"secret s: the field "pin" is a list or a map, so it gives no variable"#]
    );
    assert!(warnings(r#"secret { path = "s" key { name = "pw" } }"#).is_empty());
}

#[test]
fn key_blocks_select_and_rename_unless_the_secret_has_a_format() {
    let answers = [secret("s", json!({"a": "1", "b": "2", "c": "3"}))];
    let selection = r#"key { name = "a" } key { name = "b" format = "x_{{ key }}" } key { name = "b" format = "y" }"#;
    assert_eq!(variables(&format!("secret {{ path = \"s\" {selection} }}"), &answers), ["s_a=1", "s_x_b=2", "s_y=2"]);
    let formatted = format!("secret {{ path = \"s\" no_prefix = true format = \"f{{{{key}}}}\" {selection} }}");
    assert_eq!(variables(&formatted, &answers), ["fa=1", "fb=2", "fc=3"]);
}

#[test]
fn a_service_gives_five_variables_of_its_last_instance() {
    let instance = |id: &str, port| {
        let (name, address, tags) = ("db".into(), "10.0.0.1".into(), vec!["a".to_owned(), "b".to_owned()]);
        Arc::new(Instance { id: id.into(), name, address, port, tags, ..Instance::default() })
    };
    let answers = ["a.db", "a.db|passing"]
        .map(|query| (service_query(query).unwrap(), Answer::Instances([instance("1", 1), instance("2", 2)].into())));
    let found = variables("service { query = \"a.db\" format_port = \"{{ service }}_{{ key }}\" }", &answers);
    assert_eq!(found, ["db/address=10.0.0.1", "db/id=2", "db/name=db", "db/tag=a,b", "db_port=2"]);
}

#[test]
fn a_service_is_taken_in_any_health_unless_the_query_says_otherwise() {
    let shown = |text: &str| service_query(text).unwrap().to_string();
    assert_eq!(shown("v1.2.db?ns=n@dc~_agent"), "service db tag=v1.2 status=any near=_agent dc=dc ns=n");
    assert_eq!(shown("db|passing"), "service db");
}

#[test]
fn later_blocks_win_and_secrets_win_over_keys() {
    let answers = [
        secret("s", json!({"a": "secret"})),
        keys("p", &[("p/a", b"p"), ("p/b", b"p")]),
        keys("q", &[("q/a", b"q"), ("q/b", b"q")]),
    ];
    let blocks = r#"secret { path = "s" no_prefix = true } prefix { path = "p" } prefix { path = "q" }"#;
    assert_eq!(variables(blocks, &answers), ["a=secret", "b=q"]);
}

#[test]
fn every_source_is_asked_at_once_and_an_absent_secret_is_waited_for() {
    let (prefix, absent) = (prefix_query("p").unwrap(), secret_query("s").unwrap());
    let outcome = outcome("prefix { path = \"p\" } secret { path = \"s\" }", &[(absent.clone(), Answer::Absent)]);
    assert_eq!(outcome, Outcome::Waiting(vec![Wait::Unanswered(prefix), Wait::Absent(absent)]));
}

#[test]
fn what_no_program_can_be_given_fails_by_name_and_not_by_value() {
    let cases: [(&str, &[u8], &str); 3] =
        [("p/PATH=x", b"hunter2", "has a name"), ("p/k", b"hunter2\xff", "not UTF-8"), ("p/k", b"hunter2\0", "NUL")];
    for (key, value, cause) in cases {
        let Outcome::Failed(error) = outcome("prefix { path = \"p\" }", &[keys("p", &[(key, value)])]) else {
            panic!()
        };
        let message = error.to_string();
        assert!(message.contains(cause) && message.contains(&key[2..]) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_name_of_a_secrets_field_is_public_only_if_the_config_has_it() {
    let answers = [secret("s", json!({"Zq7": "1", "pw": "2"})), keys("p", &[("p/k", b"3")])];
    let blocks =
        r#"prefix { path = "p" } secret { path = "s" } secret { path = "s" key { name = "pw" } } upcase = true"#;
    let Outcome::Ready(output) = outcome(blocks, &answers) else { panic!() };
    assert_eq!(["K", "S_PW", "S_ZQ7"].map(|name| output.is_public_name(name)), [true, true, false]);

    for fields in [json!({"Zq7=": "1"}), json!({"Zq7": "\0"})] {
        let Outcome::Failed(error) = outcome(r#"secret { path = "s" }"#, &[secret("s", fields)]) else { panic!() };
        assert!(error.to_string().contains("name withheld") && !error.to_string().contains("Zq7"), "{error}");
    }
}

//! The grammar, case by case, and on random text.

use serde_json::{Value as Json, json};

use super::*;
use crate::config::fuzz;

/// A block becomes a list of `[key, value]` pairs, and a number its text after `#`.
fn shown(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(on) => json!(on),
        Value::Number(text) => json!(format!("#{text}")),
        Value::Text(text) => json!(text),
        Value::List(items) => json!({"list": items.iter().map(shown).collect::<Vec<_>>()}),
        Value::Block(entries) => entries.iter().map(|entry| json!([entry.key, shown(&entry.value)])).collect(),
    }
}

#[track_caller]
fn read(text: &str) -> Json {
    shown(&Value::Block(parse("c.hcl", text).unwrap()))
}

#[track_caller]
fn value(written: &str) -> Json {
    read(&format!("v = {written}"))[0][1].take()
}

#[track_caller]
fn fault(text: &str) -> String {
    parse("c.hcl", text).err().unwrap()
}

#[test]
fn a_block_is_the_same_however_it_is_laid_out() {
    let layouts = [
        "retry {\n  attempts = 3\n  enabled = true\n}\n",
        "retry{attempts=3 enabled=true}",
        "retry = { attempts = 3, enabled = true, }",
        "\"retry\"\n{\n\t\"attempts\" =\n 3 // three\n /* on\n by default */ enabled = TRUE # yes\n},",
        "\u{feff}retry {\r\n  attempts = 3\r\n  enabled = true\r\n}\r\n",
        "# old line ends\rretry {\r  attempts = 3\r  enabled = true\r}\r",
        r#"{"retry": {"attempts": 3, "enabled": true}}"#,
    ];
    for text in layouts {
        let text = &crate::model::text::decode(text.as_bytes()).unwrap();
        assert_eq!(read(text), json!([["retry", [["attempts", "#3"], ["enabled", true]]]]), "{text}");
    }
}

#[test]
fn repeated_keys_stay_in_order() {
    assert_eq!(read("t { n = 1 } x = 2 t { n = 3 }"), json!([["t", [["n", "#1"]]], ["x", "#2"], ["t", [["n", "#3"]]]]));
}

#[test]
fn a_label_is_a_block_inside_a_block() {
    assert_eq!(read("a \"b\" c { d = 1 }"), read("a { b { c { d = 1 } } }"));
}

#[test]
fn a_number_keeps_its_spelling() {
    for number in ["0755", "0xff", "-12", "0.75", "1e3"] {
        assert_eq!(value(number), json!(format!("#{number}")));
    }
}

#[test]
fn a_list_holds_any_value_and_may_end_in_a_comma() {
    let list = value("[\n 1, # one\n \"b\", [], { k = false },\n <<X\nc\nX\n]");
    assert_eq!(list, json!({"list": ["#1", "b", {"list": []}, [["k", false]], "c\n"]}));
}

#[test]
fn quoted_text_has_gos_escapes() {
    assert_eq!(value(r#""\t\"\\ \x7a\172 \u00e9\U0001F600 \xc3\xa9""#), "\t\"\\ zz é😀 é");
    assert_eq!(read(r#"{"v": "\/\ud83d\ude00\"\\"}"#)[0][1], "/😀\"\\");
}

#[test]
fn nothing_is_interpolated() {
    for text in ["${USER:-me}", "$${x}", "%{if}", r#"${f("a\n", {})}"#, "$", "{{ a }}"] {
        assert_eq!(value(&format!("\"{text}\"")), text);
        assert_eq!(value(&format!("<<T\n{text}\nT\n")), format!("{text}\n"));
    }
}

#[test]
fn an_indented_heredoc_loses_its_markers_indent_only_if_every_line_has_it() {
    assert_eq!(value("<<-T\n   one\n  two\n  T\n"), " one\ntwo\n");
    assert_eq!(value("<<-T\n   one\ntwo\n  T\n"), "   one\ntwo\n");
    assert_eq!(value("<<T\n  one\n  T\n"), "  one\n  ");
}

#[test]
fn a_heredoc_ends_only_at_a_line_that_is_its_marker() {
    assert_eq!(value("<<T\nT2\n# T\n\nT"), "T2\n# T\n\n");
    assert_eq!(value("<<T \r\na\r\nT \r\n"), "a\n");
    assert_eq!(value("<<T\nT\n"), "");
}

#[test]
fn an_entry_knows_its_line() {
    let entries = parse("c.hcl", "# one\na = <<T\nx\nT\n\nb {\n}\n/*\n*/ c = 1").unwrap();
    let places: Vec<String> = entries.iter().map(|entry| entry.origin.to_string()).collect();
    assert_eq!(places, ["c.hcl:2", "c.hcl:6", "c.hcl:9"]);
}

#[test]
fn a_fault_has_its_line_column_and_cause() {
    let cases = [
        ("a {\n b = 1\n", "1:3: this { is never closed"),
        ("a = 1\n}", "2:1: this } closes nothing"),
        ("a = \"x\nb = \"y\"", "1:5: this quote is never closed"),
        (
            "a = file(\"x\")",
            "1:5: a function such as file() is HCL 2, and this is HCL 1; give a template's file as source",
        ),
        ("a = var.x", "1:5: only a Nomad job has variables and locals; put in the value"),
        ("a = \"${x\"", "1:6: this ${ is never closed"),
        ("a = \"\\d\"", "1:6: unknown escape"),
        ("a = [1,\n", "1:5: this [ is never closed"),
        ("a = [1 2]", "1:8: expected a comma or ]"),
        ("é = 5s", "1:5: expected a value; text and durations go in double quotes"),
        ("a = 'x'", "1:5: text goes in double quotes"),
        ("a =", "1:4: expected a value"),
        ("a: 1", "1:1: expected = or {"),
        ("x = 1\na \"b\"\nc = 1", "2:1: expected = or {"),
        ("a = <<T\nx\n", "1:5: this heredoc's closing marker is missing"),
        ("/* a", "1:1: this comment is never closed"),
        ("{\"a\": 1 \"b\": 2}", "1:9: expected a comma or }"),
        ("{a: 1}", "1:2: expected a key in double quotes"),
        ("{} {}", "1:4: there is more"),
    ];
    for (text, start) in cases {
        assert!(fault(text).starts_with(&format!("c.hcl:{start}")), "{text}: {}", fault(text));
    }
}

#[test]
fn a_fault_quotes_nothing() {
    for text in ["token = hunter2", "token = \"hunter2", "hunter2", "token = \"hunter2\\q\"", "{\"token\": hunter2}"] {
        assert!(!fault(text).contains("hunter2"), "{text}");
    }
}

#[test]
fn deep_nesting_gets_a_message() {
    for text in
        ["a {".repeat(100_000), format!("a = {}", "[".repeat(100_000)), "a ".repeat(100_000), "{\"a\":".repeat(100_000)]
    {
        assert!(fault(&text).contains("at most 32 deep"), "{}", &text[..9]);
    }
}

#[test]
fn no_text_causes_a_panic() {
    #[rustfmt::skip]
    let pieces = [
        "a", "é", "\u{3000}", " ", "\n", "\r", "=", ":", ",", "{", "}", "[", "]", "\"", "\"k\"", "\\", "\\u", "\\x", "00", "7",
        "${", "<<", "<<-", "T", "\nT\n", "#", "//", "/*", "*/", "-", "0x", ".", "e", "true", "null", "\0", "a = ", "a {",
    ];
    fuzz::run(20_000, |random| {
        let text = fuzz::text(random, &pieces, 24);
        if let Err(message) = parse("c.hcl", &text) {
            assert!(message.starts_with("c.hcl:") && !message.contains('\n'), "{text:?}");
        }
    });
}

#[test]
fn any_text_survives_json_quoting() {
    let pieces = ["a", "\"", "\\", "\n", "\r\n", "${", "}", "é", "😀", "\0", "#", "/*"];
    fuzz::run(2000, |random| {
        let text = fuzz::text(random, &pieces, 12);
        assert_eq!(read(&json!({"v": text}).to_string())[0][1], text);
    });
}

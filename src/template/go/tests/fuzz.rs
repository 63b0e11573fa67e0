//! No text and no arguments make the parser or the executor panic. `BECALM_FUZZ_SECONDS` makes these run longer.

use super::reference::{files, function_names};
use super::*;
use crate::config::fuzz;
use crate::template::Pass;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "{{", "}}", "{{", "}}", "{{- ", " -}}", "{{end}}", "{{else}}", "/*", "*/", " ", " ", "\n", "(", ")", "|", ",", ":=", "=",
    "if ", "else ", "with ", "range ", "define ", "block ", "template ", "break", "continue", "$", "$x", ".", ".ID", "nil",
    "\"", "\"a\"", "`", "'", "\\", "1", "0x", "-", "e", "_", "i", "ž", "\0", "print ", "printf ", "index ", "and ", "%", "[",
    "scratch.Set ", "key ", "service ",
];

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "0", "1", "-1", "3", "70", "-9223372036854775808", "9223372036854775807", "1.5", "1e308", "2i", "true", "nil", ".",
    r#""""#, r#""a""#, r#""a/b,ž=1""#, r#""\xff\xc5""#, r#""%[2]*.*x %#q %v""#, r#""(a|ž)*[""#, r#""1.2.3""#, r#""2006 Jan""#,
    r#""-""#, r#"`{"a": [1, {"b": null}]}`"#, r#"(parseFloat "nan")"#, r#"(parseUint "18446744073709551615")"#,
    r#"(split "," "b,a,")"#, r#"(split "," "")"#, r#"(parseJSON `[1, "a", null, [], {}]`)"#, "$m", "(loop 2)", "scratch",
    r#"(parseYAML "{1: a, ~: b, 1.5: c}")"#, r#"(service "a")"#, r#"(index (service "a") 0)"#, r#"(key "unanswered")"#,
];

fn exercise(text: &str) {
    template(text, GoOptions::default()).inspect(&mut Pass::default());
    render_with(text, GoOptions::default(), |query| match query {
        _ if query.contains("unanswered") => None,
        _ if query.contains("service") => Some(instances(&["a", "b"])),
        _ => Some(super::text("1")),
    });
}

#[test]
fn no_run_of_tokens_panics() {
    on_render_stack(|| fuzz::run(5_000, |random| exercise(&fuzz::text(random, TOKENS, 16))));
}

#[test]
fn no_damaged_case_of_the_corpus_panics() {
    let corpus =
        ["language", "printing", "helpers", "formats", "consul"].map(|name| files("tests/corpus", name)).concat();
    on_render_stack(move || {
        let lines: Vec<_> = corpus.lines().collect();
        fuzz::run(2_000, |random| {
            let mut text = lines[random.usize(..lines.len())].to_owned();
            for _ in 0..random.u8(1..3) {
                let start = text.floor_char_boundary(random.usize(..=text.len()));
                let end = text.floor_char_boundary(start + random.usize(..4));
                text.replace_range(start..end, &fuzz::text(random, TOKENS, 1));
            }
            exercise(&text);
        });
    });
}

#[test]
fn no_arguments_make_a_function_panic() {
    // Making keys and hashing passwords is slow by design.
    let is_slow = |name: &str| {
        ["sprig_gen", "sprig_bcrypt", "sprig_htpasswd", "sprig_derive"].iter().any(|slow| name.starts_with(slow))
    };
    let names: Vec<_> = function_names().into_iter().filter(|name| !is_slow(name)).collect();
    on_render_stack(move || {
        fuzz::run(10_000, |random| {
            let args: Vec<_> =
                (0..random.usize(1..4) + random.usize(..8) / 6).map(|_| VALUES[random.usize(..VALUES.len())]).collect();
            let call = format!("{} {}", names[random.usize(..names.len())], args.join(" "));
            exercise(&format!(
                r#"{{{{ $m := parseJSON `{{"a": {{"b": 1}}}}` }}}}{{{{ $r := {call} }}}}{{{{ $r }}}}{{{{ toYAML $r }}}}"#
            ));
        });
    });
}

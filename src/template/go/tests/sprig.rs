use jiff::tz::TimeZone;

use super::reference::{files, function_names};
use super::*;
use crate::config::fuzz;
use crate::template::Host;

fn printed_with(text: &str, inputs: &Inputs) -> String {
    printed(template(text, GoOptions::default()).render(inputs))
}

#[track_caller]
fn refused(text: &str, cause: &str) {
    let message = failure(render(text));
    assert!(message.contains(cause), "{text}: {message:.300}");
}

#[test]
fn the_corpus_calls_every_function() {
    let corpus = files("tests/corpus", "sprig");
    let words: Vec<_> = corpus.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
    for name in function_names().into_iter().filter(|name| name.starts_with("sprig_")) {
        assert!(words.contains(&name), "{name}");
    }
}

#[test]
fn chance_holds_still_within_a_process_and_differs_between_processes() {
    let text = r#"{{ sprig_randInt 0 9000000000 }} {{ sprig_randInt 0 9000000000 }} {{ sprig_shuffle "abcdefghijklmnop" }}
        {{ sprig_encryptAES "k" "t" }} {{ sprig_encryptAES "k" "t" }}"#;
    let [first, again, other] = [1, 1, 2].map(|seed| printed_with(text, &Inputs { seed, ..Inputs::default() }));
    assert_eq!(first, again);
    let draws: std::collections::BTreeSet<_> = first.split_whitespace().chain(other.split_whitespace()).collect();
    assert_eq!(draws.len(), 10);
}

#[test]
fn a_password_hash_verifies() {
    let line = printed(render(r#"{{ sprig_htpasswd "me" "pässword" }}"#));
    assert!(bcrypt::verify("pässword", line.strip_prefix("me:").unwrap()).unwrap());
    refused(r#"{{ sprig_repeat 73 "a" | sprig_bcrypt }}"#, "72 bytes");
}

#[test]
fn ages_count_from_the_time_of_the_pass() {
    let inputs = Inputs { now: "1970-01-03T00:00:01.5Z".parse().unwrap(), ..Inputs::default() };
    let text = r#"{{ sprig_ago 60 }} {{ sprig_toDate "2006" "1970" | sprig_durationRound }}"#;
    assert_eq!(printed_with(text, &inputs), "47h59m2s 2d");
}

#[test]
fn a_time_with_no_zone_is_in_the_hosts() {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
    let inputs = Inputs {
        host: Arc::new(Host { zone: std::sync::LazyLock::new(Box::new(move || zone)), ..Host::default() }),
        ..Inputs::default()
    };
    for (layout, text, expected) in [
        ("", "07-01 12:00", "07-01 12:00:00 +0200 CEST"),
        ("", "03-31 02:30", "03-31 03:30:00 +0200 CEST"),
        ("", "10-27 02:30", "10-27 02:30:00 +0100 CET"),
        (" -07", "01-01 12:00 +01", "01-01 12:00:00 +0100 CET"),
        (" -07", "01-01 12:00 +00", "01-01 12:00:00 +0000 +0000"),
        (" MST", "07-01 12:00 CET", "07-01 13:00:00 +0200 CEST"),
    ] {
        let call = format!(r#"{{{{ sprig_mustToDate "2006-01-02 15:04{layout}" "2024-{text}" }}}}"#);
        assert_eq!(printed_with(&call, &inputs), format!("2024-{expected}"));
    }
}

#[test]
fn growth_is_refused_before_it_starts() {
    for call in ["until", "seq", "untilStep -9223372036854775808 9223372036854775807"] {
        refused(&format!("{{{{ sprig_{call} 4000000000 }}}}"), "more than 2,000,000 items");
    }
    for call in ["repeat", "indent", "nindent"] {
        refused(&format!(r#"{{{{ sprig_{call} 9223372036854775807 "a\nb" }}}}"#), "larger than 64 MiB");
    }
    refused(r#"{{ $s := sprig_repeat 999999 "a" }}{{ sprig_wrapWith 1 $s $s }}"#, "larger than 64 MiB");
    refused("{{ $l := sprig_until 9 }}{{ range 99 }}{{ $l = sprig_concat $l $l }}{{ end }}", "2,000,000 items");
    refused(&format!("{{{{ sprig_mulf{} }}}}", " 1e300".repeat(99)), "5,000 digits");
}

#[test]
fn a_sequence_stops_at_the_largest_integer() {
    let text = "{{ sprig_seq 9223372036854775806 9223372036854775807 }} {{ sprig_untilStep 1 9223372036854775807 9223372036854775805 }}";
    assert_eq!(printed(render(text)), "9223372036854775806 9223372036854775807 [1 9223372036854775806]");
}

#[test]
fn a_dict_that_holds_itself_is_refused() {
    on_render_stack(|| {
        for call in ["deepCopy", "deepEqual $d", "merge $d", "toJson", "toString", "quote", "join \"\""] {
            let cycle = r#"{{ $d := sprig_dict }}{{ $_ := sprig_set $d "k" $d }}"#;
            refused(&format!("{cycle}{{{{ sprig_{call} $d }}}}"), "holds itself");
        }
    });
}

#[test]
fn a_value_that_doubles_at_each_level_is_not_copied_without_end() {
    let doubled = r#"{{ $d := sprig_dict }}{{ range 60 }}{{ $d = sprig_dict "a" $d "b" $d }}{{ end }}"#;
    refused(&format!("{doubled}{{{{ sprig_deepCopy $d }}}}"), "256 MiB");
}

#[test]
fn a_dict_that_missing_data_would_change_leads_to_no_query_or_failure() {
    let text = r#"{{ $d := sprig_dict }}{{ $_ := sprig_set $d "k" (key "a") }}{{ sprig_get $d "k" | printf "b/%s" | key }}
        {{ if not (sprig_hasKey $d "k") }}{{ sprig_fail "no" }}{{ end }}"#;
    let rendered = render(text);
    assert!(matches!(rendered.outcome, Outcome::Waiting { .. }));
    assert_eq!(rendered.reads.len(), 1);
}

#[test]
fn no_text_makes_a_parser_panic() {
    #[rustfmt::skip]
    const TOKENS: &[&str] = &[
        "1", "0", "2006", "01", "_2", "__2", "002", "05", ".", ".000", ",9", "Jan", "MST", "GMT", "Z07:00", "-07", "PM", "+", "-",
        " ", " - ", "||", "^", "x", "é", "Ab", "=", "%", "%25", ":", "/", "//", "[", "]", "@", "..", "99999999999999999999",
    ];
    const CALLS: [&str; 9] = [
        "toDate $a",
        "toDate $b",
        "semverCompare $b",
        "urlParse",
        "clean",
        "snakecase",
        "camelcase",
        "b32dec",
        "b64dec",
    ];
    fuzz::run(3_000, |random| {
        let (a, b) = (fuzz::text(random, TOKENS, 8), fuzz::text(random, TOKENS, 4));
        let call = CALLS[random.usize(..CALLS.len())];
        let last = if call.starts_with("semver") { r#""1.2""# } else { "$a" };
        let rendered = render(&format!("{{{{ $a := `{a}` }}}}{{{{ $b := `{b}` }}}}{{{{ sprig_{call} {last} }}}}"));
        assert!(matches!(rendered.outcome, Outcome::Ready(_)) || call.starts_with(['s', 'u']), "{call}: {a}");
    });
}

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Piece::{Data, Text};
use super::read::collect;
use super::variables::{MAX_VARIABLE, check};
use super::*;
use crate::config::EnvFormat;
use crate::model::Vars;

fn one(name: &str, value: &str) -> Vars {
    Vars::from([(name.into(), value.into())])
}

fn fault(text: &[u8]) -> (usize, LineFault) {
    match parse(text) {
        Err(Error::Line { line, fault }) => (line, fault),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_value_joins_bare_and_quoted_runs() {
    for (line, value) in [
        ("V=a b", "a b"),
        ("V=a#b", "a"),
        ("V=a #b", "a"),
        ("V=é # b", "é"),
        (r#"V={"a":"b"}"#, "{a:b}"),
        (r#"V="$HOME""#, "$HOME"),
        (r"V=a\nb", r"a\nb"),
        (r#"V="a\nb\u00e9\ud83d\ude00\/""#, "a\nbé😀/"),
        (r#"V=' a# '"'" b "#, " a# ' b"),
        ("  export \t V \t= \ta\t", "a"),
        ("V=", ""),
        ("V=a=b", "a=b"),
        ("V=1\nV=2", "2"),
    ] {
        assert_eq!(parse(line.as_bytes()), Ok(one("V", value)), "{line}");
    }
    assert_eq!(parse(b"export=1"), Ok(one("export", "1")));
    assert_eq!(parse(b"a.b/c=1"), Ok(one("a.b/c", "1")));
}

#[test]
fn line_ends_and_a_byte_order_mark_change_nothing() {
    assert_eq!(parse(b"\xef\xbb\xbf# note\r\n\r\nA=1\r\nB='2'\r\n"), parse(b"A=1\nB=2"));
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    assert_eq!(fault(b"A=1\n\nword"), (3, LineFault::NoAssignment));
    assert_eq!(fault(b"V=it's\r\n"), (1, LineFault::OpenQuote('\'')));
    assert_eq!(fault(b"V=\"a\nb\""), (1, LineFault::OpenQuote('"')));
    assert_eq!(fault(b"# note\rV=1\r"), (1, LineFault::LineEnds));
    assert_eq!(fault(b"V=a\tb"), (1, LineFault::Control));
    assert_eq!(fault(b"A=1\nV=\xff"), (2, LineFault::Encoding));
    for line in [r#"V="\$""#, r#"V="\u12""#, r#"V="\ud83d""#, r#"V="\ude00""#, r#"V="\"#] {
        assert_eq!(fault(line.as_bytes()), (1, LineFault::Escape), "{line}");
    }
    for line in ["=1", "1A=1", "A B=1", "A-B=1", "export export A=1"] {
        assert_eq!(fault(line.as_bytes()), (1, LineFault::Name), "{line}");
    }
}

#[test]
fn what_exec_refuses_is_named_without_its_value() {
    let error = parse(br#"V="hunter2\u0000""#).unwrap_err().to_string();
    assert_eq!(error, "variable V holds a NUL, which can't be passed to a program");
    assert_eq!(check(&one("V", &"x".repeat(MAX_VARIABLE - 3))), Ok(()));
    assert!(check(&one("V", &"x".repeat(MAX_VARIABLE - 2))).unwrap_err().to_string().starts_with("variable V is too"));
    let many = (0..20).map(|n| (format!("V{n}"), "x".repeat(100_000 + n))).collect();
    assert_eq!(check(&many), Err(Error::TooLarge { largest: "V19".into() }));
}

#[test]
fn each_format_has_its_own_quoting() {
    let vars = Vars::from([("A".into(), "h:1".into()), ("B".into(), "it's $x".into()), ("C".into(), String::new())]);
    let written = |format| write(&vars, format).unwrap();
    assert_eq!(written(EnvFormat::Dotenv), "A=h:1\nB='it'\"'\"'s $x'\nC=\n");
    assert_eq!(written(EnvFormat::Systemd), written(EnvFormat::Dotenv));
    assert_eq!(written(EnvFormat::Sh), "export A=h:1\nexport B='it'\"'\"'s $x'\nexport C=\n");
    assert_eq!(written(EnvFormat::Docker), "A=h:1\nB=it's $x\nC=\n");
    assert_eq!(written(EnvFormat::Json), "{\n  \"A\": \"h:1\",\n  \"B\": \"it's $x\",\n  \"C\": \"\"\n}\n");
    assert_eq!(write(&one("V", "$(a)\n"), EnvFormat::Dotenv).unwrap(), "V=\"\\u0024(a)\\n\"\n");
}

#[test]
fn what_a_format_cannot_carry_is_refused_by_name() {
    let long = "x".repeat(70_000);
    for (format, name, value) in [
        (EnvFormat::Docker, "V", "a\nb"),
        (EnvFormat::Docker, "V", "a\r"),
        (EnvFormat::Docker, "V", &long),
        (EnvFormat::Dotenv, "V", &long),
        (EnvFormat::Systemd, "V", "\u{ffff}"),
        (EnvFormat::Systemd, "a.b", "1"),
        (EnvFormat::Sh, "a/b", "1"),
        (EnvFormat::Json, "V", "\0"),
    ] {
        assert!(matches!(write(&one(name, value), format), Err(Error::Variable { name: n, .. }) if n == name));
    }
}

#[test]
fn data_can_be_a_name_but_not_a_line() {
    let read = |pieces: &[Piece]| lines(pieces.iter().copied()).and_then(collect);
    let refused = |fault| Err(Error::Line { line: 1, fault });
    assert_eq!(read(&[Text("export P_"), Data("A"), Text("=1")]), Ok(one("P_A", "1")));
    assert_eq!(read(&[Data("A=1")]), refused(LineFault::DataAsLine));
    for name in ["A=1\nB", "#A", "export A", " A", ""] {
        assert!(read(&[Data(name), Text("=1")]).is_err(), "{name}");
    }
    assert_eq!(read(&[Text("V=\"\\"), Data("n"), Text("\"")]), refused(LineFault::Escape));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn data_survives_any_quotes_and_the_written_file(value in r#"[a-c \t\r\n'"\\#=$`é\x01\u{85}\u{feff}😀]{0,12}"#) {
        for quote in ["", "'", "\""] {
            let data = Data(&value);
            let pieces = [Text("#"), data, Text("\nV="), Text(quote), data, Text(quote), Text(" #"), data];
            let lines = lines(pieces).unwrap();
            let file = write::dotenv(&lines, true).unwrap();
            prop_assert_eq!(collect(lines), Ok(one("V", &value)));
            prop_assert_eq!(parse(file.as_bytes()), Ok(one("V", &value)));
        }
    }
}

#[test]
fn random_text_is_refused_or_read_and_then_written_back_whole() {
    let pieces = [
        "A", "b_1", "=", "=", "\n", "\r", " ", "\t", "#", "'", "\"", "\\", "\\u", "d83d", "00e9", "0000", "n", "é",
        "\u{feff}", "export ", "\0",
    ];
    crate::config::fuzz::run(20_000, |random| {
        let mut text = format!("A={}", crate::config::fuzz::text(random, &pieces, 16)).into_bytes();
        if random.u8(..10) == 0 {
            text.insert(random.usize(..=text.len()), random.u8(..));
        }
        if let Ok(vars) = parse(&text) {
            assert_eq!(parse(write(&vars, EnvFormat::Dotenv).unwrap().as_bytes()).unwrap(), vars);
        }
    });
}

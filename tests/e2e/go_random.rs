//! Seeded random templates give the same bytes as in consul-template's own engine, or fail in both.
//!
//! `BECALM_FUZZ_SECONDS=600 cargo test --test e2e go_random` goes on with further seeds for that long.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::support::engine::{Case, Engine};

const CASES_PER_ROUND: u64 = 300;

/// Ways to make each kind of value. `S`, `N`, `B`, `L`, `M` and `A` stand for a string, a number, a truth, a list of
/// strings, a map and any value; `F` for a format, `J` for a JSON text, `R` for a pattern and `I` for a small integer.
const STRINGS: &str = "printf F A;printf F A A;print A A;println A;html A;js S;urlquery S;slice S I;slice S I I;\
    toUpper S;toLower S;toTitle S;trimSpace S;trim S S;trimPrefix S S;trimSuffix S S;replaceAll S S S;join S L;\
    indent I S;base64Encode S;base64URLEncode S;md5sum S;regexReplaceAll R S S;toJSON A;toJSONPretty A;\
    toUnescapedJSON A;toYAML A;toYAML M;toYAML M;toTOML M;S | printf F;or S S;index L I;executeTemplate \"t\" A";
const NUMBERS: &str =
    "add N N;subtract N N;multiply N N;divide N N;modulo I I;minimum N N;maximum N N;len S;len L;len M";
const TRUTHS: &str = "eq S S;eq I N;ne A A;lt N N;le S S;gt I I;ge N N;not A;in L S;contains S S;regexMatch R S;\
    scratch.Key S";
const LISTS: &str = "split S S;split \"\" S;slice L I";
const MAPS: &str = "parseJSON J;parseJSON J;mergeMap M M;mergeMapWithOverride M M;explodeMap M";
const OTHERS: &str = "and A A;or A A;index M S;M.a;M.b.a;scratch.Get S;splitToMap S S S;toYAML (parseYAML (toYAML M));\
    scratch.MapValues \"m\"";
const BLOCKS: &str = "{{A}};{{S}};{{S}};{{- S -}};{{if A}}T{{end}};{{if B}}T{{else if A}}T{{else}}T{{end}};\
    {{with A}}T{{else with S}}T{{end}};{{range L}}T{{else}}T{{end}};{{range $k, $x := M}}{{$k}}{{$x}}{{end}};\
    {{range I}}T{{if B}}{{break}}{{else if B}}{{continue}}{{end}}T{{end}};{{$x := A}};{{$x = A}};{{template \"t\" A}};\
    {{scratch.Set S A}};{{scratch.MapSet \"m\" S S}};{{/* note */ -}}; text\n;TT;TTT";
const PIECES: &str =
    "a;b;a;B;é;日;😀; ; ;,;/;-;: ; #;';\";\\;<;&;\n;\t;0;1;12;.;_;yes;null;$1;%;word and word and word ";
const PATTERNS: &str = r"a;.;\w;\W;\d;\s;\b;[a-c];[^a];[\w-];(a|b);(.);é;^;$;a*;.+?;b?;a{2};{;(?i)b;\.;[[:upper:]]";
const CONSTANTS: &str = "0;1;2;-3;10;255;65;1000000;9223372036854775807;0.0;1.5;-2.25;1e6;1e21;1e-7;0.1;123456.789;'é'";

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &'static str) -> &'static str {
        self.0.choice(choices.split(';').collect::<Vec<_>>()).unwrap()
    }

    fn pieces(&mut self, choices: &'static str, most: usize) -> String {
        (0..self.0.usize(..=most)).map(|_| self.pick(choices)).collect()
    }

    /// Fills in each capital that stands alone.
    fn expand(&mut self, form: &str, depth: u32) -> String {
        let in_word = |at: usize| form.as_bytes().get(at).is_some_and(|byte| byte.is_ascii_lowercase());
        let in_name = |at: usize| form[..at].rsplit([' ', '{', '}', '(']).next().unwrap().contains(char::is_lowercase);
        let part = |(at, c): (usize, char)| match c {
            'A'..='Z' if !in_word(at + 1) && !in_name(at) => self.make(c, depth),
            _ => c.to_string(),
        };
        form.char_indices().map(part).collect()
    }

    fn make(&mut self, kind: char, depth: u32) -> String {
        let forms = match (kind, depth == 0 || self.0.u8(..4) == 0) {
            ('T', true) => return self.pick("x; ;\n;{{.}};{{$x}}").to_owned(),
            ('T', _) => {
                let form = self.pick(BLOCKS);
                return self.expand(form, depth - 1);
            }
            ('S', true) => return quoted(&self.pieces(PIECES, 6)),
            ('N', true) => return self.pick(CONSTANTS).to_owned(),
            ('B', true) => return self.0.bool().to_string(),
            ('L', true) => return "(split \",\" \"a,b,é\")".to_owned(),
            ('M', true) => return format!("(parseJSON {})", self.make('J', 0)),
            ('I', _) => return self.0.u8(..3).to_string(),
            ('R', _) => return quoted(&self.pieces(PATTERNS, 3)),
            ('J', _) => return quoted(&self.object(3).to_string()),
            ('F', _) => return quoted(&(0..self.0.u8(1..3)).map(|_| self.verb()).collect::<String>()),
            ('A', true) => return self.pick(".;$x;$;1;\"a\";2.5;true").to_owned(),
            ('A', _) if self.0.u8(..5) > 0 => {
                let kind = char::from(self.0.choice(*b"SSNNBLM").unwrap());
                return self.make(kind, depth);
            }
            ('S', _) => STRINGS,
            ('N', _) => NUMBERS,
            ('B', _) => TRUTHS,
            ('L', _) => LISTS,
            ('M', _) => MAPS,
            _ => OTHERS,
        };
        let form = self.pick(forms);
        format!("({})", self.expand(form, depth - 1))
    }

    fn verb(&mut self) -> String {
        let (flags, width) = (self.pieces("+;-;#; ;0", 2), self.pick(";;;1;7;12;[1];*"));
        let verb = self.pick("v;v;v;s;d;q;x;X;f;e;g;G;t;b;o;O;c;U;T;%");
        format!("%{flags}{width}{}{verb}|", self.pick(";;;.0;.2;.9"))
    }

    fn object(&mut self, depth: u32) -> serde_json::Value {
        let entry = |_| {
            (if self.0.bool() { self.pick("a;b;a/b").to_owned() } else { self.pieces(PIECES, 3) }, self.json(depth))
        };
        (0..depth + 1).map(entry).collect::<serde_json::Map<_, _>>().into()
    }

    fn json(&mut self, depth: u32) -> serde_json::Value {
        match self.0.u8(..if depth == 0 { 4 } else { 7 }) {
            0 | 1 => serde_json::from_str(self.pick("null;true;false;0;1;-2.5;1e7;1e-9;[];{};\"\"")).unwrap(),
            2 | 3 => self.pieces(PIECES, 14).into(),
            4 => (0..self.0.u8(1..3)).map(|_| self.json(depth - 1)).collect(),
            _ => self.object(depth - 1),
        }
    }
}

/// JSON's escapes for these strings are Go's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn case(seed: u64) -> Case {
    let body = Generator(Rng::with_seed(seed)).expand("T{{S}}{{A}}", 3);
    let text = format!("{{{{define \"t\"}}}}<{{{{.}}}}>{{{{end}}}}{{{{$x := 0}}}}{body}");
    Case { name: format!("seed {seed}"), text, renders: None }
}

#[test]
fn random_templates_match_the_real_engine() {
    let Some(engine) = Engine::start() else { return };
    let seconds = std::env::var("BECALM_FUZZ_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);
    for round in 0.. {
        let cases: Vec<_> = (round * CASES_PER_ROUND..(round + 1) * CASES_PER_ROUND).map(case).collect();
        let rendered = engine.compare(&cases);
        assert!(rendered > cases.len() / 2, "only {rendered} templates render, so they test little but errors");
        if Instant::now() >= end {
            return eprintln!("{} templates compared", (round + 1) * CASES_PER_ROUND);
        }
    }
}

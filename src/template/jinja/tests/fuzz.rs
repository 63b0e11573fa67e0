use super::*;
use crate::config::fuzz;

#[rustfmt::skip]
const PIECES: &[&str] = &[
    "{{ ", " }}", "{% ", " %}", "{#", "#}", "-", "(", ")", "[", "]", "{", "}", ",", ":", ".", "|", "=", "~", "*", "**", "+", "/", "%",
    " if ", " else ", " in ", " is ", " not ", "for x in ", "endfor", "set x = ", "endset", "endif", "macro m(x)", "endmacro",
    "filter ", "endfilter", "include ", "raw", "endraw", "x", "m", "0", "-1", "9223372036854775807", "1e308", "'a'", "\"", "'", "é",
    "\n", "\r\n", "A=", "key('a')", "service('web')", "secret('s')", "ls('')", "range(3)", "first", "join", "tojson", "int", "safe",
    "indent", "slice", "batch", "round", "format", "emit", "address", "none",
];

#[test]
fn random_templates_give_output_or_a_message() {
    fuzz::run(1500, |random| {
        let (inside, outside) = (fuzz::text(random, PIECES, 8), fuzz::text(random, PIECES, 4));
        let text =
            if random.bool() { format!("A={{{{ {inside} }}}}{outside}") } else { format!("{{% {inside} %}}{outside}") };
        let start = if random.bool() { bench } else { env_bench };
        match start(&text).key("a", "1").with("service web", two_instances()).settle().outcome {
            Outcome::Failed(error) => assert!(error.to_string().starts_with("t/"), "{error}"),
            Outcome::Waiting(waits) => assert!(!waits.is_empty()),
            Outcome::Ready(_) => {}
        }
    });
}

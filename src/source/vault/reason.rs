//! Vault's own words for a rejection, less whatever may quote the request.

use data_encoding::BASE64;
use serde_json::Value;

const LONGEST: usize = 200;
/// A run of this many bytes from a value that was sent counts as a quotation of it.
const RUN: usize = 4;
const MASK: &str = "***";

/// One line. `sent` holds the values of the request that may be secret.
pub fn of(body: &Value, sent: &[&str]) -> Option<String> {
    let text = body["errors"][0].as_str()?;
    let text = text.split_once("occurred:\n\t*").map_or(text, |(_, errors)| errors);
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let is_cut = line.chars().count() > LONGEST;
    let line: String = line.chars().filter(|c| !c.is_control()).take(LONGEST).collect();
    // The last word may be cut too short to be recognised.
    let line = if is_cut { line.rsplit_once(' ')?.0 } else { &line };
    let (quoted, mut at, mut words) = (quotations(line, sent), 0, Vec::new());
    for word in line.split(' ') {
        let word_or_mask = if quoted[at..at + word.len()].contains(&true) { MASK } else { word };
        if word_or_mask != MASK || words.last() != Some(&MASK) {
            words.push(word_or_mask);
        }
        at += word.len() + 1;
    }
    Some(words.join(" ")).filter(|reason| !["", MASK].contains(&reason.as_str()))
}

/// For each byte of the line, whether it may come from the request.
fn quotations(line: &str, sent: &[&str]) -> Vec<bool> {
    // Go's parsers put what they reject in quotes, and escape it.
    let is_quote = |c| matches!(c, '"' | '\'' | '`');
    let quotes = line.find(is_quote).filter(|_| !sent.is_empty()).map(|first| {
        let last = line.rfind(is_quote).filter(|last| *last > first);
        first..=last.unwrap_or(line.len())
    });
    let mut marks: Vec<_> = (0..line.len()).map(|at| quotes.as_ref().is_some_and(|span| span.contains(&at))).collect();
    let decoded = sent.iter().filter_map(|value| BASE64.decode(value.as_bytes()).ok());
    let line = line.as_bytes().to_ascii_lowercase();
    for value in sent.iter().map(|value| value.as_bytes().to_vec()).chain(decoded).filter(|value| !value.is_empty()) {
        let (value, run) = (value.to_ascii_lowercase(), RUN.min(value.len()));
        for (at, _) in line.windows(run).enumerate().filter(|(_, run)| memchr::memmem::find(&value, run).is_some()) {
            marks[at..at + run].fill(true);
        }
    }
    marks
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_words_stay_and_whatever_quotes_the_request_goes() {
        let cases: [(&str, &[&str], Option<&str>); 7] = [
            ("1 error occurred:\n\t* key \"k\" is not exportable\n\n", &[], Some("key \"k\" is not exportable")),
            ("the value HUNTER2, is no IP address", &["10.0.0.1,hunter2"], Some("the value *** is no IP address")),
            ("bad pin: 42", &["42"], Some("bad pin: ***")),
            ("invalid character '\\u00e9' in it", &["été"], Some("invalid character *** in it")),
            ("cannot parse hunter2 é", &["aHVudGVyMg=="], Some("cannot parse *** é")),
            ("saw a b c d", &["a b c d"], Some("saw ***")),
            ("hunter2", &["hunter2"], None),
        ];
        for (text, sent, reason) in cases {
            assert_eq!(of(&json!({"errors": [text]}), sent).as_deref(), reason);
        }
    }
}

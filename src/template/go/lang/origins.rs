//! For an env template: which stretches of the output are data, and which of those the template has quoted itself.
//!
//! Go's strings carry no marks. So what `printf`, `toJSON` and their like give is remembered by its text, and looked up
//! when an action prints it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::bytes::Regex;

use super::syntax::{Command, Literal, Term, literal};
use super::{GoFault, Result, Str, Value, format};

const QUOTING: [&str; 12] = [
    "toJSON",
    "toJSONPretty",
    "toUnescapedJSON",
    "toUnescapedJSONPretty",
    "sprig_toJson",
    "sprig_mustToJson",
    "sprig_toPrettyJson",
    "sprig_mustToPrettyJson",
    "sprig_toRawJson",
    "sprig_mustToRawJson",
    "sprig_quote",
    "sprig_squote",
];
/// These spell out a missing value, as `<nil>` or the like.
const PRINTING: [&str; 7] = ["print", "printf", "println", "html", "js", "urlquery", "sprig_toString"];
/// Set around each verb of a format. It is not UTF-8, so no variable can hold it.
const MARK: u8 = 0xff;

#[allow(clippy::unwrap_used, reason = "the pattern is a constant")]
static VERB: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"%%|%[-+# 0-9.*\[\]]*[A-Za-z]").unwrap());

/// A stretch of output, by where it comes from.
#[derive(Clone)]
pub enum Origin {
    /// The template spells it out.
    Text(Str),
    Data(Str),
    /// `value`, in quotes.
    Quoted {
        printed: Str,
        value: Str,
    },
    /// Data in which the template has replaced something with an escape.
    Escaped(Str),
    /// What `printf`, `println` or `executeTemplate` has put together.
    Joined(Str, Rc<[Origin]>),
}

#[derive(Default)]
pub struct Origins {
    /// Where actions have printed data.
    pub printed: Vec<Range<usize>>,
    made: HashMap<Str, Origin>,
}

pub fn missing_value() -> GoFault {
    GoFault::new("a value is missing here, and would reach the task as <no value> or null; give it a default with `or`")
}

impl Origins {
    /// Takes note of a call that gave `result`. `written` are its arguments as the template has them.
    pub fn note_call(&mut self, name: &str, written: &[Command], args: &[Value], result: &Value) -> Result<()> {
        let Value::Str(text) = result else { return Ok(()) };
        let is_json = QUOTING.contains(&name) && !name.ends_with("quote");
        if (is_json || PRINTING.contains(&name)) && args.iter().any(|arg| matches!(arg, Value::Nil)) {
            return Err(missing_value());
        }
        let is_escape = |text: &Str| text.len() > 1 && text.iter().any(|byte| b"\\'\"".contains(byte));
        let origin = match name {
            _ if QUOTING.contains(&name) => quoted(text),
            "printf" => written.first().and_then(constant).and_then(|format| self.formatted(format, &args[1..], text)),
            "println" => text
                .strip_suffix(b"\n")
                .map(|line| Origin::Joined(text.clone(), [self.of(line.into()), Origin::Text("\n".into())].into())),
            "js" => Some(Origin::Escaped(text.clone())),
            _ if name.to_ascii_lowercase().contains("replace")
                && written.iter().skip(1).filter_map(constant).any(is_escape) =>
            {
                Some(Origin::Escaped(text.clone()))
            }
            _ => None,
        };
        self.made.extend(origin.map(|origin| (text.clone(), origin)));
        Ok(())
    }

    /// Takes note of what a defined template has printed, with `data` at these places.
    pub fn note_capture(&mut self, text: &Str, data: &[Range<usize>]) {
        let origin = Origin::Joined(text.clone(), self.split(text, data).into());
        self.made.insert(text.clone(), origin);
    }

    /// `output`, with `data` at these places.
    pub fn split(&self, output: &[u8], data: &[Range<usize>]) -> Vec<Origin> {
        let (mut origins, mut at) = (Vec::new(), 0);
        for range in data {
            origins.extend([Origin::Text(output[at..range.start].into()), self.of(output[range.clone()].into())]);
            at = range.end;
        }
        origins.push(Origin::Text(output[at..].into()));
        origins
    }

    fn of(&self, text: Str) -> Origin {
        self.made.get(&text).cloned().unwrap_or(Origin::Data(text))
    }

    /// Prints once more, with a mark on either side of each verb.
    fn formatted(&self, format: &Str, args: &[Value], text: &Str) -> Option<Origin> {
        let verbs: Vec<_> = VERB.find_iter(format).map(|verb| verb.as_bytes()).collect();
        let marked = VERB.replace_all(format, &[MARK, b'$', b'0', MARK][..]);
        let marked = format::printf(&marked, args).ok()?;
        let parts: Vec<Str> = marked.split(|byte| *byte == MARK).map(Str::from).collect();
        if parts.len() != 2 * verbs.len() + 1 {
            return None;
        }
        let origin = |(index, part): (usize, Str)| match verbs.get(index / 2) {
            _ if index.is_multiple_of(2) => Origin::Text(part),
            Some(verb) if verb.ends_with(b"q") => quoted(&part).unwrap_or(Origin::Data(part)),
            _ => self.of(part),
        };
        Some(Origin::Joined(text.clone(), parts.into_iter().enumerate().map(origin).collect()))
    }
}

/// The string that a command is, if it is nothing else.
pub fn constant(command: &Command) -> Option<&Str> {
    match &command.head {
        Term::Literal(Literal::Str(text)) if command.fields.is_empty() && command.args.is_empty() => Some(text),
        _ => None,
    }
}

/// `None` unless `printed` is one string in quotes.
fn quoted(printed: &Str) -> Option<Origin> {
    let value = match &**printed {
        [b'\'', inside @ .., b'\''] => inside.into(),
        [b'"', .., b'"'] | [b'`', .., b'`'] => literal::string(printed)?.into(),
        _ => return None,
    };
    Some(Origin::Quoted { printed: printed.clone(), value })
}

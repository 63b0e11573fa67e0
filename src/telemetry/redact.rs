//! Shows what can be shown of output that was made from secrets.
//!
//! A template can encode a secret in any way, so hiding its value is not enough, and a gap where a secret happens to
//! match other text would give it away. So the template is rendered again with stand-ins, and only that is shown.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::Value;

use crate::config::{self, TemplateSource};
use crate::engine::RenderedOutput;
use crate::model::mask::{STAND_IN, mask};
use crate::model::{Answer, Query, Secrecy};
use crate::template::{Host, Inputs, Outcome, Output, Template};

pub const MASK: &str = "***";
/// So many bytes of a secret tell something of it.
pub const TELLING: usize = 4;

/// The output with stand-ins for its secrets, unless the template can't do without them. It may take a while.
pub fn masked(made: &RenderedOutput, host: &Arc<Host>) -> Option<Output> {
    if made.output.is_public() {
        return Some(made.output.clone());
    }
    let answers = made.answers.iter().map(|(query, answer)| {
        let mut answer = answer.clone();
        if answer.secrecy(query) != Secrecy::Public {
            mask(&mut answer);
        }
        (query.clone(), answer)
    });
    let inputs = Inputs {
        answers: Arc::new(answers.collect()),
        refused: Arc::new(made.answers.unanswered().map(|query| (query.clone(), None)).collect()),
        picks: made.output.picks.clone(),
        host: host.clone(),
        is_last: true,
        ..Inputs::default()
    };
    match Template::new((*made.spec).clone()).render(&inputs).outcome {
        Outcome::Ready(output) => Some(output),
        Outcome::Waiting(_) | Outcome::Failed(_) => None,
    }
}

/// The words of templates and of the answers that are no secret, and the secrets beside them.
#[derive(Default)]
pub struct Words {
    public: HashSet<String>,
    lowercase_secrets: String,
}

impl Words {
    pub fn new<'a>(templates: &[&config::Template], answers: impl Iterator<Item = (&'a Query, &'a Answer)>) -> Self {
        let (mut public, mut secrets) = (Vec::new(), Vec::new());
        for template in templates {
            if let TemplateSource::Inline { text, .. } = &template.source {
                public.push(text.clone());
            }
        }
        for (query, answer) in answers {
            let value = match answer {
                Answer::Secret(secret) => serde_json::to_value((secret.fields(), &secret.auth, &secret.wrap_info)),
                Answer::Variable(variable) => serde_json::to_value(&variable.items),
                Answer::Local(text) => Ok(String::from_utf8_lossy(&text.bytes).into()),
                answer => serde_json::to_value(answer),
            };
            leaves(
                value.unwrap_or_default(),
                if answer.secrecy(query) == Secrecy::Public { &mut public } else { &mut secrets },
            );
        }
        let public = public.join("\n");
        // An address or a host name is one word too.
        let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_');
        let words = public.split(|c| !is_in_word(c)).chain(public.split(|c: char| !c.is_alphanumeric()));
        Self { public: words.map(str::to_owned).collect(), lowercase_secrets: secrets.join("\n").to_lowercase() }
    }

    /// For a word that may have been taken from the real output. A short one occurs within a secret by chance.
    pub fn is_public(&self, word: &str) -> bool {
        let (secrets, lowercase) = (&self.lowercase_secrets, word.to_lowercase());
        let is_in_secret = match word.len() {
            ..TELLING => secrets.split(|c: char| !c.is_alphanumeric()).any(|part| part == lowercase),
            _ => secrets.contains(&lowercase),
        };
        self.public.contains(word) && !is_in_secret
    }

    /// Leaves out what a masked output may still hold: the names in a secret, becalm's environment, and generated keys.
    fn are_public(&self, masked: &str) -> bool {
        masked.split(|c: char| !c.is_alphanumeric()).all(|word| word.is_empty() || self.public.contains(word))
    }
}

/// Tells how to show the values and lines of some outputs of one template.
pub struct Redactor {
    words: Words,
    outputs: Vec<Output>,
    /// Those with no stand-in, and those with one.
    lines: HashSet<String>,
    patterns: Patterns,
    /// The names of items that have a stand-in.
    name_patterns: Patterns,
}

/// Texts with stand-ins, each filed under its rarest word, so that a real text is compared with few of them. Those with
/// no whole word are under the empty one.
struct Patterns(HashMap<String, Vec<String>>);

impl Patterns {
    fn new(patterns: HashSet<String>) -> Self {
        let mut counts: HashMap<&str, usize> = HashMap::new();
        for word in patterns.iter().flat_map(|pattern| whole_words(&Vec::from_iter(pattern.split(STAND_IN)))) {
            *counts.entry(word).or_default() += 1;
        }
        let mut filed: HashMap<String, Vec<String>> = HashMap::new();
        for pattern in &patterns {
            let words = whole_words(&Vec::from_iter(pattern.split(STAND_IN)));
            let rarest = words.into_iter().min_by_key(|word| counts.get(word)).unwrap_or_default();
            filed.entry(rarest.to_owned()).or_default().push(pattern.clone());
        }
        Self(filed)
    }

    /// At least those that `real` fits.
    fn candidates<'a>(&'a self, real: &'a str) -> impl Iterator<Item = &'a String> {
        whole_words(&[real]).into_iter().chain([""]).filter_map(|word| self.0.get(word)).flatten()
    }
}

/// The words that are in a text whatever stands between its `parts`. An address or a host name is one word too.
fn whole_words<'a>(parts: &[&'a str]) -> HashSet<&'a str> {
    let mut words = HashSet::new();
    for joiners in ["", ".-_:"] {
        for (place, part) in parts.iter().enumerate() {
            let mut own = part.split(|c: char| !c.is_alphanumeric() && !joiners.contains(c));
            if place > 0 {
                own.next();
            }
            if place + 1 < parts.len() {
                own.next_back();
            }
            words.extend(own.filter(|word| !word.is_empty()));
        }
    }
    words
}

impl Redactor {
    /// It may take a while.
    pub fn new(rendered: &[RenderedOutput], host: &Arc<Host>) -> Self {
        let specs: Vec<_> = rendered.iter().map(|it| &*it.spec).collect();
        let outputs: Vec<_> = rendered.iter().filter_map(|it| masked(it, host)).collect();
        let texts = outputs.iter().flat_map(|it| it.items.values().chain([&it.bytes]));
        let lines = texts.flat_map(|text| text.split(|byte| *byte == b'\n'));
        let lines = lines.map(|line| String::from_utf8_lossy(line).into_owned());
        let (patterns, lines) = lines.partition(|line| line.contains(STAND_IN));
        let names = outputs.iter().flat_map(|it| it.items.keys());
        let name_patterns = Patterns::new(names.filter(|name| name.contains(STAND_IN)).cloned().collect());
        Self {
            name_patterns,
            words: Words::new(&specs, rendered.iter().flat_map(|it| it.answers.iter())),
            outputs,
            lines,
            patterns: Patterns::new(patterns),
        }
    }

    pub fn value(&self, name: &str, value: &str) -> String {
        self.show(value, self.outputs.iter().filter_map(|it| it.vars.as_ref()?.get(name)))
    }

    /// The name of an item.
    pub fn name(&self, name: &str) -> String {
        let same = self.outputs.iter().filter_map(|it| Some(it.items.get_key_value(name)?.0));
        self.show(name, same.chain(self.name_patterns.candidates(name)))
    }

    /// A line of a unified diff, with its sign and its line break.
    pub fn diff_line(&self, line: &str) -> String {
        match line.split_at_checked(1) {
            Some((sign @ ("+" | "-" | " "), text)) => format!("{sign}{}\n", self.line(text.trim_end_matches('\n'))),
            _ => line.to_owned(),
        }
    }

    pub fn line(&self, line: &str) -> String {
        self.show(line, self.lines.get(line).into_iter().chain(self.patterns.candidates(line)))
    }

    /// The fullest of the `masked` texts that `real` fits.
    fn show<'a>(&self, real: &str, masked: impl Iterator<Item = &'a String>) -> String {
        let fitting = masked.filter(|masked| fits(real, masked) && self.words.are_public(masked));
        let fullest = fitting.max_by_key(|masked| (masked.replace(STAND_IN, "").len(), *masked));
        fullest.map_or(MASK.to_owned(), |masked| masked.replace(STAND_IN, MASK))
    }
}

/// Whether `real` is `masked` with any text for each stand-in.
fn fits(real: &str, masked: &str) -> bool {
    let Some((before, last)) = masked.rsplit_once(STAND_IN) else { return real == masked };
    let mut parts = before.split(STAND_IN);
    let rest = parts.next().and_then(|first| real.strip_suffix(last)?.strip_prefix(first));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

fn leaves(value: Value, into: &mut Vec<String>) {
    match value {
        Value::Null => {}
        Value::String(text) => into.push(text),
        Value::Array(items) => items.into_iter().for_each(|item| leaves(item, into)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, field)| leaves(field, into)),
        other => into.push(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::Syntax;
    use crate::engine::Answers;
    use crate::model::vault;

    /// Each line of the output as it is shown, and the masked output.
    fn shown(text: &str, password: &str) -> (Vec<String>, Option<Output>) {
        let source = TemplateSource::Inline { name: String::new(), text: text.into() };
        let spec = config::Template { syntax: Syntax::Jinja, ..config::Template::new(source) };
        let data = [("word".into(), password.into()), ("named-in-vault".into(), "x".into())].into_iter().collect();
        let answer = Answer::Secret(Arc::new(vault::Secret { data, ..Default::default() }));
        let host = Arc::new(Host { env: [("TOKEN".into(), "t0ken".into())].into(), ..Host::default() });
        let mut template = Template::new(spec.clone());
        let query = template.render(&Inputs { host: host.clone(), ..Inputs::default() }).reads.remove(0);
        let answers = Arc::new([(query.clone(), answer.clone())].into_iter().collect());
        let Outcome::Ready(output) =
            template.render(&Inputs { answers, host: host.clone(), ..Inputs::default() }).outcome
        else {
            panic!("{text} does not render");
        };
        let answers = Answers::new([query].into(), vec![Some(answer)], |_| false);
        let made = [RenderedOutput { spec: spec.into(), output, answers, as_of: Duration::ZERO }];
        let (redactor, real) = (Redactor::new(&made, &host), String::from_utf8_lossy(&made[0].output.bytes));
        (real.lines().map(|line| redactor.line(line)).collect(), masked(&made[0], &host))
    }

    #[test]
    fn what_is_shown_is_the_same_whatever_the_secret() {
        let text = "{% set it = secret('kv/app') %}port 6379\npostgres://app:{{ it.word }}@10.0.0.1\n\
                    {{ it.word | b64encode }}\n{{ it.word | list | join(',') }}\n{{ it | list }}\n{{ env('TOKEN') }}";
        let first = shown(text, "p@ss-W0rd1");
        assert_eq!(first.0, ["port 6379", "postgres://app:***@10.0.0.1", MASK, MASK, MASK, MASK]);
        for password in ["postgres", "6379", "x6379x", "1001", "!#%", "@:/"] {
            assert_eq!(shown(text, password), first, "{password}");
        }
    }

    #[test]
    fn a_line_is_compared_with_its_own_pattern_and_not_with_thousands() {
        let line = |number: u32, secret: &str| {
            format!("u{secret} at 10.0.{}.{}:80 with x{secret}", number / 250, number % 250)
        };
        let patterns = Patterns::new((0..5000).map(|number| line(number, STAND_IN)).collect());
        let real = line(4321, "a b");
        let candidates: Vec<_> = patterns.candidates(&real).collect();
        assert!(candidates.len() < 3 && candidates.contains(&&line(4321, STAND_IN)), "{candidates:?}");
    }

    #[test]
    fn nothing_is_shown_of_a_template_that_needs_the_real_secret() {
        let text = "plain\n{{ (secret('kv/app').word | fromjson).a }}";
        assert_eq!(shown(text, r#"{"a": 1}"#), (vec![MASK.to_owned(); 2], None));
    }
}

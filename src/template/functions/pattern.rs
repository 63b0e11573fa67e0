//! Regular expressions whose work counts against a render's limit on steps.
//!
//! One search can take the size of the pattern times that of the text, and finding every match can read the text once
//! for each. The `regex` crate can't be stopped and tells nothing of its work. So each search is first traced on a lazy
//! DFA of our own, which shows how far it will read and how many states it will build.

use std::ops::Range;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use regex::bytes::{CaptureLocations, Regex, RegexBuilder};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::look::Look;
use regex_automata::util::{interpolate, start, syntax};

use super::haystack::Haystack;

const MAX_CACHED: usize = 64;
const BYTES_PER_STEP: usize = 32;
/// How much is read between two counts.
const CHUNK: usize = 256;

/// Counts steps, and fails once there are too many.
pub type Spend<'a, E> = &'a mut dyn FnMut(usize) -> Result<(), E>;

/// The patterns that a template has compiled, by their text.
#[derive(Default)]
pub struct Patterns(IndexMap<Box<[u8]>, Pattern, RandomState>);

impl Patterns {
    pub fn get<E>(
        &mut self,
        text: &[u8],
        spend: Spend<E>,
        compile: impl FnOnce() -> Result<Pattern, E>,
    ) -> Result<&mut Pattern, E> {
        if let Some(index) = self.0.get_index_of(text) {
            return Ok(&mut self.0[index]);
        }
        if self.0.len() >= MAX_CACHED {
            self.0.clear();
        }
        // One that fails may have grown to the crate's limit on size first.
        let compiled = compile();
        spend(compiled.as_ref().map_or(50_000, |pattern| 200 + 4 * pattern.states()) + text.len())?;
        Ok(self.0.entry(text.into()).or_insert(compiled?))
    }
}

/// One match of a pattern.
pub struct Match<'a> {
    pub range: Range<usize>,
    pattern: &'a Pattern,
    haystack: &'a Haystack<'a>,
}

impl Match<'_> {
    /// Unset if the group took no part.
    pub fn group(&self, index: usize) -> Option<&[u8]> {
        let (start, end) = self.pattern.groups.get(index)?;
        Some(&self.haystack.original[self.haystack.original_range(start..end)])
    }

    /// Adds `replacement` to `out`, with groups in place of `$1`, `$name` and `${name}`.
    pub fn expand(&self, replacement: &[u8], out: &mut Vec<u8>) {
        let append = |index, out: &mut Vec<u8>| out.extend_from_slice(self.group(index).unwrap_or_default());
        interpolate::bytes(replacement, append, |name| self.pattern.group_named(name), out);
    }
}

pub struct Pattern {
    regex: Regex,
    /// Those of the last match.
    groups: CaptureLocations,
    /// The number of each group that has a name.
    names: HashMap<String, usize>,
    dfa: DFA,
    cache: Cache,
}

impl Pattern {
    /// The error is the reason, in one line.
    pub fn new(text: &str, octal: bool) -> Result<Self, String> {
        let reason = |error: String| error.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned();
        let regex = RegexBuilder::new(text).octal(octal).build().map_err(|error| reason(error.to_string()))?;
        let dfa = DFA::builder()
            .configure(DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true))
            .syntax(syntax::Config::new().utf8(false).octal(octal))
            .thompson(thompson::Config::new().utf8(false))
            .build(text)
            .map_err(|error| reason(error.to_string()))?;
        let names =
            regex.capture_names().enumerate().filter_map(|(index, name)| Some((name?.to_owned(), index))).collect();
        Ok(Self { groups: regex.capture_locations(), names, regex, cache: dfa.create_cache(), dfa })
    }

    /// The whole match counts as the first.
    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.names.get(name).copied()
    }

    /// Whether each group that `replacement` names exists. See [`Match::expand`].
    pub fn has_groups_of(&self, replacement: &str) -> bool {
        let mut has_all = true;
        let check = |index, _: &mut String| has_all &= index < self.group_count();
        let index_of = |name: &str| self.group_named(name).or(Some(usize::MAX));
        interpolate::string(replacement, check, index_of, &mut String::new());
        has_all
    }

    fn states(&self) -> usize {
        self.dfa.get_nfa().states().len()
    }

    /// The steps for `bytes` of text that no DFA can search: for groups, or for `\b` outside ASCII.
    fn steps_without_dfa(&self, bytes: usize) -> usize {
        bytes.saturating_mul(32 + self.states()) / 128
    }

    pub fn is_match<E>(&mut self, text: &[u8], spend: Spend<E>) -> Result<bool, E> {
        if self.dfa.get_nfa().look_set_any().contains(Look::WordAsciiNegate) {
            // That would also match inside a character.
            let mut has_match = false;
            self.for_each(text, spend, |_| {
                has_match = true;
                Ok(false)
            })?;
            return Ok(has_match);
        }
        let haystack = Haystack::new(text, &mut *spend)?;
        self.trace(&haystack.valid, 0, true, spend).map(|()| self.regex.is_match(&haystack.valid))
    }

    /// Gives each match to `visit`, until that returns false. No empty match is found inside a character.
    pub fn for_each<E>(
        &mut self,
        text: &[u8],
        spend: Spend<E>,
        mut visit: impl FnMut(Match) -> Result<bool, E>,
    ) -> Result<(), E> {
        let haystack = Haystack::new(text, &mut *spend)?;
        let (text, mut from, mut last_end) = (&*haystack.valid, 0, None);
        while from <= text.len() {
            self.trace(text, from, false, spend)?;
            if self.group_count() > 1 {
                let Some(found) = self.regex.find_at(text, from) else { break };
                spend(self.steps_without_dfa(found.len()))?;
                from = found.start();
            }
            let Some(found) = self.regex.captures_read_at(&mut self.groups, text, from) else { break };
            let range = haystack.original_range(found.range());
            from = found.end();
            if found.is_empty() && (last_end == Some(from) || text.get(from).is_some_and(|byte| byte & 0xc0 == 0x80)) {
                from += 1;
            } else if visit(Match { range, pattern: self, haystack: &haystack })? {
                last_end = Some(from);
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Spends what a search from `from` will take. With `earliest`, that ends at the first sign of a match.
    fn trace<E>(&mut self, text: &[u8], from: usize, earliest: bool, spend: Spend<E>) -> Result<(), E> {
        // With a Unicode word boundary a DFA reads only ASCII, so for the trace any other byte is a letter.
        let ascii_only = self.dfa.get_nfa().look_set_any().contains_word_unicode();
        let plain = |byte: u8| if ascii_only && !byte.is_ascii() { b'a' } else { byte };
        let start = start::Config::new().look_behind(text[..from].last().copied().map(plain));
        let (mut state, mut without_dfa) = (self.dfa.start_state(&mut self.cache, &start).ok(), false);
        spend(2)?;
        for chunk in text[from..].chunks(CHUNK) {
            let (clears, memory, mut read) = (self.cache.clear_count(), self.cache.memory_usage(), 0);
            while let Some((before, byte)) = state.zip(chunk.get(read)) {
                without_dfa |= plain(*byte) != *byte;
                let after = self.dfa.next_state(&mut self.cache, before, plain(*byte)).ok();
                state = after.filter(|after| !(after.is_dead() || (earliest && after.is_match())));
                read += 1;
            }
            let cleared = (self.cache.clear_count() - clears) * self.dfa.get_config().get_cache_capacity();
            let built = (cleared + self.cache.memory_usage()).saturating_sub(memory);
            spend(built / 8 + if without_dfa { self.steps_without_dfa(read) } else { read / BYTES_PER_STEP })?;
            if state.is_none() {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::fuzz;

    /// The matches, and the steps that they took.
    fn search(pattern: &str, text: &str) -> (Vec<Range<usize>>, usize) {
        let (mut pattern, mut found, mut steps) = (Pattern::new(pattern, false).unwrap(), Vec::new(), 0);
        let mut spend = |more| {
            steps += more;
            Ok::<_, ()>(())
        };
        let visit = |one: Match| {
            found.push(one.range);
            Ok(true)
        };
        pattern.for_each(text.as_bytes(), &mut spend, visit).unwrap();
        (found, steps)
    }

    #[test]
    fn the_matches_are_those_of_the_crates_own_iterator() {
        let parts = ["a", "é", "a*", "(a|b)", "(b*)", ".", ".*?", "^", "$", r"\b", "|", " "];
        fuzz::run(300, |random| {
            let pattern: String = (0..random.usize(..5)).map(|_| parts[random.usize(..parts.len())]).collect();
            let text: String = (0..random.usize(..8)).map(|_| ['a', 'b', 'é', ' '][random.usize(..4)]).collect();
            let wanted: Vec<_> = regex::Regex::new(&pattern).unwrap().find_iter(&text).map(|it| it.range()).collect();
            assert_eq!(search(&pattern, &text).0, wanted, "{pattern:?} in {text:?}");
        });
    }

    #[test]
    fn the_steps_grow_as_the_work_does() {
        let growth = |pattern, unit: &str| search(pattern, &unit.repeat(2000)).1 / search(pattern, &unit.repeat(500)).1;
        assert!(growth(r"\s+", "ab ") <= 4 && growth(r"\b(\w+)\b", "éb ") <= 4);
        // Each search reads to the end, and then settles for one letter.
        assert!(growth(".*[^A-Z]|[A-Z]", "A") >= 10);
    }
}

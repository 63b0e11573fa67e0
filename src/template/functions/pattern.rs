//! Regular expressions whose work counts against a render's limit on steps.
//!
//! One search can take the size of the pattern times that of the text, and finding every match can read the text once
//! for each. The `regex` crate can't be stopped and tells nothing of its work. So each search is first traced on a lazy
//! DFA of our own, which shows how far it will read and how many states it will build.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use regex::bytes::{Captures, Regex, RegexBuilder};
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

const MAX_CACHED: usize = 64;
const BYTES_PER_STEP: usize = 32;
/// How much is read between two counts.
const CHUNK: usize = 256;

/// Counts steps, and fails once there are too many.
pub type Spend<'a, E> = &'a mut dyn FnMut(usize) -> Result<(), E>;

/// The patterns that a template has compiled, by their text.
#[derive(Default)]
pub struct Patterns(HashMap<Box<[u8]>, Pattern>);

impl Patterns {
    pub fn get<E>(
        &mut self,
        text: &[u8],
        spend: Spend<E>,
        compile: impl FnOnce() -> Result<Pattern, E>,
    ) -> Result<&mut Pattern, E> {
        if self.0.len() >= MAX_CACHED && !self.0.contains_key(text) {
            self.0.clear();
        }
        Ok(match self.0.entry(text.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                // One that fails may have grown to the crate's limit on size first.
                let compiled = compile();
                spend(compiled.as_ref().map_or(50_000, |pattern| 200 + 4 * pattern.states()) + text.len())?;
                place.insert(compiled?)
            }
        })
    }
}

pub struct Pattern {
    pub regex: Regex,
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
        Ok(Self { regex, cache: dfa.create_cache(), dfa })
    }

    fn states(&self) -> usize {
        self.dfa.get_nfa().states().len()
    }

    /// The steps for `bytes` of text that no DFA can search: for groups, or for `\b` outside ASCII.
    fn steps_without_dfa(&self, bytes: usize) -> usize {
        bytes.saturating_mul(32 + self.states()) / 128
    }

    pub fn is_match<E>(&mut self, text: &[u8], spend: Spend<E>) -> Result<bool, E> {
        self.trace(text, 0, true, spend).map(|()| self.regex.is_match(text))
    }

    /// Gives each match to `visit`, until that returns false. No empty match is found inside a character.
    pub fn for_each<E>(
        &mut self,
        text: &[u8],
        spend: Spend<E>,
        mut visit: impl FnMut(&Captures) -> Result<bool, E>,
    ) -> Result<(), E> {
        let (mut from, mut last_end) = (0, None);
        while from <= text.len() {
            self.trace(text, from, false, spend)?;
            if self.regex.captures_len() > 1 {
                let Some(found) = self.regex.find_at(text, from) else { break };
                spend(self.steps_without_dfa(found.len()))?;
                from = found.start();
            }
            let Some(groups) = self.regex.captures_at(text, from) else { break };
            let found = groups.get_match();
            from = found.end();
            if found.is_empty() && (last_end == Some(from) || text.get(from).is_some_and(|byte| byte & 0xc0 == 0x80)) {
                from += 1;
            } else if visit(&groups)? {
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
    fn search(pattern: &str, text: &str) -> (Vec<std::ops::Range<usize>>, usize) {
        let (mut pattern, mut found, mut steps) = (Pattern::new(pattern, false).unwrap(), Vec::new(), 0);
        let mut spend = |more| {
            steps += more;
            Ok::<_, ()>(())
        };
        let visit = |groups: &Captures| {
            found.push(groups.get_match().range());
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

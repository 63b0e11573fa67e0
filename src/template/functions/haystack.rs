//! The text that a pattern searches. As in Go, each byte that is not UTF-8 counts as the character U+FFFD.

use std::borrow::Cow;
use std::ops::Range;

const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

pub struct Haystack<'a> {
    pub original: &'a [u8],
    /// With those bytes replaced.
    pub valid: Cow<'a, [u8]>,
    /// Where each replacement starts in `valid`. Strings are far shorter than 4 GiB.
    replaced: Vec<u32>,
}

impl<'a> Haystack<'a> {
    /// `spend` counts steps, which bounds the memory that replacements take.
    pub fn new<E>(original: &'a [u8], mut spend: impl FnMut(usize) -> Result<(), E>) -> Result<Self, E> {
        if str::from_utf8(original).is_ok() {
            return Ok(Self { original, valid: original.into(), replaced: Vec::new() });
        }
        let (mut valid, mut replaced) = (Vec::new(), Vec::new());
        for chunk in original.utf8_chunks() {
            valid.extend_from_slice(chunk.valid().as_bytes());
            for _ in chunk.invalid() {
                spend(8)?;
                replaced.push(valid.len() as u32);
                valid.extend_from_slice(REPLACEMENT);
            }
        }
        Ok(Self { original, valid: valid.into(), replaced })
    }

    /// Where a part of `valid` is in `original`. An offset inside a replacement stands for the start of its byte.
    pub fn original_range(&self, range: Range<usize>) -> Range<usize> {
        let original_offset = |offset: usize| {
            let before = self.replaced.partition_point(|start| *start as usize + REPLACEMENT.len() <= offset);
            let offset = self.replaced.get(before).map_or(offset, |next| offset.min(*next as usize));
            offset - before * (REPLACEMENT.len() - 1)
        };
        original_offset(range.start)..original_offset(range.end)
    }
}

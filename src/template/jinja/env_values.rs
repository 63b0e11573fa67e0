//! Keeps an env template's values apart from its text.
//!
//! An interpolated value is not written. It is held here, and a reference to it is written in its place. The text of a
//! macro or a block is resolved as soon as it is captured, so operators and filters see plain text, while `EnvValues`
//! remembers, by the address of that text, which stretches of it are data. Whatever is derived from it is all data.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use minijinja::Value;

use super::fault::{JinjaFault, too_large};
use crate::template::MAX_OUTPUT;
use crate::template::envfile::{Piece, data_as_lines};

/// A Unicode noncharacter, on either side of a reference. An env template's own text may not hold it.
pub const MARK: char = '\u{fdd0}';

/// Text, and the stretches of it that are data.
#[derive(Clone, Default)]
pub struct Marked {
    text: Arc<str>,
    data: Vec<Range<usize>>,
    /// It went through `| safe`, so it is read by the grammar wherever it stands.
    safe: bool,
}

impl Marked {
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        let ends = std::iter::once(0).chain(self.data.iter().map(|range| range.end));
        ends.zip(self.data.iter().map(Some).chain([None])).flat_map(|(start, next)| {
            let text = &self.text[start..next.map_or(self.text.len(), |range| range.start)];
            std::iter::once(Piece::Text(text)).chain(next.map(|range| Piece::Data(&self.text[range.clone()])))
        })
    }

    /// The part of it that is `part`.
    pub fn narrowed_to(&self, part: &str) -> Option<Self> {
        let start = self.text.find(part)?;
        let clip = |at: usize| at.clamp(start, start + part.len()) - start;
        let data = self.data.iter().map(|range| clip(range.start)..clip(range.end)).collect();
        Some(Self { text: part.into(), data, safe: self.safe })
    }

    /// With each piece changed by itself, if that comes to `whole`.
    pub fn changed_to(&self, whole: &str, mut change: impl FnMut(&str) -> Option<Value>) -> Option<Self> {
        let mut built = Builder::default();
        for piece in self.pieces() {
            match piece {
                Piece::Text(text) => built.push(Piece::Text(change(text)?.as_str()?)),
                Piece::Data(data) => built.push(Piece::Data(change(data)?.as_str()?)),
            }
        }
        (built.text == whole).then(|| Self { safe: self.safe, ..built.finish() })
    }
}

#[derive(Default)]
struct Builder {
    text: String,
    data: Vec<Range<usize>>,
    /// The present line holds more than blanks.
    in_line: bool,
    /// The line breaks outside data.
    breaks: usize,
}

impl Builder {
    fn push(&mut self, piece: Piece) {
        let start = self.text.len();
        match piece {
            Piece::Text(text) => {
                self.text += text;
                self.breaks += text.matches('\n').count();
                let (before, last_line) =
                    text.rsplit_once('\n').map_or((self.in_line, text), |(_, last)| (false, last));
                self.in_line = before || !last_line.trim().is_empty();
            }
            Piece::Data(data) => {
                self.text += data;
                self.in_line |= !data.is_empty();
                self.data.push(start..self.text.len());
            }
        }
    }

    fn finish(self) -> Marked {
        Marked { text: self.text.into(), data: self.data, safe: false }
    }
}

#[derive(Default)]
pub struct EnvValues {
    held: Vec<Value>,
    /// By the address of the text, which can't be used again while it is kept here.
    blocks: HashMap<usize, Arc<Marked>>,
    /// Data has been let through as text, so a bad line may be the data's fault.
    pub opted_out: bool,
}

impl EnvValues {
    /// Gives the reference to write in place of `text`.
    pub fn hold(&mut self, text: Value) -> String {
        self.held.push(text);
        format!("{MARK}{}{MARK}", self.held.len() - 1)
    }

    pub fn block(&self, value: &Value) -> Option<Arc<Marked>> {
        self.blocks.get(&value.as_str()?.as_ptr().addr()).cloned()
    }

    pub fn keep(&mut self, block: Marked) -> Value {
        let value = Value::from(block.text.clone());
        self.blocks.insert(block.text.as_ptr().addr(), Arc::new(block));
        value
    }

    /// What minijinja captured, as plain text. It marks such text as safe, and nothing else is so marked.
    pub fn capture(&mut self, value: &Value) -> Result<Value, JinjaFault> {
        match value.as_str().filter(|_| value.is_safe()) {
            Some(written) => Ok(self.keep(self.resolve(written)?)),
            None => Ok(value.clone()),
        }
    }

    /// The values inside a block stay data.
    pub fn make_safe(&mut self, text: &Value) -> Value {
        let marked = self.block(text).map(Arc::unwrap_or_clone).unwrap_or_else(|| {
            self.opted_out = true;
            let mut built = Builder::default();
            data_as_lines(&text.to_string()).for_each(|piece| built.push(piece));
            built.finish()
        });
        self.keep(Marked { text: text.to_string().into(), safe: true, ..marked })
    }

    pub fn resolve(&self, written: &str) -> Result<Marked, JinjaFault> {
        let mut built = Builder::default();
        for (index, part) in written.split(MARK).enumerate() {
            self.add(&mut built, index, part);
            if built.text.len() > MAX_OUTPUT {
                return Err(too_large());
            }
        }
        Ok(built.finish())
    }

    /// Text and references take turns. A block is read as lines if it starts one, and is data anywhere else.
    fn add(&self, built: &mut Builder, index: usize, part: &str) {
        if index.is_multiple_of(2) {
            return built.push(Piece::Text(part));
        }
        let Some(value) = part.parse().ok().and_then(|number: usize| self.held.get(number)) else { return };
        match self.block(value) {
            Some(block) if block.safe || !built.in_line => block.pieces().for_each(|piece| built.push(piece)),
            _ => built.push(Piece::Data(value.as_str().unwrap_or_default())),
        }
    }

    /// Where in `written` the env file's line `line` starts, or the reference to the block that it starts in.
    pub fn find_line(&self, written: &str, line: usize) -> usize {
        let (mut built, mut offset) = (Builder::default(), 0);
        for (index, part) in written.split(MARK).enumerate() {
            let to_skip = (line - 1).saturating_sub(built.breaks);
            self.add(&mut built, index, part);
            if index.is_multiple_of(2) && built.breaks + 1 >= line {
                return offset + part.split_inclusive('\n').take(to_skip).map(str::len).sum::<usize>();
            }
            if built.breaks + 1 >= line {
                return offset;
            }
            offset += part.len() + MARK.len_utf8();
        }
        written.len()
    }
}

//! Reads the output of a Go env template so that what its actions print stays data.
//!
//! An action's place in its line tells what it is: after the `=` it is a value, just before the `=` a name, and
//! otherwise whole lines.

use super::lang::Str;
use super::lang::origins::Origin;
use crate::template::envfile::{self, Error, Line, LineFault, Piece};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Name,
    Value,
    SingleQuotes,
    DoubleQuotes,
    /// Just after a backslash in double quotes.
    Escape,
    Comment,
}

impl Place {
    fn after(self, text: &[u8]) -> Self {
        text.iter().fold(self, |place, byte| match (place, byte) {
            (_, b'\n') => Self::Name,
            (Self::Name, b'=') | (Self::SingleQuotes, b'\'') | (Self::DoubleQuotes, b'"') => Self::Value,
            (Self::Name | Self::Value, b'#') => Self::Comment,
            (Self::Value, b'\'') => Self::SingleQuotes,
            (Self::Value, b'"') | (Self::Escape, _) => Self::DoubleQuotes,
            (Self::DoubleQuotes, b'\\') => Self::Escape,
            _ => place,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reading {
    Text,
    Data,
    /// Data that is read by the grammar.
    Lines,
}

pub fn lines(origins: Vec<Origin>) -> Result<Vec<Line>, Error> {
    let stretches = read(origins);
    let mut pieces = Vec::with_capacity(stretches.len());
    for (index, (reading, bytes)) in stretches.iter().enumerate() {
        let text = str::from_utf8(bytes).map_err(|error| {
            let before =
                stretches[..index].iter().filter(|(reading, _)| *reading != Reading::Data).map(|(_, it)| &**it);
            let breaks = before.chain([&bytes[..error.valid_up_to()]]).flatten().filter(|byte| **byte == b'\n');
            Error::Line { line: breaks.count() + 1, fault: LineFault::Encoding }
        })?;
        match reading {
            Reading::Text => pieces.push(Piece::Text(text)),
            Reading::Data => pieces.push(Piece::Data(text)),
            Reading::Lines => pieces.extend(envfile::data_as_lines(text)),
        }
    }
    envfile::lines(pieces)
}

fn read(mut origins: Vec<Origin>) -> Vec<(Reading, Str)> {
    let (mut stretches, mut place) = (Vec::new(), Place::Name);
    origins.reverse();
    while let Some(origin) = origins.pop() {
        let (reading, text) = match origin {
            Origin::Text(text) => (Reading::Text, text),
            Origin::Joined(_, parts) if place == Place::Name || is_quoting(&parts) && place == Place::Value => {
                origins.extend(parts.iter().rev().cloned());
                continue;
            }
            // The line break of `printf "%s\n"` is the template's.
            Origin::Joined(text, parts) if matches!(parts.last(), Some(Origin::Text(end)) if end.ends_with(b"\n")) => {
                origins.push(Origin::Text("\n".into()));
                (Reading::Data, text.slice(0..text.len() - 1))
            }
            Origin::Quoted { value, .. } if matches!(place, Place::Value | Place::DoubleQuotes) => {
                (Reading::Data, value)
            }
            Origin::Escaped(text) if stays_inside(place, &text) => (Reading::Text, text),
            Origin::Data(text)
            | Origin::Escaped(text)
            | Origin::Joined(text, _)
            | Origin::Quoted { printed: text, .. } => {
                let is_lines = place == Place::Name && (text.ends_with(b"\n") || !ends_name(&origins));
                (if is_lines { Reading::Lines } else { Reading::Data }, text)
            }
        };
        if reading != Reading::Data {
            place = place.after(&text);
        }
        stretches.push((reading, text));
    }
    stretches
}

/// Whether the template's own text goes on to an `=`, with only more of a name before it. `rest` is in reverse.
fn ends_name(rest: &[Origin]) -> bool {
    const FARTHEST: usize = 64;
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_./- \t".contains(byte);
    let texts =
        rest.iter().rev().take(FARTHEST).filter_map(|it| if let Origin::Text(text) = it { Some(text) } else { None });
    texts.flat_map(|text| text.iter()).find(|byte| !is_in_name(byte)) == Some(&b'=')
}

/// Whether a format does no more than put quotes around its values, as `%q` and `'%s'` do, and perhaps end the line.
fn is_quoting(parts: &[Origin]) -> bool {
    let line = |text: &Str| text.strip_suffix(b"\n").unwrap_or(text).to_vec();
    match parts {
        [Origin::Text(before), .., Origin::Text(after)] if matches!(before.first(), Some(b'"' | b'\'')) => {
            line(after).last() == before.first()
        }
        [Origin::Text(before), Origin::Quoted { .. }, Origin::Text(after)] => {
            before.is_empty() && line(after).is_empty()
        }
        [Origin::Quoted { .. }, Origin::Text(_)] => true,
        _ => false,
    }
}

/// Whether the template's own escapes keep `text` within the quotes that it stands in.
fn stays_inside(place: Place, text: &[u8]) -> bool {
    if text.iter().any(|byte| *byte < b' ') {
        return false;
    }
    match place {
        Place::DoubleQuotes => {
            let mut inside = text.iter().scan(place, |place, byte| {
                *place = place.after(&[*byte]);
                Some(*place)
            });
            inside.all(|place| place != Place::Value) && place.after(text) == place
        }
        // The only way to write a single quote leaves the quotes for a moment.
        Place::SingleQuotes => !String::from_utf8_lossy(text).replace("'\"'\"'", "").contains('\''),
        _ => false,
    }
}

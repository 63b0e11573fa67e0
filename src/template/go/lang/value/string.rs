//! Go's strings: any bytes, which are usually UTF-8.

use std::borrow::{Borrow, Cow};
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};

use bytes::Bytes;

use super::meter;

const INLINE: usize = 23;
/// Spare room in a buffer of this size is not worth giving back.
const SMALL: usize = 128;

/// An immutable string of bytes. Cheap to clone; a short one needs no allocation.
#[derive(Clone)]
pub struct Str(Repr);

#[derive(Clone)]
enum Repr {
    Inline(Inline),
    Shared(Bytes),
}

/// Aligned, so that it is copied in whole words.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Inline {
    bytes: [u8; INLINE],
    len: u8,
}

/// Bytes that count against the render's memory for as long as any string refers to them.
struct Metered(Vec<u8>);

impl AsRef<[u8]> for Metered {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        meter::give_back(self.0.len());
    }
}

impl Str {
    pub const EMPTY: Self = Self(Repr::Inline(Inline { len: 0, bytes: [0; INLINE] }));

    /// The string as Rust text, with U+FFFD for each byte that is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        let replaced = |_| runes(self).map(|(c, _)| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        str::from_utf8(self).map_or_else(replaced, Cow::Borrowed)
    }

    /// A part of the string, without copying it. `range` must lie within the string.
    pub fn slice(&self, range: Range<usize>) -> Self {
        match &self.0 {
            Repr::Shared(bytes) if range.len() > INLINE => Self(Repr::Shared(bytes.slice(range))),
            _ => Self::from(&self[range]),
        }
    }
}

/// The characters of a Go string, each with its bytes. A byte that is not UTF-8 stands alone, as `None`.
pub fn runes(mut bytes: &[u8]) -> impl Iterator<Item = (Option<char>, &[u8])> {
    std::iter::from_fn(move || {
        let c = match *bytes.first()? {
            byte if byte.is_ascii() => Some(char::from(byte)),
            _ => bytes[..bytes.len().min(4)].utf8_chunks().next()?.valid().chars().next(),
        };
        Some((c, bytes.split_off(..c.map_or(1, char::len_utf8))?))
    })
}

pub fn push_char(out: &mut Vec<u8>, c: char) {
    out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
}

impl Deref for Str {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(Inline { len, bytes }) => &bytes[..usize::from(*len)],
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl Borrow<[u8]> for Str {
    fn borrow(&self) -> &[u8] {
        self
    }
}

impl From<&[u8]> for Str {
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE {
            return source.to_vec().into();
        }
        let mut bytes = [0; INLINE];
        bytes[..source.len()].copy_from_slice(source);
        Self(Repr::Inline(Inline { len: source.len() as u8, bytes }))
    }
}

impl From<Vec<u8>> for Str {
    fn from(mut bytes: Vec<u8>) -> Self {
        if bytes.len() <= INLINE {
            return bytes.as_slice().into();
        }
        bytes.shrink_to(SMALL);
        meter::take(bytes.len());
        Self(Repr::Shared(Bytes::from_owner(Metered(bytes))))
    }
}

impl From<Bytes> for Str {
    fn from(bytes: Bytes) -> Self {
        if bytes.len() <= INLINE { (*bytes).into() } else { Self(Repr::Shared(bytes)) }
    }
}

impl From<&str> for Str {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&String> for Str {
    fn from(text: &String) -> Self {
        text.as_bytes().into()
    }
}

impl From<String> for Str {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&Str> for Str {
    fn from(text: &Str) -> Self {
        text.clone()
    }
}

impl PartialEq for Str {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Str {}

impl PartialOrd for Str {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Str {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl Hash for Str {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

/// In quotes, for the detail of a fault.
impl fmt::Debug for Str {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self[..self.len().min(400)]).fmt(f)
    }
}

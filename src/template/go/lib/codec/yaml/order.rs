//! The order of a map's keys in YAML: numbers first, then strings, in which `a2` comes before `a10`.

use crate::template::go::lang::{Key, Value};

/// A merge sort, since the order has cycles (`1a`, `2`, `10`, `1a`), on which the standard sort may panic.
pub fn sorted(mut entries: Vec<(Key, Value)>) -> Vec<(Key, Value)> {
    if entries.is_sorted_by(|(a, _), (b, _)| precedes(a, b)) {
        return entries;
    }
    let mut merged = Vec::with_capacity(entries.len());
    let mut later = sorted(entries.split_off(entries.len() / 2)).into_iter().peekable();
    for entry in sorted(entries) {
        merged.extend(std::iter::from_fn(|| later.next_if(|(key, _)| precedes(key, &entry.0))));
        merged.push(entry);
    }
    merged.extend(later);
    merged
}

fn precedes(a: &Key, b: &Key) -> bool {
    let number = |key: &Key| match key {
        Key::Bool(truth) => f64::from(*truth),
        _ => key.value().as_float().unwrap_or(f64::INFINITY),
    };
    match (a, b) {
        (Key::Str(a), Key::Str(b)) => text_precedes(&a.text(), &b.text()),
        (Key::Str(_), _) | (_, Key::Str(_)) => matches!(b, Key::Str(_)),
        _ => number(a) < number(b),
    }
}

/// Where the two first differ, a letter comes after anything else, and digits count by the number that they are in.
fn text_precedes(a: &str, b: &str) -> bool {
    let Some(((at, x), y)) = a.char_indices().zip(b.chars()).find(|((_, x), y)| x != y) else {
        return a.len() < b.len();
    };
    if x.is_alphabetic() || y.is_alphabetic() {
        return (x.is_alphabetic(), x) < (y.is_alphabetic(), y);
    }
    let start = a[..at].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    let number = |text: &str| {
        let digits = text[start..].bytes().take_while(u8::is_ascii_digit).count();
        let value = if digits == 0 { 0 } else { text[start..start + digits].parse().unwrap_or(u64::MAX) };
        (value, digits)
    };
    (number(a), x) < (number(b), y)
}

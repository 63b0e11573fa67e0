//! The difference between two texts, in the unified format.
//!
//! `similar::TextDiff` would do this, but it brings every algorithm of its crate into the program, at a cost of 1 MB.

use std::fmt::Write as _;
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::algorithms::{Capture, Compact, Replace, myers};

/// The hunks, with no file names. After `patience` the diff is still right, but may be longer than it need be.
pub fn unified(old: &str, new: &str, context: usize, patience: Duration) -> String {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let mut edits = Compact::new(Replace::new(Capture::new()), &old, &new);
    let Ok(()) =
        myers::diff_deadline(&mut edits, &old, 0..old.len(), &new, 0..new.len(), Some(Instant::now() + patience));
    let mut text = String::new();
    for hunk in similar::group_diff_ops(edits.into_inner().into_inner().into_ops(), context) {
        let (Some(first), Some(last)) = (hunk.first(), hunk.last()) else { continue };
        let before = span(first.old_range().start..last.old_range().end);
        let after = span(first.new_range().start..last.new_range().end);
        let _ = writeln!(text, "@@ -{before} +{after} @@");
        for change in hunk.iter().flat_map(|edit| edit.iter_changes(&old, &new)) {
            let _ = write!(text, "{}{}", change.tag(), change.value());
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

fn span(lines: Range<usize>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => lines.end.to_string(),
        count => format!("{},{count}", lines.start + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunks_are_as_diff_prints_them() {
        let diff = |old, new| unified(old, new, 1, Duration::from_secs(60));
        assert_eq!(diff("a\n", "a\n"), "");
        assert_eq!(diff("", "a\n"), "@@ -0,0 +1 @@\n+a\n");
        assert_eq!(
            diff("a\nb\nc\nd\ne\nf\n", "b\nc\nd\ne\nF"),
            "@@ -1,2 +1 @@\n-a\n b\n@@ -5,2 +4,2 @@\n e\n-f\n+F\n\\ No newline at end of file\n"
        );
    }
}

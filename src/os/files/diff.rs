//! How a commit would change the disk, as a unified diff.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;

use super::error::Error;
use super::{items, nofollow, place, stage};
use crate::engine::RenderedOutput;
use crate::telemetry::diff::unified;
use crate::telemetry::redact::{MASK, Redactor};
use crate::template::{Host, MAX_OUTPUT};

const SEARCH_TIME: Duration = Duration::from_secs(2);

/// A file on disk.
struct OldFile {
    bytes: Vec<u8>,
    is_private: bool,
}

/// What may be shown of the new content.
enum Shown<'a> {
    Whole,
    Masked(&'a Redactor),
    Nothing,
}

/// Empty if nothing would change. `removable` is as in [`stage::CommitPart`].
pub fn diff(made: &RenderedOutput, removable: Option<&BTreeSet<String>>, host: &Arc<Host>) -> String {
    let output = &made.output;
    let redactor = (!output.is_public()).then(|| Redactor::new(std::slice::from_ref(made), host));
    let shown = match &redactor {
        None => Shown::Whole,
        Some(_) if output.is_secret() => Shown::Nothing,
        Some(redactor) => Shown::Masked(redactor),
    };
    let mut text = String::new();
    let mut compare = |path: &Path, label: &Path, new: Option<&[u8]>, append: bool| {
        text += &diff_file(path, label, new, append, &shown).unwrap_or_else(|error| format!("{error}\n"));
    };
    match &made.spec.destination {
        Some(destination) if destination.items => {
            let folder = place::for_writing(&destination.path);
            let mut names = items::read(&folder).ok().flatten().unwrap_or_default();
            names.retain(|name| removable.is_none_or(|removable| removable.contains(name)));
            names.extend(output.items.keys().cloned());
            for name in names {
                let (path, new) = (folder.join(&name), output.items.get(&name));
                let label = match &redactor {
                    Some(redactor) => redactor.name(&name),
                    // An earlier template may have named it after a secret.
                    None if new.is_none() && path.metadata().is_ok_and(|found| is_private(&found)) => MASK.to_owned(),
                    None => name,
                };
                compare(&path, &destination.path.join(label), new.map(|bytes| &**bytes), false);
            }
        }
        Some(to) => compare(&place::for_writing(&to.path), &to.path, Some(&output.bytes), false),
        None => {}
    }
    for file in stage::side_files(output) {
        compare(&file.path, &file.path, Some(&file.bytes), file.append);
    }
    if let Some(to) = made.spec.destination.as_ref().filter(|to| output.is_secret() && to.mode.is_none())
        && to.path.metadata().is_ok_and(|found| found.is_file() && !is_private(&found))
    {
        text += &format!("{} holds a secret, so it will be closed to other users.\n", to.path.display());
    }
    text
}

/// `new` is `None` for a file that would be removed.
fn diff_file(path: &Path, label: &Path, new: Option<&[u8]>, append: bool, shown: &Shown) -> Result<String, Error> {
    if place::is_stream_at(path) || (append && stage::is_appended(path, new.unwrap_or_default())) {
        return Ok(String::new());
    }
    let on_disk = read(path, label)?;
    let old = on_disk.as_ref().map(|old| old.bytes.as_slice());
    let joined = old.zip(new).filter(|_| append).map(|(old, new)| [old, new].concat());
    if old == joined.as_deref().or(new) {
        return Ok(String::new());
    }
    let name = |side: Option<&[u8]>| side.map_or(Path::new("/dev/null"), |_| label).display();
    let mut text = format!("--- {}\n+++ {}\n", name(old), name(new));
    let sides = match on_disk.as_ref().is_some_and(|old| old.is_private) {
        _ if matches!(shown, Shown::Nothing) => {
            return Ok(text + "The content differs. It is not shown, as the template reads a secret.\n");
        }
        true => {
            text += "The content differs. The old side is not shown, as the file is private.\n";
            [None, new]
        }
        false => [old, joined.as_deref().or(new)],
    };
    let [Ok(old), Ok(new)] = sides.map(|side| str::from_utf8(side.unwrap_or_default())) else {
        return Ok(text + "The content differs. It is not shown, as it is not text.\n");
    };
    let body = unified(old, new, 3, SEARCH_TIME);
    match shown {
        Shown::Masked(redactor) => text.extend(body.split_inclusive('\n').map(|line| redactor.diff_line(line))),
        _ => text += &body,
    }
    Ok(text)
}

fn is_private(found: &std::fs::Metadata) -> bool {
    found.mode() & 0o004 == 0
}

fn read(path: &Path, label: &Path) -> Result<Option<OldFile>, Error> {
    if path.is_symlink() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    let read = nofollow::open(path, OFlags::RDONLY, 0).and_then(|file| {
        (&file).take(MAX_OUTPUT as u64 + 1).read_to_end(&mut bytes)?;
        file.metadata()
    });
    match read {
        Ok(_) if bytes.len() > MAX_OUTPUT => Err(Error::new("compare", label, "it is larger than any output can be")),
        Ok(found) => Ok(Some(OldFile { bytes, is_private: is_private(&found) })),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::new("read", label, cause)),
    }
}

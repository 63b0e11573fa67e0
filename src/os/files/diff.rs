//! How a commit would change the disk, as a unified diff.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::Duration;

use similar::TextDiff;

use super::error::Error;
use super::{items, place, stage, write};
use crate::config;
use crate::template::{MAX_OUTPUT, Output};

/// After this the diff is still right, but may be longer than it need be.
const SEARCH_TIME: Duration = Duration::from_secs(2);

/// Empty if nothing would change. For output that may hold a secret, it names the files and shows no content.
pub fn diff(template: &config::Template, output: &Output) -> String {
    let mut text = String::new();
    let mut compare = |path: &Path, new: Option<&[u8]>, append: bool| {
        text += &diff_file(path, new, append, output.secret).unwrap_or_else(|error| format!("{error}\n"));
    };
    match &template.destination {
        Some(destination) if destination.items => {
            let folder = &destination.path;
            let mut names = items::read(folder).ok().flatten().unwrap_or_default();
            names.extend(output.items.keys().cloned());
            for name in names {
                compare(&folder.join(&name), output.items.get(&name).map(|bytes| &**bytes), false);
            }
        }
        Some(destination) => compare(&destination.path, Some(&output.bytes), false),
        None => {}
    }
    for file in stage::side_files(output) {
        compare(&file.path, Some(&file.bytes), file.append);
    }
    text
}

/// `new` is `None` for a file that would be removed.
fn diff_file(path: &Path, new: Option<&[u8]>, append: bool, secret: bool) -> Result<String, Error> {
    if place::is_stream(path) || (append && stage::is_appended(path, new.unwrap_or_default())) {
        return Ok(String::new());
    }
    let old = read(path)?;
    let joined = old.as_deref().zip(new).filter(|_| append).map(|(old, new)| [old, new].concat());
    let (old, new) = (old.as_deref(), joined.as_deref().or(new));
    if old == new {
        return Ok(String::new());
    }
    let name = |side: Option<&[u8]>| side.map_or(Path::new("/dev/null"), |_| path).display();
    let body = match (str::from_utf8(old.unwrap_or_default()), str::from_utf8(new.unwrap_or_default())) {
        _ if secret => "The content differs. It is not shown, as the template reads a secret.\n".to_owned(),
        (Ok(old), Ok(new)) => {
            TextDiff::configure().timeout(SEARCH_TIME).diff_lines(old, new).unified_diff().to_string()
        }
        _ => "The content differs. It is not shown, as it is not text.\n".to_owned(),
    };
    Ok(format!("--- {}\n+++ {}\n{body}", name(old), name(new)))
}

fn read(path: &Path) -> Result<Option<Vec<u8>>, Error> {
    let mut bytes = Vec::new();
    let file = write::open(path, File::options().read(true));
    match file.and_then(|file| file.take(MAX_OUTPUT as u64 + 1).read_to_end(&mut bytes)) {
        Ok(length) if length > MAX_OUTPUT => Err(Error::new("compare", path, "it is larger than any output can be")),
        Ok(_) => Ok(Some(bytes)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::new("read", path, cause)),
    }
}

//! Where an earlier run may have left a certificate and its key.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::cert_store::CertStore;
use super::certificate::PemBlock;
use crate::config::{Syntax, Template, TemplateSource};
use crate::model::CollectSorted;
use crate::model::text;
use crate::os::files::issue_paths;
use crate::source::file::{Reading, read};
use crate::template::SideFile;

/// Bounds on the search of a folder for a key.
const LARGEST_KEY_FILE: u64 = 64 << 10;
const MOST_FILES: usize = 10_000;

/// Reads the destinations, and what `writeToFile` may have written. Only a render knows those paths, and it needs the
/// certificate first. So a file that the template's text names is read, and a key, which proves that it belongs to its
/// certificate, is also sought in the folders of those paths and of the destination.
pub fn read_all(templates: &[Template]) -> CertStore {
    let (mut store, mut folders) = (CertStore::default(), BTreeSet::new());
    for template in templates {
        let destination = template.destination.as_ref();
        let mut files: BTreeSet<_> = destination
            .into_iter()
            .flat_map(|to| if to.items { list(&to.path) } else { vec![to.path.clone()] })
            .collect_sorted();
        if let Some(named) = side_file_paths(template) {
            for path in named.iter().chain(destination.map(|to| &to.path)) {
                folders.extend([path.clone(), Path::new(".").join(path.parent().unwrap_or(path))]);
            }
            files.extend(named);
        }
        let paths = destination.and_then(issue_paths);
        files.iter().for_each(|path| store.add(read_blocks(path), paths.as_ref()));
    }
    let is_small = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.len() <= LARGEST_KEY_FILE);
    for path in folders.iter().flat_map(|folder| list(folder)).take(MOST_FILES).filter(is_small) {
        store.add_own_keys(read_blocks(&path));
    }
    store
}

/// The strings in a template that uses `writeToFile`, and the values of the variables that they name, as paths.
fn side_file_paths(template: &Template) -> Option<Vec<PathBuf>> {
    let text = match &template.source {
        TemplateSource::File(path) if template.syntax == Syntax::Go => to_text(&read_bytes(path)?),
        TemplateSource::Inline { text, .. } => text.clone(),
        _ => return None,
    };
    let pieces = text.split(['"', '`']).filter(|piece| !piece.is_empty() && !piece.contains(['\n', '\0', '=']));
    let paths = pieces.flat_map(|piece| [Some(piece.into()), std::env::var_os(piece).map(PathBuf::from)]).flatten();
    SideFile::may_come_from(text.as_bytes()).then(|| paths.collect())
}

/// Hidden files are staged, and were never live.
fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path()).collect()
}

fn read_blocks(path: &Path) -> Vec<PemBlock> {
    let bytes = read_bytes(path).unwrap_or_default();
    PemBlock::of_der(&bytes).map_or_else(|| PemBlock::find(&to_text(&bytes)), |block| vec![block])
}

fn read_bytes(path: &Path) -> Option<Bytes> {
    let Reading::Text { bytes, .. } = path.is_file().then(|| read(path))? else { return None };
    Some(bytes)
}

/// What stands between PEM blocks need not be text.
fn to_text(bytes: &[u8]) -> String {
    text::decode(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes)).into_owned()
}

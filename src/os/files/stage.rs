//! The first half of a commit: finding what differs from the disk, and writing it under hidden names.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::access::Access;
use super::error::{Doing, Error};
use super::place::{self, Naming};
use super::publish::{Direct, Entry, How, Marker, Staged};
use super::stamp::Stamp;
use super::write::{self, Syncs, Temporary};
use super::{items, owed};
use crate::config::{self, Destination};
use crate::template::{Output, SideFile};

/// Side files are not claimed, so what is staged for one is taken for a leftover only at this age.
const SIDE_LEFTOVER_AGE: Duration = Duration::from_secs(600);

/// Prepares each template's output for its destination. No destination changes until [`Staged::publish`].
pub fn stage(outputs: &[(Arc<config::Template>, Output)]) -> Result<Staged, Error> {
    let destinations = outputs.iter().filter_map(|(template, _)| template.destination.as_ref());
    let destinations: BTreeSet<_> = destinations.map(|destination| place::resolve(&destination.path)).collect();
    let mut stager =
        Stager { validated: outputs.iter().any(|(template, _)| template.validate.is_some()), ..Stager::default() };
    for (template, output) in outputs {
        if let Some(destination) = &template.destination {
            stager.destination(template, destination, output)?;
        }
        for file in side_files(output) {
            stager.side_file(&file, output.secret, &destinations)?;
        }
        if stager.entry.changed
            && template.command.is_some()
            && let Some(path) = owed::marker(template)
        {
            // A file that is mounted alone may be in a folder that can't be written.
            let optional = template.destination.as_ref().is_some_and(|destination| destination.in_place);
            stager.staged.markers.push(Marker { path, optional });
        }
        stager.staged.entries.push(std::mem::take(&mut stager.entry));
    }
    place::clear_leftovers(&stager.side_files, SIDE_LEFTOVER_AGE);
    stager.syncs.finish()?;
    Ok(stager.staged)
}

/// The side files under their resolved paths, with all writes to one file joined.
pub fn side_files(output: &Output) -> impl Iterator<Item = SideFile> {
    let mut files = BTreeMap::<PathBuf, (SideFile, Vec<u8>)>::new();
    for file in &output.side_files {
        let path = place::resolve(&file.path);
        let (append, mut bytes) = match files.remove(&path) {
            Some((earlier, bytes)) if file.append => (earlier.append, bytes),
            _ => (file.append, Vec::new()),
        };
        bytes.extend_from_slice(&file.bytes);
        files.insert(path.clone(), (SideFile { path, append, ..file.clone() }, bytes));
    }
    files.into_values().map(|(file, bytes)| SideFile { bytes: bytes.into(), ..file })
}

/// Whether an addition is already the end of its file. A retry, a restart or a restore then does not repeat it.
pub fn is_appended(path: &Path, bytes: &[u8]) -> bool {
    let start = fs::metadata(path).ok().and_then(|found| found.len().checked_sub(bytes.len() as u64));
    start.is_some_and(|start| write::holds(path, start, bytes))
}

/// One regular file as it should be.
struct Wanted<'a> {
    /// Resolved.
    path: &'a Path,
    /// The path by which a destination is later checked. Side files have none.
    checked_as: Option<PathBuf>,
    bytes: &'a Bytes,
    access: Access,
    naming: Naming,
    in_place: bool,
    backup: bool,
}

#[derive(Default)]
struct Stager {
    staged: Staged,
    /// That of the template at hand.
    entry: Entry,
    syncs: Syncs,
    side_files: Vec<PathBuf>,
    /// Any validator may read any of the files.
    validated: bool,
}

impl Stager {
    fn destination(&mut self, template: &config::Template, to: &Destination, output: &Output) -> Result<(), Error> {
        let path = place::resolve(&to.path);
        if !to.items && place::is_stream(&path) {
            if template.validate.is_some() {
                self.copy_to_validate(&path, &output.bytes)?;
            }
            self.stream(path, &output.bytes);
            return Ok(());
        }
        let new_mode = to.new_mode.unwrap_or(usual_mode(template.env.is_some() || output.secret));
        let wanted = Wanted {
            path: &path,
            checked_as: Some(to.path.clone()),
            bytes: &output.bytes,
            access: Access::new(&to.path, to.mode, [to.user.as_deref(), to.group.as_deref()], new_mode)?,
            naming: Naming::File,
            in_place: to.in_place,
            backup: to.backup,
        };
        if to.items {
            self.folder(&path, to.create_folders)?;
            self.items(&wanted, &to.path, &output.items)
        } else if to.path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            Err(Error::new("write", &to.path, "it names a folder, not a file"))
        } else {
            self.folder(place::folder_of(&path), to.create_folders)?;
            self.file(&wanted)
        }
    }

    fn side_file(&mut self, file: &SideFile, secret: bool, destinations: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let SideFile { path, bytes, .. } = file;
        if place::is_stream(path) {
            self.stream(path.clone(), bytes);
            return Ok(());
        }
        if destinations.contains(path) {
            return Err(Error::new("write", path, "a template asks for it, but it is also a destination"));
        }
        let access = Access::new(path, file.mode, [file.user.as_deref(), file.group.as_deref()], usual_mode(secret))?;
        self.folder(place::folder_of(path), true)?;
        if file.append && examine(path)?.is_some() {
            if !is_appended(path, bytes) {
                self.entry.changed = true;
                self.direct(path, None, access, How::Append(bytes.clone()));
            }
            return Ok(());
        }
        self.side_files.push(path.clone());
        let (naming, checked_as) = (Naming::File, None);
        self.file(&Wanted { path, checked_as, bytes, access, naming, in_place: false, backup: false })
    }

    /// `like.path` is the folder, and `shown` its path in the settings.
    fn items(&mut self, like: &Wanted, shown: &Path, files: &BTreeMap<String, Bytes>) -> Result<(), Error> {
        let folder = like.path;
        let manifest = items::manifest_path(folder);
        let known = items::read(folder)?;
        if known.is_none() {
            tracing::warn!("{} is damaged, so the files of items that are already gone stay", manifest.display());
        }
        for (name, bytes) in files {
            if !items::is_plain(name) {
                return Err(Error::new("write in", folder, "the name of an item is not a plain file name"));
            }
            let (path, checked_as) = (&folder.join(name), Some(shown.join(name)));
            let backup = like.backup && !files.contains_key(&format!("{name}.bak"));
            self.file(&Wanted { path, checked_as, bytes, naming: Naming::Item, backup, ..*like })?;
        }
        // The manifest gains a name before its file appears, and loses it only after its file is gone.
        let names: items::Names = files.keys().cloned().collect();
        let gone: items::Names = known.iter().flatten().filter(|name| !names.contains(*name)).cloned().collect();
        if known.is_none_or(|known| !known.is_superset(&names)) {
            self.staged.manifests_before.push((items::stage(folder, &(&names | &gone))?, manifest.clone()));
        }
        if !gone.is_empty() {
            self.staged.manifests_after.push((items::stage(folder, &names)?, manifest));
        }
        for path in gone.iter().map(|name| folder.join(name)) {
            if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
                self.entry.changed = true;
                self.staged.removals.push(path);
            }
        }
        Ok(())
    }

    fn file(&mut self, wanted: &Wanted) -> Result<(), Error> {
        let Wanted { path, bytes, access, .. } = *wanted;
        // A link that has an item's name is replaced, as following it could lead out of the folder.
        let old = if wanted.naming == Naming::Item && path.is_symlink() { None } else { examine(path)? };
        if let Some(old) = old.as_ref().filter(|old| old.len() == bytes.len() as u64 && write::holds(path, 0, bytes)) {
            if access.is_met_by(old) {
                self.entry.stamps.extend(wanted.checked_as.clone().map(|path| (path, Stamp::of(old))));
            } else {
                self.direct(path, wanted.checked_as.clone(), access, How::AccessOnly);
            }
            return Ok(());
        }
        self.entry.changed = true;
        if let Some(old) = &old {
            if !wanted.in_place && place::is_mount_point(path) {
                return Err(Error::mount_point(path));
            }
            if wanted.backup {
                self.backup(path, old, wanted.naming)?;
            }
            if wanted.in_place {
                if self.validated {
                    self.copy_to_validate(path, bytes)?;
                }
                self.direct(path, wanted.checked_as.clone(), access, How::Overwrite(bytes.clone()));
                return Ok(());
            }
        }
        let (temporary, file) = Temporary::write(place::folder_of(path), wanted.naming, path, bytes)?;
        write::inherit(&file, access, old.as_ref().map(|old| (path, old)), path)?;
        if let Some(checked_as) = &wanted.checked_as {
            self.entry.stamps.push((checked_as.clone(), Stamp::of(&file.metadata().doing("examine", path)?)));
            self.entry.paths.push(temporary.path().to_owned());
        }
        self.staged.renames.push((temporary, path.to_owned()));
        self.syncs.add(file, path)
    }

    fn backup(&mut self, path: &Path, old: &Metadata, naming: Naming) -> Result<(), Error> {
        let backup = place::backup_of(path);
        let (temporary, mut file) = Temporary::write(place::folder_of(path), naming, &backup, &[])?;
        write::open(path, File::options().read(true))
            .and_then(|mut content| std::io::copy(&mut content, &mut file))
            .doing("back up", path)?;
        write::inherit(&file, Access::default(), Some((path, old)), &backup)?;
        self.syncs.add(file, &backup)?;
        self.staged.backups.push((temporary, backup));
        Ok(())
    }

    /// Gives the validator a file to look at where none is renamed into place.
    fn copy_to_validate(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let copy_in = |folder: &Path| Temporary::write(folder, Naming::File, path, bytes);
        let beside = (!place::is_stream(path)).then(|| copy_in(place::folder_of(path)).ok()).flatten();
        let (temporary, _) = beside.map_or_else(|| copy_in(&std::env::temp_dir()), Ok)?;
        self.entry.paths.push(temporary.path().to_owned());
        self.staged.copies.push((temporary, path.to_owned()));
        Ok(())
    }

    fn direct(&mut self, path: &Path, checked_as: Option<PathBuf>, access: Access, how: How) {
        let entry = self.staged.entries.len();
        self.staged.direct.push(Direct { entry, path: path.to_owned(), checked_as, access, how });
    }

    /// A stream can't be compared with, so it always counts as changed.
    fn stream(&mut self, path: PathBuf, bytes: &Bytes) {
        self.entry.changed = true;
        self.staged.streams.push((path, bytes.clone()));
    }

    fn folder(&mut self, folder: &Path, create: bool) -> Result<(), Error> {
        if create {
            write::create_folders(folder, 0o755, &mut self.staged.new_folders.0)
        } else if folder.is_dir() {
            Ok(())
        } else {
            Err(Error::new("write in", folder, "there is no such folder"))
        }
    }
}

fn usual_mode(private: bool) -> u32 {
    if private { 0o600 } else { 0o644 }
}

/// The regular file at `path`, if there is anything there.
fn examine(path: &Path) -> Result<Option<Metadata>, Error> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(Some(found)),
        Ok(found) if found.is_dir() => Err(Error::new("write", path, "it is a folder")),
        Ok(_) => Err(Error::new("write", path, "it is not a regular file")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::new("write", path, cause)),
    }
}

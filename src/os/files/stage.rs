//! The first half of a commit: finding what differs from the disk, and writing it under hidden names.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use nix::libc;

use super::access::{self, Access, Ownership};
use super::error::{Doing, Error};
use super::place::{self, Naming};
use super::publish::{Direct, Entry, How, Marker, Staged};
use super::stamp::{Stamp, Stamps};
use super::write::{self, Syncs, Temporary};
use super::{issued, items, nofollow, owed};
use crate::config::{self, Destination};
use crate::model::CollectSorted;
use crate::template::{Output, SideFile};

/// Side files are not claimed, so what is staged for one is taken for a leftover only at this age.
const SIDE_LEFTOVER_AGE: Duration = Duration::from_secs(600);
/// Names the hidden copy of a file that an item has replaced.
const REPLACED: &str = "replaced";

/// One template's part of a commit.
#[derive(Clone)]
pub struct CommitPart {
    pub template: Arc<config::Template>,
    pub output: Output,
    /// Its files, as the last commit left them.
    pub left: Stamps,
    /// Of the items that the output lacks, only these are removed. Unset: all are.
    pub removable: Option<BTreeSet<String>>,
}

/// Prepares each template's output for its destination. No destination changes until [`Staged::publish`].
pub fn stage(parts: &[CommitPart]) -> Result<Staged, Error> {
    let destinations = parts.iter().filter_map(|it| it.template.destination.as_ref());
    // Only side files are checked against them.
    let destinations =
        LazyCell::new(|| destinations.map(|to| place::for_writing(&to.path)).collect_sorted::<BTreeSet<_>>());
    let validated = parts.iter().any(|it| it.template.validate.is_some());
    let mut stager = Stager { validated, ..Stager::default() };
    for part @ CommitPart { template, output, left, .. } in parts {
        stager.left = left.0.iter().cloned().collect();
        if let Some(destination) = &template.destination {
            stager.destination(destination, part)?;
            stager.staged.manifests_after.extend(issued::stage(destination, &output.issue_paths));
        }
        for file in side_files(output) {
            stager.side_file(&file, output.is_secret(), &destinations)?;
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
        let path = place::for_writing(&file.path);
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
    let start = nofollow::metadata(path).ok().and_then(|found| found.len().checked_sub(bytes.len() as u64));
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
    left: HashMap<PathBuf, Stamp>,
    syncs: Syncs,
    side_files: Vec<PathBuf>,
    /// Any validator may read any of the files.
    validated: bool,
}

impl Stager {
    fn destination(&mut self, to: &Destination, part: &CommitPart) -> Result<(), Error> {
        let CommitPart { template, output, removable, .. } = part;
        let path = place::for_writing(&to.path);
        if !to.items && place::is_stream_at(&path) {
            if template.validate.is_some() {
                self.copy_to_validate(&path, &output.bytes)?;
            }
            return self.stream(path, &output.bytes);
        }
        if !to.items && path.is_symlink() {
            if let Some(cause) = path.metadata().err().filter(|cause| cause.raw_os_error() == Some(libc::ELOOP)) {
                return Err(Error::new("write", &to.path, cause));
            }
            tracing::warn!("replacing {}, a symlink that another user could have planted", path.display());
        }
        let is_secret = output.is_secret() && to.closes_secrets;
        let new_mode = usual_mode(template.env.is_some() || is_secret);
        let mut access = Access::new(&to.path, to.mode, [to.user.as_deref(), to.group.as_deref()], new_mode)?;
        access.is_secret = is_secret;
        let wanted = Wanted {
            path: &path,
            checked_as: Some(to.path.clone()),
            bytes: &output.bytes,
            access,
            naming: Naming::File,
            in_place: to.in_place,
            backup: to.backup,
        };
        if to.items {
            self.folder(&path, to.create_folders)?;
            if !output.is_public() {
                self.staged.private_folders.push(path.clone());
            }
            let staged = self.items(&wanted, &to.path, &output.items, removable.as_ref());
            staged.map_err(|error| error.without_names_in(&self.staged.private_folders))
        } else if to.path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            Err(Error::new("write", &to.path, "it names a folder, not a file"))
        } else {
            self.folder(place::folder_of(&path), to.create_folders)?;
            self.file(&wanted)
        }
    }

    fn side_file(&mut self, file: &SideFile, secret: bool, destinations: &BTreeSet<PathBuf>) -> Result<(), Error> {
        let SideFile { path, bytes, .. } = file;
        if place::is_stream_at(path) {
            return self.stream(path.clone(), bytes);
        }
        if destinations.contains(path) {
            return Err(Error::new("write", path, "a template asks for it, but it is also a destination"));
        }
        let mut access =
            Access::new(path, file.mode, [file.user.as_deref(), file.group.as_deref()], usual_mode(secret))?;
        access.is_secret = secret;
        self.folder(place::folder_of(path), true)?;
        if file.append && examine(path)?.is_some() {
            if !is_appended(path, bytes) {
                self.entry.changed = true;
                self.direct(path, None, access, None, How::Append(bytes.clone()));
            }
            return Ok(());
        }
        self.side_files.push(path.clone());
        let (naming, checked_as) = (Naming::File, None);
        self.file(&Wanted { path, checked_as, bytes, access, naming, in_place: false, backup: false })
    }

    /// `like.path` is the folder, and `shown` its path in the settings.
    fn items(
        &mut self,
        like: &Wanted,
        shown: &Path,
        files: &BTreeMap<String, Bytes>,
        removable: Option<&BTreeSet<String>>,
    ) -> Result<(), Error> {
        let folder = like.path;
        let manifest = items::manifest_path(folder);
        let known = items::read(folder)?;
        if known.is_none() {
            tracing::warn!("{} is damaged, so files that are no longer emitted are not removed", manifest.display());
        }
        for (name, bytes) in files {
            if !items::is_plain(name) {
                return Err(Error::new("write in", folder, "the name of an item is not a plain file name"));
            }
            let (path, checked_as) = (&folder.join(name), Some(shown.join(name)));
            let backup = like.backup && !files.contains_key(&format!("{name}.bak"));
            if known.as_ref().is_some_and(|known| !known.contains(name)) {
                self.set_aside(path, bytes)?;
            }
            self.file(&Wanted { path, checked_as, bytes, naming: Naming::Item, backup, ..*like })?;
        }
        // The manifest gains a name before its file appears, and loses it only after its file is gone.
        let lacking = known.iter().flatten().filter(|name| !files.contains_key(*name)).cloned();
        let (gone, spared): (items::Names, items::Names) =
            lacking.partition(|name| removable.is_none_or(|removable| removable.contains(name)));
        let names: items::Names = files.keys().cloned().chain(spared).collect_sorted();
        if known.is_none_or(|known| !known.is_superset(&names)) {
            self.staged.manifests_before.push((items::stage(folder, &(&names | &gone))?, manifest.clone()));
        }
        if !gone.is_empty() {
            self.staged.manifests_after.push((items::stage(folder, &names)?, manifest));
        }
        for path in gone.iter().map(|name| folder.join(name)) {
            if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
                self.entry.changed = true;
                self.take_back(path)?;
            }
        }
        Ok(())
    }

    /// Whoever names an item must not be able to destroy a file that someone else has put in the folder.
    fn set_aside(&mut self, path: &Path, new: &Bytes) -> Result<(), Error> {
        let Some(old) = examine(path)?.filter(|_| !write::holds(path, 0, new)) else { return Ok(()) };
        let aside = place::hidden(path, REPLACED);
        let copy = self.copy(path, &old, Naming::Item, &aside, Access::default())?;
        self.staged.backups.push((copy, aside));
        Ok(())
    }

    /// Removes an item, or puts back the file that it had replaced.
    fn take_back(&mut self, path: PathBuf) -> Result<(), Error> {
        let aside = place::hidden(&path, REPLACED);
        match examine(&aside)? {
            Some(found) => {
                let copy = self.copy(&aside, &found, Naming::Item, &path, Access::default())?;
                self.staged.renames.push((copy, path));
                self.staged.removals.push(aside);
            }
            None => self.staged.removals.push(path),
        }
        Ok(())
    }

    fn file(&mut self, wanted: &Wanted) -> Result<(), Error> {
        let Wanted { path, bytes, access, .. } = *wanted;
        // A secret does not go to whoever got there first.
        let is_foreign = |old: &Metadata| access.is_secret && !access.names_user(old) && is_planted(path, old);
        let old = examine(path)?.filter(|old| !is_foreign(old));
        if let Some(old) = old.as_ref().filter(|old| old.len() == bytes.len() as u64 && write::holds(path, 0, bytes)) {
            if access.is_met_by(Ownership::of(old)) {
                self.entry.stamps.extend(wanted.checked_as.clone().map(|path| (path, Stamp::of(old))));
                return Ok(());
            }
            self.direct(path, wanted.checked_as.clone(), access, None, How::AccessOnly);
            let backup = place::backup_of(path);
            if wanted.backup && matches!(examine(&backup), Ok(Some(_))) {
                self.direct(&backup, None, access.of_backup(), None, How::AccessOnly);
            }
            return Ok(());
        }
        self.entry.changed = true;
        // A file that was edited or deleted gets back the mode and owner that becalm left it with.
        let left = wanted.checked_as.as_ref().and_then(|path| self.left.get(path));
        let restored = left.filter(|left| old.as_ref().is_none_or(|old| !left.is_unedited(old))).map(|it| it.ownership);
        if let Some(old) = &old {
            if !wanted.in_place && place::is_mount_point(path) {
                return Err(Error::mount_point(path));
            }
            if wanted.backup {
                let backup = place::backup_of(path);
                let copy = self.copy(path, old, wanted.naming, &backup, access.of_backup())?;
                self.staged.backups.push((copy, backup));
            }
            if wanted.in_place {
                if self.validated {
                    self.copy_to_validate(path, bytes)?;
                }
                self.direct(path, wanted.checked_as.clone(), access, restored, How::Overwrite(bytes.clone()));
                return Ok(());
            }
        }
        let (temporary, file) = Temporary::write(place::folder_of(path), wanted.naming, path, bytes)?;
        if old.is_some() {
            access::copy_labels(path, &file);
        }
        access.apply(&file, restored.or(old.as_ref().map(Ownership::of)), path)?;
        if let Some(checked_as) = &wanted.checked_as {
            self.entry.stamps.push((checked_as.clone(), Stamp::of(&file.metadata().doing("examine", path)?)));
            self.entry.paths.push(temporary.path().to_owned());
        }
        self.staged.renames.push((temporary, path.to_owned()));
        self.syncs.add(file, path)
    }

    /// Stages a copy of the file at `from`, to be renamed to `to`.
    fn copy(
        &mut self,
        from: &Path,
        found: &Metadata,
        naming: Naming,
        to: &Path,
        access: Access,
    ) -> Result<Temporary, Error> {
        let (temporary, file) = Temporary::copy(from, found, naming, to, access)?;
        self.syncs.add(file, to).map(|()| temporary)
    }

    /// Gives the validator a file to look at where none is renamed into place.
    fn copy_to_validate(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Error> {
        let copy_in = |folder: &Path| Temporary::write(folder, Naming::File, path, bytes);
        let beside = (!place::is_stream_at(path)).then(|| copy_in(place::folder_of(path)).ok()).flatten();
        let (temporary, _) = beside.map_or_else(|| copy_in(&place::for_writing(&std::env::temp_dir())), Ok)?;
        self.entry.paths.push(temporary.path().to_owned());
        self.staged.copies.push((temporary, path.to_owned()));
        Ok(())
    }

    fn direct(
        &mut self,
        path: &Path,
        checked_as: Option<PathBuf>,
        access: Access,
        restored: Option<Ownership>,
        how: How,
    ) {
        let entry = self.staged.entries.len();
        self.staged.direct.push(Direct { entry, path: path.to_owned(), checked_as, access, restored, how });
    }

    /// A stream can't be compared with, so it always counts as changed.
    fn stream(&mut self, path: PathBuf, bytes: &Bytes) -> Result<(), Error> {
        if path.symlink_metadata().is_ok_and(|found| is_planted(&path, &found)) {
            return Err(Error::new("write", &path, "another user has put a pipe or a device there"));
        }
        self.entry.changed = true;
        self.staged.streams.push((path, bytes.clone()));
        Ok(())
    }

    fn folder(&mut self, folder: &Path, create: bool) -> Result<(), Error> {
        if create {
            return write::create_folders(folder, 0o755, &mut self.staged.new_folders.0);
        }
        match nofollow::open_folder(folder) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                Err(Error::new("write in", folder, "there is no such folder"))
            }
            opened => opened.map(drop).doing("write in", folder),
        }
    }
}

fn usual_mode(private: bool) -> u32 {
    if private { 0o600 } else { 0o644 }
}

/// Whether a stranger has made the file in a folder that anyone may write, such as `/tmp`.
fn is_planted(path: &Path, found: &Metadata) -> bool {
    let is_shared = |folder: Metadata| folder.mode() & 0o1002 == 0o1002 && folder.uid() != found.uid();
    !place::is_trusted(found) && place::folder_of(path).metadata().is_ok_and(is_shared)
}

/// The regular file at `path`, if there is one. A symlink there is another user's or has an item's name, and is replaced.
fn examine(path: &Path) -> Result<Option<Metadata>, Error> {
    match nofollow::metadata(path) {
        Ok(found) if found.is_file() => Ok(Some(found)),
        Ok(found) if found.is_symlink() => Ok(None),
        Ok(found) if found.is_dir() => Err(Error::new("write", path, "it is a folder")),
        Ok(_) => Err(Error::new("write", path, "it is not a regular file")),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::new("write", path, cause)),
    }
}

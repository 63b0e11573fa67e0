//! The second half of a commit: putting staged files in place, in an order that a crash can't spoil.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::access::Access;
use super::error::{Doing, Error};
use super::preview::Changes;
use super::stamp::{Stamp, Stamps};
use super::write::{self, Temporary};
use super::{owed, place};

/// A generation's files, ready to go live. Dropping it removes them. An `index` counts the outputs that were staged.
#[derive(Default)]
pub struct Staged {
    pub(super) entries: Vec<Entry>,
    pub(super) markers: Vec<Marker>,
    pub(super) manifests_before: Vec<(Temporary, PathBuf)>,
    pub(super) backups: Vec<(Temporary, PathBuf)>,
    pub(super) direct: Vec<Direct>,
    pub(super) renames: Vec<(Temporary, PathBuf)>,
    pub(super) removals: Vec<PathBuf>,
    pub(super) manifests_after: Vec<(Temporary, PathBuf)>,
    pub(super) streams: Vec<(PathBuf, Bytes)>,
    /// Files that only the validator reads, and their destinations.
    pub(super) copies: Vec<(Temporary, PathBuf)>,
    /// Last, so that the files in them are dropped first.
    pub(super) new_folders: NewFolders,
}

#[derive(Default)]
pub struct Entry {
    pub changed: bool,
    pub paths: Vec<PathBuf>,
    pub stamps: Vec<(PathBuf, Stamp)>,
}

pub struct Marker {
    pub path: PathBuf,
    /// The commit goes on if it can't be written.
    pub optional: bool,
}

/// A change to an existing file itself.
pub struct Direct {
    pub entry: usize,
    pub path: PathBuf,
    pub checked_as: Option<PathBuf>,
    pub access: Access,
    pub how: How,
}

pub enum How {
    AccessOnly,
    Overwrite(Bytes),
    Append(Bytes),
}

/// Outermost first. Those that are empty when this is dropped are removed.
#[derive(Default)]
pub struct NewFolders(pub Vec<PathBuf>);

impl Drop for NewFolders {
    fn drop(&mut self) {
        for folder in self.0.iter().rev() {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A generation's files, in place and durable.
pub struct Published(Vec<Stamps>);

impl Published {
    pub fn stamps(&self, index: usize) -> Stamps {
        self.0.get(index).cloned().unwrap_or_default()
    }
}

impl Staged {
    /// Whether the content of any of the template's files differs from the disk. A mended mode or owner is no change.
    pub fn changed(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|entry| entry.changed)
    }

    /// The new content of the template's destination, or of each changed item, for a validator to read.
    pub fn paths(&self, index: usize) -> &[PathBuf] {
        self.entries.get(index).map_or(&[], |entry| &entry.paths)
    }

    /// The regular files that will be replaced or removed.
    pub fn changes(&self) -> Changes {
        let replaced = self.renames.iter().chain(self.copies.iter().filter(|(_, path)| !place::is_stream(path)));
        let replaced = replaced.map(|(staged, path)| (path.clone(), Some(staged.path().to_owned())));
        replaced.chain(self.removals.iter().map(|path| (path.clone(), None))).collect()
    }

    /// After an error some files may be in place. Their commands are then owed, and staging again finishes the set.
    pub fn publish(mut self) -> Result<Published, Error> {
        let opened = self.direct.iter().map(Direct::open).collect::<Result<Vec<_>, _>>()?;
        let mut new_markers = Vec::new();
        if let Err(error) = self.record_intent(&mut new_markers) {
            for marker in new_markers {
                let _ = fs::remove_file(marker);
            }
            return Err(error);
        }

        let mut folders = Folders::default();
        folders.rename(&mut self.backups)?;
        for (direct, file) in self.direct.iter().zip(opened) {
            let stamp = direct.finish(file)?;
            self.entries[direct.entry].stamps.extend(direct.checked_as.clone().map(|path| (path, stamp)));
        }
        folders.rename(&mut self.renames)?;
        for path in &self.removals {
            match fs::remove_file(path) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(Error::new("remove", path, cause)),
                _ => folders.changed(path),
            }
        }
        self.new_folders.0.drain(..).for_each(|folder| folders.changed(&folder));
        folders.sync()?;
        // Needs no sync: the manifest before it lists the same files, and some that are gone.
        Folders::default().rename(&mut self.manifests_after)?;

        self.streams.iter().try_for_each(|(path, bytes)| write::stream(path, bytes))?;
        Ok(Published(self.entries.into_iter().map(|entry| Stamps(entry.stamps.into())).collect()))
    }

    /// Makes durable what the next start must know if becalm dies among the renames.
    fn record_intent(&mut self, new_markers: &mut Vec<PathBuf>) -> Result<(), Error> {
        let mut folders = Folders::default();
        for Marker { path, optional } in &self.markers {
            match owed::set(path) {
                Ok(is_new) => {
                    new_markers.extend(is_new.then(|| path.clone()));
                    folders.changed(path);
                }
                Err(error) if *optional => tracing::debug!("{error}; a crash before the command ends would lose it"),
                Err(error) => return Err(error),
            }
        }
        folders.rename(&mut self.manifests_before)?;
        folders.sync()
    }
}

impl Direct {
    /// Does all that can be done without changing the content.
    fn open(&self) -> Result<File, Error> {
        let mut options = File::options();
        match self.how {
            How::AccessOnly => options.read(true),
            How::Overwrite(_) => options.write(true),
            How::Append(_) => options.append(true),
        };
        let file = write::open(&self.path, &mut options).doing("write", &self.path)?;
        let old = file.metadata().doing("examine", &self.path)?;
        match &self.how {
            How::AccessOnly => Ok(()),
            How::Overwrite(bytes) => write::reserve(&file, bytes.len() as u64),
            How::Append(bytes) => write::reserve(&file, old.len() + bytes.len() as u64),
        }
        .doing("write", &self.path)?;
        self.access.apply(&file, Some(&old), &self.path)?;
        Ok(file)
    }

    fn finish(&self, mut file: File) -> Result<Stamp, Error> {
        let mut write = || {
            match &self.how {
                How::AccessOnly => {}
                How::Append(bytes) => file.write_all(bytes)?,
                // Cut afterwards, so that no reader finds it empty.
                How::Overwrite(bytes) => file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64))?,
            }
            let stamp = Stamp::of(&file.metadata()?);
            file.sync_all().map(|()| stamp)
        };
        write().doing("write", &self.path)
    }
}

/// The folders whose entries have changed, so that each is synced once.
#[derive(Default)]
struct Folders(BTreeSet<PathBuf>);

impl Folders {
    fn changed(&mut self, entry: &Path) {
        self.0.insert(place::folder_of(entry).to_owned());
    }

    fn rename(&mut self, files: &mut Vec<(Temporary, PathBuf)>) -> Result<(), Error> {
        files.drain(..).try_for_each(|(temporary, path)| temporary.rename(&path).map(|()| self.changed(&path)))
    }

    fn sync(self) -> Result<(), Error> {
        self.0.iter().try_for_each(|folder| write::sync_folder(folder))
    }
}

//! The second half of a commit: putting staged files in place, in an order that a crash can't spoil.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustix::fs::OFlags;

use super::access::{Access, Ownership};
use super::error::{Doing, Error};
use super::stamp::{Stamp, Stamps};
use super::trial::Trial;
use super::write::{self, Temporary};
use super::{nofollow, owed, place};
use crate::model::CollectSorted;

/// By resolved destination: the staged file that replaces it, or `None` if it is removed.
pub type Changes = BTreeMap<PathBuf, Option<PathBuf>>;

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
    /// Folders whose items may be named after a secret.
    pub(super) private_folders: Vec<PathBuf>,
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
    /// What it had before someone else changed it.
    pub restored: Option<Ownership>,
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
            let _ = nofollow::remove_folder(folder);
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
        let replaced = self.renames.iter().chain(self.copies.iter().filter(|(_, path)| !place::is_stream_at(path)));
        let replaced = replaced.map(|(staged, path)| (path.clone(), Some(staged.path().to_owned())));
        replaced.chain(self.removals.iter().map(|path| (path.clone(), None))).collect_sorted()
    }

    /// After an error some files may be in place. Their commands are then owed, and staging again finishes the set.
    pub fn publish(self) -> Result<Published, Error> {
        let private = self.private_folders.clone();
        self.put_in_place(None).and_then(InPlace::finish).map_err(|error| error.without_names_in(&private))
    }

    /// Puts the files in place for a validator that can't be shown them otherwise. Dropping the result takes them back.
    pub fn try_in_place(self) -> Result<InPlace, Error> {
        let private = self.private_folders.clone();
        self.put_in_place(Some(Trial::default())).map_err(|error| error.without_names_in(&private))
    }

    fn put_in_place(self, trial: Option<Trial>) -> Result<InPlace, Error> {
        let (folders, overwritten, appends, new_markers) = Default::default();
        let mut placed = InPlace { trial, overwritten, appends, new_markers, folders, staged: self };
        let InPlace { trial, overwritten, appends, new_markers, folders, staged } = &mut placed;
        let direct = std::mem::take(&mut staged.direct);
        let opened = direct.iter().map(Direct::open).collect::<Result<Vec<_>, _>>()?;
        staged.record_intent(new_markers, trial.as_mut())?;
        if trial.is_none() {
            new_markers.clear();
            folders.rename(&mut staged.backups)?;
        }
        for (direct, file) in direct.into_iter().zip(opened) {
            if matches!(direct.how, How::Append(_)) {
                appends.push((direct, file));
                continue;
            }
            if trial.is_some() && matches!(direct.how, How::Overwrite(_)) {
                overwritten.push(direct.undoing()?);
            }
            let stamp = direct.finish(file)?;
            staged.entries[direct.entry].stamps.extend(direct.checked_as.map(|path| (path, stamp)));
        }
        folders.rename(&mut staged.renames)?;
        for path in &staged.removals {
            match nofollow::remove_file(path) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(Error::new("remove", path, cause)),
                _ => folders.changed(path),
            }
        }
        Ok(placed)
    }

    /// Makes durable what the next start must know if becalm dies among the renames.
    fn record_intent(&mut self, new_markers: &mut Vec<PathBuf>, trial: Option<&mut Trial>) -> Result<(), Error> {
        let mut folders = Folders::default();
        if let Some(trial) = trial {
            let renamed = self.manifests_before.iter().chain(&self.renames).map(|(_, path)| path);
            for path in renamed.chain(&self.removals) {
                trial.save(path)?;
                folders.changed(path);
            }
        }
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

/// A generation whose destinations are replaced, and whose commit is not finished yet.
pub struct InPlace {
    trial: Option<Trial>,
    /// For a trial, what undoes each write in place.
    overwritten: Vec<Direct>,
    appends: Vec<(Direct, File)>,
    /// Removed if nothing comes of the commit.
    new_markers: Vec<PathBuf>,
    folders: Folders,
    staged: Staged,
}

impl InPlace {
    pub fn finish(mut self) -> Result<Published, Error> {
        let Self { trial, overwritten, appends, new_markers, folders, staged } = &mut self;
        overwritten.clear();
        new_markers.clear();
        folders.rename(&mut staged.backups)?;
        if let Some(trial) = trial.take() {
            trial.pass()?.iter().for_each(|path| folders.changed(path));
        }
        for (direct, file) in appends.drain(..) {
            direct.finish(file)?;
        }
        staged.new_folders.0.drain(..).for_each(|folder| folders.changed(&folder));
        std::mem::take(folders).sync()?;
        // Needs no sync: the manifest before it lists the same files, and some that are gone.
        Folders::default().rename(&mut staged.manifests_after)?;

        staged.streams.iter().try_for_each(|(path, bytes)| write::stream(path, bytes))?;
        Ok(Published(staged.entries.drain(..).map(|entry| Stamps(entry.stamps.into())).collect()))
    }
}

impl Drop for InPlace {
    fn drop(&mut self) {
        for undoing in &self.overwritten {
            if let Err(error) = undoing.open().and_then(|file| undoing.finish(file)) {
                tracing::error!(topic = "commit", "an unvalidated file could not be undone, and stays: {error}");
            }
        }
        self.trial = None;
        for marker in &self.new_markers {
            let _ = nofollow::remove_file(marker);
        }
    }
}

impl Direct {
    /// The write that gives the file its present content back.
    fn undoing(&self) -> Result<Self, Error> {
        let mut old = Vec::new();
        let file = nofollow::open(&self.path, OFlags::RDONLY, 0);
        file.and_then(|mut file| file.read_to_end(&mut old)).doing("back up", &self.path)?;
        Ok(Self { path: self.path.clone(), checked_as: None, how: How::Overwrite(old.into()), ..*self })
    }

    /// Does all that can be done without changing the content.
    fn open(&self) -> Result<File, Error> {
        let flags = match self.how {
            How::AccessOnly => OFlags::RDONLY,
            How::Overwrite(_) => OFlags::WRONLY,
            How::Append(_) => OFlags::WRONLY | OFlags::APPEND,
        };
        let file = nofollow::open(&self.path, flags, 0).doing("write", &self.path)?;
        let old = file.metadata().doing("examine", &self.path)?;
        match &self.how {
            How::AccessOnly => Ok(()),
            How::Overwrite(bytes) => write::reserve(&file, bytes.len() as u64),
            How::Append(bytes) => write::reserve(&file, old.len() + bytes.len() as u64),
        }
        .doing("write", &self.path)?;
        self.access.apply(&file, self.restored.or(Some(Ownership::of(&old))), &self.path)?;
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

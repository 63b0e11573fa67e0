//! Keeping a second becalm off a destination.
//!
//! A claim is a lock on one byte of the destination's folder, at a hash of its name. So it leaves no file behind, is
//! seen through any mount of the folder, and ends with the process. A folder can only be locked for reading, which
//! excludes nobody; each claimant therefore locks first, and then asks whether anyone else has.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use parking_lot::Mutex;

use super::error::Error;
use super::{items, place, trial};
use crate::config;

/// Two that start together see each other, and both step back for a random time.
const ATTEMPTS: usize = 8;
const PAUSE_MILLIS: std::ops::Range<u64> = 5..50;

/// A device and an inode.
type Identity = (u64, u64);

/// By folder and offset.
static HELD: Mutex<BTreeMap<(Identity, libc::off_t), Weak<Lock>>> = Mutex::new(BTreeMap::new());

/// Lasts until it is dropped. Claims of one process don't exclude each other, so a reload can overlap them.
#[derive(Default)]
pub struct Claim {
    _lock: Option<Arc<Lock>>,
}

/// By the destination's path as the config gives it.
pub type Claims = HashMap<PathBuf, Claim>;

struct Lock {
    /// Shared by all claims in one folder.
    folder: Arc<File>,
    offset: libc::off_t,
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fcntl(&*self.folder, FcntlArg::F_OFD_SETLK(&byte(libc::F_UNLCK, self.offset)));
    }
}

/// The folders above the file that was claimed last, nearest first. The next file is mostly beside it.
#[derive(Default)]
struct Ancestors {
    parent: Option<PathBuf>,
    opened: Vec<(PathBuf, Arc<File>, Identity)>,
}

impl Ancestors {
    /// Each folder above `resolved` that can be opened, and the byte that stands for the file in it.
    fn places(&mut self, resolved: &Path) -> Vec<(Arc<File>, Identity, libc::off_t)> {
        if self.parent.as_deref() != resolved.parent() {
            let open = |folder: &Path| {
                let file = File::open(folder.join(".")).ok()?;
                let found = file.metadata().ok()?;
                Some((folder.to_owned(), Arc::new(file), (found.dev(), found.ino())))
            };
            self.opened.clear();
            self.opened.extend(resolved.ancestors().skip(1).filter_map(open));
            self.parent = resolved.parent().map(Path::to_owned);
        }
        let place = |(folder, file, identity): &(PathBuf, Arc<File>, Identity)| {
            let hash = place::hash(resolved.strip_prefix(folder).ok()?.as_os_str());
            Some((file.clone(), *identity, (hash % libc::off_t::MAX as u64) as libc::off_t))
        };
        self.opened.iter().filter_map(place).collect()
    }
}

/// Refuses a destination that another becalm writes, and clears what an earlier one left staged or on trial.
pub fn claim_all<'a>(templates: impl IntoIterator<Item = &'a config::Template>) -> Result<Claims, Error> {
    forget_released();
    let (mut claims, mut new, mut ancestors) = (Claims::new(), Vec::new(), Ancestors::default());
    for destination in templates.into_iter().filter_map(|template| template.destination.as_ref()) {
        let path = place::for_writing(&destination.path);
        let clear_leftovers = || {
            if destination.items {
                trial::undo_items(&path);
                place::clear_leftover_items(&path);
            } else {
                new.push(path.clone());
            }
        };
        claims.insert(destination.path.clone(), take_destination(&mut ancestors, destination, &path, clear_leftovers)?);
    }
    new.iter().for_each(|path| trial::undo(path));
    place::clear_leftovers(&new, Duration::ZERO);
    Ok(claims)
}

/// Ends the claims that a reload has replaced.
pub fn release(claims: Claims) {
    drop(claims);
    forget_released();
}

fn forget_released() {
    HELD.lock().retain(|_, lock| lock.strong_count() > 0);
}

/// Claims where the destination is now, as its folder may have been replaced. A commit may be under way, so nothing is
/// cleared.
pub fn claim_again(destination: &config::Destination) -> Result<Claim, Error> {
    forget_released();
    take_destination(&mut Ancestors::default(), destination, &place::for_writing(&destination.path), || {})
}

fn take_destination(
    ancestors: &mut Ancestors,
    destination: &config::Destination,
    resolved: &Path,
    clear_leftovers: impl FnOnce(),
) -> Result<Claim, Error> {
    if destination.items {
        take(ancestors, &items::manifest_path(resolved), &destination.path, clear_leftovers)
    } else if place::is_stream_at(resolved) {
        Ok(Claim::default())
    } else {
        take(ancestors, resolved, &destination.path, clear_leftovers)
    }
}

pub fn claim_file(path: &Path) -> Result<Claim, Error> {
    let resolved = place::for_writing(path);
    take(&mut Ancestors::default(), &resolved, path, || place::clear_leftovers([&resolved], Duration::ZERO))
}

fn take(
    ancestors: &mut Ancestors,
    resolved: &Path,
    shown: &Path,
    clear_leftovers: impl FnOnce(),
) -> Result<Claim, Error> {
    // While the folder is missing, the nearest one above stands in. So those above are asked too.
    let mut places = ancestors.places(resolved).into_iter();
    let Some((file, identity, offset)) = places.next() else { return Ok(Claim::default()) };
    let above: Vec<_> = places.take_while(|(_, (device, _), _)| *device == identity.0).collect();

    let mut held = HELD.lock();
    let own_at = |identity, offset| held.get(&(identity, offset))?.upgrade();
    if let Some(lock) =
        own_at(identity, offset).or_else(|| above.iter().find_map(|(_, at, offset)| own_at(*at, *offset)))
    {
        return Ok(Claim { _lock: Some(lock) });
    }
    let mut in_folder = held.range((identity, 0)..=(identity, libc::off_t::MAX));
    let folder = in_folder.find_map(|(_, lock)| lock.upgrade()).map_or(file, |lock| lock.folder.clone());

    for _ in 0..ATTEMPTS {
        if let Err(cause) = fcntl(&*folder, FcntlArg::F_OFD_SETLK(&byte(libc::F_RDLCK, offset))) {
            tracing::debug!("{}; a second becalm would go unnoticed", Error::new("lock", shown, cause));
            clear_leftovers();
            return Ok(Claim::default());
        }
        let lock = Lock { folder: folder.clone(), offset };
        if !is_locked(&folder, offset) && !above.iter().any(|(folder, _, offset)| is_locked(folder, *offset)) {
            let lock = Arc::new(lock);
            held.insert((identity, offset), Arc::downgrade(&lock));
            clear_leftovers();
            return Ok(Claim { _lock: Some(lock) });
        }
        drop(lock);
        std::thread::sleep(Duration::from_millis(fastrand::u64(PAUSE_MILLIS)));
    }
    Err(Error::new("write", shown, "another becalm is already writing it"))
}

/// Whether the byte is locked through any other descriptor.
fn is_locked(folder: &File, offset: libc::off_t) -> bool {
    let mut probe = byte(libc::F_WRLCK, offset);
    fcntl(folder, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok() && libc::c_int::from(probe.l_type) != libc::F_UNLCK
}

fn byte(kind: libc::c_int, offset: libc::off_t) -> libc::flock {
    libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start: offset, l_len: 1, l_pid: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What another process's claim on `name` in `folder` looks like.
    fn rival(folder: &Path, name: &str) -> (File, libc::off_t) {
        let file = File::open(folder).unwrap();
        let offset = (place::hash(name.as_ref()) % libc::off_t::MAX as u64) as libc::off_t;
        fcntl(&file, FcntlArg::F_OFD_SETLK(&byte(libc::F_RDLCK, offset))).unwrap();
        (file, offset)
    }

    #[test]
    fn only_the_claimed_name_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let _rival = rival(folder.path(), "a.conf");
        let refusal = claim_file(&folder.path().join("a.conf")).err().unwrap();
        assert!(refusal.to_string().contains("another becalm"), "{refusal}");
        assert!(claim_file(&folder.path().join("b.conf")).is_ok());
    }

    #[test]
    fn a_claim_made_before_the_folder_existed_still_counts() {
        let folder = tempfile::tempdir().unwrap();
        let _rival = rival(folder.path(), "later/a.conf");
        std::fs::create_dir(folder.path().join("later")).unwrap();
        assert!(claim_file(&folder.path().join("later/a.conf")).is_err());
    }

    #[test]
    fn the_lock_lasts_until_the_last_claim_of_the_process_ends() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.conf");
        let _neighbour = claim_file(&folder.path().join("b.conf")).unwrap();
        let (first, second) = (claim_file(&path).unwrap(), claim_file(&path).unwrap());
        let (other, offset) = rival(folder.path(), "a.conf");
        drop(first);
        assert!(is_locked(&other, offset));
        drop(second);
        assert!(!is_locked(&other, offset));
        assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}

//! The state that minijinja's callbacks reach.

use std::cell::RefCell;
use std::sync::Arc;

use minijinja::Value;
use parking_lot::{Mutex, MutexGuard};

use super::fault::JinjaFault;
use super::files::{Files, Loaded};
use super::fuel;
use super::lookups::Lookup;
use super::session::Session;

thread_local! {
    /// That of the template which this thread is rendering. All templates have the same callbacks, which find it here.
    static CURRENT: RefCell<Option<Shared>> = const { RefCell::new(None) };
}

/// minijinja wants its callbacks to be `Sync`. Only the rendering thread ever takes the locks.
#[derive(Clone)]
pub struct Shared(Arc<(Mutex<Session>, Mutex<Files>)>);

impl Shared {
    pub fn new(session: Session, files: Files) -> Self {
        Self(Arc::new((Mutex::new(session), Mutex::new(files))))
    }

    pub fn current() -> Result<Self, JinjaFault> {
        CURRENT.with_borrow(Clone::clone).ok_or_else(|| JinjaFault::new("no template is being rendered"))
    }

    /// Makes this the current one while `work` runs.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.set(Some(self.clone()));
        let result = work();
        CURRENT.set(None);
        result
    }

    pub fn lock(&self) -> MutexGuard<'_, Session> {
        self.0.0.lock()
    }

    pub fn files(&self) -> MutexGuard<'_, Files> {
        self.0.1.lock()
    }

    pub fn load(&self, name: &str) -> Result<Loaded, JinjaFault> {
        self.files().load(name, &mut self.lock().pass)
    }

    /// `warning` quotes no data, and is about the place `offset` in the file `name`.
    pub fn warn(&self, name: &str, offset: Option<usize>, warning: &str) -> Result<(), JinjaFault> {
        let place = self.files().get(name).cloned().zip(offset);
        let warning = place.map_or_else(|| warning.to_owned(), |(file, offset)| file.warning(offset, warning));
        self.lock().pass.warn(warning.clone(), warning);
        fuel::spend(8 + offset.unwrap_or(0) / 1024)
    }

    pub fn look_up(&self, lookup: &Lookup, args: &[Value]) -> Result<Value, JinjaFault> {
        self.lock().look_up(lookup, args, || self.files().has_conditional_secret())
    }
}

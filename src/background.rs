//! Starts work beside the loop: a future as a task of its own, and blocking work on a worker thread.
//!
//! tokio compiles its machinery anew for each type that it is given, so all work is boxed first.

use std::any::Any;
use std::pin::Pin;

use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

/// The task ends when this is dropped.
pub type OwnedTask = AbortOnDropHandle<()>;

pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(Box::pin(work) as Pin<Box<dyn Future<Output = ()> + Send>>)
}

pub fn spawn_owned(work: impl Future<Output = ()> + Send + 'static) -> OwnedTask {
    AbortOnDropHandle::new(spawn(work))
}

/// The error says that the work panicked, which would be a bug, or that the program is ending.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, String> {
    let result = start_blocking(Box::new(|| Box::new(work()))).await.ok().and_then(|result| result.downcast().ok());
    result.map(|result| *result).ok_or_else(|| "an internal fault in becalm".to_owned())
}

/// For blocking work whose end nobody waits for.
pub fn detach_blocking(work: impl FnOnce() + Send + 'static) {
    start_blocking(Box::new(|| {
        work();
        Box::new(())
    }));
}

fn start_blocking(work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>) -> JoinHandle<Box<dyn Any + Send>> {
    tokio::task::spawn_blocking(work)
}

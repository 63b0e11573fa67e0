//! Background work that is tied to its owner.

/// Work in the background that ends when this is dropped.
pub struct BackgroundTask(tokio::task::AbortHandle);

impl BackgroundTask {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }
}

impl Drop for BackgroundTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

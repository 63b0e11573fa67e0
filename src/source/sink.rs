//! The channel from the sources to the engine.

use tokio::sync::mpsc;

use crate::model::{Update, WatchId};

/// Where sources put their news. Updates sent with no `await` between them are rendered together.
#[derive(Clone)]
pub struct Sink(mpsc::UnboundedSender<(WatchId, Update)>);

impl Sink {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<(WatchId, Update)>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, watch: WatchId, update: Update) {
        // The receiver only goes when the program ends.
        let _ = self.0.send((watch, update));
    }
}

//! Restart slots, kept in Consul or Nomad. The engine says when one is wanted; this gets it and keeps it alive.

mod board;

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub use board::Board;
use board::Ticket;

/// Waiting replicas ask at random times, so that none is always second.
const ASK_EVERY_MILLIS: std::ops::Range<u64> = 250..750;
const RENEW_EVERY: Duration = Duration::from_secs(3);

type Granted = Box<dyn FnOnce() + Send>;

pub struct Slots {
    /// `None` gives the slot back.
    wishes: mpsc::UnboundedSender<Option<(Board, Granted)>>,
    worker: JoinHandle<()>,
}

impl Slots {
    pub fn start() -> Self {
        let (wishes, mut received) = mpsc::unbounded_channel();
        let worker = tokio::spawn(async move {
            let mut wish = received.recv().await;
            while let Some(next) = wish {
                wish = match next {
                    Some((board, granted)) => hold(&board, granted, &mut received).await,
                    None => received.recv().await,
                };
            }
        });
        Self { wishes, worker }
    }

    /// Asks until there is a slot, however long that takes, then calls `granted`.
    pub fn take(&self, board: Board, granted: impl FnOnce() + Send + 'static) {
        let _ = self.wishes.send(Some((board, Box::new(granted))));
    }

    pub fn release(&self) {
        let _ = self.wishes.send(None);
    }

    /// Ends once any slot has been given back.
    pub async fn close(self) {
        drop(self.wishes);
        let _ = self.worker.await;
    }
}

/// Gets a slot and keeps it until the next wish, which it returns. No request is cut short, as its slot would be lost.
async fn hold<W>(board: &Board, granted: Granted, wishes: &mut mpsc::UnboundedReceiver<W>) -> Option<W> {
    let (mut granted, mut ticket, mut last_fault) = (Some(granted), None::<Ticket>, None);
    loop {
        let result = match &ticket {
            None => board.take().await.map(|taken| ticket = taken),
            Some(held) => board.renew(held).await.map(|kept| {
                if !kept {
                    tracing::warn!(topic = "slot", "the restart slot in {board} has expired; taking one again");
                    ticket = None;
                }
            }),
        };
        let fault = result.err().map(|fault| fault.cause().to_owned());
        if let Some(cause) = fault.as_ref().filter(|_| fault != last_fault) {
            let meanwhile = if granted.is_some() { "; the task stays as it is until that works" } else { "" };
            tracing::warn!(topic = "slot", "cannot use the restart slots in {board}: {cause}{meanwhile}");
        }
        last_fault = fault;
        if let Some((held, granted)) = ticket.as_ref().and_then(|held| Some((held, granted.take()?))) {
            tracing::info!(topic = "slot", "took restart slot {} in {board}", held.slot);
            granted();
        }
        let pause = if ticket.is_some() { RENEW_EVERY } else { Duration::from_millis(fastrand::u64(ASK_EVERY_MILLIS)) };
        let Ok(next) = tokio::time::timeout(pause, wishes.recv()).await else { continue };
        if let Some(held) = ticket
            && let Err(fault) = board.release(&held).await
        {
            tracing::warn!(topic = "slot", "cannot give back the restart slot, which will expire: {}", fault.cause());
        }
        return next;
    }
}

//! Restart slots, kept in Consul or Nomad. The engine says when one is wanted; this gets it and keeps it alive.

mod board;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::board::{Board, Ticket};
use crate::client::Fault;
use crate::config::Config;

/// Waiting replicas ask at random times, so that none is always second.
const ASK_EVERY_MILLIS: std::ops::Range<u64> = 250..750;
const RENEW_EVERY: Duration = Duration::from_secs(3);
/// A replica that waits looks this often at who holds the slots.
const LOOK_EVERY: Duration = Duration::from_secs(5);

type Granted = Box<dyn FnOnce() + Send>;
/// `None` gives the slot back.
type Wish = Option<Granted>;
/// Unset while the config has no lock.
type Current = Option<Arc<Board>>;

pub struct RestartSlots {
    board: watch::Sender<Current>,
    wishes: mpsc::UnboundedSender<Wish>,
    worker: JoinHandle<()>,
}

/// A lock's settings, found to be usable.
pub struct Settings(Current);

impl Settings {
    /// Contacts nothing. The error is a mistake in the settings of the lock's server.
    pub fn new(config: &Config) -> Result<Self, String> {
        let lock = config.task.as_ref().and_then(|task| task.lock.clone());
        Ok(Self(lock.map(|lock| Board::new(config, lock).map(Arc::new)).transpose()?))
    }
}

impl RestartSlots {
    pub fn start(settings: Settings) -> Self {
        let ((board, current), (wishes, mut received)) = (watch::channel(settings.0), mpsc::unbounded_channel());
        let worker = tokio::spawn(async move {
            let mut wish = received.recv().await;
            while let Some(next) = wish {
                wish = match next {
                    Some(granted) => hold(&current, granted, &mut received).await,
                    None => received.recv().await,
                };
            }
        });
        Self { board, wishes, worker }
    }

    /// A slot that is held stays where it is. One that is awaited is asked for in the new way.
    pub fn reconfigure(&self, settings: Settings) {
        self.board.send_replace(settings.0);
    }

    /// Asks until there is a slot, however long that takes, then calls `granted`.
    pub fn take(&self, granted: impl FnOnce() + Send + 'static) {
        let _ = self.wishes.send(Some(Box::new(granted)));
    }

    pub fn release(&self) {
        let _ = self.wishes.send(None);
    }

    /// Ends once any slot has been given back.
    pub async fn close(&mut self) {
        self.wishes = mpsc::unbounded_channel().0;
        let _ = (&mut self.worker).await;
    }
}

/// Gets a slot and keeps it until the next wish, which it returns. No request is cut short, as its slot would be lost.
async fn hold(
    current: &watch::Receiver<Current>,
    granted: Granted,
    wishes: &mut mpsc::UnboundedReceiver<Wish>,
) -> Option<Wish> {
    let (mut granted, mut held, mut last_fault) = (Some(granted), None::<(Arc<Board>, Ticket)>, None);
    let mut lookout = Lookout { next: Instant::now() + LOOK_EVERY, holders: Vec::new() };
    loop {
        let board = held.as_ref().map(|(board, _)| Arc::clone(board)).or_else(|| current.borrow().clone());
        if let Some(board) = board {
            let fault = attempt(&board, &mut held).await.err();
            if let Some(cause) = fault.as_ref().filter(|_| fault != last_fault).map(Fault::cause) {
                let meanwhile = if granted.is_some() { "; the task stays as it is until that works" } else { "" };
                tracing::warn!(topic = "slot", "cannot use the restart slots in {board}: {cause}{meanwhile}");
            }
            if held.is_none() && fault.is_none() {
                lookout.look(&board).await;
            }
            last_fault = fault;
        }
        granted.take_if(|_| held.is_some()).into_iter().for_each(|granted| granted());
        let pause = if held.is_some() { RENEW_EVERY } else { Duration::from_millis(fastrand::u64(ASK_EVERY_MILLIS)) };
        let Ok(next) = tokio::time::timeout(pause, wishes.recv()).await else { continue };
        if let Some((board, ticket)) = held
            && let Err(fault) = board.release(&ticket).await
        {
            tracing::warn!(topic = "slot", "cannot give back the restart slot, which will expire: {}", fault.cause());
        }
        return next;
    }
}

/// Says who is holding things up.
struct Lookout {
    next: Instant,
    holders: Vec<String>,
}

impl Lookout {
    async fn look(&mut self, board: &Board) {
        if Instant::now() < self.next {
            return;
        }
        let holders = board.holders().await.unwrap_or_default();
        self.next = Instant::now() + LOOK_EVERY;
        if !holders.is_empty() && holders != self.holders {
            let names: Vec<_> = holders.iter().map(|name| format!("{name:?}")).collect();
            tracing::info!(topic = "slot", "the restart slots in {board} are held by {}", names.join(", "));
            self.holders = holders;
        }
    }
}

/// Renews the slot that is held, or tries to take one.
async fn attempt(board: &Arc<Board>, held: &mut Option<(Arc<Board>, Ticket)>) -> Result<(), Fault> {
    if let Some((_, ticket)) = held {
        if !board.renew(ticket).await? {
            tracing::warn!(topic = "slot", "the restart slot in {board} has expired; taking one again");
            *held = None;
        }
    } else if let Some(ticket) = board.take().await? {
        tracing::info!(topic = "slot", "took restart slot {} in {board}", ticket.slot);
        *held = Some((Arc::clone(board), ticket));
    }
    Ok(())
}

//! The signals that becalm receives.

use std::fs::File;
use std::io;

use nix::libc::{self, c_int};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::background;

/// All but those that can't be caught, or that tell of becalm's own faults, limits, pipes and children.
const WRAPPED: [Signal; 14] = [
    SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM, SIGABRT, SIGURG, SIGIO, SIGPWR, SIGPROF,
    SIGVTALRM,
];

/// Ordinary signals, unless there is a terminal: then they are job control, which `os::process` sees to.
const JOB_CONTROL: [Signal; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];

/// Every signal that becalm should act on, or pass to the task.
pub struct Signals(SignalStream);

/// Call it inside the runtime. From then on none of these signals ends becalm by itself.
pub fn listen() -> io::Result<Signals> {
    let job_control: &[Signal] = if controlling_terminal().is_some() { &[] } else { &JOB_CONTROL };
    let listener = SignalStream::new();
    for &signal in WRAPPED.iter().chain(job_control) {
        listener.add(signal as c_int)?;
    }
    // A write past `ulimit -f` should fail as one to a full disk does.
    // SAFETY: this installs no handler.
    unsafe { nix::sys::signal::signal(SIGXFSZ, SigHandler::SigIgn) }?;
    Ok(Signals(listener))
}

impl Signals {
    /// Safe to cancel.
    pub async fn recv(&mut self) -> Signal {
        loop {
            if let Ok(signal) = Signal::try_from(self.0.recv().await) {
                return signal;
            }
        }
    }
}

/// Several signals, by number, as one stream.
pub(super) struct SignalStream {
    sender: UnboundedSender<c_int>,
    received: UnboundedReceiver<c_int>,
}

impl SignalStream {
    pub fn new() -> Self {
        let (sender, received) = unbounded_channel();
        Self { sender, received }
    }

    /// Each signal gets a task, so that a turn of the reader's loop does not have to poll them all.
    pub fn add(&self, signal: c_int) -> io::Result<()> {
        let (mut stream, sender) = (unix::signal(SignalKind::from_raw(signal))?, self.sender.clone());
        background::spawn(async move { while stream.recv().await.is_some() && sender.send(signal).is_ok() {} });
        // becalm may have been started with it blocked.
        let mut set = *SigSet::empty().as_ref();
        // SAFETY: the set is initialised, and stays so.
        let set = unsafe {
            libc::sigaddset(&raw mut set, signal);
            SigSet::from_sigset_t_unchecked(set)
        };
        Ok(set.thread_unblock()?)
    }

    pub async fn recv(&mut self) -> c_int {
        // It holds a sender itself, so the channel never closes.
        self.received.recv().await.unwrap_or_default()
    }
}

pub(super) fn controlling_terminal() -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // A serial line would otherwise wait for its carrier.
    let device = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok()?;
    io::IsTerminal::is_terminal(&device).then_some(device)
}

pub(super) fn with_all_blocked<T>(action: impl FnOnce() -> T) -> T {
    let previous = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let result = action();
    let _ = previous.and_then(|mask| mask.thread_set_mask());
    result
}

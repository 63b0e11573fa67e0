//! The signals that becalm receives. They are blocked in every thread, and read from a descriptor.

use std::fs::File;
use std::io;

use nix::libc::{self, c_int};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// All but those that can't be caught, or that tell of becalm's own faults, limits, pipes and children.
const WRAPPED: [Signal; 14] = [
    SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGALRM, SIGABRT, SIGURG, SIGIO, SIGPWR, SIGPROF,
    SIGVTALRM,
];

/// Ordinary signals, unless there is a terminal: then they are job control, which `os::process` sees to.
const JOB_CONTROL: [Signal; 4] = [SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT];

/// Every signal that becalm should act on, or pass to the task.
pub struct Signals(SignalStream);

/// Call it inside the runtime, before any thread is started. From then on none of these signals ends becalm by itself.
pub fn listen() -> io::Result<Signals> {
    let job_control: &[Signal] = if controlling_terminal().is_some() { &[] } else { &JOB_CONTROL };
    // A write past `ulimit -f` should fail as one to a full disk does.
    // SAFETY: this installs no handler.
    unsafe { nix::sys::signal::signal(SIGXFSZ, SigHandler::SigIgn) }?;
    SignalStream::new(WRAPPED.iter().chain(job_control).map(|signal| *signal as c_int)).map(Signals)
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
pub(super) struct SignalStream(AsyncFd<SignalFd>);

impl SignalStream {
    /// Threads that are started later inherit the mask. Linux keeps a blocked signal even if it is ignored, as after
    /// `nohup`, and even for PID 1.
    pub fn new(signals: impl IntoIterator<Item = c_int>) -> io::Result<Self> {
        // `SigSet` can't name the real-time signals.
        let mut set = *SigSet::empty().as_ref();
        // SAFETY: the set is initialised, and stays so.
        let set = unsafe {
            for signal in signals {
                libc::sigaddset(&raw mut set, signal);
            }
            SigSet::from_sigset_t_unchecked(set)
        };
        set.thread_block()?;
        let descriptor = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        // SAFETY: `SignalFd` owns its descriptor, and keeps it until it is dropped.
        Ok(Self(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?))
    }

    pub async fn recv(&mut self) -> c_int {
        let read = |descriptor: &SignalFd| descriptor.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        match self.0.async_io(Interest::READABLE, read).await {
            Ok(info) => info.ssi_signo.cast_signed(),
            // The runtime is ending.
            Err(_) => std::future::pending().await,
        }
    }
}

pub(super) fn controlling_terminal() -> Option<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // A serial line would otherwise wait for its carrier.
    let device = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty").ok()?;
    io::IsTerminal::is_terminal(&device).then_some(device)
}

pub(super) fn with_all_blocked<T>(action: impl FnOnce() -> T) -> T {
    with_mask(SigmaskHow::SIG_BLOCK, SigSet::all(), action)
}

pub(super) fn with_unblocked<T>(signal: Signal, action: impl FnOnce() -> T) -> T {
    with_mask(SigmaskHow::SIG_UNBLOCK, signal.into(), action)
}

fn with_mask<T>(how: SigmaskHow, signals: SigSet, action: impl FnOnce() -> T) -> T {
    let previous = signals.thread_swap_mask(how);
    let result = action();
    let _ = previous.and_then(|mask| mask.thread_set_mask());
    result
}

//! Sends becalm's own `tracing` events to stderr, a file and syslog.

mod file;
mod line;
mod queue;
mod syslog;

use std::io;
use std::path::Path;
use std::sync::{Arc, Once, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::config::Log;
use file::{Opener, RotatingFile};
use line::Line;
use queue::Queue;
use syslog::SyslogSocket;

/// How long an exit waits for lines that nobody is reading.
const LAST_FLUSH: Duration = Duration::from_secs(2);

static OUTPUTS: RwLock<Option<Arc<LogOutputs>>> = RwLock::new(None);

pub struct LogOutputs {
    settings: Log,
    stderr: Arc<Queue>,
    file: Option<Arc<Queue>>,
    syslog: Option<Arc<Queue>>,
}

/// Starts logging. After an error, stderr is logged to. Lines are flushed when the process exits.
pub fn init(settings: &Log, opener: Opener) -> Result<(), String> {
    install(open(&Log { file: None, syslog: None, ..settings.clone() }, opener)?);
    open(settings, opener).map(install)
}

/// Opens what these settings need beyond the present ones. Blocks.
pub fn open(settings: &Log, opener: Opener) -> Result<LogOutputs, String> {
    LogOutputs::new(settings, outputs().as_deref(), opener)
}

pub fn install(new: LogOutputs) {
    static SUBSCRIBE: Once = Once::new();
    *OUTPUTS.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(new));
    SUBSCRIBE.call_once(|| {
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(LineLayer));
        // SAFETY: `flush` is a plain function that does not unwind or exit.
        unsafe { libc::atexit(flush) };
    });
    tracing::callsite::rebuild_interest_cache();
}

extern "C" fn flush() {
    let deadline = Instant::now() + LAST_FLUSH;
    if let Some(outputs) = outputs() {
        outputs.queues().for_each(|queue| queue.flush(deadline));
    }
}

fn outputs() -> Option<Arc<LogOutputs>> {
    OUTPUTS.read().unwrap_or_else(PoisonError::into_inner).clone()
}

impl LogOutputs {
    /// Keeps each queue of `old` whose settings are unchanged, so that its lines stay in order.
    fn new(settings: &Log, old: Option<&Self>, opener: Opener) -> Result<Self, String> {
        let stderr = match old {
            Some(old) => old.stderr.clone(),
            None => Queue::new(Line::rendered, write_stderr)?,
        };
        let file = match (&settings.file, old) {
            (file, Some(old)) if *file == old.settings.file => old.file.clone(),
            (Some(file), _) => {
                let mut open = RotatingFile::open(file, opener)
                    .map_err(|error| format!("cannot open the log file {}: {error}", file.path.display()))?;
                let name = format!("the log file {}", file.path.display());
                Some(Queue::new(Line::rendered, reporting(name, move |line| open.write(line, SystemTime::now())))?)
            }
            (None, _) => None,
        };
        let syslog = match (&settings.syslog, old) {
            (syslog, Some(old)) if *syslog == old.settings.syslog => old.syslog.clone(),
            (Some(syslog), _) => {
                let (syslog, mut socket) = (syslog.clone(), SyslogSocket::new(Path::new(syslog::SOCKET)));
                let write = reporting(format!("syslog at {}", syslog::SOCKET), move |message| socket.send(message));
                Some(Queue::new(move |line| syslog::message(&syslog, line), write)?)
            }
            (None, _) => None,
        };
        Ok(Self { settings: settings.clone(), stderr, file, syslog })
    }

    /// stderr is last, as the others report their faults there.
    fn queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.file.iter().chain(&self.syslog).chain([&self.stderr])
    }
}

/// A writer that tells stderr when it starts to fail.
fn reporting(name: String, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> impl FnMut(&[u8]) {
    let mut is_failing = false;
    move |line| {
        let result = write(line);
        if let (Err(error), false, Some(outputs)) = (&result, is_failing, outputs()) {
            let message = format!("cannot write to {name}: {error}");
            outputs.stderr.send(&Line::new(outputs.settings.format, Level::WARN, message));
        }
        is_failing = result.is_err();
    }
}

/// One call where it can be, so that the task's output does not land inside a line.
fn write_stderr(mut bytes: &[u8]) {
    use std::os::fd::AsFd;
    let stderr = io::stderr();
    while !bytes.is_empty() {
        match nix::unistd::write(&stderr, bytes) {
            Ok(count @ 1..) => bytes = &bytes[count..],
            // The task shares the stream, and may have made it non-blocking.
            Err(nix::Error::EAGAIN) => {
                let _ = poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(nix::Error::EINTR) => {}
            _ => return,
        }
    }
}

/// Formats each event once, and queues it for every output.
struct LineLayer;

impl<S: Subscriber> Layer<S> for LineLayer {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // Other crates' events may quote headers and bodies.
        metadata.is_event()
            && metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
            && outputs().is_some_and(|outputs| *metadata.level() <= outputs.settings.level)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        outputs().map(|outputs| outputs.settings.level.into())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Some(outputs) = outputs() else { return };
        let mut line = Line::new(outputs.settings.format, *event.metadata().level(), String::new());
        event.record(&mut line);
        outputs.queues().for_each(|queue| queue.send(&line));
    }
}

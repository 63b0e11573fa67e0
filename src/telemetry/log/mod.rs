//! Sends becalm's own `tracing` events to stderr, a file and syslog.

mod file;
mod line;
mod outlet;
mod syslog;

use std::io;
use std::path::Path;
use std::sync::{Arc, Once, PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::config::Log;
use file::RotatingFile;
use line::Line;
use outlet::Outlet;
use syslog::Syslog;

/// How long an exit waits for lines that nobody is reading.
const LAST_FLUSH: Duration = Duration::from_secs(2);

static ROUTES: RwLock<Option<Arc<Routes>>> = RwLock::new(None);

struct Routes {
    settings: Log,
    stderr: Arc<Outlet>,
    file: Option<Arc<Outlet>>,
    syslog: Option<Arc<Outlet>>,
}

/// Starts logging, or changes its settings. After an error the old settings hold; if there were none, stderr is logged
/// to. Lines are flushed when the process exits.
pub fn init(settings: &Log) -> Result<(), String> {
    if routes().is_none() {
        install(&Log { file: None, syslog: None, ..settings.clone() })?;
    }
    install(settings)
}

fn install(settings: &Log) -> Result<(), String> {
    static SUBSCRIBE: Once = Once::new();
    let new = Routes::new(settings, routes().as_deref())?;
    *ROUTES.write().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(new));
    SUBSCRIBE.call_once(|| {
        let _ = tracing::subscriber::set_global_default(Logger);
        // SAFETY: `flush` is a plain function that does not unwind or exit.
        unsafe { libc::atexit(flush) };
    });
    tracing::callsite::rebuild_interest_cache();
    Ok(())
}

extern "C" fn flush() {
    let deadline = Instant::now() + LAST_FLUSH;
    if let Some(routes) = routes() {
        routes.outlets().for_each(|outlet| outlet.flush(deadline));
    }
}

fn routes() -> Option<Arc<Routes>> {
    ROUTES.read().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Routes {
    /// Keeps each outlet of `old` whose settings are unchanged, so that its lines stay in order.
    fn new(settings: &Log, old: Option<&Self>) -> Result<Self, String> {
        let stderr = match old {
            Some(old) => old.stderr.clone(),
            None => Outlet::new(|line| write_stderr(line.rendered().as_bytes())),
        };
        let file = match (&settings.file, old) {
            (file, Some(old)) if *file == old.settings.file => old.file.clone(),
            (Some(file), _) => {
                let mut open = RotatingFile::open(file)
                    .map_err(|error| format!("cannot open the log file {}: {error}", file.path.display()))?;
                Some(reporting(format!("the log file {}", file.path.display()), &stderr, move |line| {
                    open.write(line.rendered().as_bytes(), SystemTime::now())
                }))
            }
            (None, _) => None,
        };
        let syslog = match (&settings.syslog, old) {
            (syslog, Some(old)) if *syslog == old.settings.syslog => old.syslog.clone(),
            (Some(syslog), _) => {
                let mut socket = Syslog::new(syslog.clone(), Path::new(syslog::SOCKET));
                Some(reporting(format!("syslog at {}", syslog::SOCKET), &stderr, move |line| socket.send(line)))
            }
            (None, _) => None,
        };
        Ok(Self { settings: settings.clone(), stderr, file, syslog })
    }

    /// stderr is last, as the others report their faults there.
    fn outlets(&self) -> impl Iterator<Item = &Arc<Outlet>> {
        self.file.iter().chain(&self.syslog).chain([&self.stderr])
    }
}

/// An outlet that tells stderr when it starts to fail.
fn reporting(
    name: String,
    stderr: &Arc<Outlet>,
    mut write: impl FnMut(&Line) -> io::Result<()> + Send + 'static,
) -> Arc<Outlet> {
    let stderr = stderr.clone();
    let mut is_failing = false;
    Outlet::new(move |line| {
        let result = write(line);
        if let (Err(error), false) = (&result, is_failing) {
            stderr.send(Line::new(line.format, Level::WARN, format!("cannot write to {name}: {error}")).into());
        }
        is_failing = result.is_err();
    })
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

struct Logger;

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // Other crates' events may quote headers and bodies.
        metadata.is_event()
            && metadata.target().split("::").next() == Some(env!("CARGO_CRATE_NAME"))
            && routes().is_some_and(|routes| *metadata.level() <= routes.settings.level)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        routes().map(|routes| routes.settings.level.into())
    }

    fn event(&self, event: &Event<'_>) {
        let Some(routes) = routes() else { return };
        let mut line = Line::new(routes.settings.format, *event.metadata().level(), String::new());
        event.record(&mut line);
        let line = Arc::new(line);
        routes.outlets().for_each(|outlet| outlet.send(line.clone()));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

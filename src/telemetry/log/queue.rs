//! The queue before each log output, so that a reader or a disk that stalls holds up nothing else.
//!
//! tracing-appender has the channel and the thread. It counts lines, so the limit in bytes is kept here.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

use super::line::Line;
use crate::config::LogFormat;

/// Lines that would take the backlog past this many bytes are dropped and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// What a line counts for besides its text. The channel so never fills, which its guard would report on stdout.
const OVERHEAD: usize = 256;
/// With no backlog, a sender waits this long for its line, so that the line comes before whatever the task prints next.
const WRITE_WAIT: Duration = Duration::from_millis(20);

pub struct Queue {
    shared: Arc<QueueState>,
    sender: NonBlocking,
    _worker: WorkerGuard,
}

struct QueueState {
    encode: Box<dyn Fn(&Line) -> String + Send + Sync>,
    backlog: Mutex<Backlog>,
    drained: Condvar,
}

#[derive(Default)]
struct Backlog {
    bytes: usize,
    /// How many lines were dropped, and the format of the last.
    dropped: Option<(usize, LogFormat)>,
}

/// The worker thread's end.
struct Writer<F>(Arc<QueueState>, F);

impl Queue {
    pub fn new(
        encode: impl Fn(&Line) -> String + Send + Sync + 'static,
        write: impl FnMut(&[u8]) + Send + 'static,
    ) -> Result<Arc<Self>, String> {
        let shared =
            Arc::new(QueueState { encode: Box::new(encode), backlog: Mutex::default(), drained: Condvar::new() });
        let builder = NonBlockingBuilder::default().thread_name("log").buffered_lines_limit(MAX_BACKLOG / OVERHEAD + 1);
        // The thread inherits the mask. With SIGTTOU blocked, it can write while the task has the terminal.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
        // The crate panics at the process limit.
        let started = catch_unwind(AssertUnwindSafe(|| builder.finish(Writer(shared.clone(), write))));
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        let (sender, _worker) = started.map_err(|_| "cannot start a thread for the log".to_owned())?;
        Ok(Arc::new(Self { shared, sender, _worker }))
    }

    pub fn send(&self, line: &Line) {
        let text = (self.shared.encode)(line);
        let mut backlog = self.shared.backlog();
        let (was_idle, bytes) = (backlog.bytes == 0, backlog.bytes + text.len() + OVERHEAD);
        if !was_idle && (backlog.dropped.is_some() || bytes > MAX_BACKLOG) {
            backlog.dropped = Some((backlog.dropped.map_or(1, |(count, _)| count + 1), line.format));
            return;
        }
        backlog.bytes = bytes;
        drop(backlog);
        let _ = self.sender.clone().write(text.as_bytes());
        if was_idle {
            self.flush(Instant::now() + WRITE_WAIT);
        }
    }

    pub fn flush(&self, deadline: Instant) {
        let wait = deadline.saturating_duration_since(Instant::now());
        drop(self.shared.drained.wait_timeout_while(self.shared.backlog(), wait, |backlog| backlog.bytes > 0));
    }
}

impl QueueState {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<F: FnMut(&[u8])> Write for Writer<F> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (Self(shared, write), cost) = (self, line.len() + OVERHEAD);
        write(line);
        let mut backlog = shared.backlog();
        // The notice follows the last line that was queued before the loss.
        while backlog.bytes == cost
            && let Some((count, format)) = backlog.dropped.take()
        {
            drop(backlog);
            let message = format!("dropped {count} log lines, as the log was not being read");
            write((shared.encode)(&Line::new(format, Level::WARN, message)).as_bytes());
            backlog = shared.backlog();
        }
        backlog.bytes -= cost;
        if backlog.bytes == 0 {
            shared.drained.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_stalled_writer_blocks_no_sender_and_its_losses_are_counted() {
        let (written, reader) = mpsc::sync_channel(0);
        let queue =
            Queue::new(Line::body, move |line| written.send(String::from_utf8(line.to_vec()).unwrap()).unwrap())
                .unwrap();
        let message = |number: usize| format!("{number:01000}");
        for number in 0..3000 {
            queue.send(&Line::new(LogFormat::Text, Level::INFO, message(number)));
        }
        drop(queue);

        let mut lines: Vec<String> = reader.iter().collect();
        let last = lines.pop().unwrap();
        assert!(lines.iter().enumerate().all(|(number, line)| *line == message(number)));
        assert_eq!(last, format!("dropped {} log lines, as the log was not being read", 3000 - lines.len()));
    }
}

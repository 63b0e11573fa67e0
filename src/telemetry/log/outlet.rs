//! A thread that writes lines, so that a reader or a disk that stalls holds up nothing else.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use tracing::Level;

use super::line::Line;

/// Lines that would take the backlog past this many bytes are dropped and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// With no backlog, a sender waits this long for its line, so that the line comes before whatever the task prints next.
const PATIENCE: Duration = Duration::from_millis(20);

type Writer = Box<dyn FnMut(&Line) + Send>;

/// Its thread starts with the first line, and ends once the outlet is dropped and every line is written.
pub struct Outlet(Arc<Shared>);

struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// The first stays here while it is being written.
    lines: VecDeque<Arc<Line>>,
    bytes: usize,
    dropped: usize,
    /// Here until a thread takes it.
    writer: Option<Writer>,
    has_thread: bool,
    is_closed: bool,
}

impl Outlet {
    pub fn new(write: impl FnMut(&Line) + Send + 'static) -> Arc<Self> {
        let queue = Queue { writer: Some(Box::new(write)), ..Queue::default() };
        Arc::new(Self(Arc::new(Shared { queue: Mutex::new(queue), changed: Condvar::new() })))
    }

    pub fn send(&self, line: Arc<Line>) {
        let mut queue = self.0.queue();
        let was_idle = queue.lines.is_empty();
        if was_idle || (queue.dropped == 0 && queue.bytes + line.size() <= MAX_BACKLOG) {
            queue.push(line);
        } else {
            queue.dropped += 1;
        }
        if !queue.has_thread {
            let shared = self.0.clone();
            queue.has_thread = thread::Builder::new().name("log".to_owned()).spawn(move || shared.write_all()).is_ok();
        }
        drop(queue);
        if was_idle {
            self.0.changed.notify_all();
            self.flush(Instant::now() + PATIENCE);
        }
    }

    pub fn flush(&self, deadline: Instant) {
        let wait = deadline.saturating_duration_since(Instant::now());
        drop(self.0.changed.wait_timeout_while(self.0.queue(), wait, |queue| !queue.lines.is_empty()));
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.0.queue().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_all(&self) {
        // With SIGTTOU blocked, a write succeeds while the task has the terminal, even under `stty tostop`.
        let _ = SigSet::all().thread_block();
        let Some(mut write) = self.queue().writer.take() else { return };
        while let Some(line) = self.next() {
            write(&line);
            let mut queue = self.queue();
            queue.lines.pop_front();
            queue.bytes -= line.size();
            if queue.dropped > 0 && queue.bytes <= MAX_BACKLOG / 2 {
                let count = std::mem::take(&mut queue.dropped);
                let message = format!("dropped {count} log lines, as the log was not being read");
                queue.push(Line::new(line.format, Level::WARN, message).into());
            }
            if queue.lines.is_empty() {
                self.changed.notify_all();
            }
        }
    }

    fn next(&self) -> Option<Arc<Line>> {
        let queue = self.changed.wait_while(self.queue(), |queue| queue.lines.is_empty() && !queue.is_closed);
        queue.unwrap_or_else(PoisonError::into_inner).lines.front().cloned()
    }
}

impl Queue {
    fn push(&mut self, line: Arc<Line>) {
        self.bytes += line.size();
        self.lines.push_back(line);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::config::LogFormat;

    #[test]
    fn a_stalled_writer_blocks_no_sender_and_its_losses_are_counted() {
        let (written, reader) = mpsc::sync_channel(0);
        let outlet = Outlet::new(move |line| written.send(line.body()).unwrap());
        let message = |number: usize| format!("{number:01000}");
        for number in 0..3000 {
            outlet.send(Line::new(LogFormat::Text, Level::INFO, message(number)).into());
        }
        drop(outlet);

        let mut lines: Vec<String> = reader.iter().collect();
        let last = lines.pop().unwrap();
        assert!(lines.iter().enumerate().all(|(number, line)| *line == message(number)));
        assert_eq!(last, format!("dropped {} log lines, as the log was not being read", 3000 - lines.len()));
    }
}

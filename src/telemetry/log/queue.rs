//! The queue before each log output, so that a reader or a disk that stalls holds up nothing else.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, SigmaskHow};
use parking_lot::{Condvar, Mutex};
use tracing::Level;

use super::line::Line;
use crate::config::LogFormat;

/// Lines that would take the backlog past this many bytes are dropped and counted.
const MAX_BACKLOG: usize = 1 << 20;
/// What a line counts for besides its text.
const OVERHEAD: usize = 256;
/// With no backlog, a sender waits this long for its line, so that the line comes before whatever the task prints next.
const WRITE_WAIT: Duration = Duration::from_millis(20);

pub struct Queue {
    shared: Arc<QueueState>,
    sender: mpsc::Sender<String>,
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

impl Queue {
    pub fn new(
        encode: impl Fn(&Line) -> String + Send + Sync + 'static,
        mut write: impl FnMut(&[u8]) + Send + 'static,
    ) -> Result<Arc<Self>, String> {
        let shared =
            Arc::new(QueueState { encode: Box::new(encode), backlog: Mutex::default(), drained: Condvar::new() });
        let ((sender, lines), state) = (mpsc::channel::<String>(), shared.clone());
        // The thread inherits the mask. With SIGTTOU blocked, it can write while the task has the terminal.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
        let work = move || lines.iter().for_each(|line| state.write_line(&line, &mut write));
        let started = std::thread::Builder::new().name("log".to_owned()).spawn(work);
        let _ = mask.and_then(|mask| mask.thread_set_mask());
        started.map_err(|_| "cannot start a thread for the log".to_owned())?;
        Ok(Arc::new(Self { shared, sender }))
    }

    pub fn send(&self, line: &Line) {
        let text = (self.shared.encode)(line);
        let mut backlog = self.shared.backlog.lock();
        let (was_idle, bytes) = (backlog.bytes == 0, backlog.bytes + text.len() + OVERHEAD);
        if !was_idle && (backlog.dropped.is_some() || bytes > MAX_BACKLOG) {
            backlog.dropped = Some((backlog.dropped.map_or(1, |(count, _)| count + 1), line.format));
            return;
        }
        backlog.bytes = bytes;
        drop(backlog);
        let _ = self.sender.send(text);
        if was_idle {
            self.flush(Instant::now() + WRITE_WAIT);
        }
    }

    pub fn flush(&self, deadline: Instant) {
        self.shared.drained.wait_while_until(&mut self.shared.backlog.lock(), |backlog| backlog.bytes > 0, deadline);
    }
}

impl QueueState {
    fn write_line(&self, line: &str, write: &mut impl FnMut(&[u8])) {
        let cost = line.len() + OVERHEAD;
        write(line.as_bytes());
        let mut backlog = self.backlog.lock();
        // The notice follows the last line that was queued before the loss.
        while backlog.bytes == cost
            && let Some((count, format)) = backlog.dropped.take()
        {
            drop(backlog);
            let message = format!("dropped {count} log lines, as the log was not being read");
            write((self.encode)(&Line::new(format, Level::WARN, message)).as_bytes());
            backlog = self.backlog.lock();
        }
        backlog.bytes -= cost;
        if backlog.bytes == 0 {
            self.drained.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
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

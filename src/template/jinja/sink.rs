//! Where a template's output goes.

use std::io;

use super::fuel;
use super::names::BINARY;
use super::shared::Shared;
use crate::template::MAX_OUTPUT;

/// Ends at the limit on output. minijinja writes only text, so other bytes come by way of the session.
pub struct Sink<'a> {
    pub bytes: Vec<u8>,
    pub shared: &'a Shared,
}

impl io::Write for Sink<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let binary = if text == BINARY.as_bytes() { self.shared.lock().binary.take() } else { None };
        let bytes = binary.as_ref().and_then(|value| value.as_bytes()).unwrap_or(text);
        if self.bytes.len() + bytes.len() > MAX_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // A loop that only writes calls nothing else of ours.
        if (self.bytes.len() + bytes.len()) >> 12 != self.bytes.len() >> 12 {
            fuel::spend(0).map_err(io::Error::other)?;
        }
        self.bytes.extend_from_slice(bytes);
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Where a template's output goes. A render stays on one thread, so the output is the thread's.

use std::cell::{Cell, RefCell};
use std::io;

use minijinja::{Error, Output, Value};

use super::fault::not_text;
use super::fuel;
use crate::template::MAX_OUTPUT;

/// Written in place of bytes that are not text, as minijinja writes only text.
const BINARY: &str = "\u{fdd1}";

thread_local! {
    static OUTPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    /// The bytes that [`BINARY`] stands for.
    static PENDING: Cell<Option<Value>> = const { Cell::new(None) };
}

/// Ends at the limit on output.
pub struct Sink(());

impl Sink {
    pub fn with_capacity(bytes: usize) -> Self {
        OUTPUT.set(Vec::with_capacity(bytes));
        Self(())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        OUTPUT.take()
    }
}

/// Lends `read` what has been written so far.
pub fn with_output<T>(read: impl FnOnce(&[u8]) -> T) -> T {
    OUTPUT.with_borrow(|output| read(output))
}

pub fn write_binary(out: &mut Output, bytes: &Value) -> Result<(), Error> {
    PENDING.set(Some(bytes.clone()));
    let written = out.write_str(BINARY);
    // If the sink did not take the bytes, they were written inside a macro or a block, which can only hold text.
    PENDING.take().map_or(Ok(written?), |_| Err(not_text().into()))
}

impl io::Write for Sink {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let binary = if text == BINARY.as_bytes() { PENDING.take() } else { None };
        let bytes = binary.as_ref().and_then(|value| value.as_bytes()).unwrap_or(text);
        OUTPUT.with_borrow_mut(|output| {
            let length = output.len() + bytes.len();
            if length > MAX_OUTPUT {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            // A loop that only writes calls nothing else of ours that would see the render cancelled.
            if length >> 12 != output.len() >> 12 {
                fuel::spend(0).map_err(io::Error::other)?;
            }
            output.extend_from_slice(bytes);
            Ok(text.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

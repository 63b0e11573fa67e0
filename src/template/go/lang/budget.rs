//! What one render has used of its limits on time and memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::limits::{MAX_DEPTH, MAX_HELD, MAX_STEPS};
use super::value::Meter;
use super::{GoFault, Result};

/// Making this many bytes of values counts as one step.
const BYTES_PER_STEP: usize = 64;

pub struct Budget {
    steps: usize,
    depth: usize,
    meter: Meter,
    /// Bytes held outside values and the output.
    reserved: usize,
    cancelled: Arc<AtomicBool>,
}

impl Budget {
    pub fn new(cancelled: Arc<AtomicBool>) -> Self {
        Self { steps: 0, depth: 0, meter: Meter::start(), reserved: 0, cancelled }
    }

    pub fn used(&self) -> usize {
        self.steps.saturating_add(self.meter.taken() / BYTES_PER_STEP)
    }

    /// Counts steps that make no values.
    #[inline(always)]
    pub fn step(&mut self, steps: usize) -> Result<()> {
        self.steps = self.steps.saturating_add(steps);
        if self.steps > MAX_STEPS || self.cancelled.load(Ordering::Relaxed) { Err(self.stop()) } else { Ok(()) }
    }

    /// Counts steps, and the values that were made since the last call.
    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.step(steps)?;
        if self.used() > MAX_STEPS {
            return Err(self.stop());
        }
        if self.meter.held() + self.reserved > MAX_HELD {
            return Err(GoFault::new("the template holds more than 256 MiB of values"));
        }
        Ok(())
    }

    /// Counts memory that is in no value, until it is released or the render ends.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        self.reserved += bytes;
        self.spend(0)
    }

    pub fn release(&mut self, bytes: usize) {
        self.reserved -= bytes;
    }

    #[inline]
    pub fn descend(&mut self) -> Result<()> {
        if self.depth >= MAX_DEPTH {
            return Err(GoFault::new("templates and blocks call one another more than 5,000 deep"));
        }
        self.depth += 1;
        Ok(())
    }

    #[inline]
    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    #[cold]
    fn stop(&self) -> GoFault {
        GoFault::new(match self.cancelled.load(Ordering::Relaxed) {
            true => "the render was cancelled",
            false => "the template takes more than 50,000,000 steps",
        })
    }
}

//! Jinja templates.

use super::{Error, Inspection, Output, Pass};
use crate::config;

pub struct Program(String);

impl Program {
    pub fn compile(spec: &config::Template, _text: &[u8]) -> Result<Self, Error> {
        Ok(Self(spec.name()))
    }

    pub fn inspect(&mut self, _pass: &mut Pass) -> Inspection {
        Inspection::default()
    }

    pub fn render(&mut self, _pass: &mut Pass) -> Result<Output, Error> {
        Err(Error::mistake(&self.0, "Jinja templates are not supported"))
    }
}

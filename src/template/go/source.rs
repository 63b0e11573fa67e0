//! A template's text, kept to show where a fault is.

use super::lang::GoFault;
use crate::model::text;
use crate::template::Error;

pub struct Source {
    pub name: String,
    pub text: Box<[u8]>,
}

impl Source {
    pub fn mistake(&self, mut fault: GoFault) -> Error {
        fault.0.mistake = true;
        self.error(fault)
    }

    pub fn error(&self, GoFault(fault): GoFault) -> Error {
        let new = if fault.mistake { Error::mistake } else { Error::at_run_time };
        let mut cause = fault.cause.into_owned();
        // An item prints as its value, so nothing else shows that it is no string.
        if cause.split(' ').any(|word| word.trim_end_matches([',', ';', ':']) == "dependency.NomadVarItem") {
            cause += "; the text of a Nomad variable's item is its .Value";
        }
        let mut error = new(self.name.as_str(), cause);
        if let Some(at) = fault.at {
            let before = String::from_utf8_lossy(&self.text[..at]);
            let (line, column) = text::position(&before, before.len());
            error = error.at(&String::from_utf8_lossy(&self.text), line, column);
        }
        match fault.detail {
            Some(detail) => error.with_detail(detail),
            None => error,
        }
    }
}

//! Finds the mistakes in a template before it is put to use.

use std::sync::Arc;

use crate::config;
use crate::model::Snapshot;
use crate::source::file;
use crate::template::{Error, Inputs, Inspection, Pass, Template};

/// Reads the template and its includes from disk. Blocks, and needs the stack of a render.
pub fn inspect(spec: &config::Template) -> Inspection {
    let mut template = Template::new(spec.clone());
    let mut answers = Arc::new(Snapshot::default());
    loop {
        let mut pass = Pass::new(Inputs { answers: Arc::clone(&answers), ..Inputs::default() });
        let inspection = template.inspect(&mut pass);
        let mut unread = pass.into_reads();
        unread.retain(|query| query.is_template_text() && !answers.contains_key(query));
        if unread.is_empty() {
            return inspection;
        }
        for query in unread {
            let Some(path) = query.path() else { continue };
            match file::read(path).answer(&query, None) {
                Ok(answer) => Arc::make_mut(&mut answers).insert(query, answer),
                Err(cause) => {
                    let mistakes = vec![Error::mistake(path.display().to_string(), cause)];
                    return Inspection { mistakes, ..Inspection::default() };
                }
            };
        }
    }
}

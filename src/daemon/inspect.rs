//! Finds the mistakes in a template before it is put to use.

use std::sync::Arc;

use crate::config;
use crate::model::{Answer, Query, Snapshot};
use crate::source::file;
use crate::template::{Error, Inputs, Inspection, Pass, Template};

/// Reads the template and its includes from disk. Blocks, and needs the stack of a render.
pub fn inspect(spec: &config::Template) -> Inspection {
    let mut template = Template::new(spec.clone());
    let mut answers = Arc::new(Snapshot::default());
    loop {
        let mut pass = Pass::new(Inputs { answers: Arc::clone(&answers), ..Inputs::default() });
        let inspection = template.inspect(&mut pass);
        let unread = pass.into_reads().into_iter().filter(|query| !answers.contains_key(query));
        let paths: Vec<_> =
            unread.filter_map(|query| if let Query::File(path) = query { Some(path) } else { None }).collect();
        if paths.is_empty() {
            return inspection;
        }
        for path in paths {
            let answer = match file::read(&path) {
                file::Reading::Text(text) => Answer::Text(text),
                file::Reading::Absent => Answer::Absent,
                file::Reading::Fault(cause) => {
                    let mistakes = vec![Error::mistake(path.display().to_string(), cause)];
                    return Inspection { mistakes, ..Inspection::default() };
                }
            };
            Arc::make_mut(&mut answers).insert(Query::File(path), answer);
        }
    }
}

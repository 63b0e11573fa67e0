//! Finds the mistakes in a template before it is put to use.

use std::path::Path;
use std::sync::Arc;

use crate::config;
use crate::model::{Answer, Query, Secrecy, Snapshot};
use crate::os::files::resolve;
use crate::source::file;
use crate::template::{Error, Inputs, Inspection, Pass, Template};

/// Reads the template and its includes from disk. An include may be missing if one of `all` is to write it. Blocks, and
/// needs the stack of a render.
pub fn inspect(spec: &config::Template, all: &[config::Template]) -> Inspection {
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
                Ok(Answer::Absent) if matches!(query, Query::Include(_)) && is_written(path, all) => {
                    Arc::make_mut(&mut answers).insert(query, Answer::local("", Secrecy::Public))
                }
                Ok(answer) => Arc::make_mut(&mut answers).insert(query, answer),
                Err(cause) => {
                    let mistakes = vec![Error::mistake(path.display().to_string(), cause)];
                    return Inspection { mistakes, ..Inspection::default() };
                }
            };
        }
    }
}

fn is_written(path: &Path, templates: &[config::Template]) -> bool {
    let path = resolve(path);
    let mut destinations = templates.iter().filter_map(|template| template.destination.as_ref());
    destinations.any(|to| Some(&*resolve(&to.path)) == if to.items { path.parent() } else { Some(&path) })
}

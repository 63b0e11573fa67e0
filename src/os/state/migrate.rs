//! Brings what version 1 of the state file holds to today's form.

use crate::model::{Answer, Query, Secrecy, Server};

/// Version 1 kept a local file as plain text, and did not say whether it was read as a template, an include or data. It
/// is offered as each, and only the one that a template asks for is used.
pub fn local_answers(answers: &mut Vec<(Query, Answer)>) {
    let mut texts = Vec::new();
    for (query, answer) in answers.iter_mut().filter(|(query, _)| query.server() == Server::Local) {
        let Answer::Text(bytes) = answer.clone() else { continue };
        *answer = Answer::local(bytes.clone(), Secrecy::Sensitive);
        if let Query::File(path) = query {
            let text = Answer::local(bytes, Secrecy::Public);
            texts.extend([(Query::Template(path.clone()), text.clone()), (Query::Include(path.clone()), text)]);
        }
    }
    answers.append(&mut texts);
}

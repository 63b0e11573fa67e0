//! Brings what version 1 of the state file holds to today's form.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;

use crate::config::Command;
use crate::engine::{PinReason, PinnedAnswer, StoredPin};
use crate::model::{Answer, Query, Secrecy, Server};

#[derive(Deserialize)]
pub struct Pause {
    /// A user, or `--rollback`.
    by: String,
    until: Option<i64>,
    rolled_back_to: Option<u64>,
    answers: Vec<(Query, Answer)>,
}

pub fn from_version_1(
    generations: &mut BTreeMap<String, u64>,
    answers: &[(Query, Answer)],
    ends: &mut Vec<(Query, i64)>,
    saved_at: Timestamp,
) {
    // At first a target was named after its whole command, even if that held a credential.
    for (name, number) in std::mem::take(generations) {
        let line = name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).filter(|line| !line.ends_with("..."));
        let name = line.map(|line| format!("`{}`", Command::shell(line))).unwrap_or(name);
        generations.entry(name).and_modify(|last| *last = number.max(*last)).or_insert(number);
    }
    // At first no ends were stored. A lease then lasts no longer than it was granted for.
    for (query, answer) in answers {
        if let Answer::Secret(secret) = answer
            && !ends.iter().any(|(known, _)| known == query)
        {
            ends.extend(secret.latest_end(saved_at.as_second()).map(|end| (query.clone(), end)));
        }
    }
}

/// Returns the pin for a pause of the target called `target`.
pub fn pin((target, Pause { by, until, rolled_back_to, mut answers }): (String, Pause)) -> StoredPin<i64> {
    local_answers(&mut answers);
    // A rollback kept out whatever value its secrets had.
    let secrets = answers.iter().filter(|(query, _)| query.is_credential() && rolled_back_to.is_some());
    let refused = secrets.map(|(query, _)| (query.clone(), Answer::Absent)).collect();
    let answers = answers.into_iter().map(|(query, answer)| PinnedAnswer { place: None, query, answer }).collect();
    let reason = if by == "--rollback" { PinReason::Crashed } else { PinReason::Paused { by } };
    StoredPin { places: Vec::new(), target, reason, until, generation: rolled_back_to, answers, refused }
}

/// Version 1 kept a local file as plain text, and did not say whether it was read as a template, an include or data. It
/// is offered as each, and only the one that a template asks for is used.
fn local_answers(answers: &mut Vec<(Query, Answer)>) {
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

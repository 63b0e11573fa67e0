//! From minijinja's errors to becalm's, keeping whatever may quote data out of the cause.

use std::error::Error as _;

use minijinja::ErrorKind;

use super::fault::{JinjaFault, too_large};
use super::files::Files;
use super::fuel;
use super::methods::METHODS;
use super::objects::INSTANCE_FIELDS;
use super::source::File;
use crate::model::text::suggestion;
use crate::template::Error;

pub fn report(files: &Files, outer: &minijinja::Error) -> Error {
    // An error inside an include or a block is wrapped once for each, and the innermost has the place.
    let chain = || std::iter::successors(Some(outer), |&error| error.source()?.downcast_ref::<minijinja::Error>());
    let error = chain().last().unwrap_or(outer);
    let fault = match error.source().and_then(|source| source.downcast_ref::<JinjaFault>()) {
        Some(fault) => fault.clone(),
        None => classify(error),
    };
    let placed = chain().filter_map(|error| Some((files.get(error.name()?)?, error))).last();
    let place = placed.map(|(file, error)| match error.range() {
        Some(range) => (file, file.without_hooks(range.start)),
        None => (file, file.line_start(error.line().unwrap_or(1))),
    });
    let fault = place.and_then(|(file, _)| missing_include(file, error)).unwrap_or(fault);
    match (fault, place) {
        (JinjaFault::Placed(error), _) => error,
        (JinjaFault::Mistake(cause), Some((file, offset))) => file.mistake(offset, cause),
        (JinjaFault::Mistake(cause), None) => Error::mistake(files.main_name(), cause),
        (JinjaFault::Data { cause, detail }, place) => {
            let error = match place {
                Some((file, offset)) => file.failure(offset, cause),
                None => Error::at_run_time(files.main_name(), cause),
            };
            detail.into_iter().fold(error, |error, detail| error.with_detail(shorten(&detail)))
        }
    }
}

/// A file that is not there is a mistake if the template spells out its name.
fn missing_include(file: &File, error: &minijinja::Error) -> Option<JinjaFault> {
    let detail = error.detail().filter(|_| error.kind() == ErrorKind::TemplateNotFound)?;
    let mut includes = file.analysis.includes.iter();
    let include = includes.find(|include| detail.split(['"', '\'']).any(|quoted| quoted == include.name))?;
    Some(JinjaFault::Mistake(include.missing()))
}

fn shorten(detail: &str) -> String {
    let kept = &detail[..detail.floor_char_boundary(300)];
    kept.replace(char::is_control, " ") + if kept.len() < detail.len() { "..." } else { "" }
}

fn classify(error: &minijinja::Error) -> JinjaFault {
    let (kind, detail) = (error.kind(), error.detail());
    match (kind, detail) {
        (ErrorKind::OutOfFuel, _) => fuel::exhausted(),
        (ErrorKind::WriteFailure, _) => too_large(),
        // This form quotes the template alone.
        (ErrorKind::UndefinedError, Some(detail)) if detail.starts_with('`') => {
            let field = detail.split('`').nth(1).and_then(|path| path.rsplit_once('.')).map_or("", |(_, field)| field);
            let fields = INSTANCE_FIELDS.iter().copied().filter(|_| !INSTANCE_FIELDS.contains(&field));
            JinjaFault::new(format!("{detail}{}", suggestion(field, fields)))
        }
        (ErrorKind::UndefinedError, None) => JinjaFault::new(
            "a value is undefined; if it is the first instance of a service that has none, min=1 waits for one",
        ),
        (ErrorKind::InvalidOperation, Some(detail)) if detail.ends_with("is not callable") => {
            JinjaFault::Mistake("this is not a function here: a variable may have taken its name".into())
        }
        (ErrorKind::UnknownMethod, Some(detail)) => {
            let method = detail.rsplit(' ').next().unwrap_or_default();
            let methods = METHODS.iter().copied().filter(|_| !METHODS.contains(&method));
            JinjaFault::new(format!("{detail}{}", suggestion(method, methods)))
        }
        (ErrorKind::SyntaxError | ErrorKind::UnknownFunction | ErrorKind::UnknownBlock, Some(detail)) => {
            JinjaFault::Mistake(format!("{kind}: {detail}"))
        }
        (ErrorKind::TooManyArguments | ErrorKind::MissingArgument, _) => {
            JinjaFault::Mistake(detail.map_or_else(|| kind.to_string(), |detail| format!("{kind}: {detail}")))
        }
        (ErrorKind::CannotUnpack, _) => JinjaFault::Data {
            cause: "cannot unpack; to walk a map's names and values, add `| items`".to_owned(),
            detail: detail.map(str::to_owned),
        },
        _ => JinjaFault::Data { cause: kind.to_string(), detail: detail.map(str::to_owned) },
    }
}

//! Names and paths that go into a URL.

use crate::model::Query;

const MAX_PATH: usize = 4096;

/// The path that a server would redirect to: with no slash at the start or twice in a row, and with `.` and `..` worked
/// out. `None` if it climbs above its root.
pub fn clean_path(path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    parts.extend((path.ends_with('/') && !parts.is_empty()).then_some(""));
    Some(parts.join("/"))
}

/// Whether `text` is short, and has no control character and no part that is `.` or `..`.
pub fn is_safe_path(text: &str) -> bool {
    text.len() <= MAX_PATH
        && !text.contains(char::is_control)
        && !text.split('/').any(|part| matches!(part, "." | ".."))
}

/// Whether a URL can name the service. Consul registers any name, but redirects a path that is not clean.
pub fn is_addressable(name: &str) -> bool {
    is_safe_path(name) && !name.starts_with('/') && !name.contains("//")
}

/// The service that `query` asks for.
pub fn service_name(query: &Query) -> Option<&str> {
    Some(query.service()?.0)
}

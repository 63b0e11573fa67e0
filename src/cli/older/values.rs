//! Keys and values that the older tools take and becalm's own commands refuse, put into becalm's words.

use super::flags::RETRY_KEYS;
use crate::config::tree::{Entry, Origin, Value};
use crate::config::{Mode, duration, words};

/// By the end of their paths. A leading dot stands for any block.
const DURATIONS: [&str; 13] = [
    "max_stale",
    "block_query_wait",
    ".ttl",
    ".command_timeout",
    "exec.kill_timeout",
    "exec.splay",
    "exec.timeout",
    "wait.min",
    "wait.max",
    ".backoff",
    ".max_backoff",
    ".log_rotate_duration",
    ".default_lease_duration",
];
/// With the least and the most that mean anything.
const COUNTS: [(&str, i64, i64); 4] = [
    (".attempts", 0, u32::MAX as i64),
    (".max_conns_per_host", 0, 100_000),
    (".log_rotate_bytes", 0, i64::MAX),
    (".log_rotate_max_files", -1, 1_000_000),
];

/// Gives warnings where the tools' meaning is unlikely to be the writer's.
pub fn translate(mode: Mode, entries: &mut Vec<Entry>) -> Vec<String> {
    *entries = std::mem::take(entries).into_iter().flat_map(|entry| modernize(mode, entry)).collect();
    let mut warnings = Vec::new();
    if mode.is_older_tool() {
        translate_block(mode, "", entries, &mut warnings);
        // They look for the reload signal first.
        let signal = |key| last(entries, key).and_then(|entry| words::optional_signal(&entry.value).ok()?);
        if let Some(origin) = last(entries, "kill_signal").map(|entry| entry.origin.clone())
            && signal("kill_signal").is_some_and(|kill| signal("reload_signal") == Some(kill))
        {
            warnings.push(format!("{origin}: kill_signal: has no effect: it is the reload signal too"));
            entries.push(Entry::nested("kill_signal", Value::Text(String::new()), origin));
        }
    }
    warnings
}

/// Moves the top-level keys of the tools' early releases to where they are today.
fn modernize(mode: Mode, entry: Entry) -> Vec<Entry> {
    let keys = match entry.key.to_ascii_lowercase().as_str() {
        "consul" if matches!(entry.value, Value::Text(_)) => "consul.address",
        _ if mode != Mode::Envconsul || !matches!(entry.origin, Origin::File { .. }) => return vec![entry],
        "auth" => "consul.auth",
        "token" => "consul.token",
        "retry" => RETRY_KEYS,
        "ssl" => "consul.ssl vault.ssl",
        "splay" => "exec.splay",
        "timeout" => "exec.kill_timeout",
        _ => return vec![entry],
    };
    keys.split(' ').map(|key| Entry::nested(key, entry.value.clone(), entry.origin.clone())).collect()
}

fn translate_block(mode: Mode, block: &str, entries: &mut [Entry], warnings: &mut Vec<String>) {
    for Entry { key, value, origin } in entries.iter_mut() {
        let path = format!("{block}{}", key.to_ascii_lowercase());
        if path.ends_with("wait.bool") {
            "enabled".clone_into(key);
        }
        let mut warn = |remark: String| warnings.push(format!("{origin}: {path}: {remark}"));
        if let Some(new) = translate_value(mode, &path, value, &mut warn) {
            *value = new;
        }
        let bodies = if let Value::List(items) = value { items.as_mut_slice() } else { std::slice::from_mut(value) };
        for body in bodies {
            if let Value::Block(body) = body {
                translate_block(mode, &format!("{path}."), body, warnings);
            }
        }
    }
    let scalar = |key| last(entries, key).and_then(|entry| entry.value.scalar().ok());
    let time = |key| duration::parse(scalar(key)?).ok();
    let (key, value) = match block {
        // The first change starts a timer for the minimum, which nothing then moves.
        _ if block.ends_with("wait.") && time("max").is_some_and(|max| Some(max) < time("min")) => {
            ("max", Value::Text(scalar("min").unwrap_or_default().to_owned()))
        }
        "syslog." if scalar("enabled").map(words::switch) == Some(Ok(false)) => ("facility", Value::Null),
        _ => return,
    };
    entries.iter_mut().filter(|entry| entry.is(key)).for_each(|entry| entry.value = value.clone());
}

/// Nothing if the value stands.
fn translate_value(mode: Mode, path: &str, value: &Value, warn: &mut impl FnMut(String)) -> Option<Value> {
    let number = || if let Value::Number(text) = value { whole(text) } else { None };
    if DURATIONS.iter().any(|end| path.ends_with(end)) {
        let nanos = match number() {
            // The tools take a bare number for nanoseconds, which is how a program writes JSON. No person means that.
            Some(seconds @ 1..1_000_000) => seconds * 1_000_000_000,
            number => number.or_else(|| duration::parse_nanos(value.scalar().ok()?).ok())?,
        };
        return Some(match nanos {
            0 if path.ends_with(".log_rotate_duration") => Value::Null,
            ..1_000_000 if path.ends_with(".default_lease_duration") => Value::Text("100ms".to_owned()),
            nanos => Value::Text(format!("{}ns", nanos.max(0))),
        });
    }
    if let Some((_, least, most)) = COUNTS.iter().find(|(end, ..)| path.ends_with(end)) {
        return Some(Value::Number(whole(value.scalar().ok()?)?.clamp(*least, *most).to_string()));
    }
    match (path, value) {
        ("path", _) if mode == Mode::Envconsul => {
            warn("has no effect: name config files with -config".to_owned());
            Some(Value::Null)
        }
        ("log_format", Value::Text(text)) if text.trim().eq_ignore_ascii_case("standard") => {
            Some(Value::Text("text".to_owned()))
        }
        ("kill_signal" | "reload_signal", _) if words::optional_signal(value).is_ok() => {
            warn(format!("has no effect: {}", words::own_signal(value).err()?));
            Some(Value::Text(String::new()))
        }
        (_, Value::List(items)) if path.ends_with(".command") => {
            items.first()?.is_blank().then(|| Value::List(Vec::new()))
        }
        (_, Value::List(items)) if path.ends_with("env.custom") => {
            let is_sound = |item: &&Value| item.scalar().ok().is_none_or(|text| words::assignment(text).is_ok());
            if !items.iter().all(|item| is_sound(&item)) {
                warn("an item that is not NAME=VALUE is left out".to_owned());
            }
            Some(Value::List(items.iter().filter(is_sound).cloned().collect()))
        }
        _ => None,
    }
}

/// They cut off a fraction.
fn whole(text: &str) -> Option<i64> {
    words::integer(text).ok().or_else(|| text.parse::<f64>().ok().filter(|n| n.is_finite()).map(|n| n as i64))
}

fn last<'a>(entries: &'a [Entry], key: &str) -> Option<&'a Entry> {
    entries.iter().rfind(|entry| entry.is(key))
}

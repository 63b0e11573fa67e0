//! The small grammars of single settings. An error quotes its text only where that can't be a credential.

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::tree::Value;
use super::{Listen, LockPlace, OnChange, Window, duration};
use crate::model::text;

/// Text that can be handed to the system.
pub fn plain(text: &str) -> Result<String, String> {
    if text.contains('\0') { Err("holds a NUL".to_owned()) } else { Ok(text.to_owned()) }
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err("must be true or false".to_owned()),
    }
}

/// A whole number, in decimal, in octal after `0`, or in hexadecimal after `0x`.
pub fn integer(text: &str) -> Result<i64, String> {
    // Some programs write every JSON number with a point.
    let lower = text.trim().strip_suffix(".0").unwrap_or(text.trim()).to_ascii_lowercase();
    let (sign, digits) = lower.strip_prefix('-').map_or((1, lower.as_str()), |digits| (-1, digits));
    let (radix, digits) = match digits.strip_prefix("0x") {
        Some(digits) => (16, digits),
        None => (if digits.starts_with('0') { 8 } else { 10 }, digits),
    };
    let size = u64::from_str_radix(digits, radix).ok().and_then(|size| i64::try_from(size).ok());
    size.map(|size| sign * size).ok_or_else(|| format!("{text:?} is not a whole number"))
}

/// A whole number from `least` to `most`.
pub fn bounded<T: TryFrom<i64>>(least: i64, most: i64) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let number = Some(integer(text)?).filter(|number| (least..=most).contains(number));
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| format!("must be from {least} to {most}"))
    }
}

/// A duration that something is repeated after.
pub fn interval(text: &str) -> Result<Duration, String> {
    let interval = duration::parse(text)?;
    if interval < Duration::from_millis(1) { Err("must be at least 1ms".to_owned()) } else { Ok(interval) }
}

/// A time limit, where 0 means none.
pub fn limit(text: &str) -> Result<Option<Duration>, String> {
    duration::parse(text).map(|limit| Some(limit).filter(|limit| !limit.is_zero()))
}

/// One of `choices`, in any letter case.
pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            format!("{text:?} is not one of {}{}", names.join(", "), text::suggestion(text, names.iter().copied()))
        })
    }
}

/// A signal's name, with or without `SIG`, or its number.
pub fn signal(text: &str) -> Result<Signal, String> {
    let upper = text.trim().to_ascii_uppercase();
    let name = format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper));
    let signal = match upper.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) if name == "SIGIOT" => Ok(Signal::SIGABRT),
        Err(_) => name.parse(),
    };
    let near = || text::suggestion(&name, Signal::iterator().map(Signal::as_str));
    signal.map_err(|_| format!("{text:?} is not a signal{}", near()))
}

/// A signal, or none: empty text, `none` or `SIGNULL`.
pub fn optional_signal(value: &Value) -> Result<Option<Signal>, String> {
    let text = value.scalar()?.trim();
    let none = ["", "none", "SIGNULL"].iter().any(|word| word.eq_ignore_ascii_case(text));
    if none { Ok(None) } else { signal(text).map(Some) }
}

/// A signal that becalm itself listens for, or none.
pub fn own_signal(value: &Value) -> Result<Option<Signal>, String> {
    use Signal::{SIGBUS, SIGCHLD, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP};
    match optional_signal(value)? {
        Some(signal @ (SIGKILL | SIGSTOP | SIGCHLD | SIGSEGV | SIGBUS | SIGILL | SIGFPE)) => {
            Err(format!("{signal} can't be used for this"))
        }
        signal => Ok(signal),
    }
}

pub fn on_change(text: &str) -> Result<OnChange, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "restart" => Ok(OnChange::Restart),
        "none" => Ok(OnChange::Nothing),
        _ => signal(text).map(OnChange::Signal).map_err(|_| {
            let names = ["restart", "none"].into_iter().chain(Signal::iterator().map(Signal::as_str));
            format!("{text:?} is not restart, none or a signal{}", text::suggestion(text, names))
        }),
    }
}

/// Permission bits. Text is octal. A number is octal only after a 0, as JSON has no other way to write 0644 than 420.
pub fn mode(value: &Value) -> Result<u32, String> {
    let text = value.scalar()?.trim();
    let bits = match value {
        Value::Number(_) if !text.starts_with('0') && integer(text)? > 0o777 => {
            return Err(format!("{text} is decimal; a mode is written with a leading 0, as in 0644"));
        }
        Value::Number(_) => u32::try_from(integer(text)?).ok(),
        _ => u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8).ok(),
    };
    bits.filter(|bits| *bits <= 0o7777).ok_or_else(|| format!("{text:?} is not a mode such as 0644"))
}

/// `MIN[:MAX]`, where MAX defaults to `factor` times MIN.
pub fn window(text: &str, factor: u32) -> Result<Window, String> {
    let (min, max) = text.split_once(':').map_or((text, None), |(min, max)| (min, Some(max)));
    window_between(duration::parse(min)?, max.map(duration::parse).transpose()?, factor)
}

pub fn window_between(min: Duration, max: Option<Duration>, factor: u32) -> Result<Window, String> {
    let max = max.unwrap_or(min.saturating_mul(factor));
    if max < min {
        return Err(format!(
            "the maximum, {}, is below the minimum, {}",
            duration::display(max),
            duration::display(min)
        ));
    }
    Ok(Window { min, max })
}

/// A socket's path, `HOST:PORT`, or a port on loopback.
pub fn listen(text: &str) -> Result<Listen, String> {
    let invalid = || format!("{text:?} is not a port, HOST:PORT or the path of a socket, such as ./becalm.sock");
    let text = text.trim();
    let address = text.strip_prefix("http://").map_or(text, |address| address.trim_end_matches('/'));
    let unix = text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:"));
    if let Some(path) = unix.or_else(|| (address.contains('/') || text.ends_with(".sock")).then_some(text)) {
        let is_path = !path.is_empty() && !path.contains("://");
        return if is_path { Ok(Listen::Unix(PathBuf::from(plain(path)?))) } else { Err(invalid()) };
    }
    let (host, port) = address.rsplit_once(':').unwrap_or(("", address));
    let port: u16 = port.parse().map_err(|_| invalid())?;
    if host.contains(char::is_whitespace) || (host.contains(':') && !host.starts_with('[')) {
        return Err(invalid());
    }
    Ok(Listen::Tcp(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host })))
}

/// `consul:PREFIX` or `nomad:PATH`.
pub fn lock_place(text: &str) -> Result<LockPlace, String> {
    let (server, path) = text.trim().split_once(':').unwrap_or_default();
    let path = plain(path.trim_matches('/'))?;
    let has_sound_parts = path.split('/').all(|part| !["", ".", ".."].contains(&part));
    match server.to_ascii_lowercase().as_str() {
        "consul" if has_sound_parts => Ok(LockPlace::Consul { prefix: path }),
        "nomad" if has_sound_parts => Ok(LockPlace::Nomad { path }),
        _ => Err(format!("{text:?} is not consul:PREFIX or nomad:PATH")),
    }
}

/// As Nomad allows them.
pub fn task_name(text: &str) -> Result<String, String> {
    if text.contains(['/', '\\']) { Err("a task's name has no slash".to_owned()) } else { plain(text) }
}

/// `NAME=VALUE`.
pub fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("must be NAME=VALUE")?;
    Ok((plain(name)?, plain(value)?))
}

pub fn variable_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || name.contains(|c: char| c == '=' || c == ',' || c.is_whitespace()) {
        return Err("takes the name of one variable".to_owned());
    }
    plain(name)
}

pub fn target_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.len() > 64 || !name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
        return Err("a name has at most 64 letters, digits, dots, hyphens and underscores".to_owned());
    }
    Ok(name.to_owned())
}

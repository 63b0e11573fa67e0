//! Variables as text, quoted for the program that will read them.

use std::fmt::Write;

use super::read::is_control;
use super::variables::{NAME_EXTRAS, check, is_name};
use super::{Error, Line};
use crate::config::EnvFormat;
use crate::model::Vars;
use crate::template::functions::shell_quote;

/// Nomad and Docker read lines of up to this many bytes, with the newline.
const MAX_LINE: usize = (64 << 10) - 1;

/// One variable after another, by name.
pub fn write(vars: &Vars, format: EnvFormat) -> Result<String, Error> {
    check(vars)?;
    let line = match format {
        EnvFormat::Json => return Ok(serde_json::to_string_pretty(vars).unwrap_or_default() + "\n"),
        EnvFormat::Dotenv => |name: &str, value: &str| dotenv_line(name, value, true),
        EnvFormat::Sh => sh_line,
        EnvFormat::Systemd => systemd_line,
        EnvFormat::Docker => docker_line,
        EnvFormat::Compose => compose_line,
    };
    vars.iter().map(|(name, value)| line(name, value).map_err(|cause| Error::variable(name, cause))).collect()
}

/// Keeps the order, blank lines and comments. A comment goes above its variable, as readers differ on one beside it.
pub(super) fn dotenv(lines: &[Line], limit_lines: bool) -> Result<String, Error> {
    let mut text = String::new();
    for Line { variable, comment, .. } in lines {
        if let Some(comment) = comment {
            let comment = comment[..comment.floor_char_boundary(MAX_LINE - 3)].trim_end();
            text.push('#');
            text.extend(comment.chars().map(|c| if c.is_control() && c != '\t' { ' ' } else { c }));
            // systemd 252 takes the line after a comment that ends in a backslash as part of it.
            text.push_str(if comment.ends_with('\\') { " \n" } else { "\n" });
        }
        match variable {
            Some((name, value)) => {
                text += &dotenv_line(name, value, limit_lines).map_err(|cause| Error::variable(name, cause))?;
            }
            None if comment.is_none() => text.push('\n'),
            None => {}
        }
    }
    Ok(text)
}

/// The text, or why the variable can't be written.
type Written = Result<String, &'static str>;

fn dotenv_line(name: &str, value: &str, limit_lines: bool) -> Written {
    if !is_name(name, NAME_EXTRAS) {
        return Err("has a name that the dotenv format can't carry");
    }
    let quoted = if value.contains(is_control) { escaped(value) } else { quoted(value) };
    let line = format!("{name}={quoted}\n");
    if limit_lines && line.len() > MAX_LINE {
        return Err("is too long for the dotenv format, whose lines end at 64 KiB");
    }
    Ok(line)
}

fn sh_line(name: &str, value: &str) -> Written {
    if !is_name(name, &[]) {
        return Err("has a name that the sh format can't carry");
    }
    Ok(format!("export {name}={}\n", quoted(value)))
}

fn systemd_line(name: &str, value: &str) -> Written {
    let refused = |c: char| matches!(c, '\u{feff}' | '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    if !is_name(name, &[]) {
        Err("has a name that the systemd format can't carry")
    } else if value.contains(refused) {
        Err("holds a byte order mark or a Unicode noncharacter, which the systemd format can't carry")
    } else {
        Ok(format!("{name}={}\n", quoted(value)))
    }
}

fn docker_line(name: &str, value: &str) -> Written {
    let line = format!("{name}={value}\n");
    if !is_name(name, &['.', '/', '-']) {
        Err("has a name that the docker format can't carry")
    } else if value.contains('\n') || value.ends_with('\r') {
        Err("holds a line break, which the docker format can't carry")
    } else if line.len() > MAX_LINE {
        Err("is too long for the docker format, whose lines end at 64 KiB")
    } else {
        Ok(line)
    }
}

/// Compose expands `$` inside double quotes, and has no way to write a single quote inside single ones.
fn compose_line(name: &str, value: &str) -> Written {
    if !is_name(name, &['.', '-']) {
        return Err("has a name that the compose format can't carry");
    }
    let mut line = format!("{name}=\"");
    for c in value.chars() {
        match c {
            '"' | '\\' => line.extend(['\\', c]),
            '$' => line.push_str("$$"),
            '\n' => line.push_str("\\n"),
            '\r' => line.push_str("\\r"),
            _ => line.push(c),
        }
    }
    Ok(line + "\"\n")
}

/// The form that Nomad, sh and systemd all read alike.
fn quoted(value: &str) -> String {
    if value.is_empty() { String::new() } else { shell_quote(value) }
}

/// A JSON string. What a shell would run is escaped too, in case one is given the file.
fn escaped(value: &str) -> String {
    let mut text = String::from('"');
    for c in value.chars() {
        match c {
            '"' | '\\' => text.extend(['\\', c]),
            '\n' => text.push_str("\\n"),
            '\r' => text.push_str("\\r"),
            '\t' => text.push_str("\\t"),
            _ if is_control(c) || matches!(c, '$' | '`') => _ = write!(text, "\\u{:04x}", u32::from(c)),
            _ => text.push(c),
        }
    }
    text + "\""
}

//! One log line, as text or JSON.

use std::fmt::{self, Write};

use jiff::Timestamp;
use serde_json::Value;
use tracing::Level;
use tracing::field::{Field, Visit};

use crate::config::LogFormat;

/// The most bytes of a message or a field that are logged.
const MAX_TEXT: usize = 64 << 10;

pub struct Line {
    pub format: LogFormat,
    pub time: Timestamp,
    pub level: Level,
    message: String,
    /// Kept for JSON only.
    fields: Vec<(&'static str, Value)>,
}

impl Line {
    pub fn new(format: LogFormat, level: Level, message: String) -> Self {
        Self { format, time: Timestamp::now(), level, message, fields: Vec::new() }
    }

    /// With its final newline.
    pub fn rendered(&self) -> String {
        match self.format {
            LogFormat::Text => format!("{:.3} {:<5} {}\n", self.time, self.level, self.body()),
            LogFormat::Json => self.body() + "\n",
        }
    }

    /// For a reader that keeps the time and level itself.
    pub fn body(&self) -> String {
        match self.format {
            LogFormat::Text => printable(&self.message),
            LogFormat::Json => self.object(),
        }
    }

    fn object(&self) -> String {
        let level = self.level.as_str().to_ascii_lowercase();
        let message = Value::from(self.message.as_str());
        let mut object = format!(r#"{{"time":"{:.3}","level":"{level}","message":{message}"#, self.time);
        for (name, value) in &self.fields {
            let prefix = if matches!(*name, "time" | "level") { "field_" } else { "" };
            let _ = write!(object, ",{}:{value}", Value::from(format!("{prefix}{name}")));
        }
        object + "}"
    }

    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        if self.format == LogFormat::Json {
            self.fields.push((field.name(), value.into()));
        }
    }

    fn add_text(&mut self, field: &Field, mut text: String) {
        if text.len() > MAX_TEXT {
            text = format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT)]);
        }
        match field.name() {
            "message" => self.message = text,
            _ => self.add(field, text),
        }
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.add_text(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add_text(field, value.to_owned());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, value);
    }
}

/// Indents later lines, and escapes whatever else could start a line or steer a terminal.
fn printable(message: &str) -> String {
    let mut out = String::with_capacity(message.len());
    for (index, line) in message.trim_end_matches(['\r', '\n']).lines().enumerate() {
        if index > 0 {
            out.push_str("\n    ");
        }
        for c in line.chars() {
            let separates_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() && c != '\t') || separates_or_reorders {
                out.extend(c.escape_default());
            } else {
                out.push(c);
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(format: LogFormat, message: &str) -> Line {
        Line { time: Timestamp::UNIX_EPOCH, ..Line::new(format, Level::INFO, message.to_owned()) }
    }

    #[test]
    fn text_is_time_level_and_message() {
        assert_eq!(line(LogFormat::Text, "started").rendered(), "1970-01-01T00:00:00.000Z INFO  started\n");
    }

    #[test]
    fn data_cannot_forge_a_line() {
        let body = line(LogFormat::Text, "a\r\n2026 INFO  b\rc\x1b[2J\u{85}\u{2028}\tž\n").body();
        assert_eq!(body, "a\n    2026 INFO  b\\rc\\u{1b}[2J\\u{85}\\u{2028}\tž");
    }

    #[test]
    fn json_is_one_object_on_one_line_with_no_repeated_key() {
        let fields = vec![("generation", 3.into()), ("level", "x\ny".into())];
        assert_eq!(
            Line { fields, ..line(LogFormat::Json, "a\n\"b\"") }.rendered().strip_suffix('\n').unwrap(),
            r#"{"time":"1970-01-01T00:00:00.000Z","level":"info","message":"a\n\"b\"","generation":3,"field_level":"x\ny"}"#
        );
    }
}

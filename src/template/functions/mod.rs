//! Pure helpers that both syntaxes share.

mod choose;
mod haystack;
mod paths;
mod pattern;

pub use choose::choose;
use data_encoding::Encoding;
pub use paths::{clean_path, is_addressable, is_safe_path, service_name};
pub use pattern::{Pattern, Patterns, Spend};

/// One word of a POSIX shell that stands for exactly `text`.
pub fn shell_quote(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-./:,@%+=".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    // Unlike '\'', this way to write a quote is also understood by Nomad and systemd.
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// `encoding`, but its decoder skips the characters in `ignored`, and lets the bits left over at the end be set.
pub fn lenient(encoding: Encoding, ignored: &str) -> Encoding {
    let mut rules = encoding.specification();
    rules.check_trailing_bits = false;
    rules.ignore.push_str(ignored);
    rules.encoding().unwrap_or(encoding)
}

//! Go's layouts, which show how the reference time `Mon Jan 2 15:04:05 MST 2006` would be written.

use jiff::ZonedDateTime;

use crate::template::go::lang::limits::check_bytes;
use crate::template::go::lang::{Result, Str};

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// Where one starts with another, the longer comes first.
#[rustfmt::skip]
const ELEMENTS: [&str; 33] = [
    "January", "Jan", "Monday", "Mon", "MST", "01", "02", "03", "04", "05", "06", "002", "15", "1", "2006", "2", "__2",
    "_2", "3", "4", "5", "PM", "pm", "-070000", "-07:00:00", "-0700", "-07:00", "-07", "Z070000", "Z07:00:00", "Z0700",
    "Z07:00", "Z07",
];

pub fn month(time: &ZonedDateTime) -> &'static str {
    MONTHS[time.month() as usize - 1]
}

pub fn weekday(time: &ZonedDateTime) -> &'static str {
    WEEKDAYS[time.weekday().to_sunday_zero_offset() as usize]
}

/// The element of the reference time that `layout` starts with, if any.
pub fn element(layout: &str) -> Option<&str> {
    if let [b'.' | b',', digit @ (b'0' | b'9'), ..] = layout.as_bytes() {
        let len = 1 + layout[1..].bytes().take_while(|byte| byte == digit).count();
        return (!layout[len..].starts_with(|c: char| c.is_ascii_digit())).then(|| &layout[..len]);
    }
    let found = ELEMENTS.into_iter().find(|element| layout.starts_with(element))?;
    let in_word = matches!(found, "Jan" | "Mon") && layout[3..].starts_with(|c: char| c.is_ascii_lowercase());
    (!in_word && !layout.starts_with("_2006")).then_some(found)
}

pub fn format(time: &ZonedDateTime, layout: &str) -> Result<Str> {
    let (mut out, mut rest) = (String::new(), layout);
    while let Some(c) = rest.chars().next() {
        let element = element(rest);
        match element {
            Some(element) => out.push_str(&show(time, element)),
            None => out.push(c),
        }
        rest = &rest[element.map_or(c.len_utf8(), str::len)..];
        check_bytes(out.len())?;
    }
    Ok(out.into())
}

fn show(time: &ZonedDateTime, element: &str) -> String {
    let number = |number: i16| format!("{number:0width$}", width = element.len());
    match element {
        "January" => month(time).to_owned(),
        "Jan" => month(time)[..3].to_owned(),
        "Monday" => weekday(time).to_owned(),
        "Mon" => weekday(time)[..3].to_owned(),
        "2006" if time.year() < 0 => format!("-{}", number(-time.year())),
        "2006" => number(time.year()),
        "06" => number(time.year().max(0) % 100),
        "1" | "01" => number(time.month().into()),
        "2" | "02" => number(time.day().into()),
        "002" => number(time.day_of_year()),
        "_2" => format!("{:2}", time.day()),
        "__2" => format!("{:3}", time.day_of_year()),
        "15" => number(time.hour().into()),
        "3" | "03" => number(((time.hour() + 11) % 12 + 1).into()),
        "4" | "04" => number(time.minute().into()),
        "5" | "05" => number(time.second().into()),
        "PM" => if time.hour() < 12 { "AM" } else { "PM" }.to_owned(),
        "pm" => if time.hour() < 12 { "am" } else { "pm" }.to_owned(),
        "MST" => match time.time_zone().to_offset_info(time.timestamp()).abbreviation() {
            name if name.starts_with(['+', '-']) && time.time_zone().to_fixed_offset().is_ok() => offset(time, "-0700"),
            name => name.to_owned(),
        },
        _ if element.starts_with(['-', 'Z']) => offset(time, element),
        _ => {
            let digits = format!("{}{:09}", &element[..1], time.subsec_nanosecond());
            let digits = &digits[..element.len().min(10)];
            if element.ends_with('9') { digits.trim_end_matches('0').trim_end_matches(['.', ',']) } else { digits }
                .to_owned()
        }
    }
}

fn offset(time: &ZonedDateTime, element: &str) -> String {
    let seconds = time.offset().seconds();
    if seconds == 0 && element.starts_with('Z') {
        return "Z".to_owned();
    }
    let (sign, seconds) = (if seconds < 0 { '-' } else { '+' }, seconds.abs());
    let colon = if element.contains(':') { ":" } else { "" };
    let mut text = format!("{sign}{:02}{colon}{:02}{colon}{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    text.truncate(element.len());
    text
}

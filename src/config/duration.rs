//! Durations as Go writes them: `300ms`, `1.5s`, `1h30m`, and `0`.

use std::time::Duration;

const UNITS: [(&str, u128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Go's, which is about 292 years.
pub const LONGEST: Duration = Duration::from_nanos(i64::MAX.cast_unsigned());

/// Reads a duration from zero to [`LONGEST`].
pub fn parse(text: &str) -> Result<Duration, String> {
    let nanos = parse_nanos(text.trim())?;
    u64::try_from(nanos).map(Duration::from_nanos).map_err(|_| format!("\"{text}\" is negative"))
}

/// Reads a duration of either sign, as nanoseconds.
pub fn parse_nanos(text: &str) -> Result<i64, String> {
    let invalid = || format!("\"{text}\" is not a duration such as 500ms, 2s or 1h30m");
    let too_long = || format!("\"{text}\" is too long");
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Ok(0);
    }
    let mut total: u128 = 0;
    loop {
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
            return Err(invalid());
        }
        let Some(&(_, scale)) = UNITS.iter().find(|(name, _)| *name == unit) else {
            return Err(match unit {
                "" => format!("\"{text}\" needs a unit, as in {text}s"),
                _ => format!("\"{text}\" has the unknown unit \"{unit}\"; the units are ns, us, ms, s, m and h"),
            });
        };
        let whole: u64 = if whole.is_empty() { 0 } else { whole.parse().map_err(|_| too_long())? };
        let fraction = &fraction[..fraction.len().min(18)];
        total += u128::from(whole) * scale;
        total += fraction.parse::<u128>().unwrap_or(0) * scale / 10u128.pow(fraction.len() as u32);
        let nanos = i64::try_from(total).map_err(|_| too_long())?;
        if tail.is_empty() {
            return Ok(if text.starts_with('-') { -nanos } else { nanos });
        }
        rest = tail;
    }
}

/// A short form for people, to about three digits.
pub fn display(duration: Duration) -> String {
    let millis = (duration.as_micros() + 500) / 1000;
    let (tenths, seconds) = ((millis + 50) / 100, (millis + 500) / 1000);
    let pair = |big: u128, big_unit: &str, small: u128, small_unit: &str| match small {
        0 => format!("{big}{big_unit}"),
        _ => format!("{big}{big_unit}{small}{small_unit}"),
    };
    match millis {
        0 => "0s".to_owned(),
        1..1000 => format!("{millis}ms"),
        _ if tenths < 600 && tenths % 10 != 0 => format!("{}.{}s", tenths / 10, tenths % 10),
        _ if seconds < 60 => format!("{seconds}s"),
        _ if seconds < 3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        _ => pair(seconds / 3600, "h", seconds / 60 % 60, "m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, millis) in
            [("0", 0), (".5s", 500), ("1.s", 1000), ("1h30m", 5_400_000), ("+2000µs", 2), (" 1s ", 1000)]
        {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse_nanos("-1.5us"), Ok(-1500));
    }

    #[test]
    fn refuses_the_rest_with_the_cause() {
        let cases = [
            ("", "not a"),
            ("5", "unit"),
            ("1d", "unknown unit"),
            ("-1s", "negative"),
            ("1..2s", "not a"),
            ("9999999h", "long"),
        ];
        for (text, cause) in cases {
            assert!(parse(text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn shows_about_three_digits() {
        let cases = [
            (0, "0s"),
            (50, "50ms"),
            (1999, "2s"),
            (1500, "1.5s"),
            (59_990, "1m"),
            (90_000, "1m30s"),
            (7_260_000, "2h1m"),
        ];
        for (millis, text) in cases {
            assert_eq!(display(Duration::from_millis(millis)), text);
        }
    }
}

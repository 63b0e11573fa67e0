//! Reads a time by one of Go's layouts.

use std::ops::RangeInclusive;

use jiff::ZonedDateTime;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};

use super::layout::{MONTHS, WEEKDAYS, element};

/// A time that names no zone is in `local`.
pub fn parse(mut layout: &str, text: &str, local: &TimeZone) -> Option<ZonedDateTime> {
    let mut reader = TimeReader { rest: text, ..TimeReader::default() };
    while let Some(c) = layout.chars().next() {
        if let Some(found) = element(layout) {
            layout = &layout[found.len()..];
            reader.read(found, layout)?;
        } else if c == ' ' && (reader.rest.is_empty() || reader.rest.starts_with(' ')) {
            (layout, reader.rest) = (layout.trim_start_matches(' '), reader.rest.trim_start_matches(' '));
        } else {
            (layout, reader.rest) = (&layout[c.len_utf8()..], reader.rest.strip_prefix(c)?);
        }
    }
    reader.in_zone(reader.civil().filter(|_| reader.rest.is_empty())?, local)
}

/// The time at which the zone's clocks show `civil`. Where they skip or repeat it, this picks as Go does.
pub fn on_the_clock(civil: DateTime, zone: &TimeZone) -> Option<ZonedDateTime> {
    let at = |offset: Offset| TimeZone::fixed(offset).to_timestamp(civil).ok();
    let guess = at(zone.to_offset(at(Offset::UTC)?))?;
    Some(at(zone.to_offset(guess))?.to_zoned_datetime(zone.clone()))
}

#[derive(Default)]
struct TimeReader<'a> {
    rest: &'a str,
    year: i32,
    month: Option<i32>,
    day: Option<i32>,
    day_of_year: Option<i32>,
    hour: i32,
    minute: i32,
    second: i32,
    nanosecond: i32,
    is_afternoon: Option<bool>,
    is_utc: bool,
    offset: Option<i32>,
    zone_name: Option<&'a str>,
}

fn leading(text: &str, wanted: fn(&u8) -> bool) -> usize {
    text.bytes().take_while(wanted).count()
}

impl<'a> TimeReader<'a> {
    fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && self.take(prefix.len()).is_some()
    }

    fn number(&mut self, digits: RangeInclusive<usize>, most: i32) -> Option<i32> {
        let len = self.rest.bytes().take(*digits.end()).take_while(u8::is_ascii_digit).count();
        self.take(len)?.parse().ok().filter(|number| digits.contains(&len) && *number <= most)
    }

    /// The position, from 1, of the name that comes next in any case.
    fn name(&mut self, names: &[&str], is_short: bool) -> Option<i32> {
        let mut names = names.iter().map(|name| if is_short { &name[..3] } else { name }).zip(1..);
        let (name, position) =
            names.find(|(name, _)| self.rest.get(..name.len()).is_some_and(|text| text.eq_ignore_ascii_case(name)))?;
        self.take(name.len()).map(|_| position)
    }

    /// How many digits follow a decimal mark here.
    fn fraction_digits(&self) -> usize {
        self.rest.strip_prefix(['.', ',']).map_or(0, |digits| leading(digits, u8::is_ascii_digit))
    }

    fn fraction(&mut self, digits: usize) -> Option<()> {
        if digits > 0 {
            self.nanosecond = format!("{:0<9.9}", &self.take(1 + digits)?[1..]).parse().ok()?;
        }
        Some(())
    }

    /// Reads what `found` stands for. `layout` is what follows it.
    fn read(&mut self, found: &str, layout: &str) -> Option<()> {
        let digits = if found.starts_with('0') { 2..=2 } else { 1..=2 };
        for _ in found.matches('_') {
            self.skip(" ");
        }
        match found {
            "2006" => self.year = self.number(4..=4, 9999)?,
            "06" => self.year = self.number(digits, 99).map(|year| year + if year < 69 { 2000 } else { 1900 })?,
            "January" | "Jan" => self.month = Some(self.name(&MONTHS, found == "Jan")?),
            "1" | "01" => self.month = Some(self.number(digits, 12)?),
            "Monday" | "Mon" => _ = self.name(&WEEKDAYS, found == "Mon")?,
            "2" | "02" | "_2" => self.day = Some(self.number(digits, 31)?),
            "002" => self.day_of_year = Some(self.number(3..=3, 366)?),
            "__2" => self.day_of_year = Some(self.number(1..=3, 366)?),
            "15" => self.hour = self.number(digits, 23)?,
            "3" | "03" => self.hour = self.number(digits, 12)?,
            "4" | "04" => self.minute = self.number(digits, 59)?,
            "5" | "05" => {
                self.second = self.number(digits, 59)?;
                // A fraction may follow the seconds even if the layout shows none.
                let next = layout.char_indices().find_map(|(at, _)| element(&layout[at..]));
                if !next.is_some_and(|next| next.starts_with(['.', ','])) {
                    self.fraction(self.fraction_digits())?;
                }
            }
            "PM" | "pm" => {
                let (text, morning) = (self.take(2)?, if found == "PM" { "AM" } else { "am" });
                self.is_afternoon = Some((text == found || text == morning).then_some(text == found)?);
            }
            "MST" if self.skip("UTC") => self.is_utc = true,
            "MST" => self.zone_name = Some(self.take(zone_name_len(self.rest)?)?),
            _ if found.starts_with('Z') && self.skip("Z") => self.is_utc = true,
            _ if found.starts_with(['-', 'Z']) => self.offset = Some(self.read_offset(found)?),
            _ if found.ends_with('9') => self.fraction(self.fraction_digits())?,
            _ => self.fraction(Some(found.len() - 1).filter(|digits| *digits <= self.fraction_digits())?)?,
        }
        Some(())
    }

    fn read_offset(&mut self, found: &str) -> Option<i32> {
        let sign = if self.skip("-") { -1 } else { self.skip("+").then_some(1)? };
        let mut seconds = 3600 * self.number(2..=2, 24)?;
        for unit in [60, 1].into_iter().take(found.matches("00").count()) {
            if found.contains(':') && !self.skip(":") {
                return None;
            }
            seconds += unit * self.number(2..=2, 60)?;
        }
        Some(sign * seconds)
    }

    fn civil(&self) -> Option<DateTime> {
        let mut date = Date::new(self.year as i16, self.month.unwrap_or(1) as i8, self.day.unwrap_or(1) as i8).ok()?;
        if let Some(day) = self.day_of_year {
            date = date.with().day_of_year(day as i16).build().ok()?;
            let agrees = |given: Option<i32>, found: i8| given.is_none_or(|given| given == i32::from(found));
            (agrees(self.month, date.month()) && agrees(self.day, date.day())).then_some(())?;
        }
        let hour = match (self.is_afternoon, self.hour) {
            (Some(true), hour @ ..12) => hour + 12,
            (Some(false), 12) => 0,
            (_, hour) => hour,
        };
        let time = jiff::civil::Time::new(hour as i8, self.minute as i8, self.second as i8, self.nanosecond);
        Some(date.to_datetime(time.ok()?))
    }

    /// An offset or a name that the local zone has gives that zone. Any other name says nothing of the offset.
    fn in_zone(&self, civil: DateTime, local: &TimeZone) -> Option<ZonedDateTime> {
        let at_offset = |offset: Offset| TimeZone::fixed(offset).to_timestamp(civil).ok();
        let (instant, zone) = match (self.offset, self.zone_name) {
            _ if self.is_utc => (at_offset(Offset::UTC)?, TimeZone::UTC),
            (Some(seconds), name) => {
                let offset = Offset::from_seconds(seconds).ok()?;
                let instant = at_offset(offset)?;
                let there = local.to_offset_info(instant);
                let is_local = there.offset() == offset && name.is_none_or(|name| name == there.abbreviation());
                (instant, if is_local { local.clone() } else { named_zone(name, offset) })
            }
            (None, Some(name)) => {
                let as_utc = at_offset(Offset::UTC)?;
                let now = local.to_offset_info(as_utc);
                let mut changes = local.preceding(as_utc).take(4).chain(local.following(as_utc).take(4));
                let known = (now.abbreviation() == name).then_some(now.offset());
                match known.or_else(|| changes.find(|change| change.abbreviation() == name).map(|found| found.offset()))
                {
                    Some(offset) => (at_offset(offset)?, local.clone()),
                    None => {
                        let hours = name.strip_prefix("GMT").and_then(|hours| hours.parse().ok()).unwrap_or(0);
                        (as_utc, named_zone(Some(name), Offset::from_hours(hours).ok()?))
                    }
                }
            }
            (None, None) => return on_the_clock(civil, local),
        };
        Some(instant.to_zoned_datetime(zone))
    }
}

fn named_zone(name: Option<&str>, offset: Offset) -> TimeZone {
    // Left to itself, an offset of zero would be called UTC.
    let name = name.or(offset.is_zero().then_some("+0000"));
    // POSIX counts westwards.
    let (sign, seconds) = (if offset.seconds() > 0 { "-" } else { "" }, offset.seconds().abs());
    let rule = |name| format!("<{name}>{sign}{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    name.and_then(|name| TimeZone::posix(&rule(name)).ok()).unwrap_or_else(|| TimeZone::fixed(offset))
}

/// The length of what Go takes for a zone's name: a few capitals, or hours with a sign.
fn zone_name_len(text: &str) -> Option<usize> {
    let hours_len = |text: &str| {
        let digits = text.strip_prefix(['+', '-'])?;
        let len = leading(digits, u8::is_ascii_digit);
        digits[..len].parse::<u8>().is_ok_and(|hours| hours < 24).then_some(1 + len)
    };
    match leading(text, u8::is_ascii_uppercase) {
        _ if text.starts_with("GMT") => Some(3 + hours_len(&text[3..]).unwrap_or(0)),
        _ if ["ChST", "MeST", "WITA"].iter().any(|name| text.starts_with(name)) => Some(4),
        0 if text.len() >= 3 => hours_len(text),
        3 => Some(3),
        len @ (4 | 5) if text[..len].ends_with('T') => Some(len),
        _ => None,
    }
}

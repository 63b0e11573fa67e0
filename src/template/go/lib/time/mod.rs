//! Go's `time.Time`, `time.Duration` and `time.Location`.

mod duration;
mod layout;
mod parse;

use std::cmp::Ordering;

use jiff::civil::Date;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ZonedDateTime};

pub use duration::{Duration, SECOND};

use crate::template::Host;
use crate::template::go::lang::{Args, GoFault, Object, Result, Str, Value};

#[derive(Clone)]
pub struct Time(pub ZonedDateTime);

/// Go's zero time, the start of the year 1.
impl Default for Time {
    fn default() -> Self {
        Self::utc(Timestamp::constant(-62_135_596_800, 0))
    }
}

impl Time {
    pub const RFC3339: &str = "2006-01-02T15:04:05Z07:00";

    pub fn utc(instant: Timestamp) -> Self {
        Self(instant.to_zoned_datetime(TimeZone::UTC))
    }

    pub fn from_rfc3339(text: &str) -> Option<Self> {
        let offset = Pieces::parse(text).ok()?.to_numeric_offset().unwrap_or(Offset::UTC);
        Some(Self(text.parse::<Timestamp>().ok()?.to_zoned_datetime(TimeZone::fixed(offset))))
    }

    /// Reads `text` by a layout. A time that names no zone is in `local`.
    pub fn parse(layout: &str, text: &str, local: &TimeZone) -> Option<Self> {
        parse::parse(layout, text, local).map(Self)
    }

    pub fn from_arg(args: Args, index: usize) -> Result<Self> {
        args.get(index).and_then(Value::downcast).cloned().ok_or_else(|| args.wrong(index, "a time"))
    }

    /// Nanoseconds since the start of 1970.
    pub fn nanos(&self) -> i128 {
        self.0.timestamp().as_nanosecond()
    }

    pub fn plus(&self, nanos: i128) -> Result<Self> {
        let instant = Timestamp::from_nanosecond(self.nanos() + nanos).map_err(|_| out_of_range())?;
        Ok(Self(instant.to_zoned_datetime(self.0.time_zone().clone())))
    }

    /// Days past the end of a month run over into the next, so a month after 31 January is in March.
    fn plus_date(&self, years: i64, months: i64, days: i64) -> Option<Self> {
        let time = &self.0;
        let months =
            (i128::from(years) + i128::from(time.year())) * 12 + i128::from(months) + i128::from(time.month() - 1);
        let first = Date::new(months.div_euclid(12).try_into().ok()?, months.rem_euclid(12) as i8 + 1, 1).ok()?;
        let seconds = days.checked_add((time.day() - 1).into())?.checked_mul(86_400)?;
        let civil = first.to_datetime(time.time()).checked_add(SignedDuration::from_secs(seconds)).ok()?;
        parse::on_the_clock(civil, time.time_zone()).map(Self)
    }

    /// To a multiple of `unit` since the zero time: the one below, or the nearest.
    fn rounded(&self, unit: i64, nearest: bool) -> Result<Self> {
        let unit = i128::from(unit.max(1));
        let excess = (self.nanos() - Self::default().nanos()).rem_euclid(unit);
        self.plus(if nearest && 2 * excess >= unit { unit - excess } else { -excess })
    }

    fn in_zone(&self, zone: TimeZone) -> Value {
        Value::object(Self(self.0.with_time_zone(zone)))
    }

    /// Formats the time as `layout` shows Go's reference time, `Mon Jan 2 15:04:05 MST 2006`.
    pub fn format(&self, layout: &str) -> Result<Str> {
        layout::format(&self.0, layout)
    }

    fn getter(&self, name: &str) -> Option<Value> {
        let (time, instant) = (&self.0, self.0.timestamp());
        let since_epoch = |unit: i128| Value::int64(instant.as_nanosecond().div_euclid(unit) as i64);
        Some(match name {
            "Year" => Value::int(time.year().into()),
            "Day" => Value::int(time.day().into()),
            "YearDay" => Value::int(time.day_of_year().into()),
            "Hour" => Value::int(time.hour().into()),
            "Minute" => Value::int(time.minute().into()),
            "Second" => Value::int(time.second().into()),
            "Nanosecond" => Value::int(time.subsec_nanosecond().into()),
            "Month" => Value::object(Named("time.Month", time.month(), layout::month(time))),
            "Weekday" => {
                Value::object(Named("time.Weekday", time.weekday().to_sunday_zero_offset(), layout::weekday(time)))
            }
            "Unix" => since_epoch(1_000_000_000),
            "UnixMilli" => since_epoch(1_000_000),
            "UnixMicro" => since_epoch(1_000),
            "UnixNano" => since_epoch(1),
            "UTC" => Value::object(Self::utc(instant)),
            "Location" => Value::object(Location(time.time_zone().clone())),
            "IsDST" => time.time_zone().to_offset_info(instant).dst().is_dst().into(),
            "IsZero" => (instant == Self::default().0.timestamp()).into(),
            _ => return None,
        })
    }
}

fn out_of_range() -> GoFault {
    GoFault::new("the time would be outside the years -9999 to 9999")
}

impl Object for Time {
    fn type_name(&self) -> &'static str {
        "time.Time"
    }

    fn call(&self, host: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        let gap = || Ok(self.nanos() - Self::from_arg(args.exactly(1)?, 0)?.nanos());
        let compare = |wanted: Ordering| gap().map(|gap: i128| (gap.cmp(&0) == wanted).into());
        let duration = || args.exactly(1)?.int(0);
        Some(match name {
            "Format" => args.exactly(1).and_then(|args| self.format(&args.text(0)?)).map(Value::Str),
            "After" => compare(Ordering::Greater),
            "Before" => compare(Ordering::Less),
            "Equal" => compare(Ordering::Equal),
            "Compare" => gap().map(|gap| Value::int(gap.signum() as i64)),
            "Sub" => gap().map(|gap| Value::object(Duration::saturating(gap))),
            "Add" => duration().and_then(|nanos| self.plus(nanos.into())).map(Value::object),
            "Round" | "Truncate" => duration().and_then(|unit| self.rounded(unit, name == "Round")).map(Value::object),
            "AddDate" => args.exactly(3).and_then(|args| {
                self.plus_date(args.int(0)?, args.int(1)?, args.int(2)?).map(Value::object).ok_or_else(out_of_range)
            }),
            "Local" => args.exactly(0).map(|_| self.in_zone(host.local_zone())),
            "In" => args.exactly(1).and_then(|args| {
                let Location(zone) = args[0].downcast().ok_or_else(|| args.wrong(0, "a time's Location"))?;
                Ok(self.in_zone(zone.clone()))
            }),
            _ => {
                let value = self.getter(name)?;
                args.exactly(0).map(|_| value)
            }
        })
    }

    fn string(&self) -> Option<Str> {
        self.format("2006-01-02 15:04:05.999999999 -0700 MST").ok()
    }

    fn json(&self) -> Option<Value> {
        self.format("2006-01-02T15:04:05.999999999Z07:00").ok().map(Value::Str)
    }
}

struct Location(TimeZone);

impl Object for Location {
    fn type_name(&self) -> &'static str {
        "*time.Location"
    }

    fn string(&self) -> Option<Str> {
        Some(self.0.iana_name().unwrap_or_default().into())
    }
}

/// A month or a weekday: its type, its number and its name.
struct Named(&'static str, i8, &'static str);

impl Object for Named {
    fn type_name(&self) -> &'static str {
        self.0
    }

    fn string(&self) -> Option<Str> {
        Some(self.2.into())
    }

    fn scalar(&self) -> Option<Value> {
        Some(Value::int(self.1.into()))
    }
}

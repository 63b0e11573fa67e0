//! Go's `time.Time`.

mod layout;

use jiff::Timestamp;
use jiff::ZonedDateTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};

use super::{Args, Context, Object, Result, Str, Value};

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
            "IsZero" => (instant == Self::default().0.timestamp()).into(),
            _ => return None,
        })
    }
}

impl Object for Time {
    fn type_name(&self) -> &'static str {
        "time.Time"
    }

    fn call(&self, _: &mut Context, name: &str, args: Args) -> Option<Result<Value>> {
        let compare = |holds: fn(&ZonedDateTime, &ZonedDateTime) -> bool| {
            let other = args.exactly(1)?[0].downcast::<Self>().cloned().ok_or_else(|| args.wrong(0, "a time"))?;
            Ok(holds(&self.0, &other.0).into())
        };
        Some(match name {
            "Format" => args.exactly(1).and_then(|args| self.format(&args.text(0)?)).map(Value::Str),
            "After" => compare(ZonedDateTime::gt),
            "Before" => compare(ZonedDateTime::lt),
            "Equal" => compare(ZonedDateTime::eq),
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

//! Go's `time.Duration`.

use std::fmt;

use crate::template::Host;
use crate::template::go::lang::{Args, Object, Result, Str, Value};

pub const SECOND: i64 = 1_000_000_000;

/// Nanoseconds.
#[derive(Clone, Copy)]
pub struct Duration(pub i64);

impl Duration {
    pub fn saturating(nanos: i128) -> Self {
        Self(nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// To the nearest multiple of `unit`, with a half rounded away from zero.
    pub fn round(self, unit: i64) -> Self {
        let (nanos, unit) = (i128::from(self.0), i128::from(unit.max(1)));
        Self::saturating((nanos + nanos.signum() * (unit / 2)) / unit * unit)
    }

    fn getter(self, name: &str) -> Option<Value> {
        let in_units = |unit: i64| Value::Float((self.0 / unit) as f64 + (self.0 % unit) as f64 / unit as f64);
        Some(match name {
            "Hours" => in_units(3600 * SECOND),
            "Minutes" => in_units(60 * SECOND),
            "Seconds" => in_units(SECOND),
            "Milliseconds" => Value::int64(self.0 / 1_000_000),
            "Microseconds" => Value::int64(self.0 / 1_000),
            "Nanoseconds" => Value::int64(self.0),
            "Abs" => Value::object(Self(self.0.saturating_abs())),
            _ => return None,
        })
    }
}

/// As in `1h0m2.5s` and `1.5ms`.
impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let nanos = self.0.unsigned_abs();
        let (places, unit) = match nanos {
            1..1_000 => (0, "ns"),
            1_000..1_000_000 => (3, "µs"),
            1_000_000..1_000_000_000 => (6, "ms"),
            _ => (9, "s"),
        };
        let minutes = nanos / 60_000_000_000;
        f.write_str(if self.0 < 0 { "-" } else { "" })?;
        match minutes {
            0 => {}
            1..60 => write!(f, "{minutes}m")?,
            _ => write!(f, "{}h{}m", minutes / 60, minutes % 60)?,
        }
        let (rest, scale) = (nanos % 60_000_000_000, 10u64.pow(places as u32));
        let fraction = format!(".{:0places$}", rest % scale);
        write!(f, "{}{}{unit}", rest / scale, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl Object for Duration {
    fn type_name(&self) -> &'static str {
        "time.Duration"
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        let unit = || args.exactly(1)?.int(0);
        Some(match name {
            "Round" => unit().map(|unit| Value::object(self.round(unit))),
            "Truncate" => unit().map(|unit| Value::object(Self(self.0 - self.0 % unit.max(1)))),
            _ => {
                let value = self.getter(name)?;
                args.exactly(0).map(|_| value)
            }
        })
    }

    fn string(&self) -> Option<Str> {
        Some(self.to_string().into())
    }

    fn scalar(&self) -> Option<Value> {
        Some(Value::int64(self.0))
    }
}

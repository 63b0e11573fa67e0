//! Times and durations. consul-template leaves out `now` and `date`, so a time comes from `toDate` or from data.

use jiff::Timestamp;

use super::convert::saturating_int;
use crate::config::duration::parse_nanos;
use crate::template::go::lang::value::Width;
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Value};
use crate::template::go::lib::time::{Duration, SECOND, Time};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_toDate", 2, |context, args| {
        Ok(Value::object(
            Time::parse(&args.text(0)?, &args.text(1)?, &context.pass.inputs.host.local_zone()).unwrap_or_default(),
        ))
    }),
    Function::new("sprig_mustToDate", 2, |context, args| {
        let (layout, text) = (args.text(0)?, args.text(1)?);
        let unfit =
            || GoFault::new("the text is no time in that layout").detail(format_args!("{text:?} as {layout:?}"));
        Time::parse(&layout, &text, &context.pass.inputs.host.local_zone()).map(Value::object).ok_or_else(unfit)
    }),
    Function::new("sprig_unixEpoch", 1, |_, args| {
        Ok(Time::from_arg(args, 0)?.nanos().div_euclid(SECOND.into()).to_string().into())
    }),
    Function::new("sprig_mustDateModify", 2, modify),
    Function::new("sprig_must_date_modify", 2, modify),
    Function::new("sprig_ago", 1, ago),
    Function::new("sprig_duration", 1, |_, args| {
        // A plain number is an `int`, which Sprig reads as 0.
        let seconds = match &args[0] {
            Value::Str(text) => saturating_int(&text.text()),
            Value::Int(seconds, Width::Bits64) => *seconds,
            _ => 0,
        };
        Ok(Duration(seconds.wrapping_mul(SECOND)).to_string().into())
    }),
    Function::new("sprig_durationRound", 1, largest_unit),
];

const DAY: i64 = 86_400;
const UNITS: [(&str, i64); 6] = [("y", 365 * DAY), ("mo", 30 * DAY), ("d", DAY), ("h", 3600), ("m", 60), ("s", 1)];

fn modify(_: &mut Context, args: Args) -> Result<Value> {
    let nanos = parse_nanos(&args.text(0)?).map_err(|cause| GoFault::new("this is not a duration").detail(cause))?;
    Time::from_arg(args, 1)?.plus(nanos.into()).map(Value::object)
}

fn since(now: Timestamp, nanos: i128) -> Duration {
    Duration::saturating(now.as_nanosecond() - nanos)
}

fn ago(context: &mut Context, args: Args) -> Result<Value> {
    let now = context.pass.now();
    let then = match &args[0] {
        Value::Int(seconds, _) => i128::from(*seconds) * i128::from(SECOND),
        other => other.downcast().map_or(now.as_nanosecond(), Time::nanos),
    };
    Ok(since(now, then).round(SECOND).to_string().into())
}

/// A whole number of the largest unit that the duration exceeds.
fn largest_unit(context: &mut Context, args: Args) -> Result<Value> {
    let nanos = match &args[0] {
        Value::Str(text) => parse_nanos(&text.text()).unwrap_or(0),
        Value::Int(nanos, Width::Bits64) => *nanos,
        other => other.downcast().map_or(0, |time: &Time| since(context.pass.now(), time.nanos()).0),
    };
    let nanos = nanos.saturating_abs();
    let unit = UNITS.into_iter().find(|(_, seconds)| nanos > seconds * SECOND);
    Ok(unit.map_or("0s".into(), |(name, seconds)| format!("{}{name}", nanos / SECOND / seconds).into()))
}

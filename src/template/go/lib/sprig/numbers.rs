//! Arithmetic on anything that reads as a number, and sequences of numbers.

use std::io::Write;
use std::iter;

use num_bigint::{BigInt, Sign};

use super::convert::{saturating_int, to_float, to_int};
use crate::template::go::lang::limits::{check_bytes, check_items};
use crate::template::go::lang::{Args, Context, Function, GoFault, List, Result, Value, format};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_atoi", 1, |_, args| Ok(Value::int(saturating_int(&args.text(0)?)))),
    Function::new("sprig_int", 1, |_, args| Ok(Value::int(to_int(&args[0])))),
    Function::new("sprig_int64", 1, |_, args| Ok(Value::int64(to_int(&args[0])))),
    Function::new("sprig_float64", 1, |_, args| Ok(to_float(&args[0]).into())),
    Function::new("sprig_toDecimal", 1, |_, args| {
        Ok(Value::int64(i64::from_str_radix(&format::to_str(&args[0])?.text(), 8).unwrap_or(0)))
    }),
    Function::new("sprig_add1", 1, |_, args| Ok(Value::int64(to_int(&args[0]).wrapping_add(1)))),
    Function::new("sprig_add", 0, |_, args| integers(args, i64::wrapping_add)).variadic(),
    Function::new("sprig_sub", 2, |_, args| integers(args, i64::wrapping_sub)),
    Function::new("sprig_mul", 1, |_, args| integers(args, i64::wrapping_mul)).variadic(),
    Function::new("sprig_div", 2, |_, args| divide(args, i64::wrapping_div)),
    Function::new("sprig_mod", 2, |_, args| divide(args, i64::wrapping_rem)),
    Function::new("sprig_max", 1, |_, args| integers(args, i64::max)).variadic(),
    Function::new("sprig_biggest", 1, |_, args| integers(args, i64::max)).variadic(),
    Function::new("sprig_min", 1, |_, args| integers(args, i64::min)).variadic(),
    Function::new("sprig_add1f", 1, |context, args| {
        decimals(context, &[args[0].clone(), Value::int(1)], Decimal::plus)
    }),
    Function::new("sprig_addf", 0, |context, args| decimals(context, &args, Decimal::plus)).variadic(),
    Function::new("sprig_subf", 1, |context, args| decimals(context, &args, Decimal::minus)).variadic(),
    Function::new("sprig_mulf", 1, |context, args| decimals(context, &args, Decimal::times)).variadic(),
    Function::new("sprig_divf", 1, |context, args| decimals(context, &args, Decimal::over)).variadic(),
    Function::new("sprig_maxf", 1, |_, args| Ok(extreme(args, 1.0))).variadic(),
    Function::new("sprig_minf", 1, |_, args| Ok(extreme(args, -1.0))).variadic(),
    Function::new("sprig_ceil", 1, |_, args| Ok(to_float(&args[0]).ceil().into())),
    Function::new("sprig_floor", 1, |_, args| Ok(to_float(&args[0]).floor().into())),
    Function::new("sprig_round", 2, round).variadic(),
    Function::new("sprig_randInt", 2, |context, args| match args.int(0)?..args.int(1)? {
        range if range.is_empty() => Err(GoFault::new("the first number must be less than the second")),
        range => Ok(Value::int(context.rng().i64(range))),
    }),
    Function::new("sprig_until", 1, |_, args| int_list(0, args.int(0)?, args.int(0)?.signum())),
    Function::new("sprig_untilStep", 3, |_, args| int_list(args.int(0)?, args.int(1)?, args.int(2)?)),
    Function::new("sprig_seq", 0, sequence).variadic(),
];

/// Go's `math.Pow` gives infinity beyond this.
const MAX_PLACES: i64 = 400;
const MAX_DECIMAL_DIGITS: u64 = 5_000;

fn integers(args: Args, combine: fn(i64, i64) -> i64) -> Result<Value> {
    Ok(Value::int64(args.iter().map(to_int).reduce(combine).unwrap_or(0)))
}

fn by_zero() -> GoFault {
    GoFault::new("division by zero")
}

fn divide(args: Args, combine: fn(i64, i64) -> i64) -> Result<Value> {
    if to_int(&args[1]) == 0 { Err(by_zero()) } else { integers(args, combine) }
}

/// The number that is farthest in the direction of `sign`. NaN beats all but that direction's infinity.
fn extreme(args: Args, sign: f64) -> Value {
    let rank = |number: f64| if number.is_nan() { (f64::MAX, true) } else { (number * sign, false) };
    let order = |a: &f64, b: &f64| rank(*a).0.total_cmp(&rank(*b).0).then(rank(*a).1.cmp(&rank(*b).1));
    args.iter().map(to_float).max_by(order).unwrap_or_default().into()
}

/// A negative number has a negative fraction, so Sprig always rounds it down.
fn round(_: &mut Context, args: Args) -> Result<Value> {
    let scale = 10f64.powi(args.int(1)?.clamp(-MAX_PLACES, MAX_PLACES) as i32);
    let threshold = if args.len() > 2 { args.float(2)? } else { 0.5 };
    let scaled = to_float(&args[0]) * scale;
    Ok((if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale).into())
}

/// `digits` times ten to the power of `exponent`. With these, 0.1 and 0.2 make 0.3.
#[derive(Default)]
struct Decimal {
    digits: BigInt,
    exponent: i32,
}

impl Decimal {
    /// The shortest decimal that reads back as the number.
    fn of(number: f64) -> Option<Self> {
        let text = format!("{number:e}");
        let (mantissa, exponent) = text.split_once('e')?;
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.parse::<i32>().ok()? - fraction.len() as i32;
        Some(Self { digits: format!("{whole}{fraction}").parse().ok()?, exponent })
    }

    /// About how many digits it takes to write out.
    fn size(&self) -> u64 {
        self.digits.bits() * 3 / 10 + u64::from(self.exponent.unsigned_abs())
    }

    /// The digits for an exponent that is no larger.
    fn digits_for(self, exponent: i32) -> BigInt {
        self.digits * BigInt::from(10).pow(self.exponent.abs_diff(exponent))
    }

    fn plus(self, other: Self) -> Result<Self> {
        let exponent = self.exponent.min(other.exponent);
        Ok(Self { digits: self.digits_for(exponent) + other.digits_for(exponent), exponent })
    }

    fn minus(self, other: Self) -> Result<Self> {
        self.plus(Self { digits: -other.digits, exponent: other.exponent })
    }

    fn times(self, other: Self) -> Result<Self> {
        Ok(Self { digits: self.digits * other.digits, exponent: self.exponent + other.exponent })
    }

    /// To 16 places, with a half rounded away from zero.
    fn over(mut self, other: Self) -> Result<Self> {
        const PLACES: i32 = 16;
        if other.digits.sign() == Sign::NoSign {
            return Err(by_zero());
        }
        self.exponent += PLACES;
        let common = self.exponent.min(other.exponent);
        let ((sign, top), (other_sign, bottom)) =
            (self.digits_for(common).into_parts(), other.digits_for(common).into_parts());
        let rounded = (top * 2u32 + &bottom) / (bottom * 2u32);
        Ok(Self { digits: BigInt::from_biguint(sign * other_sign, rounded), exponent: -PLACES })
    }
}

fn decimals(
    context: &mut Context,
    values: &[Value],
    combine: fn(Decimal, Decimal) -> Result<Decimal>,
) -> Result<Value> {
    let read = |value| Decimal::of(to_float(value)).ok_or_else(|| GoFault::new("it can't take infinity or NaN"));
    let mut result = values.first().map_or_else(|| Ok(Decimal::default()), read)?;
    for value in values.iter().skip(1) {
        result = combine(result, read(value)?)?;
        if result.size() > MAX_DECIMAL_DIGITS {
            return Err(GoFault::new("the result would have more than 5,000 digits"));
        }
        context.spend(8 + result.size() as usize / 4)?;
    }
    Ok(format!("{}e{}", result.digits, result.exponent).parse().unwrap_or(f64::NAN).into())
}

/// From `start` to just before `stop`. There are none if `step` leads away.
fn steps(start: i64, stop: i128, step: i64) -> Result<impl Iterator<Item = i64>> {
    let distance = stop - i128::from(start);
    let leads_there = step != 0 && distance.signum() == i128::from(step.signum());
    let count = if leads_there { distance.unsigned_abs().div_ceil(step.unsigned_abs().into()) } else { 0 };
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    check_items(count)?;
    Ok(iter::successors(Some(start), move |number| number.checked_add(step)).take(count))
}

fn int_list(start: i64, stop: i64, step: i64) -> Result<Value> {
    Ok(List::typed("[]int", steps(start, stop.into(), step)?.map(Value::int)).into())
}

/// Like the `seq` program, on one line.
fn sequence(_: &mut Context, args: Args) -> Result<Value> {
    let (first, step, last) = match (0..args.len()).map(|index| args.int(index)).collect::<Result<Vec<_>>>()?[..] {
        [last] => (1, None, last),
        [first, last] => (first, None, last),
        [first, step, last] => (first, Some(step), last),
        _ => return Ok(Value::EMPTY),
    };
    let direction = if last < first { -1 } else { 1 };
    let mut out = Vec::new();
    for number in steps(first, i128::from(last) + i128::from(direction), step.unwrap_or(direction))? {
        let _ = write!(out, "{number} ");
    }
    out.pop();
    check_bytes(out.len()).map(|()| out.into())
}

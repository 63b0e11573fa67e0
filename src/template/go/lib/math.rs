//! Arithmetic. The last argument is the left operand, so that it can be piped in.

use crate::template::go::lang::{Args, Function, GoFault, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("add", 2, |_, args| apply(args, |a, b| Some(a + b), Some(|a, b| a + b))),
    Function::new("subtract", 2, |_, args| apply(args, |a, b| Some(a - b), Some(|a, b| a - b))),
    Function::new("multiply", 2, |_, args| apply(args, |a, b| Some(a.wrapping_mul(b)), Some(|a, b| a * b))),
    Function::new("divide", 2, |_, args| apply(args, i128::checked_div, Some(|a, b| a / b))),
    Function::new("modulo", 2, |_, args| apply(args, i128::checked_rem, None)),
    Function::new("minimum", 2, |_, args| pick(args, i128::lt, f64::lt)),
    Function::new("maximum", 2, |_, args| pick(args, i128::gt, f64::gt)),
];

enum Operands {
    Signed(i128, i128),
    Unsigned(i128, i128),
    Floats(f64, f64),
}

fn operands(args: Args) -> Result<Operands> {
    Ok(match (&args[1], &args[0]) {
        (Value::Uint(a, _), Value::Uint(b, _)) => Operands::Unsigned((*a).into(), (*b).into()),
        (a, b) => match a.as_int().zip(b.as_int()) {
            Some((a, b)) => Operands::Signed(a.into(), b.into()),
            None => Operands::Floats(args.float(1)?, args.float(0)?),
        },
    })
}

/// Integers wrap around, as Go's do.
fn apply(args: Args, whole: fn(i128, i128) -> Option<i128>, float: Option<fn(f64, f64) -> f64>) -> Result<Value> {
    let by_zero = || GoFault::new("division by zero");
    match operands(args)? {
        Operands::Signed(a, b) => whole(a, b).map(|result| Value::int64(result as i64)).ok_or_else(by_zero),
        Operands::Unsigned(a, b) => whole(a, b).map(|result| Value::uint64(result as u64)).ok_or_else(by_zero),
        Operands::Floats(a, b) => {
            float.map(|float| float(a, b).into()).ok_or_else(|| GoFault::new("takes only integers"))
        }
    }
}

/// The winner keeps its kind of number.
fn pick(args: Args, whole: fn(&i128, &i128) -> bool, float: fn(&f64, &f64) -> bool) -> Result<Value> {
    let left_wins = match operands(args)? {
        Operands::Signed(a, b) | Operands::Unsigned(a, b) => whole(&a, &b),
        Operands::Floats(a, b) => float(&a, &b),
    };
    Ok(match args[usize::from(left_wins)].plain() {
        Value::Int(number, _) => Value::int64(number),
        Value::Uint(number, _) => Value::uint64(number),
        winner => winner,
    })
}

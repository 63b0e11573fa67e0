//! Comparisons and conditions that don't pass a mistake in silence. Keys and variables are text, and minijinja would
//! order any text after any number.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::fault::JinjaFault;
use super::{fuel, values};

/// minijinja's tests that compare, by their operator.
pub const TESTS: [(&str, &[&str]); 6] = [
    ("==", &["==", "eq", "equalto"]),
    ("!=", &["!=", "ne"]),
    ("<", &["<", "lt", "lessthan"]),
    ("<=", &["<=", "le"]),
    (">", &[">", "gt", "greaterthan"]),
    (">=", &[">=", "ge"]),
];

/// Values have an order only within one of these.
fn family(value: &Value) -> &'static str {
    match value.kind() {
        ValueKind::Number | ValueKind::Bool => "a number",
        ValueKind::String | ValueKind::Bytes => "text",
        ValueKind::Seq | ValueKind::Iterable => "a list",
        ValueKind::Map => "a map",
        ValueKind::None | ValueKind::Undefined => "none",
        _ => "an object",
    }
}

/// The number or the boolean that a text spells.
pub fn spelled(value: &Value) -> Option<f64> {
    match value.as_str().filter(|text| text.len() <= 32)?.trim() {
        text if text.eq_ignore_ascii_case("true") => Some(1.0),
        text if text.eq_ignore_ascii_case("false") => Some(0.0),
        text => text.parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

/// Fails where Jinja's result is surely not the one that was meant.
pub fn compare(left: &Value, operator: &str, right: &Value) -> Result<bool, JinjaFault> {
    if left.as_object().is_some() && right.as_object().is_some() {
        values::check_size(left)?;
    }
    fuel::spend(left.as_bytes().zip(right.as_bytes()).map_or(0, |(left, right)| left.len().min(right.len()) / 64))?;
    let (kinds, number) = ((family(left), family(right)), |value: &Value| match value.kind() {
        ValueKind::Bool => Some(f64::from(value.is_true())),
        _ => spelled(value).or_else(|| f64::try_from(value.clone()).ok()),
    });
    if matches!(operator, "==" | "!=") {
        let misleads = kinds.0 != kinds.1 && number(left).is_some_and(|left| number(right) == Some(left));
        if misleads {
            return Err(JinjaFault::new(
                "text never equals a number or a boolean, even one that it spells; use | int or | bool",
            ));
        }
        return Ok((left == right) == (operator == "=="));
    }
    if kinds.0 != kinds.1 {
        return Err(JinjaFault::new(mismatch(kinds.0, kinds.1)));
    }
    let order = left.cmp(right);
    let holds = |order: std::cmp::Ordering| match operator {
        "<" => order.is_lt(),
        "<=" => order.is_le(),
        ">" => order.is_gt(),
        _ => order.is_ge(),
    };
    let by_number = spelled(left).zip(spelled(right)).map(|(left, right)| left.total_cmp(&right));
    if by_number.is_some_and(|by_number| holds(by_number) != holds(order)) {
        return Err(JinjaFault::new("numbers in text are ordered as text, so \"5\" is above \"10\"; use | int"));
    }
    Ok(holds(order))
}

/// For a list that is to be put in order.
pub fn check_ordered(list: &Value) -> Result<(), JinjaFault> {
    let mut families = list.try_iter().into_iter().flatten().map(|item| family(&item)).filter(|it| *it != "none");
    let Some(first) = families.next() else { return Ok(()) };
    families.find(|other| *other != first).map_or(Ok(()), |other| Err(JinjaFault::new(mismatch(first, other))))
}

pub fn mismatch(left: &str, right: &str) -> String {
    let advice = match (left, right) {
        ("text", "a number") | ("a number", "text") => "; convert the text with | int or | float",
        ("a list" | "a map", "a number") | ("a number", "a list" | "a map") => "; for its size, add | length",
        _ => "",
    };
    format!("{left} and {right} have no order{advice}")
}

/// A warning if `condition` is text that says no, and so is true.
pub fn check_condition(condition: &Value) -> Option<&'static str> {
    let text = condition.as_str()?;
    let says_no = ["false", "no", "off", "0"].iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    says_no.then_some("any text but the empty one is true, even \"false\" or \"0\"; use | bool")
}

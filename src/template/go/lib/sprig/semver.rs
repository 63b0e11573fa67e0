//! Semantic versions, and constraints on them. Both are looser than Cargo's: `v1.2` is a version.

use std::cmp::Ordering;
use std::fmt;

use crate::template::Host;
use crate::template::go::lang::{Args, Function, GoFault, Object, Result, Str, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_semver", 1, |_, args| version(&args.text(0)?).map(Value::object)),
    Function::new("sprig_semverCompare", 2, |_, args| {
        let (constraint, version) = (args.text(0)?, version(&args.text(1)?)?);
        let invalid = || GoFault::new("this is not a constraint on versions").detail(format_args!("{constraint:?}"));
        satisfies(&version, &constraint).map(Value::Bool).ok_or_else(invalid)
    }),
];

const MAX_VERSION: usize = 1024;
/// Where one starts with another, the longer comes first.
const OPERATORS: [&str; 12] = ["!=", ">=", "=>", "<=", "=<", "~>", "=", ">", "<", "~", "^", ""];

#[derive(Clone)]
struct Version {
    numbers: [u64; 3],
    prerelease: String,
    metadata: String,
    original: String,
    /// Its methods give changed copies, which are no pointers.
    is_copy: bool,
}

fn version(text: &str) -> Result<Version> {
    let parsed = Version::parse(text, false).map(|(version, _)| version);
    parsed.ok_or_else(|| GoFault::new("this is not a version").detail(format_args!("{text:?}")))
}

fn is_metadata(text: &str) -> bool {
    text.len() <= MAX_VERSION
        && text.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
}

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_prerelease(text: &str) -> bool {
    is_metadata(text) && !text.split('.').any(|part| part.len() > 1 && part.starts_with('0') && is_number(part))
}

impl Version {
    /// Also gives how many numbers were written out. The others are 0.
    fn parse(original: &str, with_wildcards: bool) -> Option<(Self, usize)> {
        let mut rest = original.strip_prefix('v').unwrap_or(original);
        let mut suffix = |mark: char, is_valid: fn(&str) -> bool| {
            let Some((before, after)) = rest.split_once(mark) else { return Some(String::new()) };
            rest = before;
            is_valid(after).then(|| after.to_owned())
        };
        let (metadata, prerelease) = (suffix('+', is_metadata)?, suffix('-', is_prerelease)?);
        let (mut numbers, mut given) = ([0; 3], 0);
        for (index, part) in rest.splitn(3, '.').enumerate() {
            if with_wildcards && matches!(part, "x" | "X" | "*") {
                continue;
            }
            let number = part.parse().ok().filter(|_| original.len() <= MAX_VERSION)?;
            if given == index {
                (numbers[index], given) = (number, index + 1);
            }
        }
        Some((Self { numbers, prerelease, metadata, original: original.to_owned(), is_copy: false }, given))
    }

    fn compare(&self, other: &Self) -> Ordering {
        // A number comes before a word, and a release after all of its prereleases.
        fn parts(version: &Version) -> impl Iterator<Item = Result<u64, &str>> {
            version.prerelease.split('.').map(|part| part.parse().map_err(|_| part))
        }
        let rank = |version: &Self| (version.numbers, version.prerelease.is_empty());
        rank(self).cmp(&rank(other)).then_with(|| parts(self).cmp(parts(other)))
    }

    fn changed(&self, change: impl FnOnce(&mut Self)) -> Value {
        let mut copy = Self { is_copy: true, ..self.clone() };
        change(&mut copy);
        copy.original = format!("{}{copy}", if self.original.starts_with('v') { "v" } else { "" });
        Value::object(copy)
    }

    /// The next patch after a prerelease is its release.
    fn raised(&self, place: usize) -> Value {
        self.changed(|next| {
            let step = u64::from(place < 2 || next.prerelease.is_empty());
            next.numbers[place] = next.numbers[place].wrapping_add(step);
            next.numbers[place + 1..].fill(0);
            next.prerelease.clear();
            next.metadata.clear();
        })
    }

    fn getter(&self, name: &str) -> Option<Value> {
        Some(match name {
            "Major" => Value::uint64(self.numbers[0]),
            "Minor" => Value::uint64(self.numbers[1]),
            "Patch" => Value::uint64(self.numbers[2]),
            "Prerelease" => Value::str(&self.prerelease),
            "Metadata" => Value::str(&self.metadata),
            "Original" => Value::str(&self.original),
            "IncMajor" => self.raised(0),
            "IncMinor" => self.raised(1),
            "IncPatch" => self.raised(2),
            _ => return None,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [major, minor, patch] = self.numbers;
        write!(f, "{major}.{minor}.{patch}")?;
        let mut suffixes = [('-', &self.prerelease), ('+', &self.metadata)].into_iter();
        suffixes.try_for_each(|(mark, text)| if text.is_empty() { Ok(()) } else { write!(f, "{mark}{text}") })
    }
}

impl Object for Version {
    fn type_name(&self) -> &'static str {
        if self.is_copy { "semver.Version" } else { "*semver.Version" }
    }

    fn call(&self, _: &Host, name: &str, args: Args) -> Option<Result<Value>> {
        let order = || {
            let other = args.exactly(1)?[0].downcast().map(|other| self.compare(other));
            other.ok_or_else(|| args.wrong(0, "a version"))
        };
        let holds = |test: fn(Ordering) -> bool| order().map(|order| test(order).into());
        let set = |field: fn(&mut Self) -> &mut String, is_valid: fn(&str) -> bool| {
            let text = args.exactly(1)?.text(0)?;
            if !text.is_empty() && !is_valid(&text) {
                return Err(GoFault::new("this can't be part of a version").detail(format_args!("{text:?}")));
            }
            Ok(self.changed(|copy| *field(copy) = text.into_owned()))
        };
        Some(match name {
            "Compare" => order().map(|order| Value::int(order as i64)),
            "Equal" => holds(Ordering::is_eq),
            "LessThan" => holds(Ordering::is_lt),
            "LessThanEqual" => holds(Ordering::is_le),
            "GreaterThan" => holds(Ordering::is_gt),
            "GreaterThanEqual" => holds(Ordering::is_ge),
            "SetPrerelease" => set(|version| &mut version.prerelease, is_prerelease),
            "SetMetadata" => set(|version| &mut version.metadata, is_metadata),
            _ => {
                let value = self.getter(name)?;
                args.exactly(0).map(|_| value)
            }
        })
    }

    fn string(&self) -> Option<Str> {
        Some(self.to_string().into())
    }

    fn json(&self) -> Option<Value> {
        self.string().map(Value::Str)
    }
}

/// `None` if the constraint is not valid. A prerelease satisfies only an alternative that names some prerelease.
fn satisfies(version: &Version, constraint: &str) -> Option<bool> {
    let mut any = false;
    for alternative in constraint.split("||") {
        let (mut all, mut names_prerelease, mut rest) = (true, false, alternative);
        let mut test = |operator: &str, bound: &str| {
            let (bound, given) = Version::parse(bound, true)?;
            names_prerelease |= !bound.prerelease.is_empty();
            all &= meets(version, operator, &bound, given);
            Some(())
        };
        loop {
            rest = rest.trim_ascii_start();
            let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator))?;
            let (bound, after) = word(&rest[operator.len()..]);
            rest = after;
            if let ("", ("-", upper)) = (operator, word(after)) {
                let (upper, after) = word(upper);
                test(">=", bound)?;
                test("<=", upper)?;
                rest = after;
            } else {
                test(operator, bound)?;
            }
            if rest.is_empty() {
                break;
            }
            rest = rest.strip_prefix(',').unwrap_or(rest);
        }
        any |= all && (names_prerelease || version.prerelease.is_empty());
    }
    Some(any)
}

/// The text up to a space or a comma, and the rest, both without the spaces before them.
fn word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    let (word, rest) = text.split_at(text.find(|c: char| c == ',' || c.is_ascii_whitespace()).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

/// Only the first `given` numbers of the bound were written out.
fn meets(version: &Version, operator: &str, bound: &Version, given: usize) -> bool {
    let order = version.compare(bound);
    let order_of_first = |count: usize| version.numbers[..count].cmp(&bound.numbers[..count]);
    let within = |count: usize| order.is_ge() && order_of_first(count).is_eq();
    match (operator, given) {
        ("<", _) => order.is_lt(),
        (">=" | "=>", _) => order.is_ge(),
        (">", 1 | 2) => order_of_first(given).is_gt(),
        (">", _) => order.is_gt(),
        ("<=" | "=<", 3) => order.is_le(),
        ("<=" | "=<", _) => order_of_first(if given == 1 { 1 } else { 2 }).is_le(),
        ("!=", 1) => order_of_first(1).is_ne(),
        ("!=", 2) => order_of_first(2).is_ne() || version.prerelease != bound.prerelease,
        ("!=", _) => order.is_ne(),
        ("^", _) => {
            let significant = bound.numbers.iter().position(|number| *number > 0).map(|at| at + 1);
            within(significant.unwrap_or(if given == 0 { 3 } else { given }))
        }
        ("" | "=", 3) => order.is_eq(),
        (_, 0 | 3) if bound.numbers == [0; 3] => order.is_ge(),
        _ => within(given.min(2)),
    }
}

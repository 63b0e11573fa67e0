//! The table of filters and tests: minijinja's, and those that config files need.

use minijinja::Value;

use super::call::{Args, Signature};
use super::fault::JinjaFault;
use super::session::Session;
use super::unknown::UnknownKind::{self, Any, Number, Text};
use super::{encode, patterns, structured};

type Apply = fn(&Value, &Args, &mut Session) -> Result<Value, JinjaFault>;

pub struct Filter {
    pub signature: Signature,
    pub gives: UnknownKind,
    /// Unset for one of minijinja's.
    pub apply: Option<Apply>,
}

const fn built_in(name: &'static str, params: &'static [&'static str], gives: UnknownKind) -> Filter {
    Filter { signature: Signature { name, params }, gives, apply: None }
}

const fn own(name: &'static str, params: &'static [&'static str], gives: UnknownKind, apply: Apply) -> Filter {
    Filter { signature: Signature { name, params }, gives, apply: Some(apply) }
}

pub static FILTERS: &[Filter] = &[
    own("b64decode", &[], Text, |value, _, _| encode::from_base64(value)),
    own("b64encode", &["url="], Text, |value, args, _| encode::to_base64(value, args.flag("url"))),
    own("bool", &[], Any, |value, _, _| structured::boolean(value)),
    own("combine", &["other", "deep="], Any, |value, args, _| structured::combine(value, args)),
    own("e", &[], Text, |value, _, _| encode::html(value)),
    own("emit", &["name"], Text, |value, args, session| session.emit(value, args)),
    own("env_name", &[], Text, |value, _, _| encode::env_name(value)),
    own("escape", &[], Text, |value, _, _| encode::html(value)),
    own("explode", &[], Any, |value, _, _| structured::explode(value)),
    own("fromjson", &[], Any, |value, _, _| structured::from_json(value)),
    own("fromtoml", &[], Any, |value, _, _| structured::from_toml(value)),
    own("fromyaml", &[], Any, |value, _, _| structured::from_yaml(value)),
    own("hex", &[], Text, |value, _, _| encode::to_hex(value)),
    own("hmac", &["key", "algorithm=", "base64="], Text, |value, args, _| encode::hmac(value, args)),
    own("md5", &["base64="], Text, |value, args, _| encode::hash::<md5::Md5>(value, args)),
    own("quote", &[], Text, |value, _, _| encode::shell(value)),
    own("regex_escape", &[], Text, |value, _, _| Ok(regex::escape(&encode::text(value)?).into())),
    own("regex_findall", &["pattern", "group="], Any, |value, args, session| {
        patterns::find_all(value, args, &mut session.patterns)
    }),
    own("regex_replace", &["pattern", "replacement"], Text, |value, args, session| {
        patterns::replace(value, args, &mut session.patterns)
    }),
    own("regex_search", &["pattern", "group="], Text, |value, args, session| {
        patterns::search(value, args, &mut session.patterns)
    }),
    own("safe", &[], Text, |value, _, session| session.make_safe(value)),
    own("sha1", &["base64="], Text, |value, args, _| encode::hash::<sha1::Sha1>(value, args)),
    own("sha256", &["base64="], Text, |value, args, _| encode::hash::<sha2::Sha256>(value, args)),
    own("sha512", &["base64="], Text, |value, args, _| encode::hash::<sha2::Sha512>(value, args)),
    own("sticky", &["count=", "spread="], Any, |value, args, session| session.sticky(value, args)),
    own("tojson", &["indent="], Text, |value, args, _| structured::to_json(value, args)),
    own("totoml", &[], Text, |value, _, _| structured::to_toml(value)),
    own("toyaml", &[], Text, |value, _, _| structured::to_yaml(value)),
    own("urldecode", &[], Text, |value, _, _| encode::from_url(value)),
    own("urlencode", &[], Text, |value, _, _| encode::to_url(value)),
    built_in("abs", &[], Number),
    built_in("attr", &["name"], Any),
    built_in("batch", &["linecount", "fill_with="], Any),
    built_in("capitalize", &[], Text),
    built_in("chain", &["..."], Any),
    built_in("count", &[], Number),
    built_in("d", &["default_value=", "boolean="], Any),
    built_in("default", &["default_value=", "boolean="], Any),
    built_in("dictsort", &["by=", "case_sensitive=", "reverse="], Any),
    built_in("first", &[], Any),
    built_in("float", &["default="], Number),
    built_in("format", &["..."], Text),
    built_in("groupby", &["attribute", "default=", "case_sensitive="], Any),
    built_in("indent", &["width=", "first=", "blank="], Text),
    built_in("int", &["default=", "base="], Number),
    built_in("items", &[], Any),
    built_in("join", &["d=", "attribute="], Text),
    built_in("last", &[], Any),
    built_in("length", &[], Number),
    built_in("lines", &[], Any),
    built_in("list", &[], Any),
    built_in("lower", &[], Text),
    built_in("map", &["filter", "..."], Any),
    built_in("max", &["attribute=", "case_sensitive="], Any),
    built_in("min", &["attribute=", "case_sensitive="], Any),
    built_in("pprint", &[], Text),
    built_in("reject", &["..."], Any),
    built_in("rejectattr", &["attribute", "..."], Any),
    built_in("replace", &["old", "new", "count="], Text),
    built_in("reverse", &[], Any),
    built_in("round", &["precision=", "method="], Number),
    built_in("select", &["..."], Any),
    built_in("selectattr", &["attribute", "..."], Any),
    built_in("slice", &["slices", "fill_with="], Any),
    built_in("sort", &["attribute=", "case_sensitive=", "reverse="], Any),
    built_in("split", &["sep=", "maxsplit="], Any),
    built_in("string", &[], Text),
    built_in("sum", &["attribute=", "start="], Number),
    built_in("title", &[], Text),
    built_in("trim", &["chars="], Text),
    built_in("unique", &["attribute=", "case_sensitive="], Any),
    built_in("upper", &[], Text),
    built_in("zip", &["..."], Any),
];

impl Filter {
    pub fn named(name: &str) -> Option<&'static Self> {
        FILTERS.iter().find(|filter| filter.signature.name == name)
    }

    /// Jinja2 lets these name their arguments, and minijinja does not.
    pub fn takes_positions_only(&self) -> bool {
        matches!(self.signature.name, "attr" | "batch" | "d" | "default" | "replace" | "slice" | "split" | "trim")
    }
}

const PLAIN_TESTS: &str = "boolean defined escaped even false filter float int integer iterable lower mapping none \
    number odd safe sequence string test true undefined upper";
const COMPARING_TESTS: &str = "containing divisibleby endingwith eq equalto ge greaterthan gt in le lessthan lt ne \
    sameas startingwith == != < <= > >=";

pub fn tests() -> impl Iterator<Item = Signature> {
    let with = |names: &'static str, params| names.split(' ').map(move |name| Signature { name, params });
    with(PLAIN_TESTS, &[][..]).chain(with(COMPARING_TESTS, &["other"][..])).chain(with("matching", &["pattern"][..]))
}

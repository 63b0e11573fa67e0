//! The names that becalm adds to a template's text, and the functions that are not lookups.

use super::call::Signature;

/// The name that minijinja knows the template itself by. No include can have it.
pub const MAIN: &str = "";
/// Goes before the name of each filter in the template.
pub const FILTER_HOOK: &str = "_";
/// Applied, in an env template, to whatever may be the text of a macro or a block.
pub const CAPTURE_HOOK: &str = "__capture";
/// Applied to what is stored in a namespace, which is the only way for a loop to build on its last turn.
pub const STORE_HOOK: &str = "__store";
/// Called in place of a comparison, with its offset and then its operands and operators.
pub const COMPARE_HOOK: &str = "__compare";
/// Applied, with its offset, to a condition that is text from a lookup.
pub const CONDITION_HOOK: &str = "__condition";
/// Called around each turn of a loop that may be reused.
pub const START_TURN_HOOK: &str = "__start_turn";
pub const FINISH_TURN_HOOK: &str = "__finish_turn";

pub const ENV: Signature = Signature { name: "env", params: &["name", "default="] };
pub const FAIL: Signature = Signature { name: "fail", params: &["message"] };
pub const RANGE: Signature = Signature { name: "range", params: &["start", "stop=", "step="] };
pub const EMIT: Signature = Signature { name: "emit", params: &["name", "caller="] };

/// The functions that are not lookups, but for minijinja's `dict` and `namespace`, which take anything.
pub const FUNCTIONS: [Signature; 4] = [ENV, FAIL, RANGE, EMIT];

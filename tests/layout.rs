//! The direction of imports, read from the source. Test code is left out.

#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use regex::Regex;

/// Each may import only those after it.
const LAYERS: [&str; 14] = [
    "cli",
    "commands",
    "daemon",
    "agent",
    "source",
    "fleet",
    "os",
    "telemetry",
    "client",
    "background",
    "engine",
    "template",
    "config",
    "model",
];

type Path = Vec<String>;

struct Module {
    code: String,
    /// What it passes on with `pub use`, by the name that it gives it.
    exports: BTreeMap<String, Path>,
    /// Every other path that it names.
    mentions: Vec<Path>,
}

fn modules() -> BTreeMap<Path, Module> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let [test_code, comment, statement, inline] = [
        r"(?s)#\[cfg\(test\)\]\n(pub(\(\w+\))? )?mod \w+ \{.*",
        r"(?m)^\s*//.*",
        r"(?m)^\s*(pub(?:\([\w: ]+\))? )?use ([^;]+);",
        r"\b[a-z_0-9]+(?:::\w+)+",
    ]
    .map(|pattern| Regex::new(pattern).unwrap());
    let mut modules = BTreeMap::new();
    for file in glob::glob(&format!("{root}**/*.rs")).unwrap().flatten() {
        let name = file.strip_prefix(root).unwrap().with_extension("");
        let path: Path = name.iter().map(|it| it.to_str().unwrap().to_owned()).filter(|it| it != "mod").collect();
        if path.iter().any(|part| ["main", "tests", "sim", "simulation", "fixtures", "fuzz"].contains(&&**part)) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let code = comment.replace_all(&test_code.replace(&text, ""), "").into_owned();
        let (mut exports, mut mentions) = (BTreeMap::new(), Vec::new());
        for found in statement.captures_iter(&code) {
            for used in expand(&found[2]) {
                match found.get(1) {
                    Some(_) => _ = exports.insert(used.last().unwrap().clone(), used),
                    None => mentions.push(used),
                }
            }
        }
        let body = statement.replace_all(&code, "");
        mentions.extend(inline.find_iter(&body).flat_map(|found| expand(found.as_str())));
        // Its own code may use what it passes on.
        let words: BTreeSet<_> = body.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let is_used = |name: &&String| name.starts_with(char::is_uppercase) && words.contains(name.as_str());
        mentions.extend(exports.iter().filter(|(name, _)| is_used(name)).map(|(_, used)| used.clone()));
        modules.insert(path, Module { code, exports, mentions });
    }
    modules
}

/// The paths in a tree such as `a::{b, c::{self, d as e}}`.
fn expand(tree: &str) -> Vec<Path> {
    let (mut paths, mut path, mut prefixes) = (Vec::new(), Path::new(), Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let words = piece.split(" as ").next().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        path.extend(words.iter().filter(|word| **word != "self").map(|word| (*word).to_owned()));
        if piece.ends_with('{') {
            prefixes.push(path.len());
            continue;
        }
        paths.extend((!words.is_empty()).then(|| path.clone()));
        if piece.ends_with('}') {
            prefixes.pop();
        }
        path.truncate(prefixes.last().copied().unwrap_or(0));
    }
    paths
}

/// The file that defines what `from` calls `used`, if it is one of ours.
fn resolve(modules: &BTreeMap<Path, Module>, from: &Path, used: &[String]) -> Option<Path> {
    let mut at = from.clone();
    for (index, word) in used.iter().enumerate() {
        let child = [&at[..], std::slice::from_ref(word)].concat();
        match word.as_str() {
            "crate" => at.clear(),
            "super" => _ = at.pop(),
            _ if modules.contains_key(&child) => at = child,
            _ if index == 0 => return None,
            _ => {
                let passed_on = modules.get(&at)?.exports.get(word);
                return passed_on.map_or(Some(at.clone()), |used| resolve(modules, &at, used));
            }
        }
    }
    Some(at)
}

fn imports() -> BTreeMap<Path, BTreeSet<Path>> {
    let modules = modules();
    let of = |(path, module): (&Path, &Module)| {
        let imported = module.mentions.iter().filter_map(|used| resolve(&modules, path, used));
        (path.clone(), imported.filter(|other| other != path && !other.is_empty()).collect())
    };
    modules.iter().map(of).collect()
}

#[test]
fn imports_point_down() {
    let rank = |path: &Path| LAYERS.iter().position(|layer| *layer == path[0]).unwrap();
    let imports = imports();
    let edges: Vec<_> = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))).collect();
    assert!(edges.iter().any(|(from, to)| from[0] == "daemon" && to[0] == "engine"), "no import was found");
    let upward = edges.iter().filter(|(from, to)| rank(to) < rank(from));
    let upward: Vec<_> = upward.map(|(from, to)| format!("{} -> {}", from.join("/"), to.join("/"))).collect();
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_import_each_other() {
    let imports = imports();
    let reach = |start: &Path| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(path) = next.pop() {
            next.extend(imports.get(path).into_iter().flatten().filter(|other| seen.insert((*other).clone())));
        }
        seen
    };
    let reached: BTreeMap<_, _> = imports.keys().map(|path| (path, reach(path))).collect();
    let ring = |(path, all): (&&Path, &BTreeSet<Path>)| {
        let ring = all.iter().filter(|other| reached.get(other).is_some_and(|back| back.contains(*path)));
        ring.map(|path| path.join("/")).collect::<Vec<_>>().join(", ")
    };
    let rings: BTreeSet<_> = reached.iter().map(ring).filter(|ring| !ring.is_empty()).collect();
    assert!(rings.is_empty(), "{rings:#?}");
}

#[test]
fn the_engine_and_all_below_it_are_pure_and_the_engine_names_no_vendor() {
    let impure =
        r"\basync\b|\btokio\b|\bMutex\b|\bRwLock\b|\b(Instant|SystemTime|Timestamp|Zoned)::now\b|\bfs::|tracing::\w+!";
    let (impure, vendor) = (Regex::new(impure).unwrap(), Regex::new("(?i)consul|nomad|vault").unwrap());
    let pure = &LAYERS[LAYERS.iter().position(|layer| *layer == "engine").unwrap()..];
    // minijinja's callbacks must be `Sync`, so their state has a lock that only one thread ever takes.
    let is_exempt = |path: &Path| path == &["template", "jinja", "shared"];
    for (path, module) in modules().iter().filter(|(path, _)| pure.contains(&&*path[0]) && !is_exempt(path)) {
        let found = impure.find(&module.code).or(vendor.find(&module.code).filter(|_| path[0] == "engine"));
        assert_eq!(found.map(|it| it.as_str()), None, "in {}", path.join("/"));
    }
}

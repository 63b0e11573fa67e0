use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::template::go::lang::BUILTINS;
use crate::template::go::lib::LIBRARY;

pub fn function_names() -> BTreeSet<&'static str> {
    BUILTINS.names().chain(LIBRARY.names()).collect()
}

/// The text of the files in `folder` whose names start with `prefix`.
pub fn files(folder: &str, prefix: &str) -> String {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().map(Result::unwrap);
    let wanted: BTreeSet<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    wanted.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
}

#[test]
fn the_reference_has_every_function_and_no_other() {
    let (pages, names) = (files("docs/reference", "go-"), function_names());
    let quoted: BTreeSet<_> = pages.split('`').filter_map(|code| words(code).next()).collect();
    let is_documented =
        |name: &&&str| quoted.contains(*name) || name.strip_prefix("sprig_").is_some_and(|bare| quoted.contains(bare));
    assert_eq!(names.iter().filter(|name| !is_documented(name)).collect::<Vec<_>>(), [] as [&&str; 0]);

    // A call in the reference is written as `name ARG [OPTIONAL] MORE...`.
    let reference = files("docs/reference", "go-functions");
    let tables = reference.split("\n\n").filter(|table| table.starts_with("| Function "));
    let calls = tables.flat_map(str::lines).filter_map(|row| row.split(" | ").next());
    for call in calls.flat_map(|cell| cell.split('`').skip(1).step_by(2)).filter(|call| !call.starts_with("scratch.")) {
        let [name, args @ ..] = &call.split(' ').collect::<Vec<_>>()[..] else { continue };
        let function = LIBRARY.get(name).or(BUILTINS.get(name)).unwrap_or_else(|| panic!("there is no {name}"));
        let least = args.iter().filter(|arg| !arg.starts_with('[')).count();
        let takes = |count| function.check_count(count, 0).is_ok();
        assert!(takes(least) && takes(args.len()) && takes(args.len() + 1) == call.contains("..."), "{call}");
    }
}

#[test]
fn the_corpus_calls_every_function_that_the_real_engine_can_show() {
    let corpus = files("tests/corpus", "");
    let called: BTreeSet<_> = words(&corpus).collect();
    // The sprig set answers for itself.
    let left_out: Vec<_> =
        function_names().into_iter().filter(|name| !called.contains(name) && !name.starts_with("sprig_")).collect();
    let own = ["optionalSecret", "serviceNamed", "sticky", "stickyN"];
    let left_out: Vec<_> = left_out.into_iter().filter(|name| !own.contains(name)).collect();
    assert_eq!(left_out, ["emit", "exportedServices", "importedServices", "partitions", "peerings"]);
}

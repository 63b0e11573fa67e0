//! Paths, taken apart by name alone. The `os` forms are the same, as the separator is a slash.

use memchr::memrchr;

use crate::template::go::lang::{Args, Context, Function, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::new("sprig_base", 1, base),
    Function::new("sprig_osBase", 1, base),
    Function::new("sprig_dir", 1, folder),
    Function::new("sprig_osDir", 1, folder),
    Function::new("sprig_clean", 1, |_, args| Ok(clean(args.str(0)?))),
    Function::new("sprig_osClean", 1, |_, args| Ok(clean(args.str(0)?))),
    Function::new("sprig_ext", 1, extension),
    Function::new("sprig_osExt", 1, extension),
    Function::new("sprig_isAbs", 1, is_absolute),
    Function::new("sprig_osIsAbs", 1, is_absolute),
];

/// Cuts after the last slash.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(memrchr(b'/', path).map_or(0, |slash| slash + 1))
}

fn base(_: &mut Context, args: Args) -> Result<Value> {
    let path = args.str(0)?;
    let name = path.rsplit(|byte| *byte == b'/').find(|name| !name.is_empty());
    Ok(name.unwrap_or(if path.is_empty() { b"." } else { b"/" }).into())
}

fn folder(_: &mut Context, args: Args) -> Result<Value> {
    Ok(clean(split(args.str(0)?).0))
}

fn extension(_: &mut Context, args: Args) -> Result<Value> {
    let (_, name) = split(args.str(0)?);
    Ok(name[memrchr(b'.', name).unwrap_or(name.len())..].into())
}

fn is_absolute(_: &mut Context, args: Args) -> Result<Value> {
    Ok(args.str(0)?.starts_with(b"/").into())
}

fn clean(path: &[u8]) -> Value {
    // `out` has a slash before each name. What comes before `fixed` is a run of `..`, which nothing takes back.
    let (is_absolute, mut out, mut fixed) = (path.starts_with(b"/"), Vec::new(), 0);
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if out.len() > fixed => out.truncate(memrchr(b'/', &out).unwrap_or(0)),
            b".." if is_absolute => {}
            _ => {
                out.push(b'/');
                out.extend_from_slice(name);
                fixed = if name == b".." { out.len() } else { fixed };
            }
        }
    }
    match out.get(usize::from(!is_absolute)..).filter(|cleaned| !cleaned.is_empty()) {
        Some(cleaned) => cleaned.into(),
        None => if is_absolute { "/" } else { "." }.into(),
    }
}

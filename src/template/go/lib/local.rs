//! The functions that concern this host: its environment, clock, files and programs. None touches them itself.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;

use super::text::trim_space;
use crate::model::{Answer, Query};
use crate::template::SideFile;
use crate::template::go::lang::{Args, Context, Function, GoFault, Result, Str, Trait, Value};
use crate::template::go::lib::time::Time;

pub const FUNCTIONS: &[Function] = &[
    Function::new("env", 1, |context, args| Ok(env(context, args)?.unwrap_or(Str::EMPTY).into())),
    Function::new("envOrDefault", 2, |context, args| Ok(env(context, args)?.unwrap_or(args.str(1)?.clone()).into())),
    Function::new("mustEnv", 1, must_env),
    Function::new("timestamp", 0, timestamp).up_to(1),
    Function::new("file", 1, file).lookup(),
    Function::new("plugin", 1, plugin).variadic().lookup(),
    Function::new("writeToFile", 5, write_to_file).up_to(6),
    Function::new("emit", 2, emit),
    Function::new("executeTemplate", 1, |_, _| Ok(Value::Unknown)).up_to(2).with(Trait::RunsTemplate),
    Function::new("scratch", 0, |context, _| Ok(Value::Object(context.scratch()))),
];

const MAX_SIDE_FILES: usize = 10_000;

fn env(context: &mut Context, args: Args) -> Result<Option<Str>> {
    Ok(context.pass.env(&args.text(0)?).ok().map(Str::from))
}

fn must_env(context: &mut Context, args: Args) -> Result<Value> {
    match context.pass.env(&args.text(0)?) {
        Ok(value) if !value.is_empty() => Ok(value.into()),
        Err(Some(advice)) => Err(GoFault::new("the variable is unset").detail(advice)),
        _ => Err(GoFault::new("the variable is unset or empty").detail(args.text(0)?)),
    }
}

fn timestamp(context: &mut Context, args: Args) -> Result<Value> {
    let now = context.pass.now();
    Ok(match args.texts(0)?.first().map(|layout| &**layout) {
        Some("unix") => now.as_second().to_string().into(),
        layout => Time::utc(now).format(layout.unwrap_or(Time::RFC3339))?.into(),
    })
}

/// The path with `.` and `..` worked out by name.
fn clean(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for part in path.components() {
        match (part, cleaned.components().next_back()) {
            (Component::ParentDir, Some(Component::Normal(_))) => _ = cleaned.pop(),
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            _ => cleaned.push(part),
        }
    }
    cleaned
}

fn file(context: &mut Context, args: Args) -> Result<Value> {
    if args.str(0)?.is_empty() {
        return Ok(Value::EMPTY);
    }
    let path = clean(Path::new(OsStr::from_bytes(&trim_space(args.str(0)?))));
    let query = match context.options.sandbox_path.as_deref().filter(|sandbox| !sandbox.as_os_str().is_empty()) {
        None => Query::File(path),
        Some(sandbox) => {
            // Only the source can compare a relative name with an absolute one, as only it can follow links.
            let sandbox = clean(sandbox);
            let inside = path.strip_prefix(&sandbox).is_ok_and(|below| !below.starts_with(".."));
            if !inside && path.is_absolute() == sandbox.is_absolute() {
                return Err(GoFault::new("the path is outside sandbox_path").detail(path.display()));
            }
            let sandbox = if sandbox.as_os_str().is_empty() { ".".into() } else { sandbox };
            Query::SandboxedFile { path, sandbox }
        }
    };
    Ok(match context.require(query)? {
        Some(Answer::Local(text)) => text.bytes.clone().into(),
        _ => Value::Unknown,
    })
}

fn plugin(context: &mut Context, args: Args) -> Result<Value> {
    let program = args.text(0)?.into_owned();
    if program.is_empty() {
        return Ok(Value::EMPTY);
    }
    let args: Vec<_> = args.texts(1)?.iter().map(|arg| arg.trim().to_owned()).filter(|arg| !arg.is_empty()).collect();
    Ok(match context.require(Query::Plugin { program, args })? {
        Some(Answer::Local(text)) => trim_space(&text.bytes.clone().into()).into(),
        _ => Value::Unknown,
    })
}

fn write_to_file(context: &mut Context, args: Args) -> Result<Value> {
    let path = clean(Path::new(OsStr::from_bytes(args.str(0)?)));
    if path.file_name().is_none() {
        return Err(GoFault::new("the path names no file").detail(format_args!("{:?}", args.str(0)?)));
    }
    let name = |index| args.text(index).map(|name| (!name.is_empty()).then(|| name.into_owned()));
    let (user, group) = (name(1)?, name(2)?);
    let mode = u32::from_str_radix(&args.text(3)?, 8).ok().filter(|mode| *mode <= 0o7777);
    let mode = Some(mode.ok_or_else(|| GoFault::new("the mode must be octal, such as \"0644\""))?);
    let flags = if args.len() == 6 { args.text(4)? } else { "".into() };
    let newline: &[u8] = if flags.contains("newline") { b"\n" } else { b"" };
    let bytes = [args.str(args.len() - 1)?, newline].concat();
    context.budget.reserve(bytes.len() + path.as_os_str().len())?;
    let files = &mut context.effects().side_files;

    // Each file is written once, so what the template does to it in turn is put together here.
    let earlier = files.iter().position(|file| file.path == path).map(|at| files.remove(at));
    let (bytes, append) = match (earlier, flags.contains("append")) {
        (Some(earlier), true) => {
            let mut joined = Vec::from(earlier.bytes);
            joined.extend(bytes);
            (joined, earlier.append)
        }
        (_, append) => (bytes, append),
    };
    if files.len() >= MAX_SIDE_FILES {
        return Err(GoFault::new("a template can write at most 10,000 files"));
    }
    files.push(SideFile { path, bytes: bytes.into(), append, mode, user, group });
    let searched = files.len();
    context.spend(searched / 4).map(|()| Value::EMPTY)
}

fn emit(context: &mut Context, args: Args) -> Result<Value> {
    let name = args.str(0)?;
    let emitted = match str::from_utf8(name) {
        Ok(name) => context.pass.emit(name, Bytes::copy_from_slice(args.str(1)?)),
        Err(_) => Err("a file name must be UTF-8"),
    };
    emitted.map(|()| Value::EMPTY).map_err(|cause| GoFault::new(cause).detail(format_args!("{name:?}")))
}

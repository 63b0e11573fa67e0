//! The file that `BECALM_CHANGES` names: what has changed since a command last succeeded. It is a released format.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use serde::Serialize;
use tempfile::{NamedTempFile, TempPath};

use crate::engine::{CommandChanges, RenderedOutput, differing};
use crate::model::{Answer, CollectSorted, Instance, Labels, Origin, Query, Status};

#[derive(Default, Serialize)]
struct ChangesFile<'a> {
    version: u32,
    /// If not, the rest is empty, and anything may have changed.
    known: bool,
    /// No template, setting or other answer has changed.
    only_instances: bool,
    files: Vec<String>,
    added: Vec<InstanceRecord<'a>>,
    removed: Vec<InstanceRecord<'a>>,
    altered: Vec<Altered<'a>>,
}

#[derive(Serialize)]
struct Altered<'a> {
    before: InstanceRecord<'a>,
    after: InstanceRecord<'a>,
}

#[derive(Serialize)]
struct InstanceRecord<'a> {
    query: String,
    service: &'a str,
    id: &'a str,
    node: &'a str,
    address: &'a str,
    port: u16,
    endpoint: String,
    tags: &'a [String],
    meta: &'a Labels,
    status: Status,
    weight: i64,
}

/// Blocks. The file is private, and is removed when the path is dropped.
pub fn write(changes: &CommandChanges) -> io::Result<TempPath> {
    let known = changes.before.as_ref().map(|before| compare(before, &changes.after));
    let mut file = NamedTempFile::with_prefix("becalm-changes-")?;
    file.write_all(&serde_json::to_vec_pretty(&ChangesFile { version: 1, ..known.unwrap_or_default() })?)?;
    Ok(file.into_temp_path())
}

fn compare<'a>(before: &'a [RenderedOutput], after: &'a [RenderedOutput]) -> ChangesFile<'a> {
    let only_instances = before.iter().map(|it| &it.spec).eq(after.iter().map(|it| &it.spec));
    let files = differing(&files(before), &files(after)).map(|(path, ..)| path.display().to_string()).collect();
    let mut changes = ChangesFile { known: true, only_instances, files, ..ChangesFile::default() };
    let [before, after] = [before, after].map(|side| side.iter().flat_map(|it| it.answers.iter()).collect_sorted());
    for (query, before, after) in differing::<&Query, &Answer>(&before, &after) {
        let [before, after] = [before, after].map(|answer| match answer {
            Some(Answer::Instances(list)) => Some(by_identity(list)),
            _ => None,
        });
        changes.only_instances &= before.is_some() && after.is_some();
        let record = |instance: &&'a Instance| InstanceRecord::new(query, instance);
        for (_, before, after) in differing(&before.unwrap_or_default(), &after.unwrap_or_default()) {
            match (before.map(record), after.map(record)) {
                (Some(before), Some(after)) => changes.altered.push(Altered { before, after }),
                (None, added) => changes.added.extend(added),
                (removed, None) => changes.removed.extend(removed),
            }
        }
    }
    changes
}

fn files(outputs: &[RenderedOutput]) -> BTreeMap<PathBuf, &Bytes> {
    let mut files = BTreeMap::new();
    for RenderedOutput { spec, output, .. } in outputs {
        match &spec.destination {
            Some(to) if to.items => files.extend(output.items.iter().map(|(name, bytes)| (to.path.join(name), bytes))),
            to => files.extend(to.iter().map(|to| (to.path.clone(), &output.bytes))),
        }
        files.extend(output.side_files.iter().map(|file| (file.path.clone(), &file.bytes)));
    }
    files
}

fn by_identity(list: &[Arc<Instance>]) -> BTreeMap<(&str, &str), &Instance> {
    list.iter().map(|instance| ((&*instance.node, &*instance.id), &**instance)).collect_sorted()
}

impl<'a> InstanceRecord<'a> {
    fn new(query: &Query, instance: &'a Instance) -> Self {
        let Instance { id, name, node, address, port, tags, meta, status, origin } = instance;
        let weight = match origin {
            Origin::Consul(details) if *status == Status::Warning => details.weights.warning,
            Origin::Consul(details) => details.weights.passing,
            Origin::Nomad(_) => 1,
        };
        let (query, endpoint) = (query.to_string(), instance.endpoint());
        Self { query, service: name, id, node, address, port: *port, endpoint, tags, meta, status: *status, weight }
    }
}

//! The recording: a header, then a line of JSON for each change of health. It is a stored format.
//!
//! Of an instance it holds the node, id, address, port and status, and never tags, metadata or a check's output.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::list::{ListKey, Millis, compare};
use crate::engine::Health;
use crate::model::{Floor, Instance, Status};

/// A file that has grown to this size becomes the [`older`] one.
pub const MAX_BYTES: u64 = 32 << 20;
pub const HEADER: &str = "{\"format\":\"becalm-recording\",\"version\":1}\n";

pub fn older(path: &Path) -> PathBuf {
    path.with_added_extension("1")
}

/// Whether `line` is the header of a recording that this becalm understands.
pub fn check_header(line: &str) -> Result<(), String> {
    let header: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    match header["version"].as_u64().filter(|_| header["format"] == "becalm-recording") {
        Some(1) => Ok(()),
        Some(version) => Err(format!("it is a recording of version {version}, and this becalm knows only version 1")),
        None => Err("it is not a recording of becalm's".to_owned()),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    /// A becalm has started, and numbers its lists anew.
    #[default]
    Start,
    /// All of a list.
    List,
    Change,
    Unreachable,
    /// The list is no longer read.
    End,
    Stop,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RecordedLine {
    pub time: Millis,
    pub event: LineKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub list: u64,
    /// Set for a whole list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub about: Option<RecordedQuery>,
    /// The server has just lost its leader or its data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upset: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub instances: Vec<RecordedInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedQuery {
    pub query: String,
    pub service: String,
    /// The statuses that its reader wants.
    pub statuses: Vec<Status>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub floor: Option<Floor>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedInstance {
    pub node: CompactString,
    pub id: CompactString,
    pub address: CompactString,
    pub port: u16,
    /// Unset once it is deregistered.
    pub status: Option<Status>,
    /// It lacks a tag that the query asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unselected: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RecordedInstance {
    fn new(key: &ListKey, instance: &Instance) -> Self {
        let Instance { node, id, address, port, status, .. } = instance;
        let (node, id, address) = (node.clone(), id.clone(), address.clone());
        Self { node, id, address, port: *port, status: Some(*status), unselected: !key.selects(instance) }
    }
}

/// Turns the engine's news into lines.
#[derive(Default)]
pub struct RecordingEncoder {
    lists: HashMap<ListKey, RecordedList>,
    lists_seen: u64,
}

struct RecordedList {
    number: u64,
    instances: Arc<[Arc<Instance>]>,
    is_unreachable: bool,
}

impl RecordingEncoder {
    /// Nothing if no health has changed.
    pub fn line(&mut self, time: Millis, key: &ListKey, health: &Health) -> Option<RecordedLine> {
        let line = |event, list| RecordedLine { time, event, list, ..RecordedLine::default() };
        match (health, self.lists.get_mut(key)) {
            (Health::Reported { instances, .. }, None) => {
                self.lists_seen += 1;
                let list =
                    RecordedList { number: self.lists_seen, instances: instances.clone(), is_unreachable: false };
                let whole = list.whole(time, key);
                self.lists.insert(key.clone(), list);
                whole
            }
            (Health::Reported { instances, is_upset }, Some(list)) => {
                let mut line = RecordedLine { upset: *is_upset, ..line(LineKind::Change, list.number) };
                compare(&list.instances, instances, |old, new| {
                    match [old, new].map(|instance| Some(RecordedInstance::new(key, instance?))) {
                        [old, new] if old == new => {}
                        [_, Some(new)] => line.instances.push(new),
                        [old, None] => line.instances.extend(old.map(|old| RecordedInstance { status: None, ..old })),
                    }
                });
                list.instances = instances.clone();
                let is_back = std::mem::take(&mut list.is_unreachable);
                (is_back || line.upset || !line.instances.is_empty()).then_some(line)
            }
            (Health::Unreachable, Some(list)) if !list.is_unreachable => {
                list.is_unreachable = true;
                Some(line(LineKind::Unreachable, list.number))
            }
            (Health::Ended, Some(_)) => self.lists.remove(key).map(|list| line(LineKind::End, list.number)),
            _ => None,
        }
    }

    /// The present state, with which a new file can be read by itself.
    pub fn checkpoint(&self, time: Millis) -> Vec<RecordedLine> {
        let mut lines = Vec::new();
        for (key, list) in &self.lists {
            lines.extend(list.whole(time, key));
            if list.is_unreachable {
                lines.push(RecordedLine {
                    time,
                    event: LineKind::Unreachable,
                    list: list.number,
                    ..Default::default()
                });
            }
        }
        lines
    }
}

impl RecordedList {
    fn whole(&self, time: Millis, key: &ListKey) -> Option<RecordedLine> {
        let (service, select) = key.query.service()?;
        let statuses = Status::ALL.into_iter().filter(|status| select.statuses.contains(*status)).collect();
        let about =
            RecordedQuery { query: key.query.to_string(), service: service.to_owned(), statuses, floor: select.floor };
        let instances = self.instances.iter().map(|instance| RecordedInstance::new(key, instance)).collect();
        Some(RecordedLine {
            time,
            event: LineKind::List,
            list: self.number,
            about: Some(about),
            upset: false,
            instances,
        })
    }
}
